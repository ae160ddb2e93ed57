"""The fixes that an operator asks for, typed or in a file."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from moot_harness.bench.folder import SIDES, Side
from moot_harness.exams.items import checked_options
from moot_harness.exams.labels import Labels, plain
from moot_harness.exams.layout import Layout
from moot_harness.tables.columns import Columns, plain_name
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task
from moot_schemas.text import one_line

_DROP = dict.fromkeys(("yes", "y", "true", "1", "x", "drop"), True) | dict.fromkeys(
    ("no", "n", "false", "0", ""), False
)


@dataclass(frozen=True)
class Change:
    """`split` is needed only for an id that is in both. `reason` stays private. `where` is for messages.

    For `choice`, a label is the option's text, since its place is not the one that it had in the operator's file.
    """

    id: str
    label: str | None = None
    drop: bool = False
    fields: Mapping[str, str] = field(default_factory=dict)
    split: Side | None = None
    reason: str = ""
    where: str = ""
    old_label: str | None = None

    def refusal(self, problem: object) -> Refused:
        return Refused(f"{self.where or f'Item {one_line(self.id, 60)}'}: {problem}")


def read_changes(task: Task, path: Path, layout: Layout, split: Side | None = None) -> list[Change]:
    """A row with nothing filled in is passed over, so a review queue can be handed back half done."""
    edits = {f"new_{name}": name for name in task.fields}
    optional = ["split", "label", "new_label", "drop", "reason", *edits]
    table = layout.table(path, Columns([["id"]], optional, nested=["new_options"]))
    changes = []
    with table.locating():
        for record in table:
            for column in {name for name in map(plain_name, table.names) if name.startswith("new_")} - {
                *map(plain_name, optional)
            }:
                raise Refused(f"there is no field for the column {column!r}. They are new_label, {', '.join(edits)}.")
            side, drop = plain(record.get("split", "")) or split, plain(record.get("drop", ""))
            if side not in (*SIDES, None):
                raise Refused(f"column {table.found['split']!r} must say public or hidden.")
            if drop not in _DROP:
                raise Refused(f"column {table.found['drop']!r} must say yes or no, or be empty.")
            fields = {name: record[column] for column, name in edits.items() if record.get(column)}
            name, old, label, reason = (
                re.sub(r"^'(?=[-=+@])", "", record.get(column, "").strip())  # as the queue guards a cell
                for column in ("id", "label", "new_label", "reason")
            )
            if label or _DROP[drop] or fields or old:
                known = next((each for each in SIDES if each == side), None)
                changes.append(
                    Change(name, label or None, _DROP[drop], fields, known, reason, table.where(), old or None)
                )
    return changes


class Changes:
    """Changes that have been matched with the items of the two splits."""

    def __init__(self, task: Task, changes: Sequence[Change], ids: Mapping[Side, Container[str]]) -> None:
        self._task, self._changes = task, dict[tuple[Side, str], list[Change]]()
        columns = {**{name: name for name in task.fields}, "label": "new_label"}
        self._labels = Labels(task, Layout(classes=task.classes, label_is="text"), columns, mappable=False)
        for change in changes:
            sides = [side for side in SIDES if change.id in ids[side] and change.split in (None, side)]
            if not sides:
                raise change.refusal(
                    f"this version has no {change.split or 'such'} item. `harness exam history` shows what was dropped."
                )
            if sides[1:]:
                raise change.refusal("both splits have that id. Say which with --split, or a column of that name.")
            if task.is_text and not change.drop:
                raise change.refusal("a window of text can only be dropped.")
            for name in change.fields.keys() - {*task.fields}:
                raise change.refusal(f"there is no field {name!r}. The fields are {', '.join(task.fields)}.")
            self._changes.setdefault((sides[0], change.id), []).append(change)

    def reason(self, side: Side, name: str) -> str:
        return next((change.reason for change in self._changes.get((side, name), []) if change.reason), "")

    def applied(self, side: Side, item: dict[str, Any]) -> dict[str, Any] | None:
        """None if the item is dropped."""
        if not (changes := self._changes.get((side, item["id"]))):
            return item
        if any(change.drop for change in changes):
            return None
        try:
            return self._mended(item, changes)
        except Refused as refusal:
            raise changes[-1].refusal(refusal) from None

    def _mended(self, item: dict[str, Any], changes: list[Change]) -> dict[str, Any]:
        edits: dict[str, Any] = {}
        for name, text in (edit for change in changes for edit in change.fields.items()):
            value = checked_options(self._task, text, name) if name == self._task.options else text
            if re.search("[\ud800-\udfff]", str(text)):
                raise Refused(f"its new {name} is not UTF-8 text.")
            if edits.setdefault(name, value) != value:
                raise Refused(f"it is given two texts for {name}.")
        for old in {change.old_label for change in changes if change.old_label} - {label_text(self._task, item)}:
            if self._task.options or self._labels.read(old, item) != item["label"]:
                stands = one_line(label_text(self._task, item), 60)
                raise Refused(
                    f"column 'label' says {one_line(old, 40)!r}, and the exam {stands!r}. A change goes in new_label."
                )
        written = [change.label for change in changes if change.label is not None] or [label_text(self._task, item)]
        if not (item := item | edits)["question"].strip():
            raise Refused("the question cannot be empty.")
        if len(labels := {self._labels.read(label, item) for label in written}) > 1:
            raise Refused("it is given two labels.")
        return item | {"label": labels.pop()}


def label_text(task: Task, item: Mapping[str, Any], label: str | None = None) -> str:
    """The item's label, or another, as an amendment names it."""
    label = label or item["label"]
    return str(item[task.options][int(label)] if task.options else label)
