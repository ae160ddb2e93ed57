"""Reads files of verdicts, and names whatever keeps them from being compared."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from moot_harness.exams.labels import Labels, plain, with_classes
from moot_harness.exams.layout import Layout
from moot_harness.tables.columns import Columns
from moot_harness.tables.numbers import MISSING_VALUES, parse_numbers
from moot_harness.tables.table import Record, Table
from moot_schemas.errors import Refused
from moot_schemas.tasks import TASKS, Task
from moot_schemas.tasks.pairwise import ORDERS
from moot_schemas.text import one_line, some
from moot_schemas.wire import Fault

COSTS = ("calls", "tokens", "cost")
REVIEWS = ("derives", "cites", "explains")
_NO_VERDICT = {"", "null", "none", "nan", "n/a", "error", *Fault}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False} | dict.fromkeys(MISSING_VALUES)
_COUNT_FIELDS = ("calls", "tokens", "truncated_speeches")
_NUMERIC_FIELDS = (*COSTS, "truncated_speeches", "size_judge", "size_a", "size_b")
Where = Mapping[str, str | Sequence[str]]  # by column, the value to keep or several


def read_verdicts(path: Path, task: Task, layout: Layout, where: Where) -> tuple[Task, pd.DataFrame]:
    """A row for each pairing, candidate, item and order. A verdict of None is a fault."""
    if task.is_text:
        raise Refused(f"A study compares verdicts, and {task.name} has none.")
    required = ["id", "candidate", "label", "verdict", *["order"] * (len(task.views) > 1)]
    optional = ["group", "pairing", "answers", "stance", "second_label", "second_verdict", "truncated_speeches"]
    optional += [*COSTS, *REVIEWS]
    task, rows = with_classes(task, layout), []
    table = _table(path, required, optional, layout, where)
    if task.name == "classify" and not layout.classes:  # the labels name them, so that a stray verdict makes none
        reader = _Reader(task, table, layout)
        with table.locating():
            seen = {reader.label(record, "label") for record in _wanted(table, where)}
        task = with_classes(task, layout, seen)
        return read_verdicts(path, TASKS[task.name], replace(layout, classes=task.classes, ratings=task.ratings), where)
    reader = _Reader(task, table, layout)
    with table.locating():
        for record in _wanted(table, where):
            row: dict[str, Any] = {name: reader.text(record, name) for name in ("id", "candidate")}
            row |= {name: record.get(name, "").strip() for name in ("pairing", "answers")}
            row |= {"group": plain(record.get("group", "")), "label": reader.label(record, "label")}
            row |= {
                name: reader.verdict(record, name) for name in ("verdict", "stance", "second_label", "second_verdict")
            }
            row |= {"has_stance": bool(record.get("stance")), "order": reader.order(record), "line": table.number}
            row["has_second_verdict"] = bool(record.get("second_verdict", "").strip())
            row |= {name: record.get(name, "") for name in (*COSTS, "truncated_speeches")}
            row |= {name: reader.flag(record, name) for name in REVIEWS}
            rows.append(row)
    frame = _frame(table, rows, where)
    _refuse_repeats(table, frame, ["pairing", "candidate", "id", "order"])
    for column in ("label", "group"):
        first = frame.groupby(["pairing", "id"])[[column, "line"]].transform("first")
        for number in frame.index[frame[column] != first[column]][:1]:
            places = table.where(int(frame["line"][number])), table.where(int(first["line"][number]))
            raise Refused(
                f"{places[0]}: the id {one_line(frame['id'][number], 60)!r} has another {column} at {places[1]}."
            )
    return task, frame.drop(columns="line")


def read_preferences(path: Path, layout: Layout, where: Where) -> pd.DataFrame:
    """A row for each judge, question and order of two models. A verdict of None is a fault."""
    names = ["judge", "question_id", "model_a", "model_b"]
    about = [f"{fact}_{whose}" for fact in ("family", "size") for whose in ("judge", "a", "b")]
    table, rows = _table(path, [*names, "verdict"], [*about, "reveals_a"], layout, where), []
    reader = _Reader(TASKS["pairwise"], table, layout)
    with table.locating():
        for record in _wanted(table, where):
            row: dict[str, Any] = {name: reader.text(record, name) for name in names}
            if row["model_a"] == row["model_b"]:
                raise Refused(f"{one_line(row['model_a'], 60)} is compared with itself.")
            row |= {name: record.get(name, "").strip() for name in about}
            row |= {"verdict": reader.verdict(record, "verdict"), "reveals_a": reader.flag(record, "reveals_a")}
            rows.append(row | {"line": table.number})
    frame = _frame(table, rows, where)
    _refuse_repeats(table, frame, names)
    keys = {*frame[names].itertuples(index=False, name=None)}
    lone = [
        line
        for judge, question, a, b, line in frame[[*names, "line"]].to_numpy()
        if (judge, question, b, a) not in keys
    ]
    if lone:
        more = f" The same goes for {table.unit}s {some(map(str, lone[1:]))}." * bool(lone[1:])
        raise Refused(f"{table.where(lone[0])}: this pair has no verdict in the other order.{more}")
    return frame.drop(columns="line")


def _table(path: Path, required: list[str], optional: list[str], layout: Layout, where: Where) -> Table:
    layout.refuse_unknown([*required, *optional])
    filters = {f"where {column}": column for column in where}
    columns = Columns([required], [*optional, *filters], mapped=layout.mapped | filters, numeric=_NUMERIC_FIELDS)
    return layout.table(path, columns)


def _values(where: Where) -> dict[str, Sequence[str]]:
    return {column: [value] if isinstance(value, str) else value for column, value in where.items()}


def filter_notes(where: Where) -> list[str]:
    return [
        one_line(f"Only rows whose {column} is {' or '.join(values)} were read.")
        for column, values in _values(where).items()
    ]


def _wanted(table: Table, where: Where) -> Iterator[Record]:
    kept = {f"where {column}": {*map(plain, values)} for column, values in _values(where).items()}
    return (record for record in table if all(plain(record.get(name, "")) in kept[name] for name in kept))


def _frame(table: Table, rows: list[dict[str, Any]], where: Where) -> pd.DataFrame:
    if not rows:
        raise Refused(f"{table.path} holds no verdicts{' that --where lets through' * bool(where)}.")
    for field in _NUMERIC_FIELDS:
        if field in rows[0]:
            cells = [(row["line"], row[field]) for row in rows]
            numbers = parse_numbers(table, field, cells, is_count=field in _COUNT_FIELDS)
            for row in rows:
                row[field] = numbers[row[field]]
    return pd.DataFrame(rows, dtype=object)


def _refuse_repeats(table: Table, frame: pd.DataFrame, key: Sequence[str]) -> None:
    for later in frame[frame.duplicated(key)].head(1).to_dict("records"):
        first = frame[(frame[list(key)] == [later[name] for name in key]).all(axis=1)]["line"].iloc[0]
        what = ", ".join(f"{name} {one_line(later[name], 60)!r}" for name in key if later[name])
        raise Refused(f"{table.where(later['line'])}: the verdict for {what} is also at {table.where(first)}.")


class _Reader:
    def __init__(self, task: Task, table: Table, layout: Layout) -> None:
        self._task, self._table, self._layout = task, table, layout
        self._labels: dict[str, Labels] = {}

    def text(self, record: Record, name: str) -> str:
        if not (text := str(record.get(name, "")).strip()):
            raise self._table.empty(name)
        return text

    def label(self, record: Record, name: str) -> str:
        if name not in self._labels:
            found = {"label": self._table.found[name], "answer_a": "answer_a", "answer_b": "answer_b"}
            self._labels[name] = Labels(self._task, self._layout, found)
        return self._labels[name].read(
            self.text(record, name),
            {"options": [f"option {n}" for n in self._task.labels]} if self._task.options else {},
        )

    def verdict(self, record: Record, name: str) -> str | None:
        written = record.get(name, "").strip().lower()
        is_class = written and written in (*self._task.classes, *(plain(value) for _, value in self._layout.labels))
        try:
            return None if written in _NO_VERDICT and not is_class else self.label(record, name)
        except Refused as refusal:
            advice = " If it is a class, list them all in --classes." * bool(self._task.classes)
            raise Refused(f"{refusal}{advice} For a fault, leave it empty.") from None

    def order(self, record: Record) -> str:
        if len(self._task.views) == 1:
            return ""
        if (order := self.text(record, "order").lower()) not in ORDERS:
            raise Refused(f"{one_line(order, 40)!r} in column {self._table.found['order']!r} is not ab or ba.")
        return order

    def flag(self, record: Record, name: str) -> bool | None:
        if (written := plain(record.get(name, ""))) not in _FLAGS:
            raise Refused(f"{one_line(written, 40)!r} in column {self._table.found[name]!r} is not yes or no.")
        return _FLAGS[written]
