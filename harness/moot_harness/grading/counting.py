"""Turns outcomes into verdicts and counts. Every item counts, so failing on hard ones cannot pay."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

from moot_harness.bench.splits import Items, Split
from moot_harness.records.events import Outcome
from moot_leaderboard.metrics import Floats, metrics
from moot_leaderboard.resampling import Sample, bucketed, group_counts, resample
from moot_schemas.tasks import Task, Verdicts
from moot_schemas.wire import Fault


class Reading(NamedTuple):
    """What a case's outcome comes to. `detail` explains a fault. A case without an outcome has neither."""

    verdict: str | None = None
    fault: Fault | None = None
    detail: str = ""
    notes: dict[str, Any] | None = None


@dataclass(frozen=True)
class Tally:
    """`readings` has one for each case, and `counts` a line for each group, or for each bucket of groups."""

    task: Task
    readings: list[Reading]
    metrics: dict[str, float | None]
    confusion: dict[str, dict[str, int]] | None
    score: float
    counts: Floats
    seed: int

    @cached_property
    def sample(self) -> Sample:
        return resample(self.task, self.counts, self.seed)

    @property
    def items(self) -> int:
        return len(self.readings) // len(self.task.views)

    @property
    def faults(self) -> dict[str, int]:
        return dict(Counter(str(each.fault) for each in self.readings if each.fault).most_common())

    def verdicts(self) -> Iterator[Verdicts]:
        """Item by item."""
        return _by_item(self.task, self.readings)


def count(task: Task, split: Split, outcomes: Iterable[Outcome], resampling_seed: int) -> Tally:
    """A case without an outcome counts as wrong, so no outcomes at all give the metric's worst value."""
    readings = read(task, split, outcomes)
    counts = group_counts(task, split.labels, _by_item(task, readings), bucketed(split.groups, resampling_seed))
    sizes = Counter(zip(split.labels, _by_item(task, readings), strict=True) if task.classes else ())
    confusion = {label: {said: sizes[label, (said,)] for said in task.classes} for label in task.classes}
    values = metrics(task, counts.sum(axis=0))
    score = values[task.metric]
    assert score is not None  # the headline metric is defined on any items, and a split is never empty
    return Tally(task, readings, values, confusion or None, score, counts, resampling_seed)


def read(task: Task, split: Split, outcomes: Iterable[Outcome], *, notes: bool = False) -> list[Reading]:
    """By case. Cases that ended alike share one reading, so that a large exam takes little memory."""
    views, interpret = len(task.views), lru_cache(1000)(partial(_interpret, task))
    readings = [Reading()] * (len(split) * views)
    for each in outcomes:
        reading = interpret(each.case % views, each.text, each.fault)
        readings[each.case] = reading._replace(notes=each.notes) if notes and each.notes else reading
    return readings


def _by_item(task: Task, readings: list[Reading]) -> Iterator[Verdicts]:
    return zip(*itertools.repeat((each.verdict for each in readings), len(task.views)), strict=True)


def _interpret(task: Task, view: int, text: str, fault: Fault | None) -> Reading:
    """An answer that is no label is a fault."""
    if fault:
        return Reading(None, fault, text)
    if task.name == "compression":
        return Reading(text)  # the harness wrote it
    if task.name == "completion":
        with suppress(ValueError):
            if completed := bytes.fromhex(text).decode(errors="backslashreplace"):
                return Reading(completed)
        return Reading(None, Fault.UNREADABLE, "It returned no text.")
    said, meanings = text.strip().lower(), task.views[view].meanings
    if verdict := meanings.get(said) or meanings.get(said.removesuffix(".0")):  # a rating may come as a float
        return Reading(verdict)
    wanted = "an option's index" if task.options else f"one of: {', '.join(task.labels)}"
    return Reading(None, Fault.UNREADABLE, f"It returned {text!r}, which is not {wanted}.")


def reject_unlisted_option(task: Task, items: Items, outcome: Outcome) -> Outcome:
    """Return `outcome`, or an `unreadable` one if it names an option that its item does not have."""
    item_index, view_index = divmod(outcome.case, len(task.views))
    verdict = _interpret(task, view_index, outcome.text, outcome.fault).verdict
    labels = task.labels_of(items[item_index])
    if verdict is None or verdict in labels:
        return outcome
    reason = f"It returned {outcome.text!r}, and the item's options are 0 to {labels[-1]}."
    return Outcome(outcome.case, reason, Fault.UNREADABLE)
