"""Several judges' verdicts on the same items, compared on the same resamples. For those who hold the verdicts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy.special import stdtrit

from moot_leaderboard import resampling
from moot_leaderboard.differences import ALPHA
from moot_leaderboard.metrics import Floats, headline
from moot_leaderboard.resampling import FEW_DISAGREEMENTS, Sample, Z, effects, interval, paired_error
from moot_schemas.tasks import Task

SEED = 0  # nothing here is secret, and a study must come out the same each time
_SAME = 1e-12


class Estimate(NamedTuple):
    """With its fixed-sample 95% interval, and for a difference its two-sided p-value and standard error.

    A difference was resampled over `group_count` groups, of which `nonzero_group_count` contribute to it.
    """

    value: float
    low: float
    high: float
    p: float | None = None
    error: float | None = None
    group_count: int = 0
    nonzero_group_count: int = 0


class Paired:
    """`counts` has for each name a line of the task's counts for each group. An undefined metric gives None."""

    def __init__(self, task: Task, counts: Mapping[str, Floats], items: int, seed: int = SEED) -> None:
        self._task, self._items, self._groups = task, items, len(next(iter(counts.values())))
        both = _resampled(np.hstack(list(counts.values())), seed)
        self._parts = dict(zip(counts, zip(*(np.hsplit(each, len(counts)) for each in both), strict=True), strict=True))

    def score(self, name: str, metric: str) -> Estimate | None:
        task, value, sample = self._sample(name, metric)
        if not np.isfinite(value):
            return None
        defined = Sample(sample.counts, sample.replicates[np.isfinite(sample.replicates)])
        return Estimate(value, *interval(task, value, defined, self._items, self._groups))

    def lift(self, name: str, baseline: str, metric: str) -> Estimate | None:
        """The percentile interval. Where the two disagree on few groups, a wider one and the exact sign-flip test."""
        (task, ours, one), (_, theirs, other) = self._sample(name, metric), self._sample(baseline, metric)
        if not np.isfinite(value := ours - theirs):
            return None
        defined = np.isfinite(one.replicates - other.replicates)
        one, other = (Sample(each.counts, each.replicates[defined]) for each in (one, other))
        differences, error = one.replicates - other.replicates, paired_error(task, one, other, self._groups)
        low, high = map(float, np.quantile(differences, [0.025, 0.975]))
        changes = effects(task, one, other)
        if len(changes) >= FEW_DISAGREEMENTS:
            beyond = min((differences <= _SAME).sum(), (differences >= -_SAME).sum())
            p = min(2 * (int(beyond) + 1) / (len(differences) + 1), 1)
            return Estimate(value, low, high, p, error, self._groups, len(changes))
        span, p = task.highest - task.lowest, sign_flip(changes)
        wider = max(min(low, value - Z * error), -span), min(max(high, value + Z * error), span)
        # The widening is not to take in a 0 that the exact test has ruled out.
        low, high = (
            end if p < ALPHA and end * wide <= 0 else wide for end, wide in zip((low, high), wider, strict=True)
        )
        return Estimate(value, *_agreeing(low, high, p), p, error, self._groups, len(changes))

    def _sample(self, name: str, metric: str) -> tuple[Task, float, Sample]:
        task = replace(self._task, metric=metric, lowest=-1 if metric in ("kappa", "youden_j") else 0)
        counts, totals = self._parts[name]
        return task, float(headline(task, counts.sum(axis=0))), Sample(counts, headline(task, totals))


def _resampled(counts: Floats, seed: int) -> tuple[Floats, Floats]:
    """Where many groups are alike, a resample is only how often it draws each kind: a multinomial."""
    lines = np.ascontiguousarray(counts).view(f"V{counts.shape[1] * counts.itemsize}").ravel()
    _, first, sizes = np.unique(lines, return_index=True, return_counts=True)
    if len(first) * 8 > min(len(counts), resampling.MAX_BUCKETS):
        buckets = resampling.bucketed(np.arange(len(counts)), seed)
        merged = np.stack([np.bincount(buckets, column) for column in counts.T], axis=1, dtype=np.float64)
        return merged, resampling.resampled(merged, seed)
    # RandomState is the generator whose distributions NumPy keeps stable.
    draws = np.random.RandomState(seed).multinomial(len(counts), sizes / len(counts), resampling.RESAMPLES)
    return counts, draws @ counts[first]


def sign_flip(changes: Floats) -> float:
    """The share of all ways to flip the changes' signs that give a sum as far from 0, by meeting in the middle."""

    def sums(part: Floats) -> Floats:
        found = np.zeros(1)
        for change in part:
            found = np.concatenate([found + change, found - change])
        return np.sort(found)

    left, right = sums(changes[::2]), sums(changes[1::2])
    as_far = len(right) - np.searchsorted(right, abs(changes.sum()) * (1 - 1e-6) - _SAME - left)
    return min(2 * float(as_far.mean()) / len(right), 1)


def _agreeing(low: float, high: float, p: float) -> tuple[float, float]:
    """An interval holds 0 unless the exact test rules that out."""
    return (low, high) if p < ALPHA else (min(low, 0), max(high, 0))


def mean_of(values: Floats, units: Floats, seed: int = SEED, bound: float = np.inf) -> Estimate:
    """A mean within ±`bound`, with units of values resampled together. With few, the interval is Student's."""
    _, unit = np.unique(units, return_inverse=True)
    _, totals = _resampled(np.stack([np.bincount(unit, values), np.bincount(unit)], axis=1), seed)
    replicates, mean, count = totals[:, 0] / totals[:, 1], float(values.mean()), int(unit.max()) + 1
    low, high = map(float, np.quantile(replicates, [0.025, 0.975]))
    spread = float(replicates.std()) * np.sqrt(count / max(count - 1, 1))
    # With no spread at all, it is Wilson's reach for a difference that was never seen.
    reach = float(stdtrit(count - 1, 0.975)) * spread if spread > _SAME else Z**2 / (count + Z**2)
    if count < 100 or spread <= _SAME:
        low, high = min(low, mean - reach), max(high, mean + reach)
    sums = np.bincount(unit, values).astype(float)
    changes = sums[abs(sums) > _SAME]
    p = None
    if len(changes) < FEW_DISAGREEMENTS:
        p = sign_flip(changes)
        low, high = _agreeing(low, high, p)
    error = float(spread) if spread > _SAME else reach / Z
    return Estimate(mean, max(low, -bound), min(high, bound), p, error, count, len(changes))
