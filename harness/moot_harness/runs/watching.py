"""A run as its operator sees it, from the records alone: how it stands, and what happened when."""

import shlex
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from moot_harness.bench.folder import Bench
from moot_harness.records import events as ev
from moot_harness.records.calls import CallRecord, reading_calls
from moot_harness.records.ledger import Ledger
from moot_harness.records.ownership import CONTEST, is_owned
from moot_harness.runs.state import LOST, RunState
from moot_leaderboard.board import Board
from moot_leaderboard.log import read_board
from moot_schemas.api import JobStatus
from moot_schemas.board import AgentUsage, Candidate, Held, Row, RowStatus
from moot_schemas.errors import Refused
from moot_schemas.selection import Selection, claims
from moot_schemas.text import figure, one_line
from moot_schemas.units import show_duration, show_moment, show_size


@dataclass(frozen=True)
class Glance:
    """`tokens` and `cost` are what the run's candidates have been charged. `choice` may be still unchecked."""

    row: str
    run: str
    entrant: str
    phase: str
    time_left: float
    candidates: list[Candidate]
    choice: Selection | None
    jobs: list[JobStatus]
    agent: AgentUsage | None
    tokens: int
    cost: float
    problems: list[str]
    score: float | None


@dataclass(frozen=True)
class Moment:
    at: str
    seconds: float
    event: str
    text: str


def glance(bench: Bench, name: str | None = None) -> list[Glance]:
    """Of a run or a row. By default, of every row that is pending, or else of the latest."""
    board = read_board(bench.root)
    pending = [row for row in board.rows.values() if row.status is RowStatus.PENDING]
    chosen = (
        find_runs(board, name)
        if name
        else [(row, run.id) for row in pending or [*board.rows.values()][-1:] for run in row.runs]
    )
    with closing(Ledger(bench.private)) as ledger, reading_calls(bench.private) as record:
        return [_glance(bench, board, row, RunState(run, ledger.events(run)), record) for row, run in chosen]


def find_runs(board: Board, name: str) -> list[tuple[Row, str]]:
    if found := [(row, run.id) for row in board.rows.values() for run in row.runs if name in (row.id, run.id)]:
        return found
    raise Refused(f"There is no run or row {one_line(name, 40)!r}. `leaderboard --json` lists each row's runs.")


def _glance(bench: Bench, board: Board, row: Row, state: RunState, record: CallRecord) -> Glance:
    if row.status is not RowStatus.PENDING:
        phase = "published"
    elif row.held is Held.REMOTE and not (row.regrades or is_owned(bench.row_folder(row.id))):
        phase = "unserved" if not is_owned(bench.row_folder(CONTEST)) else "held" if state.closed else "open"
    elif not is_owned(bench.row_folder(row.id)):
        phase = "interrupted"
    else:
        phase = "closed" if state.closed else "open" if state.started else "waiting"
    jobs = [*map(state.job_status, state.jobs)]
    for job in (job for job in jobs if phase == "interrupted" and job["state"] != "ended"):
        job["state"], job["seconds"], job["problem"] = "ended", 0, LOST
    return Glance(
        row.id,
        state.id,
        row.entrant,
        phase,
        round(max(board.deadlines.get(state.id, state.deadline) - time.time(), 0), 1) if phase == "open" else 0,
        [*state.history().values()],
        next(iter(claims(state.steps)), None),
        jobs,
        record.agent_usage(state.id) if row.agent else None,
        *record.charged(state.id),
        problems=[each.cause for each in state.spoiled],
        score=next(run.score if run.candidate else None for run in row.runs if run.id == state.id),
    )


def timeline(bench: Bench, name: str) -> dict[str, list[Moment]]:
    """By run. Times are the harness's, and `seconds` counts from the run's start."""
    with closing(Ledger(bench.private)) as ledger:
        return {run: [*_moments(run, ledger.events(run))] for _, run in find_runs(read_board(bench.root), name)}


def _moments(run: str, events: list[ev.Event]) -> Iterator[Moment]:
    state = RunState(run, events)
    for event in events:
        if state.started and (text := _told(event, state)) and (at := getattr(event, "at", None)):
            yield Moment(show_moment(at), round(at - state.started.at, 3), event.get_tag(), one_line(text, 300))


def _told(event: ev.Event, state: RunState) -> str | None:
    match event:
        case ev.Started():
            return f"opened for {show_duration(round(event.deadline - event.at))}"
        case ev.Extended():
            return f"its deadline had been extended to {show_moment(event.deadline)}"
        case ev.Submitted(artifact=artifact):
            score = figure(state.candidates[event.candidate].public_score)
            verb = "submitted and promoted" if event.promote else "submitted"
            return f"{event.candidate} {verb} ({artifact.name}, {show_size(artifact.size)}, public {score})"
        case ev.Promoted() | ev.Finalized():
            return f"{event.candidate} {event.get_tag().lower()}"
        case ev.FinalModel():
            return f"{event.candidate} taken from final_model"
        case ev.Rejected() | ev.Declined():
            return f"refused: {event.reason}"
        case ev.Checked():
            return f"{event.candidate} is invalid: {event.problem}" if event.problem else f"{event.candidate} is valid"
        case ev.ScoringStopped():
            return f"{event.candidate}: {event.reason}"
        case ev.JobQueued():
            return f"{event.job} queued: {shlex.join(event.command)}"
        case ev.JobStarted():
            return f"{event.job} started"
        case ev.JobEnded():
            return f"{event.job} {event.problem or f'ended with status {event.status}'}"
        case ev.Spoiled():
            return f"not official: {event.cause}"
        case ev.Closed():
            choice = f"{state.selection.candidate} ({state.selection.by})" if state.selection else "nothing"
            return f"closed ({event.ending.replace('_', ' ')})" + f"; {choice} is graded" * state.drained
    return None
