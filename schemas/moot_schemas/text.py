"""Other people's text on a terminal, and the plain tables that hold it."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from moot_schemas.errors import Refused

MAX_NAME = 64
# Controls but for tab and newline, marks that reorder or break a line, and lone surrogates.
_ACTIVE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
# The zero-width non-joiner and joiner, as in Persian and in emoji, and the tags that spell a flag emoji.
_JOINERS = "(?<=\\S)[\u200c\u200d]|(?<=\U0001f3f4)[\U000e0020-\U000e007e]+\U000e007f"


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    if text.replace("\n", "").isprintable():
        return text
    return re.sub(_ACTIVE, lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, columns: int = 500) -> str:
    line = printable(" ".join(text.split()))
    if width(line) <= columns:
        return line
    line = line[:columns]
    while width(line) >= columns:
        line = line[:-1]
    return line + "…"


def normalize_name(name: str) -> str:
    """Return `name` without joiners and with ASCII spaces, so that names that look the same compare equal."""
    without_joiners = re.sub(_JOINERS, "", unicodedata.normalize("NFC", name))
    spaced = "".join(" " if unicodedata.category(character) == "Zs" else character for character in without_joiners)
    return re.sub(" +", " ", spaced).strip(" ")


def checked_name(name: object, what: str) -> str:
    """Return `name` without outer spaces if it is fit for the board. `what` is the subject of the error message."""
    if isinstance(name, str) and 0 < len(name.strip()) <= MAX_NAME and normalize_name(name).isprintable():
        return name.strip()
    raise Refused(f"{what} must be 1 to {MAX_NAME} printable characters, not {one_line(repr(name), 80)}.")


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    visible_text = re.sub(_JOINERS, "", text)
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in visible_text)


def table(rows: Sequence[Sequence[str]], align: str) -> str:
    """Lay out cells in columns. `align` holds `<` or `>` for each column."""
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]

    def pad(cell: str, size: int, side: str) -> str:
        space = " " * (size - width(cell))
        return cell + space if side == "<" else space + cell

    return "\n".join("  ".join(map(pad, row, widths, align)).rstrip() for row in rows)


def sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!", "…")) else text + "."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], most: int = 5) -> str:
    """The first few different ones, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    listed = ", ".join(one_line(name, 40) for name in distinct[:most])
    return f"{listed} and {len(distinct) - most:,} more" if distinct[most:] else listed


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:z.3f}"


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:,.2f}" if cost >= 0.1 or not cost else f"${cost:.6f}".rstrip("0")


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {kind}" for kind, number in counts.items())


def inert(cell: str) -> str:
    """A spreadsheet runs a cell that starts with one of these, whichever separator it splits on."""
    return re.sub(r"(^|[;\t\r\n])(?= *[-=+@])", r"\1'", cell)
