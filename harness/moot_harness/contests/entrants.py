"""Reads and checks the names of a contest's entrants. A name stays on the public board for good."""

import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from moot_harness.exams.layout import Layout
from moot_harness.tables.columns import Columns, plain_name
from moot_harness.tables.numbers import MISSING_VALUES
from moot_schemas.errors import Refused
from moot_schemas.text import checked_name, normalize_name

_ENTRANT_ALIASES = ("name", "team", "team_name", "entrant_name", "participant")
_TOTAL = (
    r"(grand |sub-? ?)?totals?|sum|count|average|mean|summe|gesamt(summe|ergebnis)?|totale|totaal|total général|suma"
    r"|итого|всего|合计|总计|合計|総計|합계"
)
_ENTRANTS = r"(number of |no\. of |of |all )?(teams|entrants|participants|entries|rows|records)"
_SUMMARY_ROW = re.compile(
    rf"[\W_]*({_TOTAL})( {_ENTRANTS})?[\W\d_]*({_ENTRANTS}\W*)?"  # "Total", "Total teams: 12", "Total (12 teams)"
    rf"|\d+ {_ENTRANTS}( in total| total)?|{_ENTRANTS}: ?\d+"
    r"|(notes?|source):.*|(exported|generated|last updated|printed)(:| on| at| by| \d).*|tb[acd]"
)


def read_entrants(path: Path, layout: Layout | None = None, explicit_names: Sequence[str] = ()) -> list[str]:
    """Return `explicit_names`, followed by the entrants in the table at `path`.

    A row that looks like a total, a footer, a placeholder or a header is refused unless it is in `explicit_names`.
    """
    layout = layout or Layout()
    layout.refuse_unknown(["entrant"])
    table = layout.table(path, Columns([["entrant"]], mapped=layout.mapped, aliases={"entrant": _ENTRANT_ALIASES}))
    names = list(explicit_names)
    row_count = 0
    with table.locating():
        for record in table:
            row_count += 1
            name = checked_name(record.get("entrant", ""), "An entrant's name")
            if _could_be_entrant(name, table.found["entrant"]):
                names.append(name)
            elif name not in explicit_names:
                raise Refused(
                    f"is {name!r} an entrant? It looks like a total, a footer, a placeholder or a header, and names "
                    f"are public for good. Remove the row, or confirm it by adding --entrant {shlex.quote(name)}."
                )
    if not row_count:
        raise Refused(f"{path} names no entrant.")
    return names


def _could_be_entrant(name: str, column_name: str) -> bool:
    text = normalize_name(name).casefold()
    is_header = plain_name(name) == plain_name(column_name)
    return not (is_header or text in MISSING_VALUES or _SUMMARY_ROW.fullmatch(text))


def require_distinct_names(names: Sequence[str], existing_names: Iterable[str]) -> None:
    """Refuse a name that is in `names` twice, or that differs only invisibly from one of `existing_names`."""
    existing = set(existing_names)
    existing_by_key = {normalize_name(name): name for name in existing}
    seen_keys = set()
    for name in names:
        key = normalize_name(name)
        if key in seen_keys:
            raise Refused(f"{name} is named twice.")
        seen_keys.add(key)
        if key in existing_by_key and name not in existing:
            raise Refused(
                f"{name!a} looks the same as the entrant {existing_by_key[key]!a}. "
                "Use that spelling, or a name that is visibly different."
            )
