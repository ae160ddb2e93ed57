"""The rules of a run, checked against what the log says of it. Each check yields what is wrong with one row."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from moot_leaderboard.board import Board
from moot_schemas.board import Exam, Row, RowStatus, RunResult
from moot_schemas.errors import Refused
from moot_schemas.selection import SelectedBy, SelectionEvent, Step, claims, select
from moot_schemas.text import figure, one_line
from moot_schemas.units import parse_moment

_REQUESTS = (Step.SUBMITTED, Step.PROMOTED, Step.FINALIZED)
_CHECKS = (Step.VALID, Step.INVALID)
_DECLARED_FIELDS = (
    "entrant",
    "attempt",
    "held",
    "settings",
    "agent",
    "bound_models",
    "regrades",
    "reason",
    "superseded_by",
    "exam_sat",
)
_SLACK = 1  # second, for the rounding of a run's budget


def selection(board: Board, row: Row) -> Iterator[str]:
    for run in row.runs:
        history, chosen = {each.id: each for each in run.history}, select(run.events)
        graded = f"{run.candidate.id} ({run.selected_by})" if run.candidate else "nothing"
        due = f"{chosen.candidate} ({chosen.by})" if chosen else "nothing"
        if {event.candidate for event in run.events} != history.keys():
            yield f"the events of {run.id} are not about the candidates in its history"
        elif len(checks := [each.candidate for each in run.events if each.step in _CHECKS]) > len({*checks}):
            yield f"a candidate of {run.id} was checked twice"
        elif graded != due:
            yield f"{run.id} graded {graded}, but the rules select {due}"
        elif chosen != (claim := next(iter(claims(run.events)), None)):
            yield f"{run.id} passed over {claim and claim.candidate} without finding it invalid"
        elif run.candidate and run.candidate.digest != history[run.candidate.id].digest:
            yield f"{run.id} graded other files than were submitted as {run.candidate.id}"
    if old := board.rows.get(board.batches[row.id].regrades or ""):
        same_entry = (row.entrant, row.agent, row.attempt, row.held, len(row.runs)) == (
            old.entrant,
            old.agent,
            old.attempt,
            old.held,
            len(old.runs),
        )
        if not (same_entry and all(map(_takes_over, row.runs, old.runs, strict=True))):
            yield f"its entrant, candidates or choices are not those of {old.id}, which it grades again"


def _takes_over(run: RunResult, old: RunResult) -> bool:
    """It may add only what the close of the old run left unchecked."""

    def kept(ours: Sequence[object], theirs: Sequence[object]) -> bool:
        return ours[: len(theirs)] == theirs

    if (run.seed, run.deadline, _requests(run)) != (old.seed, old.deadline, _requests(old)):
        return False
    files = ([(each.id, each.digest) for each in side.history] for side in (run, old))
    excused = run.selected_by is SelectedBy.FINALIZED and old.cut_short  # its entrant had all the time that it wanted
    return kept(run.events, old.events) and kept(*files) and (run.problems == old.problems or excused)


def _requests(run: RunResult) -> list[SelectionEvent]:
    return [event for event in run.events if event.step in _REQUESTS]


def deadlines(board: Board, row: Row) -> Iterator[str]:
    for run, played in zip(row.runs, board.batches[board.first_of(row).id].seeds, strict=False):
        try:
            began, deadline = parse_moment(run.started_at or ""), parse_moment(run.deadline or "")
            times = [began, *(parse_moment(event.at) for event in _requests(run))]
        except Refused:
            yield f"{run.id} has a time that cannot be read"
            continue
        if times != sorted(times):
            yield f"the requests of {run.id} are not in the order of their times, from its start on"
        for event in [event for event, at in zip(_requests(run), times[1:], strict=True) if at > deadline][:1]:
            yield f"{event.candidate} of {run.id} was {event.step} at {event.at}, after the deadline of {run.deadline}"
        if deadline > max(began + _rule(row, "budget"), board.deadlines.get(played, 0)) + _SLACK:
            yield f"{run.id} had more time than its batch, or an extension, declared"


def batch(board: Board, row: Row) -> Iterator[str]:
    """The row is the batch that was declared, and its score the mean of all those runs."""
    declared = Row.pending(board.batches[row.id])
    for name in _DECLARED_FIELDS:
        if getattr(row, name) != getattr(declared, name):
            yield f"its {name} is not what its batch declared"
    if [(run.id, run.seed) for run in row.runs] != [(run.id, run.seed) for run in declared.runs]:
        yield "its runs are not those that its batch declared"
    for run in row.runs:
        if row.cut_short and run.score is None:
            continue
        if row.cut_short and row.bound_models is not None:  # Version 1 of the log published these scores.
            yield f"it was cut short and uses no attempt, and yet {run.id} has a score"
        if not run.candidate and not _worst(board.exams[row.exam], run):
            yield f"{run.id} has no candidate, and yet not the worst score"
        if run.candidate and run.score is None:
            yield f"{run.id} has a candidate, and yet no score"
    scores = [run.score for run in row.runs if run.score is not None]
    mean = statistics.fmean(scores) if scores and any(run.candidate for run in row.runs) else None
    if not same(row.score, mean):
        yield f"its score is {figure(row.score)}, but the mean of its runs is {figure(mean)}"
    if row.status is not (due := status_of(row)):
        yield f"it is {row.status}, but its runs make it {due}"


def effort(board: Board, row: Row) -> Iterator[str]:
    for run in row.runs:
        if row.agent and run.agent and row.status is RowStatus.OFFICIAL:
            for sent in run.agent.efforts.keys() - {row.agent.effort or "unset"}:
                yield f"{run.id} declared the effort {row.agent.effort}, and sent {one_line(sent, 40)}"


def status_of(row: Row) -> RowStatus:
    if not any(run.candidate for run in row.runs):
        return RowStatus.PROVISIONAL if row.cut_short else RowStatus.NO_ARTIFACT
    complete = not (row.problems or row.cut_short) and len(row.runs) >= _rule(row, "min_runs")
    return RowStatus.OFFICIAL if complete else RowStatus.PROVISIONAL


def unchanged_by_rescoring(before: Row, after: Row) -> bool:
    def facts(run: RunResult) -> RunResult:
        chosen = run.candidate and replace(run.candidate, public_score=None)
        return replace(run, candidate=chosen, score=None, metrics={}, confusion=None, faults={})

    kept = [(old.exam, old.score) for old in after.earlier_scores]
    due = [*((old.exam, old.score) for old in before.earlier_scores), (before.exam, before.score)]
    return kept == due and [*map(facts, before.runs)] == [*map(facts, after.runs)]


def same(one: float | None, other: float | None) -> bool:
    return one is other if one is None or other is None else math.isclose(one, other, abs_tol=1e-9)


def _worst(exam: Exam, run: RunResult) -> bool:
    task = exam.shaped()
    # Kappa's least value depends on the labels, and is never above chance.
    return run.score is not None and (same(run.score, task.highest) if task.lower_is_better else run.score <= 1e-9)


def _rule(row: Row, name: str) -> float:
    rules = row.settings.get("runs")
    return value if isinstance(rules, dict) and isinstance(value := rules.get(name), int | float) else 0
