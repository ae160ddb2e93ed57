"""Checks a stored candidate, and has it sit a split: the public one, the hidden exam, or any other."""

import asyncio
import hashlib
import itertools
import re
import time
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import msgspec

from moot_harness.bench.folder import Bench, Side
from moot_harness.bench.settings import Settings
from moot_harness.bench.splits import Items, Split
from moot_harness.grading import execute
from moot_harness.grading.admission import admit
from moot_harness.grading.cases import present, sample_cases, waves
from moot_harness.grading.cluster import Cluster
from moot_harness.grading.compression import deal
from moot_harness.grading.counting import Tally, count, reject_unlisted_option
from moot_harness.grading.feedback import feedback
from moot_harness.grading.job import Job
from moot_harness.grading.recording import Sink, recorded
from moot_harness.grading.slots import Slot
from moot_harness.grading.timeouts import TimeoutGuard
from moot_harness.grading.transcripts import find_transcript
from moot_harness.grading.worker import Order
from moot_harness.models.gateway import Account, Gateway
from moot_harness.records.artifacts import ArtifactStore, Upload
from moot_harness.records.events import Artifact, Checked, Outcome
from moot_harness.records.ledger import Ledger
from moot_harness.sandboxes.choosing import Sandboxes
from moot_runner.verdicts import RULES_VERSION
from moot_schemas.api import Feedback, Transcript
from moot_schemas.board import Usage
from moot_schemas.errors import HarnessFault
from moot_schemas.tasks import Task
from moot_schemas.text import counted, one_line, some
from moot_schemas.wire import Fault

EXAM = "exam"
MAX_NAMED_ITEMS = 20
CONTROL_ITEM_COUNT = 12
_PROVIDER_FAULTS = (Fault.PROVIDER_ERROR, Fault.REFUSED, Fault.REJECTED, Fault.TOO_LONG)


class Sitting(NamedTuple):
    """One candidate on one split. Within its run it is called `part`: a candidate's id, or `EXAM`."""

    account: Account
    part: str
    artifact: Artifact
    progress: Callable[[int, int], None] = lambda done, total: None
    slot: Slot | None = None

    @property
    def name(self) -> str:
        return f"{self.account.run}/{self.part}"


@dataclass(frozen=True)
class Grader:
    bench: Bench
    task: Task
    public: Split
    hidden: Split
    settings: Settings
    sandboxes: Sandboxes
    store: ArtifactStore
    ledger: Ledger
    gateway: Gateway
    cluster: Cluster | None = None
    packages: Sequence[str] = ()  # that the candidates were promised
    lanes: int | None = None
    rules_version: int = RULES_VERSION
    notify: Callable[[str], None] = lambda message: None  # Reaches the operator, so it may name hidden items.

    def keep(self, upload: Upload) -> Artifact:
        return self.store.keep(upload, lambda folder: admit(folder, self.task, self.settings))

    def account(self, run: str, seed: int) -> Account:
        return Account(self.gateway, self.settings, run, seed)

    def trial(
        self,
        artifact: Artifact,
        split: Split,
        progress: Callable[[int, int], None],
        own: Callable[[str], bool] = lambda name: True,
    ) -> Sitting:
        """A sitting outside any run. The same request takes up its unfinished one, and after that starts afresh."""
        settings, cases = self.settings, len(split) * len(self.task.views)
        models = {role: (x.published(), x.max_tokens, x.extra, x.revision) for role, x in settings.bound.items()}
        asked = msgspec.json.encode([artifact.digest, split.digest, settings.published(), models], order="sorted")
        for number in itertools.count(1):
            name = f"trial-{hashlib.sha256(asked).hexdigest()[:16]}-{number}"
            if sum(1 for _ in self.ledger.outcomes(f"{name}/items")) < cases and own(name):
                break
        return Sitting(self.account(name, seed=1), "items", artifact, progress)

    async def refuse_if_lost_packages(self) -> None:
        if gone := sorted({*self.packages} - {*await asyncio.to_thread(self.sandboxes.python.packages_now)}):
            raise HarnessFault(
                f"Since the row opened, the candidates' Python has lost {', '.join(gone)}. Install that again."
            )

    async def check(self, sitting: Sitting) -> tuple[Checked, bool]:
        """Whether the entry point loads, and whether a failure was for lack of time."""
        if sitting.artifact.is_protocol:  # it has no code to load, and was read whole when it was stored
            return Checked(time.time(), sitting.part), False
        stop, log = await execute.check(self._job(sitting, self.public))
        if stop is None:
            return Checked(time.time(), sitting.part), False
        await self.refuse_if_lost_packages()
        cause = one_line(stop.reason.strip().rpartition("\n")[2], 300)
        detail = log + (stop.reason if "\n" in stop.reason.strip() else "")
        where = re.findall(r'File "/candidate/(.*)", (line \d+)', stop.reason)[-1:]
        cause += "".join(f" ({one_line(file, 80)}, {line})" for file, line in where)
        problem = f"Its entry point {sitting.artifact.entry} does not load: {cause}"
        return Checked(time.time(), sitting.part, problem, detail), stop.fault is Fault.TIMEOUT

    async def score_in_public(self, sitting: Sitting) -> Feedback:
        """Score the public split. Raise `RepeatedTimeoutsError` as soon as the candidate keeps timing out."""
        timeout_guard = TimeoutGuard(len(self.public) * len(self.task.views), self.settings.candidate.item_time)
        await asyncio.to_thread(timeout_guard.check, self.ledger.outcomes(sitting.name))
        log = await self.sit(sitting, self.public, timeout_guard.check)

        def report() -> Feedback:
            tally = self.count(sitting, "public")
            with self.public.reading() as items:
                return feedback(self.task, self.public, items, tally, log, self.usage(sitting.name))

        return await asyncio.to_thread(report)

    async def sit_exam(self, sitting: Sitting | None) -> Tally:
        """With no candidate to sit it, every item is wrong."""
        if sitting:
            await self.sit(sitting, self.hidden)
        return await asyncio.to_thread(self.count, sitting, "hidden")

    async def sit(self, sitting: Sitting, split: Split, on_outcomes: Sink = lambda outcomes: None) -> str:
        """Return the candidate's log. Each outcome is stored as it comes, and its case never runs again."""
        case_count = len(split) * len(self.task.views)
        provider_failures: dict[Fault, list[Outcome]] = {}

        async def execute_remaining(done: set[int], store: Sink) -> str:
            def record(outcomes: list[Outcome]) -> None:
                store(outcomes)
                for outcome in outcomes:
                    if outcome.fault and outcome.fault in _PROVIDER_FAULTS:
                        provider_failures.setdefault(outcome.fault, []).append(outcome)
                on_outcomes(outcomes)

            return await self.execute_cases(sitting, split, done, record)

        log = await recorded(self.ledger, sitting.name, execute_remaining, lambda n: sitting.progress(n, case_count))
        for failures in provider_failures.values():
            self.notify(self._describe_provider_failures(sitting, split, failures))
        return log

    def _describe_provider_failures(self, sitting: Sitting, split: Split, failures: list[Outcome]) -> str:
        item_indices = sorted({failure.case // len(self.task.views) for failure in failures})
        with split.reading() as items:
            item_ids = some((items[index]["id"] for index in item_indices), MAX_NAMED_ITEMS)
        return (
            f"{sitting.artifact.name} ({sitting.name}) has the fault `{failures[0].fault}` on "
            f"{counted(len(item_indices), 'item')}: {item_ids}. {one_line(failures[0].text, 300)}"
        )

    async def execute_cases(self, sitting: Sitting, split: Split, done: Container[int], record: Sink) -> str:
        """Run the cases that are not `done`, and pass their outcomes to `record`. Return the candidate's log."""
        with split.reading() as items:
            if self.task.options and self.rules_version > 1:
                record = partial(_record_listed_options, self.task, items, record)
            shuffle = self.bench.seed("shuffle", sitting.name)
            dealt, job = await asyncio.to_thread(waves, self.task, split, shuffle, done), self._job(sitting, split)
            if self.task.name == "compression":
                return await deal(job, dealt, lambda number: split.labels[number].encode("latin-1"), record)
            shown = partial(present, self.task, items)
            if self.settings.bound:
                control_cases = sample_cases(self.task, split, CONTROL_ITEM_COUNT)
                sitting.account.set_control_items(shown(case).payload for case in control_cases)
            if self.cluster:
                image, private = self.sandboxes.image, self.bench.private
                bare = msgspec.structs.replace(self.settings, models={}, roles={}, image=image)
                order = Order(
                    bare,
                    private,
                    sitting.artifact,
                    self.task.shape,
                    job.seed,
                    job.serves_sdks,
                    job.rules_version,
                    job.token_limits,
                )
                return await self.cluster.execute(job, order, dealt, shown, record)
            return await execute.execute(job, [map(shown, wave) for wave in dealt], record)

    def usage(self, sitting: str) -> dict[str, Usage]:
        return self.gateway.record.usage(sitting)

    def transcript(self, run: str, candidate: str, item: str | None) -> Transcript:
        """Return the transcript of a public item."""
        return find_transcript(self.task, self.public, f"{run}/{candidate}", self.ledger, self.gateway.record, item)

    def count(self, sitting: Sitting | None, side: Side) -> Tally:
        split = self.hidden if side == "hidden" else self.public
        outcomes = self.ledger.outcomes(sitting.name) if sitting else ()
        return count(self.task, split, outcomes, self.bench.seed("resample", side))

    def _job(self, sitting: Sitting, split: Split) -> Job:
        account, name = sitting.account, sitting.name
        scope = "hidden" if split is self.hidden else "public" if split is self.public else "other"
        job = Job(
            self.sandboxes,
            self.store.path(sitting.artifact),
            sitting.artifact.entry,
            self.task,
            self.settings.candidate,
            account.seed,
            lambda case: account.tab(name, scope, *case).ask,
            serves_sdks=bool(self.settings.bound and self.task.fields) and not sitting.artifact.is_protocol,
            slot=sitting.slot,
            rules_version=self.rules_version,
            token_limits=self.settings.get_token_limits(),
        )
        return replace(job, lanes=self.lanes) if self.lanes else job


def _record_listed_options(task: Task, items: Items, record: Sink, outcomes: list[Outcome]) -> None:
    record([reject_unlisted_option(task, items, outcome) for outcome in outcomes])
