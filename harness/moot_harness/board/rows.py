"""Makes one row of a batch's runs, and publishes it once for each version of the exam."""

import math
import statistics
from dataclasses import replace

import numpy as np

from moot_harness.grading.counting import Tally
from moot_harness.records.events import Opened, Published
from moot_harness.records.ledger import Ledger
from moot_harness.records.public_log import PublicLog
from moot_leaderboard.board import Board
from moot_leaderboard.differences import combine, reach
from moot_leaderboard.resampling import Sample, interval, paired_errors
from moot_leaderboard.rules import status_of
from moot_schemas.board import EarlierScore, Exam, Row, RunResult, Usage
from moot_schemas.entries import Publication

ITEMS_PER_CELL = 10
# The runs of a row that was cut short have no score and no sample.
Graded = tuple[RunResult, Sample | None]


def graded(run: RunResult, tally: Tally) -> Graded:
    if run.candidate:
        # Each cell is a count of hidden labels. Thinly filled, the table would come near to listing them.
        shown = tally.confusion if tally.items >= ITEMS_PER_CELL * len(tally.confusion or {}) ** 2 else None
        run = replace(run, metrics=tally.metrics, confusion=shown, faults=tally.faults)
    return replace(run, score=tally.score), tally.sample


def publish(log: PublicLog, ledger: Ledger, opened: Opened, runs: list[Graded], versions: dict[str, str]) -> Row:
    """Calling it again, as after a crash, adds nothing."""
    name = opened.batch.row
    with log.locked() as board:
        if not board.is_published(name):
            row, sample = _row(opened, board.exams[opened.batch.exam], runs)
            log.append(publication=_publication(board, ledger, replace(row, versions=versions), sample))
        ledger.append(name, Published())
        return board.rows[name]


def republish(log: PublicLog, ledger: Ledger, old: Row, exam: Exam, runs: list[Graded]) -> Row | None:
    """The row on a later version. None if another harness has moved the row or the exam on meanwhile."""
    opened = ledger.latest(Opened, old.id)
    assert opened
    row, sample = _row(opened, exam, runs)
    with log.locked() as board:
        if board.exam != exam or board.rows[old.id] != old or board.retired:
            return None
        before = EarlierScore(old.exam, board.exams[old.exam].version, old.score, old.ci)
        row = replace(row, versions=old.versions, earlier_scores=[*old.earlier_scores, before])
        log.append(rescoring=_publication(board, ledger, row, sample))
    return row


def _publication(board: Board, ledger: Ledger, row: Row, sample: Sample | None) -> Publication:
    if not sample:
        return Publication(row, [])
    exam, size = board.exams[row.exam], sample.counts.size
    numbers = np.concatenate([sample.counts.ravel(), sample.replicates])
    ledger.keep_sample(f"{row.id}/{exam.version}", numbers.astype("<f8").tobytes())
    stored = (np.frombuffer(ledger.sample(f"{other}/{exam.version}"), "<f8") for other in board.scored[row.exam])
    others = (Sample(each[:size].reshape(sample.counts.shape), each[size:]) for each in stored)
    return Publication(
        row, [float(f"{each:.2g}") for each in paired_errors(exam.shaped(), sample, others, exam.groups)]
    )


def _row(opened: Opened, exam: Exam, graded: list[Graded]) -> tuple[Row, Sample | None]:
    runs, task = [run for run, _ in graded], exam.shaped()
    row = replace(Row.pending(opened.batch), exam=exam.digest, runs=runs)
    row = replace(row, status=status_of(row))
    if not any(run.is_graded for run in runs):
        return row, None

    scores = [run.score for run in runs if run.score is not None]
    sample, score = Sample.mean([sample for _, sample in graded if sample]), statistics.fmean(scores)
    low, high = interval(task, score, sample, exam.items, exam.groups)
    error = statistics.stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else None
    if error:
        half = float(reach(*combine(sample.replicates.std(), (error, len(scores)))))
        low, high = max(min(low, score - half), task.lowest), min(max(high, score + half), task.highest)
    # A run without a candidate is at the worst value in public too, so that the gap compares like with like.
    public = [run.candidate.public_score if run.candidate else run.score for run in runs if run.score is not None]
    row = replace(
        row,
        score=score,
        # The ends are replicates, and at full precision they would say more about the labels.
        ci=(math.floor(low * 1e4) / 1e4, math.ceil(high * 1e4) / 1e4),
        standard_error=error,
        public_score=None if None in public else statistics.fmean(each or 0 for each in public),
        models={role: opened.settings.bound[role].published() for run in runs for role in run.usage},
        usage=sum((used for run in runs for used in run.usage.values()), Usage()),
    )
    return row, sample
