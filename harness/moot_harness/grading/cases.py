"""Presents a split's items as cases. Case `item * len(views) + view` is that view of that item."""

from array import array
from collections.abc import Container, Sequence

import msgspec
import numpy as np

from moot_harness.bench.splits import Items, Split
from moot_harness.grading.job import Case
from moot_schemas.tasks import Task


def waves(task: Task, split: Split, seed: int, done: Container[int]) -> Sequence[Sequence[int]]:
    """The cases in secret order, dealt so that no wave holds a question twice. Memory alone would score."""
    views, questions = len(task.views), split.questions.data
    np.random.default_rng(seed).shuffle(order := np.arange(len(split) * views, dtype=np.int32))
    dealt, seen = list["array[int]"](), array("i", [0]) * len(split)
    for case in order.data:
        question = questions[case // views]
        if seen[question] == len(dealt):
            dealt.append(array("i"))
        if case not in done:
            dealt[seen[question]].append(case)
        seen[question] += 1
    return dealt


def present(task: Task, items: Items, case: int) -> Case:
    item, view = divmod(case, len(task.views))
    return Case(case, msgspec.json.encode(task.views[view].show(items[item])))


def sample_cases(task: Task, split: Split, max_count: int) -> list[int]:
    """Return up to `max_count` case indices, evenly spaced from the first."""
    case_count = len(split) * len(task.views)
    sample_size = min(max_count, case_count)
    return [index * case_count // sample_size for index in range(sample_size)]
