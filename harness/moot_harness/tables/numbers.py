"""Parses a column of non-negative numbers, with the separators of any locale."""

import math
import re
import unicodedata
from collections.abc import Sequence

from moot_harness.tables.table import Table
from moot_schemas.errors import Refused
from moot_schemas.text import one_line

MISSING_VALUES = frozenset(
    {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "n/a", "#n/a", "na", "<na>", "nan", "null", "none", "unknown"}
)
_DOLLAR_SIGN = re.compile(r"^(us ?\$|\$|usd) ?| ?(us ?\$|\$|usd)$")
_OTHER_GROUP_SEPARATORS = " _'\N{RIGHT SINGLE QUOTATION MARK}"


def _compile_number_pattern(decimal_separator: str, group_separator: str) -> re.Pattern[str]:
    group = f"[{group_separator}{_OTHER_GROUP_SEPARATORS}]"
    grouped_digits = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"  # or as in India
    fraction = rf"(?:[{decimal_separator}](?P<fraction>\d*))?"
    return re.compile(rf"\+?(?=\D?\d)(?P<whole>\d*|(?!.*e)(?:{grouped_digits})){fraction}(?P<exponent>e[-+]?\d+)?")


_PATTERN_BY_DECIMAL_SEPARATOR = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}


def parse_numbers(
    table: Table, field: str, cells: Sequence[tuple[int, str]], *, is_count: bool
) -> dict[str, float | None]:
    """Return the value of each text in `cells`, the (line number, text) pairs of `field`. A missing one is None.

    `1,200` and `1.200` each have two values. The column's other cells decide, if they show one decimal separator.
    Otherwise `1,200` is a thousand and more if `is_count`, `1.200` is a fraction if not, and the rest is refused.
    """
    line_numbers: dict[str, int] = {}
    for line_number, text in cells:
        line_numbers.setdefault(text, line_number)

    def make_error(text: str, problem: str) -> Refused:
        location = table.where(line_numbers[text])
        return Refused(f"{location}: {one_line(text, 40)!r} in column {table.found[field]!r} {problem}")

    numbers: dict[str, float | None] = {}
    readings_by_text = {}
    for text in line_numbers:
        normalized = unicodedata.normalize("NFKC", text).strip().lower()
        if normalized in MISSING_VALUES:
            numbers[text] = None
            continue
        readings_by_text[text] = _list_readings(_DOLLAR_SIGN.sub("", normalized))
        if not readings_by_text[text]:
            unit_advice = " Costs are in dollars." if field == "cost" else ""
            raise make_error(text, f"is not a number like 12.5.{unit_advice} If it is unknown, leave it empty.")

    separators = {separator for readings in readings_by_text.values() if len(readings) == 1 for separator in readings}
    for text, readings in readings_by_text.items():
        values = set(readings.values())
        if len(values) == 1:
            numbers[text] = values.pop()
        elif len(separators) == 1:
            numbers[text] = readings[min(separators)]
        elif _has_default_reading(text, table, is_count=is_count):
            numbers[text] = readings["."]
        else:
            alternatives = f"{min(values):g} or {max(values):g}"
            raise make_error(text, f"could be {alternatives}. Write it as {min(values):.4f} or {max(values):.0f}.")
    return numbers


def _has_default_reading(text: str, table: Table, *, is_count: bool) -> bool:
    """Return whether the ambiguous `text` can be read with a decimal point although no other cell shows one."""
    if "," in text:
        return is_count
    return not is_count or not table.is_flat  # JSON and Parquet have no thousands separator.


def _list_readings(text: str) -> dict[str, float]:
    """Return the value of `text` under each decimal separator with which it is a finite number."""
    readings = {}
    for separator, pattern in _PATTERN_BY_DECIMAL_SEPARATOR.items():
        if match := pattern.fullmatch(text):
            whole_digits = re.sub(r"\D", "", match["whole"])
            value = float(f"{whole_digits}.{match['fraction'] or 0}{match['exponent'] or ''}")
            if math.isfinite(value):
                readings[separator] = value
    return readings
