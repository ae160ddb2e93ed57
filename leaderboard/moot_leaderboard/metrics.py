"""Metrics from a task's counts. Counts lie along the last axis, so one call scores every resample."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from moot_schemas.tasks import Task

Floats = NDArray[np.float64]


def _ratio(part: Floats, whole: Floats) -> Floats:
    with np.errstate(invalid="ignore", divide="ignore"):
        return part / whole


def _verify(tp: Floats, fn: Floats, fp: Floats, tn: Floats) -> dict[str, Floats]:
    f1_correct, f1_incorrect = _ratio(2 * tp, 2 * tp + fp + fn), _ratio(2 * tn, 2 * tn + fp + fn)
    false_positive_rate, false_negative_rate = _ratio(fp, fp + tn), _ratio(fn, fn + tp)
    return {
        # fmin and fmax skip NaN, so a class that is neither present nor predicted is left out of the mean.
        "macro_f1": (np.fmin(f1_correct, f1_incorrect) + np.fmax(f1_correct, f1_incorrect)) / 2,
        "f1_correct": f1_correct,
        "f1_incorrect": f1_incorrect,
        "accuracy": _ratio(tp + tn, tp + fn + fp + tn),
        "false_positive_rate": false_positive_rate,
        "false_negative_rate": false_negative_rate,
        "youden_j": 1 - false_positive_rate - false_negative_rate,
    }


def _pairwise(
    pairs: Floats, right: Floats, both: Floats, consistent: Floats, first_slot: Floats, net_vote: Floats
) -> dict[str, Floats]:
    return {
        "accuracy": _ratio(right, 2 * pairs),
        "right_in_both_orders": _ratio(both, pairs),
        "consistency": _ratio(consistent, pairs),
        "first_slot_rate": _ratio(first_slot, 2 * pairs),
        "net_vote": _ratio(net_vote, pairs),
    }


def _choice(items: Floats, right: Floats) -> dict[str, Floats]:
    return {"accuracy": _ratio(right, items)}


def _classify(task: Task, right: Floats, distance: Floats, *margins: Floats) -> dict[str, Floats]:
    """Cohen's kappa. A fault is as far off as a verdict can be, and raises chance agreement as much as one can."""
    labelled, called = np.split(np.stack(margins, axis=-1), 2, axis=-1)
    items = labelled.sum(axis=-1)
    by_chance = labelled @ np.array([task.distances(label) for label in task.labels], dtype=np.float64)
    expected = (by_chance * called).sum(axis=-1) + by_chance.min(axis=-1) * (items - called.sum(axis=-1))
    with np.errstate(divide="ignore", invalid="ignore"):
        kappa = np.where(distance > 0, np.maximum(1 - distance * items / expected, task.lowest), 1)
    return {"kappa": kappa, "accuracy": _ratio(right, items)}


_FORMULAS: dict[str, Callable[..., dict[str, Floats]]] = {
    "verify": _verify,
    "pairwise": _pairwise,
    "choice": _choice,
    "completion": lambda items, right: {"exact_match": _ratio(right, items)},
    "compression": lambda size, bits: {"bits_per_byte": _ratio(bits, size)},
}


def _all(task: Task, counts: Floats) -> dict[str, Floats]:
    formula = partial(_classify, task) if task.classes else _FORMULAS[task.name]
    return formula(*np.moveaxis(counts, -1, 0))


def headline(task: Task, counts: Floats) -> Floats:
    return _all(task, counts)[task.metric]


def metrics(task: Task, totals: Floats) -> dict[str, float | None]:
    """Every metric of the task. One that these items leave undefined is None."""
    return {name: float(value) if np.isfinite(value) else None for name, value in _all(task, totals).items()}
