"""Ranks, rank ranges and paired comparisons, from the board alone."""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from moot_leaderboard.board import Board
from moot_leaderboard.differences import ALPHA, combine, holm, p_values, reach, z_scores
from moot_leaderboard.metrics import Floats
from moot_schemas.board import Agent, Row, RowStatus
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task

TABLE_VERSION = 1
_SAME = 12  # decimals to which two scores must agree to be equal


class Standing(NamedTuple):
    row: Row
    rank: int | None = None
    rank_range: tuple[int, int] | None = None


@dataclass(frozen=True)
class Comparison:
    """`difference` is the first row's score less the second's."""

    rows: tuple[str, str]
    metric: str
    difference: float
    ci: tuple[float, float]
    standard_error: float
    p: float
    better: str | None


class Differences(NamedTuple):
    """For every two rows: the first one's score less the second's, with its standard error and degrees of freedom."""

    value: Floats
    error: Floats
    freedom: Floats

    def tested(self, task: Task) -> tuple[Floats, Floats, Floats, Floats]:
        """The ends of the 95% intervals, the p-values, and 1 or -1 where the first row is surely better or worse."""
        half, span, p = reach(self.error, self.freedom), task.highest - task.lowest, p_values(*self)
        lead = np.sign(self.value) * (p < ALPHA) * task.sign
        return np.maximum(self.value - half, -span), np.minimum(self.value + half, span), p, lead


def standings(board: Board, *, ranges: bool = True) -> list[Standing]:
    """Every row, newest exam first: each entrant's latest official attempt by rank, then the rest in order."""
    result = []
    for digest, exam in reversed(board.exams.items()):
        rows, sign = [row for row in board.rows.values() if row.exam == digest], exam.shaped().sign
        latest = _find_latest_attempts(board, rows)
        shortfall = {row.id: round(-sign * (row.score or 0), _SAME) for row in latest}
        ranked, ordered = sorted(latest, key=lambda row: shortfall[row.id]), sorted(shortfall.values())
        spans = _rank_ranges(board, ranked, sign) if ranges and ranked else [None] * len(ranked)
        for row, span in zip(ranked, spans, strict=True):
            result.append(Standing(row, 1 + bisect.bisect_left(ordered, shortfall[row.id]), span))
        result += [Standing(row) for row in rows if row.id not in shortfall]
    return result


def _find_latest_attempts(board: Board, rows: Iterable[Row]) -> list[Row]:
    """Return the official rows that no later official row supersedes, in the order of each entrant's first one."""
    latest: dict[tuple[str, Agent | None], list[Row]] = {}
    for row in _by_age(board, rows):
        if row.status is RowStatus.OFFICIAL and row.ci:
            earlier_rows = latest.get((row.entrant, row.agent), [])
            kept_rows = [earlier for earlier in earlier_rows if not earlier.is_attempt_of(row.identity)]
            latest[row.entrant, row.agent] = [*kept_rows, row]
    return [row for entrant_rows in latest.values() for row in entrant_rows]


def _by_age(board: Board, rows: Iterable[Row]) -> list[Row]:
    """In the log's order, where a regrade is as old as the row that it replaces."""
    places = {name: place for place, name in enumerate(board.rows)}
    return sorted(rows, key=lambda row: places[board.first_of(row).id])


def _rank_ranges(board: Board, rows: list[Row], sign: int) -> list[tuple[int, int]]:
    count, found = len(rows), differences(board, rows)
    z, ahead = np.zeros_like(found.value), sign * found.value > 0
    z[ahead] = z_scores(*(each[ahead] for each in found))
    significant = holm(z + z.T, count - 1)
    best, worst = 1 + (significant & ahead.T).sum(axis=1), count - (significant & ahead).sum(axis=1)
    return list(zip(best.tolist(), worst.tolist(), strict=True))


def differences(board: Board, rows: list[Row]) -> Differences:
    """The rows are scored on one version of the exam."""
    scored = board.scored[rows[0].exam]
    place = {row: number for number, row in enumerate(scored)}
    places = np.array([place[row.id] for row in rows])
    published = np.zeros((len(rows), len(rows)))
    for line, row in zip(published, rows, strict=True):
        earlier = places < place[row.id]
        line[earlier] = np.fromiter(scored[row.id], np.float64, place[row.id])[places[earlier]]
    scores = np.array([row.score for row in rows], dtype=np.float64)
    spread = np.array([row.standard_error or 0 for row in rows], dtype=np.float64)
    runs = np.array([sum(run.score is not None for run in row.runs) for row in rows])
    error, freedom = combine(published + published.T, (spread[:, None], runs[:, None]), (spread, runs))
    return Differences(np.round(scores[:, None] - scores, _SAME), error, freedom)


def table_file(board: Board) -> bytes:
    """The board's table.json, for those who have no Moot. `verify` compares it byte for byte."""
    rows = [
        {"id": row.id, "entrant": row.entrant, "status": row.status, "exam": board.exams[row.exam].version}
        | {"score": row.score, "ci": row.ci, "rank": rank}
        for row, rank, _ in standings(board, ranges=False)
    ]
    return msgspec.json.encode({"version": TABLE_VERSION, "head": board.head, "rows": rows})


def find_row(board: Board, name: str) -> Row:
    """A row by its id, or an entrant's ranked row, or failing that its latest scored one."""

    def standing(row: Row) -> tuple[int, ...]:
        return row.status is RowStatus.OFFICIAL, not row.is_withdrawn, board.exams[row.exam].version

    rows = sorted(_by_age(board, board.rows.values()), key=standing)
    named = {row.entrant: row for row in (*rows, *(row for row in rows if row.score is not None))}
    if row := board.rows.get(name) or named.get(name):
        return row
    raise Refused(f"The board has no row or entrant {name!r}. `leaderboard` lists the rows.")


def compare(board: Board, first: str, second: str) -> Comparison:
    one, other = rows = [find_row(board, first), find_row(board, second)]
    if one is other:
        raise Refused(f"Both names mean {one.id}. Name two different rows.")
    for row in rows:
        if row.ci is None:
            raise Refused(f"{row.id} is {row.status} and has no score to compare.")
    if one.exam != other.exam:
        raise Refused(f"{one.id} and {other.id} are scored on different versions of the exam.")
    exam, found = board.exams[one.exam], differences(board, rows)
    value, error, _, low, high, p, lead = (float(each[0, 1]) for each in (*found, *found.tested(exam.shaped())))
    better = (one if lead > 0 else other).id if lead else None
    return Comparison((one.id, other.id), exam.metric, value, (low, high), error, p, better)
