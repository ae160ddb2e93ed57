"""Where a live study's candidates run and its models are asked: the same path and gateway as a run's."""

import asyncio
import json
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from moot_harness.bench.folder import Bench
from moot_harness.bench.settings import Settings
from moot_harness.bench.splits import Split
from moot_harness.grading.admission import admit, probe_for
from moot_harness.grading.estimates import Ceiling, estimate
from moot_harness.grading.grader import Grader
from moot_harness.grading.storing import store_candidate
from moot_harness.grading.transcripts import transcripts
from moot_harness.models.gateway import Gateway
from moot_harness.progress import Progress
from moot_harness.records.artifacts import ArtifactStore
from moot_harness.records.events import Artifact
from moot_harness.records.ledger import Ledger
from moot_harness.records.temporary import create_temporary_directory
from moot_harness.sandboxes.choosing import working_sandboxes
from moot_leaderboard.log import file_digest
from moot_runner.protocols.spec import Protocol
from moot_schemas.api import Transcript
from moot_schemas.commands import note
from moot_schemas.errors import Refused
from moot_schemas.manifest import MANIFEST
from moot_schemas.tasks import Task

# An item as a split stores it: its id, label, group and fields.
Stored = dict[str, Any]


@dataclass(frozen=True)
class Lab:
    """Get one from `lab_at`. A model stays loaded until its block ends."""

    bench: Bench
    gateway: Gateway
    ledger: Ledger
    scratch: Path
    progress: Progress

    def store(self, task: Task, settings: Settings, source: Path | tuple[str, Mapping[str, Any]]) -> Artifact:
        """A candidate's folder or archive, or a name and its [protocol] table."""
        if not isinstance(source, Path):
            name, table = source
            source = Path(tempfile.mkdtemp(dir=self.scratch))
            lines = [f"{json.dumps(key)} = {json.dumps(value, ensure_ascii=False)}" for key, value in table.items()]
            (source / MANIFEST).write_text(
                "\n".join([f"name = {json.dumps(name, ensure_ascii=False)}", "[protocol]", *lines]), "utf-8"
            )
            try:
                return self.store(task, settings, source)
            except Refused as refusal:
                raise Refused(
                    str(refusal).replace(str(source), name).replace(f"{MANIFEST}, [protocol]", "--set")
                ) from None
        return store_candidate(source, ArtifactStore(self.bench.private), self.bench.private, task, settings)

    def roles(self, task: Task, settings: Settings, artifact: Artifact) -> set[str]:
        return protocol.roles if (protocol := self._protocol(task, settings, artifact)) else set()

    def estimate(
        self, task: Task, settings: Settings, artifact: Artifact, items: Sequence[Stored], name: str
    ) -> Ceiling:
        return estimate(name, self._protocol(task, settings, artifact), task, [self._split(items)], settings)

    async def hear(
        self, task: Task, settings: Settings, artifact: Artifact, items: Sequence[Stored], what: str
    ) -> list[Transcript]:
        """Every candidate has the same seed, so a call that two of them make alike is paid for once."""
        split, store = self._split(items), ArtifactStore(self.bench.private)
        sandboxes = await working_sandboxes(settings, self.bench.private)
        grader = Grader(
            self.bench, task, split, split, settings, sandboxes, store, self.ledger, self.gateway, notify=note
        )
        if protocol := self._protocol(task, settings, artifact):  # code may need no model at all
            await probe_for([protocol], settings, self.gateway)
        sitting = await asyncio.to_thread(grader.trial, artifact, split, partial(self.progress, what))
        sitting.account.stops_when_spent = True  # faults from our own cap would pass for a finding
        if problem := (await grader.check(sitting))[0].problem:
            raise Refused(f"{artifact.name} is invalid. {problem}")
        await grader.sit(sitting, Split(split.path, split.digest))  # which is neither of the exam's splits
        return list(transcripts(task, split, sitting.name, self.ledger, self.gateway.record))

    def _protocol(self, task: Task, settings: Settings, artifact: Artifact) -> Protocol | None:
        return admit(ArtifactStore(self.bench.private).path(artifact), task, settings)

    def _split(self, items: Sequence[Stored]) -> Split:
        path = Path(tempfile.mkdtemp(dir=self.scratch), "items.jsonl")
        path.write_text("".join(json.dumps({**item, "group": number}) + "\n" for number, item in enumerate(items)))
        return Split(path, file_digest(path))


@asynccontextmanager
async def lab_at(bench: Bench, progress: Progress) -> AsyncIterator[Lab]:
    with (
        create_temporary_directory() as scratch,
        closing(Ledger(bench.private)) as ledger,
    ):
        async with Gateway(bench.private) as gateway:
            yield Lab(bench, gateway, ledger, scratch, progress)


def spending(settings: Settings, calls: Sequence[Mapping[str, Any]]) -> dict[str, float | None]:
    """Of one case's calls, as if none were shared. Unknown is not zero."""
    known = all(call["input_tokens"] is not None and call["output_tokens"] is not None for call in calls)
    costs = [settings.bound[c["role"]].cost(c["input_tokens"], c["output_tokens"]) if known else None for c in calls]
    return {
        "calls": len(calls),
        "tokens": sum(call["input_tokens"] + call["output_tokens"] for call in calls) if known else None,
        "cost": None if None in costs else sum(cost or 0 for cost in costs),
    }
