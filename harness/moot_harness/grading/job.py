"""All that executing a candidate takes. There is no label, ledger or benchmark in it."""

import json
import os
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from moot_harness.bench.settings import CandidateLimits
from moot_harness.grading.slots import Slot
from moot_harness.sandboxes.choosing import Sandboxes
from moot_harness.sandboxes.furnishing import data_mounts
from moot_harness.sandboxes.interface import Mount, Spec
from moot_runner.protocols.interpreter import TOKEN_LIMITS_VARIABLE
from moot_runner.verdicts import RULES_VERSION, RULES_VERSION_VARIABLE
from moot_schemas.tasks import Task
from moot_schemas.wire import SDK_SETTINGS, Fault, Faulted

MAX_LANES = 4
# Answers one case's requests, or raises Faulted. Each attempt at a case gets a new one, and so a fresh budget.
# The case's clock runs on through an answer that is given at once.
Asker = Callable[[bytes], Coroutine[Any, Any, bytes] | bytes]


class Case(NamedTuple):
    """`number` stays with the harness. Only `payload` enters the sandbox."""

    number: int
    payload: bytes


def no_models(case: Case) -> Asker:
    async def deny(request: bytes) -> bytes:
        raise Faulted(Fault.REJECTED, "There is no model to ask.")

    return deny


@dataclass
class Clock:
    """The seconds charged to a candidate on one split, in all its sandboxes, against `total_time`."""

    spent: float = 0


@dataclass(frozen=True)
class Job:
    sandboxes: Sandboxes
    folder: Path
    entry: str | None
    task: Task
    limits: CandidateLimits
    seed: int
    asker_for: Callable[[Case], Asker]
    max_exchanges: int = 1000
    serves_sdks: bool = False
    slot: Slot | None = None
    rules_version: int = RULES_VERSION
    token_limits: Mapping[str, int] = field(default_factory=dict)  # by role, where the operator set `max_tokens`
    lanes: int = field(default_factory=lambda: min(len(os.sched_getaffinity(0)), MAX_LANES))  # waves at once
    cores: int = field(default_factory=lambda: len(os.sched_getaffinity(0)))  # the most sandboxes, for a busy candidate

    @property
    def is_protocol(self) -> bool:
        """If so, all the code that runs is Moot's own."""
        return self.entry is None

    @property
    def width(self) -> int:
        """Cases in a sandbox at once. A protocol's cost next to nothing, and with more a model's next call is ready."""
        return self.limits.concurrency * (2 if self.is_protocol else 1)

    def spec(self) -> Spec:
        threads = max(min(self.limits.concurrency, self.limits.processes // 2), 1)
        start = "import sys; from moot_runner.host import main; main(*sys.argv[1:])"
        arguments = [json.dumps(self.task.shape), str(threads), self.entry or ""]
        command = [self.sandboxes.python.executable, "-P", "-u", "-c", start, *arguments]
        env = {"MOOT_SEED": str(self.seed), "MOOT_LABELS": json.dumps(self.task.labels)}
        env["PYTHONHASHSEED"] = str(self.seed)
        env[RULES_VERSION_VARIABLE] = str(self.rules_version)
        if self.is_protocol:
            env[TOKEN_LIMITS_VARIABLE] = json.dumps(self.token_limits)
        env |= SDK_SETTINGS if self.serves_sdks else {}
        mounts = [Mount(self.folder, "/candidate"), *data_mounts(self.limits)]
        return Spec(command, self.limits, mounts, "/candidate", env, gpus=self.limits.gpus)
