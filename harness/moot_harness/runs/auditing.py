"""`harness audit`: all that `leaderboard verify` checks, and then the board against the private records."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache

from moot_harness.bench.folder import SIDES, Bench
from moot_harness.bench.models import effort_in
from moot_harness.board import patterns
from moot_harness.board.carrying import Carrier
from moot_harness.grading.grader import EXAM
from moot_harness.progress import Progress, quietly
from moot_harness.records.artifacts import ArtifactStore
from moot_harness.records.calls import CallRecord, reading_calls
from moot_harness.records.ledger import Ledger
from moot_harness.records.public_log import PublicLog
from moot_harness.runs.state import RunState
from moot_leaderboard import verifying
from moot_leaderboard.board import Board
from moot_leaderboard.rules import same
from moot_schemas.board import Row
from moot_schemas.errors import HarnessFault, MootError
from moot_schemas.text import figure, one_line

CHECKS = verifying.CHECKS | {
    "key": "The board is signed with this benchmark's key",
    "exam": "The stored exam is the one that the log committed to",
    "artifacts": "Every stored candidate has its digest",
    "ledger": "Every batch in the ledger is on the board, with the requests that were received",
    "outcomes": "Every score comes out again from the stored outcomes",
    "calls": "The recorded calls sent the effort that each row declares",
}


@dataclass(frozen=True)
class Audit:
    """`patterns` deserve a look, and fail nothing."""

    verification: verifying.Verification
    patterns: list[str]


def audit(bench: Bench, progress: Progress = quietly) -> Audit:
    try:
        with PublicLog(bench).locked():  # so that no entry is half published
            found = verifying.verify(bench.board)
    except MootError:
        found = verifying.verify(bench.board)
    if found.key:
        own = found.key == PublicLog(bench).key
        found.problems["key"] = [] if own else [f"{bench.board} is another benchmark's, or was signed anew."]
    if found.problems["log"] or found.problems["key"]:
        return Audit(found, [])

    board = found.board
    with closing(Ledger(bench.private)) as ledger, reading_calls(bench.private) as record:
        records = _Records(bench, board, ledger, record)
        checks = {"artifacts": records.artifacts, "ledger": records.events, "calls": records.calls}
        found.problems |= {"exam": [*records.exams()], "artifacts": [], "calls": [], "ledger": [*records.batches()]}
        if not found.problems["exam"]:
            checks["outcomes"], found.problems["outcomes"] = records.outcomes, []
        rows = [row for row in board.rows.values() if any(run.started_at for run in row.runs)]
        for done, row in enumerate(rows, 1):
            for name, check in checks.items():
                found.about(name, None, row.id, check(row))
            progress("Auditing rows", done, len(rows))
    looks = (patterns.gaps, patterns.versions, patterns.attempts)
    return Audit(found, [one_line(line) for look in looks for line in look(board)])


class _Records:
    def __init__(self, bench: Bench, board: Board, ledger: Ledger, record: CallRecord) -> None:
        self._bench, self._board, self._ledger, self._record = bench, board, ledger, record
        self._carrier = cache(lambda exam: Carrier(bench, ledger, board.exams[exam]))
        self._is_whole = cache(ArtifactStore(bench.private).is_whole)

    def exams(self) -> Iterator[str]:
        for exam in self._board.exams.values():
            for side in SIDES:
                try:
                    self._carrier(exam.digest).split(side)
                except HarnessFault, FileNotFoundError:
                    yield f"{self._bench.split_file(exam.version, side)} is missing or has changed."

    def batches(self) -> Iterator[str]:
        for batch in (each.batch for each in self._ledger.batches()):
            if batch.row not in self._board.batches and self._ledger.events(next(iter(batch.seeds))):
                yield f"{batch.row} has started, and is not on the board."
            elif self._board.batches.get(batch.row, batch) != batch:
                yield f"{batch.row} is on the board with another batch than was opened."

    def artifacts(self, row: Row) -> Iterator[str]:
        for run in row.runs:
            for each in (each for each in run.history if not self._is_whole(each.digest)):
                yield f"the files of {each.id} of {run.id} are missing or have changed ({each.digest[:19]})"

    def events(self, row: Row) -> Iterator[str]:
        for run in row.runs:
            state = RunState(run.id, self._ledger.events(run.id))
            if not state.closed:
                yield f"the ledger has no close of {run.id}"
                continue
            due = state.result(run.seed)
            for name in ("events", "history", "started_at", "deadline", "ending", "problems"):
                if getattr(run, name) != getattr(due, name):
                    yield f"the ledger has other {name.removesuffix('_at')} for {run.id} than the board"

    def outcomes(self, row: Row) -> Iterator[str]:
        for run in (run for run in row.runs if run.is_graded):
            tally = self._carrier(row.exam).tally(self._board.exams[row.exam_sat], "hidden", f"{run.id}/{EXAM}")
            if not same(score := tally.score if tally else None, run.score):
                yield f"{run.id} has the score {figure(run.score)}, but its outcomes give {figure(score)}"

    def calls(self, row: Row) -> Iterator[str]:
        for run, played in zip(row.runs, self._board.first_of(row).runs, strict=True):
            if row.agent and (sent := self._record.agent_usage(played.id)).efforts != (run.agent and run.agent.efforts):
                yield f"the agent of {run.id} sent other efforts than the board says: {', '.join(sent.efforts)}"
            for role, settings in self._record.settings_sent(f"{run.id}/{EXAM}"):
                declared = row.models[role].effort if role in row.models else None
                if (effort := effort_in(settings)) != declared:
                    yield f"the {role} of {run.id} is declared at the effort {declared}, and was sent {effort}"
