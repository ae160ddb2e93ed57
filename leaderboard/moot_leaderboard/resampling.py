"""The bootstrap over groups, and what it gives: intervals, and the standard error of a paired difference.

A `Sample` is private. Enough of them would give away the labels, so only what this module derives from them
is published.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from moot_leaderboard.metrics import Floats, headline
from moot_schemas.tasks import Task, Verdicts

RESAMPLES = 10_000
MAX_BUCKETS = 2_000
FEW_DISAGREEMENTS = 30
Z = 1.959963984540054
POWER = 0.8416  # the normal quantile of four times in five
_ITEMS_AT_ONCE = 2**16
_AT_ONCE = 50  # with more, BLAS starts threads that cost more than they save


@dataclass(frozen=True)
class Sample:
    """`counts` has a line for each group (or bucket of groups), and `replicates` a score for each resample."""

    counts: Floats
    replicates: Floats

    @classmethod
    def mean(cls, samples: Sequence[Sample]) -> Sample:
        counts = np.mean([sample.counts for sample in samples], axis=0)
        return cls(counts, np.mean([sample.replicates for sample in samples], axis=0))


def group_counts(task: Task, labels: Sequence[str], verdicts: Iterable[Verdicts], groups: ArrayLike) -> Floats:
    """A line of the task's counts for each group. `groups` numbers each item's, from 0."""
    kinds: dict[tuple[str, Verdicts], int] = {}
    kind_of = np.fromiter((kinds.setdefault(kind, len(kinds)) for kind in zip(labels, verdicts, strict=True)), np.int32)
    kind_counts = np.array([task.count(*kind) for kind in kinds], dtype=np.float64)
    numbers = np.asarray(groups)
    counts = np.zeros((int(numbers.max()) + 1, kind_counts.shape[1]))
    for some in (slice(start, start + _ITEMS_AT_ONCE) for start in range(0, len(kind_of), _ITEMS_AT_ONCE)):
        np.add.at(counts, numbers[some], kind_counts[kind_of[some]])
    return counts


def bucketed(groups: ArrayLike, seed: int) -> NDArray[np.int16]:
    """The groups' numbers or, where they are too many to resample, those of the random buckets that they fall in."""
    numbers = np.asarray(groups)
    if (size := int(numbers.max()) + 1) <= MAX_BUCKETS:
        return numbers.astype(np.int16)
    buckets = np.resize(np.arange(MAX_BUCKETS, dtype=np.int16), size)
    np.random.RandomState(np.random.PCG64(seed).jumped()).shuffle(buckets)  # which NumPy keeps stable across releases
    return np.asarray(buckets[numbers])


def resample(task: Task, counts: Floats, seed: int) -> Sample:
    return Sample(counts, headline(task, resampled(counts, seed)))


def resampled(counts: Floats, seed: int) -> Floats:
    """The totals in each resample. `counts` has a line for each group, or for each bucket of groups.

    The same seed and number of groups give the same resamples, which is what pairs two samples. Only the generator's
    raw output is used: NumPy keeps that stable across releases, unlike its distributions.
    """
    bits, size = np.random.PCG64(seed), len(counts)
    offsets = np.arange(_AT_ONCE, dtype=np.uint32)[:, None] * np.uint32(size)
    totals = []
    for _ in range(RESAMPLES // _AT_ONCE):
        raw = bits.random_raw(_AT_ONCE * size // 2).astype("<u8", copy=False).view("<u4").reshape(_AT_ONCE, size)
        picks = raw - raw // np.uint32(size) * np.uint32(size) + offsets  # the remainder, but vectorised
        weights = np.bincount(picks.ravel(), minlength=_AT_ONCE * size).reshape(_AT_ONCE, size)
        totals.append(weights.astype(np.float64) @ counts)
    return np.concatenate(totals)


def interval(task: Task, score: float, sample: Sample, items: int, groups: int) -> tuple[float, float]:
    """The 95% percentile interval, widened where errors are too few for resampling to see their spread."""
    ends: list[float] = np.quantile(sample.replicates, [0.025, 0.975]).tolist()
    if task.highest == 1:  # a score that comes from counting errors
        variance, totals = float(sample.replicates.var()), sample.counts.sum(axis=0)
        if variance > 1e-20 and 0 < score < 1:
            ends += wilson(score, score * (1 - score) / variance)
        # At a perfect score Wilson's bound is the score after Z² more items, all wrong. The same holds for any
        # metric and for a rare class: add Z² groups of each possible kind, and keep the extremes.
        labels = task.labels or ("one text", "another")
        verdicts = itertools.product(labels, repeat=len(task.views))
        kinds = np.array([task.count(*each) for each in itertools.product(labels, verdicts)], dtype=np.float64)
        moved = score + headline(task, totals + kinds * Z**2 * items / groups) - headline(task, totals)
        ends += list(moved[np.isfinite(moved)])
    return max(float(min(*ends, score)), task.lowest), min(float(max(*ends, score)), task.highest)


def wilson(share: float, size: float) -> list[float]:
    centre = share * size + Z**2 / 2
    reach = Z * math.sqrt(share * (1 - share) * size + Z**2 / 4)
    return [(centre - reach) / (size + Z**2), (centre + reach) / (size + Z**2)]


def effects(task: Task, one: Sample, other: Sample) -> Floats:
    """What each group on which two sides disagree would do to their difference, if they traded verdicts on it."""
    change = other.counts - one.counts
    change = change[change.any(axis=1)]
    ours, theirs = one.counts.sum(axis=0), other.counts.sum(axis=0)
    found = (
        (headline(task, ours + change) - headline(task, ours))
        + (headline(task, theirs) - headline(task, theirs - change))
    ) / 2  # fmt: skip
    return found[np.abs(found) > 1e-12]


def paired_error(task: Task, one: Sample, other: Sample, groups: int) -> float:
    """The standard error of the difference between two scores on the same exam."""
    sizes = np.abs(effects(task, one, other))
    if len(sizes) >= FEW_DISAGREEMENTS:
        return float((one.replicates - other.replicates).std())
    if len(sizes) == 0:
        return Z / (groups + Z**2)  # Wilson's reach for a disagreement that was never seen
    # The sign-flip test's own spread, plus a continuity correction scaled to be right at the 5% level.
    squares = float(sizes @ sizes)
    return math.sqrt(squares) + squares / float(sizes.sum()) / Z


def paired_errors(task: Task, one: Sample, others: Iterable[Sample], groups: int) -> Iterator[float]:
    """As `paired_error`. For most, the metric's slope is enough to show that they disagree on plenty of groups."""
    totals = one.counts.sum(axis=0)
    slope = headline(task, totals + np.eye(len(totals))) - headline(task, totals)
    ours = one.counts @ slope
    for other in others:
        if np.count_nonzero(np.abs(other.counts @ slope - ours) > 1e-12) >= 2 * FEW_DISAGREEMENTS:
            yield float((one.replicates - other.replicates).std())
        else:
            yield paired_error(task, one, other, groups)
