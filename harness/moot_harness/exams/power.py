"""What an exam can tell: the smallest difference between two judges, and the score that takes no judging."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from moot_harness.exams.pile import Ints
from moot_leaderboard.metrics import Floats, headline
from moot_leaderboard.resampling import POWER, Z
from moot_schemas.tasks import Task

DISAGREEMENT = 0.2
ACCURACY = 0.8
# With fewer disagreements than about this many, the exact test finds nothing however they fall.
_FEWEST = 8


def detectable_gap(task: Task, names: Sequence[str], labels: Ints, groups: Ints) -> float | None:
    """In the headline metric, found four times in five at the 5% level. None if the exam is too small for any.

    It is for two judges of ACCURACY, of which just one is right on DISAGREEMENT of the groups. A group is taken to be
    judged right or wrong as a whole, so the figure errs on the high side where groups are large.
    """
    right = np.array([_counts(task, name, [name]) for name in names])
    wrong = np.array([_counts(task, name, _misses(task, name)) for name in names])
    totals = np.bincount(labels, minlength=len(names)) @ (ACCURACY * right + (1 - ACCURACY) * wrong)
    step = 1e-3
    with np.errstate(all="ignore"):
        worth = np.abs(headline(task, totals + step * (right - wrong)) - headline(task, totals)) / step
    count, effects = np.count_nonzero(np.bincount(groups)), np.bincount(groups, worth[labels])
    if count < _FEWEST or not np.isfinite(effects).all():
        return None
    gap = (Z + POWER) * np.sqrt(DISAGREEMENT * (effects @ effects))
    return float(f"{min(max(gap, _FEWEST * effects.sum() / count), 1):.2g}")


def blind_score(task: Task, labels: Sequence[str]) -> float:
    """The best of always saying one thing, and of guessing each label as often as it is right."""
    sizes = Counter(labels)
    shares = np.array(list(sizes.values())) / len(labels)
    constants = np.array([shares @ [_counts(task, name, [said]) for name in sizes] for said in sizes])
    return float(headline(task, np.vstack([constants, shares @ constants])).max())


def _misses(task: Task, label: str) -> list[str]:
    """The nearest wrong verdicts."""
    distances = task.distances(label)
    return [other for other, distance in zip(task.labels, distances, strict=True) if distance == 1]


def _counts(task: Task, label: str, verdicts: Sequence[str]) -> Floats:
    counts = [task.count(label, (verdict,) * len(task.views)) for verdict in verdicts]
    return np.asarray(np.mean(counts, axis=0), dtype=np.float64)
