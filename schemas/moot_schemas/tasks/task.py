"""What every task defines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

Verdicts = tuple[str | None, ...]
_OTHER_SIDE = {"_a": "_b", "_b": "_a", "_A": "_B", "_B": "_A", "_1": "_2", "_2": "_1"}


@dataclass(frozen=True)
class View:
    """One way of showing an item. Each view of an item is a case of its own.

    `fields` maps each field shown to the item's field that fills it, and `meanings` maps each answer that a
    candidate may give to the label that it stands for.
    """

    fields: Mapping[str, str]
    meanings: Mapping[str, str]

    def show(self, item: Mapping[str, Any]) -> dict[str, Any]:
        return {shown: item[field] for shown, field in self.fields.items()}


@dataclass(frozen=True)
class Task:
    """`count` takes an item's label and its verdict in each view (None for a fault), and yields `counts`."""

    name: str
    fields: tuple[str, ...]
    labels: tuple[str, ...]
    views: tuple[View, ...]
    counts: tuple[str, ...]
    count: Callable[[str, Verdicts], tuple[float, ...]]
    metric: str
    options: str | None = None  # the field that holds a list, of which the label is an index
    lowest: float = 0  # of the metric
    highest: float = 1
    lower_is_better: bool = False
    ratings: bool = False
    shown: tuple[str, ...] = ()  # the fields that the operator added

    @property
    def is_text(self) -> bool:
        """Whether it is cut from text files, so that a label is a piece of text."""
        return not self.labels

    @property
    def sign(self) -> int:
        """Times a score, it is the higher the better."""
        return -1 if self.lower_is_better else 1

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels, if they are the operator's own."""
        return self.labels if self.name == "classify" else ()

    @property
    def shape(self) -> tuple[str, tuple[str, ...], tuple[str, ...], bool]:
        return self.name, self.shown, self.classes, self.ratings

    def labels_of(self, item: Mapping[str, Any]) -> tuple[str, ...]:
        return self.labels[: len(item[self.options])] if self.options else self.labels

    def distances(self, label: str) -> list[int]:
        """How wrong each label is, where this one is right."""
        gaps = (place - self.labels.index(label) for place in range(len(self.labels)))
        return [gap * gap if self.ratings else int(gap != 0) for gap in gaps]

    def showing(self, names: Sequence[str]) -> "Task":
        """With further fields. Two such as `notes_a` and `notes_b` trade places when a pair's answers do."""
        twins = {name: name[:-2] + _OTHER_SIDE.get(name[-2:], name[-2:]) for name in names}
        swapped = {name: twin if twin in names else name for name, twin in twins.items()}
        views = tuple(
            View({**view.fields, **(swapped if place else unchanged(tuple(names)))}, view.meanings)
            for place, view in enumerate(self.views)
        )
        return replace(self, fields=(*self.fields, *names), views=views, shown=(*self.shown, *names))


def unchanged(names: tuple[str, ...]) -> dict[str, str]:
    return {name: name for name in names}
