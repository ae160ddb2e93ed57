"""`harness reproduce`: a row's candidates sit its exam again, with their model calls answered from the record."""

import asyncio
import tempfile
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from moot_harness.bench.folder import Bench
from moot_harness.grading.grader import EXAM, Grader, Sitting
from moot_harness.models.replay import Replay
from moot_harness.records.events import Opened
from moot_harness.records.ledger import Ledger
from moot_harness.runs.commands import serve
from moot_harness.runs.observer import Observer
from moot_harness.runs.service import Service
from moot_harness.runs.state import RunState
from moot_leaderboard.rules import same
from moot_schemas.board import RunResult
from moot_schemas.errors import Refused


@dataclass(frozen=True)
class Replayed:
    """`differing` has the ids of the items whose verdicts changed. An `unrecorded` call was refused, not sent."""

    run: str
    version: int
    published: float | None
    score: float
    items: int
    differing: list[str]
    calls: int
    unrecorded: int

    @property
    def ok(self) -> bool:
        return same(self.published, self.score) and not self.differing


def reproduce(bench: Bench, name: str, observer: Observer | None = None) -> list[Replayed]:
    """On the version of the exam that the row sat. It needs no key, sends nothing and stores nothing."""

    async def work(service: Service) -> list[Replayed]:
        with service.log.locked() as board:
            row = board.row(name)
            first = next((each.row for e in board.entries if (each := e.publication) and each.row.id == name), row)
        runs, opened = [run for run in first.runs if run.is_graded], service.ledger.latest(Opened, name)
        if not (runs and opened):
            raise Refused(f"{name} is {row.status}, and has no graded candidate to replay.")
        await (grader := await service.grader_of(opened)).refuse_if_lost_packages()
        version = board.exams[first.exam].version
        return [await _replay(grader, run, version, service.scratch, service.observer) for run in runs]

    return serve(bench, work, observer, resume="nothing")


async def _replay(grader: Grader, run: RunResult, version: int, scratch: Path, observer: Observer) -> Replayed:
    assert run.candidate
    await asyncio.to_thread(grader.store.checked, run.candidate.digest)
    artifact = RunState(run.id, grader.ledger.events(run.id)).known(run.candidate.id).artifact
    account, split = Replay(grader.gateway, grader.settings, run.id, run.seed), grader.hidden
    sitting = Sitting(account, EXAM, artifact, partial(observer.progress, f"{run.id} hidden exam"))
    with tempfile.TemporaryDirectory(dir=scratch) as folder, closing(Ledger(Path(folder), create=True)) as apart:
        now = await replace(grader, ledger=apart).sit_exam(sitting)
    then = grader.count(sitting, "hidden")
    with split.reading() as items:
        pairs = enumerate(zip(then.verdicts(), now.verdicts(), strict=True))
        changed = [items[number]["id"] for number, (before, after) in pairs if before != after]
    return Replayed(run.id, version, run.score, now.score, len(split), changed, account.replayed, account.unrecorded)
