"""Turns a frame's rows into a section of a report."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from moot_harness.studies.report import Section
from moot_schemas.text import figure, one_line

Row = dict[str, Any]
Cell = str | Callable[[Row], str]
Summary = tuple[str, list[Section], dict[str, Any]]


def records(frame: pd.DataFrame) -> list[Row]:
    """With None for what is missing."""
    return list(json.loads(frame.to_json(orient="records", double_precision=15)))


def _rows(found: list[Row], columns: Mapping[str, Cell]) -> list[list[str]]:
    """A pairing's name leads, if there is one."""

    def shown(row: Row, cell: Cell) -> str:
        value = cell(row) if callable(cell) else row[cell]
        return f"{value:,}" if type(value) is int else value if isinstance(value, str) else figure(value)

    columns = {**({"Pairing": "pairing"} if any(row.get("pairing") for row in found) else {}), **columns}
    return [[*columns], *([shown(row, cell) for cell in columns.values()] for row in found)]


def section(title: str, text: str, found: list[Row], names: int, columns: Mapping[str, Cell], **more: Any) -> Section:
    rows = _rows(found, columns)
    return Section(title, text if found else "", rows, names + len(rows[0]) - len(columns), **more)


def with_interval(name: str, sign: str = "+") -> Callable[[Row], str]:
    keys = ("value", "low", "high") if name == "value" else (name, f"{name}_low", f"{name}_high")
    return lambda row: (
        "-" if row[name] is None else "{:{s}z.3f} [{:{s}z.3f}, {:{s}z.3f}]".format(*map(row.get, keys), s=sign)
    )


def format_sequential_interval(row: Row, name: str) -> str:
    low = row[f"{name}_sequential_low"]
    high = row[f"{name}_sequential_high"]
    return "-" if low is None else f"[{low:+z.3f}, {high:+z.3f}]"


def p_value(row: Row) -> str:
    return "-" if row["lift_p"] is None else "<0.001" if row["lift_p"] < 0.001 else f"{row['lift_p']:.2g}"


def ends(row: Row, name: str) -> list[float] | None:
    return None if row[name] is None else [row[f"{name}_low"], row[f"{name}_high"]]


def named(frame: pd.DataFrame, column: str) -> pd.DataFrame:
    names = [one_line(": ".join(filter(None, (row.get("pairing"), row[column]))), 80) for row in records(frame)]
    return frame.assign(name=names)
