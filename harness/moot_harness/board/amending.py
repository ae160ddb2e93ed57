"""`harness exam amend`: a new version of the exam, and the rows scored again on it."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from moot_harness.bench.folder import Bench
from moot_harness.board.carrying import Carrier
from moot_harness.board.rows import Graded, graded, republish
from moot_harness.exams.changes import Change
from moot_harness.exams.versions import add_version
from moot_harness.grading.grader import EXAM
from moot_harness.progress import Progress, quietly
from moot_harness.records.ledger import Ledger
from moot_harness.records.public_log import PublicLog, checked_reason
from moot_leaderboard.board import Board
from moot_schemas.board import Exam, Row, RunResult
from moot_schemas.errors import Refused
from moot_schemas.places import typed
lazy from moot_harness.board.task_amending import TaskFixes, plan_task_fixes, plan_task_reverts


@dataclass(frozen=True)
class Amended:
    """`left_behind` names the rows that never saw some item as it now stands. They keep their version and score."""

    exam: Exam
    rows: list[Row]
    left_behind: list[str]


def amend(
    bench: Bench,
    reason: str,
    changes: Sequence[Change] = (),
    *,
    revert_to: int | None = None,
    task_fixes: TaskFixes | None = None,
    revert_tasks: Sequence[str] = (),
    progress: Progress = quietly,
) -> Amended:
    """Make a new version, and score the rows on it. `reason` is published. Which items or tasks changed is not.

    With `revert_tasks`, `revert_to` applies to those tasks alone.
    """
    log = PublicLog(bench)
    reason = checked_reason(reason)
    tasks = None
    if task_fixes and (changes or revert_tasks or revert_to is not None):
        raise Refused("Fix tasks in an amendment of their own, since their items are labelled again.")
    if task_fixes:
        tasks, changes = plan_task_fixes(bench, task_fixes, reason, progress)
    elif revert_tasks:
        tasks = plan_task_reverts(bench, revert_tasks, revert_to, reason)
        revert_to = None
    exam = add_version(bench, log, reason, changes, revert_to, progress, tasks)
    try:
        with closing(Ledger(bench.private)) as ledger:
            rows = rescore(bench, log, ledger, progress)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(
            f"Version {exam.version} stands. To score the other rows: harness resume {typed(bench.root)}"
        )
        raise
    with log.locked() as board:
        return Amended(exam, rows, [row.id for row in _behind(board) if board.exams[row.exam].version < exam.version])


def rescore(
    bench: Bench, log: PublicLog, ledger: Ledger, progress: Progress = quietly, only: str | None = None
) -> list[Row]:
    """Bring each published row that can be brought to the current version. No candidate runs."""
    with log.locked() as board:
        exam, exams = board.exam, dict(board.exams)
        behind = [row for row in _behind(board) if only in (None, row.id)]
    carrier, rows = Carrier(bench, ledger, exam), []
    for done, row in enumerate(behind, 1):
        runs = [_carried(carrier, exams[row.exam_sat], run) for run in row.runs]
        if all(runs) and (again := republish(log, ledger, row, exam, [run for run in runs if run])):
            rows.append(again)
        progress("Scoring rows again", done, len(behind))
    return rows


def _behind(board: Board) -> list[Row]:
    standing = [row for row in board.rows.values() if board.is_published(row.id) and not row.is_withdrawn]
    return [row for row in standing if row.exam != board.exam.digest and not board.retired]


def _carried(carrier: Carrier, sat: Exam, run: RunResult) -> Graded | None:
    if run.score is None:
        return run, None
    if not (tally := carrier.tally(sat, "hidden", f"{run.id}/{EXAM}" if run.candidate else None)):
        return None
    if (chosen := run.candidate) and any(
        each.id == chosen.id and each.public_score is not None for each in run.history
    ):
        public = carrier.tally(sat, "public", f"{run.id}/{chosen.id}")
        run = replace(run, candidate=replace(chosen, public_score=public.score if public else None))
    return graded(run, tally)
