"""Patterns on a board that deserve a look. None proves a fault, so none fails an audit."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator

lazy from scipy import stats

from moot_leaderboard.board import Board
from moot_leaderboard.differences import ALPHA
from moot_leaderboard.ranking import compare
from moot_schemas.board import Row
from moot_schemas.text import counted, figure, some

LARGE_GAP = 0.1
FEWEST_ROWS = 3
MANY_ATTEMPTS = 3


def _scored(board: Board) -> list[Row]:
    return [row for row in board.rows.values() if row.ci and not row.is_withdrawn]


def gaps(board: Board) -> Iterator[str]:
    """Beyond the 95% reach of the two splits together, the public one's scaled from the hidden one's."""
    for row in _scored(board):
        if row.ci and row.score is not None and row.public_score is not None:
            exam = board.exams[row.exam]
            lead = (row.public_score - row.score) * exam.shaped().sign
            reach = (row.ci[1] - row.ci[0]) / 2 * math.sqrt(1 + exam.items / exam.public_items)
            scores = f"{row.id} ({row.entrant}) has {figure(row.public_score)} in public and {figure(row.score)} hidden"
            if abs(lead) > max(LARGE_GAP, reach):
                yield f"{scores}: it may {'be fitted to the public split' if lead > 0 else 'know the hidden exam'}."


def versions(board: Board) -> Iterator[str]:
    """Each stretch of rows graded by one version of Moot, against the stretch before."""
    for exam in board.exams.values():
        rows = [row for row in _scored(board) if row.exam == exam.digest]
        stretches = [(name, [*some]) for name, some in itertools.groupby(rows, lambda row: row.versions.get("moot"))]
        for (old, before), (new, after) in itertools.pairwise(stretches):
            lead = f"Since Moot went from {old} to {new}, at {after[0].id},"
            for change in _changes(board, before, after, exam.shaped().sign):
                yield f"{lead} {change}."


def _changes(board: Board, before: list[Row], after: list[Row], sign: int) -> Iterator[str]:
    earlier, later = ({row.identity: row for row in rows} for rows in (before, after))
    returned = [(earlier[each].id, row) for each, row in later.items() if each in earlier]
    worse = [row.entrant for old, row in returned if compare(board, old, row.id).better == old]
    if worse and 2 * len(worse) >= len(returned):
        yield f"{len(worse)} of {counted(len(returned), 'returning entrant')} did surely worse: {some(worse)}"
    old, new = ([row.score or 0 for row in rows] for rows in (before, after))
    if min(len(old), len(new)) >= FEWEST_ROWS:
        if stats.mannwhitneyu(old, new, alternative="greater" if sign > 0 else "less").pvalue <= ALPHA:
            yield "the median score has worsened from {} to {}".format(*map(figure, map(statistics.median, (old, new))))
        was, now = statistics.stdev(old), statistics.stdev(new)
        if was and stats.f.cdf((now / was) ** 2, len(new) - 1, len(old) - 1) < ALPHA:
            yield f"scores have bunched: their spread has gone from {figure(was)} to {figure(now)}"


def attempts(board: Board) -> Iterator[str]:
    """Each score shown leaks a little of the exam, whether or not it used an attempt."""
    by_entrant, by_files = defaultdict[object, list[Row]](list), defaultdict[object, list[Row]](list)
    for row in (row for row in board.rows.values() if row.ci):
        by_entrant[row.identity].append(row)
        models = tuple(sorted((role, *vars(model).values()) for role, model in row.models.items()))
        for digest in {run.candidate.digest for run in row.runs if run.candidate}:
            by_files[digest, models].append(row)
    for rows in (rows for rows in by_entrant.values() if len(rows) >= MANY_ATTEMPTS):
        free = sum(not row.uses_attempt for row in rows)
        unpaid = f", {free} of them without using an attempt" * bool(free)
        yield f"{rows[0].entrant} has seen {len(rows)} hidden scores{unpaid}: {some((row.id for row in rows), 10)}."
    for rows in (rows for rows in by_files.values() if len({row.identity for row in rows}) > 1):
        yield f"One candidate was graded under several names: {some(f'{row.id} ({row.entrant})' for row in rows)}."
