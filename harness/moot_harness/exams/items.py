"""Turns a table's records into a task's items."""

import string
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from moot_harness.exams.label_columns import LABEL_ALIASES, refuse_unused_labels
from moot_harness.exams.labels import Labels, plain
from moot_harness.exams.layout import Layout
from moot_harness.exams.pile import Item, Pile
from moot_harness.exams.preferences import CONVERSATION_FIELDS, read_conversation_pair, read_preference
from moot_harness.tables.columns import Columns, plain_name
from moot_harness.tables.json_records import as_written, listed
from moot_harness.tables.table import Record, Table
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task
from moot_schemas.text import counted, one_line, some

_KINDS = ("answer", "response", "output")
_LETTERS = "abcdefghij"
ALIASES = {
    "question": ("prompt", "instruction", "input", "problem", "query"),
    "answer": ("response", "completion", "solution", "output"),
    "answer_a": [f"{kind}{side}" for kind in _KINDS for side in ("_a", "_1", "1")],
    "answer_b": [f"{kind}{side}" for kind in _KINDS for side in ("_b", "_2", "2")],
    "options": ("choices",),
    **{letter: (f"option_{letter}", f"choice_{letter}") for letter in _LETTERS},
    "label": LABEL_ALIASES,
}


class ImportSummary(NamedTuple):
    """`notes` state the assumptions that were made about a file, for the operator to check."""

    notes: list[str]
    unused_columns: list[str]


def read_items(pile: Pile, path: Path, layout: Layout, *, labelled: bool = True) -> ImportSummary:
    """Add the items of the table at `path` to `pile`."""
    task, label = pile.task, ["label"] * labelled
    shapes = [[*task.fields, *label]]
    optional = ["id", *(["group"] if layout.group_by else [])]
    if labelled and task.name in ("pairwise", "choice"):
        shapes += [["question", "chosen", "rejected", *task.shown], ["chosen", "rejected", *task.shown]]
    if task.name == "pairwise":
        conversation_shape = [*CONVERSATION_FIELDS, *task.shown, *label]
        shapes += [["question", *conversation_shape], conversation_shape]
    if task.options:  # an option in each of the columns A, B, ...
        shapes.append(["question", "a", "b", *task.shown, *label])
        optional += _LETTERS[2:]
    layout.refuse_unknown([*(field for shape in shapes for field in shape), "id"])
    nested = ["options", "chosen", "rejected", *CONVERSATION_FIELDS, *task.shown, *(["question"] if shapes[1:] else [])]
    table = layout.table(path, Columns(shapes, optional, mapped=layout.mapped, aliases=ALIASES, nested=nested))

    reader, before = _Reader(task, table, layout), len(pile)
    pile.begin(table.where)
    with table.locating():
        for item in table.each(reader.items):
            pile.add(item, table.number)
        table.number = 0
        if labelled:
            refuse_unused_labels(table, layout)
        if reader.labels:
            reader.labels.refuse_if_two_ways()
    if len(pile) == before:
        raise Refused(f"{path} holds no items.")
    pile.preferences |= "chosen" in table.found
    return ImportSummary([*taken_columns(table, layout), *reader.taken_labels()], list(table.unused_columns))


def taken_columns(table: Table, layout: Layout) -> list[str]:
    """Describe the columns that were matched by an alias, their unused alternatives, and the skipped title rows."""
    notes = []
    alias_matches = [
        f"{one_line(column, 40)} as {field}"
        for field, column in table.found.items()
        if plain_name(column) != plain_name(field) and field not in layout.mapped
    ]
    if alias_matches:
        notes.append(f"Read the {'columns' if alias_matches[1:] else 'column'} {', '.join(alias_matches)}.")
    for field, name in table.columns.rivals(table.names):
        column = one_line(name, 40)
        notes.append(f"The column {column} is not used. If it holds the {field}, add --map {field}={column}.")
    if table.title_row_count:
        notes.append(f"Skipped {counted(table.title_row_count, 'row')} above the header of {table.path.name}.")
    for field, names in table.class_names.items():
        notes.append(f"Read the column {one_line(table.found[field], 40)} by its class names: {some(names)}.")
    return notes


def refuse_shown_label(table: Table, fields: tuple[str, ...]) -> None:
    for field in fields:
        if field in table.found and table.found[field] == table.found.get("label"):
            raise Refused(f"{field} and label are one column, so candidates would see the label.")


class _Reader:
    def __init__(self, task: Task, table: Table, layout: Layout) -> None:
        self._task, self._table, self._layout = task, table, layout
        self._own = task.fields[: len(task.fields) - len(task.shown)]
        self.labels: Labels | None = None

    def items(self, record: Record, number: int) -> Iterator[Item]:
        name, group = record.get("id", "").strip() or str(number), None
        if self._layout.group_by and not (group := plain(record.get("group", ""))):
            raise self._table.empty("group")
        shown = {field: as_written(record.get(field, "")) for field in self._task.shown}
        try:
            if "chosen" in self._table.found:
                made = self._preferred(record)
                for place, (label, fields) in enumerate(made, 1):
                    yield Item(f"{name}-{place}" if made[1:] else name, label, fields | shown, group)
                return
            if self._task.name == "pairwise" and "answer_a" not in self._table.found:
                self._parse_nested_cells(record, *CONVERSATION_FIELDS)
                record |= read_conversation_pair(record)
            if self._task.options and "a" in self._table.found:
                options = [record.get(letter, "") for letter in _LETTERS]
                record["options"] = options[: max((n for n, option in enumerate(options, 1) if option), default=0)]
            fields = {field: record[field] for field in self._own}
        except KeyError as missing:
            raise self._table.empty(missing.args[0]) from None
        if not isinstance(fields["question"], str):
            raise Refused(f"column {self._table.found['question']!r} holds a list or an object, not text.")
        if not fields["question"].strip():
            raise self._table.empty("question")
        if self._task.options:
            fields["options"] = checked_options(self._task, fields["options"], self._table.found.get("options", "A"))
        yield Item(name, self._label(record, fields), fields | shown, group)

    def taken_labels(self) -> list[str]:
        given = {plain(spelling) for _, spelling in self._layout.labels}
        meanings = {plain(word): label for word, label in (self.labels.meanings if self.labels else {}).items()}
        taken = [f"{word} as {label}" for word, label in sorted(meanings.items()) if word not in (label, *given)]
        return [f"Read the label{'s' * bool(taken[1:])} {one_line(', '.join(taken))}."] if taken else []

    def _label(self, record: Record, fields: dict[str, Any]) -> str:
        if self.labels is None:
            if "label" not in self._table.found:
                return ""
            refuse_shown_label(self._table, (*self._task.fields, *CONVERSATION_FIELDS))
            self.labels = Labels(self._task, self._layout, self._table.found)
        if not (written := record.get("label", "")).strip():
            raise self._table.empty("label")
        class_names = self._table.class_names.get("label")
        if self._task.options and class_names and _are_option_positions(class_names):
            written = str(class_names.index(written))
        return self.labels.read(written, fields)

    def _parse_nested_cells(self, record: Record, *answer_fields: str) -> None:
        """Replace the lists that a flat table holds as text, in the question and `answer_fields` of `record`."""
        if not self._table.is_flat:
            return
        for field in record.keys() & {"question", *answer_fields}:
            elements = listed(record[field])
            element_types = set(map(type, elements)) if isinstance(elements, list) else set()
            if element_types == {dict} or (element_types == {str} and field != "question"):
                record[field] = elements

    def _preferred(self, record: Record) -> list[tuple[str, dict[str, Any]]]:
        """The chosen answer comes first. The exam's secret moves it later."""
        self._parse_nested_cells(record, "chosen", "rejected")
        question, chosen, rejected = read_preference(record)
        if self._task.options:
            options = checked_options(self._task, [chosen, *rejected], self._table.found["rejected"])
            return [("0", {"question": question, "options": options})]
        return [("a", {"question": question, "answer_a": chosen, "answer_b": other}) for other in rejected]


def _are_option_positions(class_names: list[str]) -> bool:
    """Return whether `class_names` is A, B, ... or 1, 2, ..., so that a class's index is that of its option."""
    letters = list(string.ascii_lowercase[: len(class_names)])
    numbers = [str(index + 1) for index in range(len(class_names))]
    return [plain(name) for name in class_names] in (letters, numbers)


def checked_options(task: Task, written: Any, column: str) -> list[str]:
    options, most = listed(written), len(task.labels)
    if not (isinstance(options, list) and 2 <= len(options) <= most and {*map(type, options)} <= {str, int}):
        raise Refused(f'column {column!r} must give a JSON list of 2 to {most} options, like ["yes", "no"].')
    return list(map(str, options))
