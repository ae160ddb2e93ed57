"""xlsx. A cell is read as the text that the sheet shows, or refused where that is not certain."""

import itertools
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from decimal import ROUND_HALF_UP, Decimal
from typing import IO, Any

from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.escape import unescape

from moot_harness.tables.columns import MAX_TITLE_ROWS, Names
from moot_harness.tables.table import Record, Table
from moot_harness.tables.workbook_archive import WorkbookArchive
from moot_schemas.errors import Refused
from moot_schemas.swelling import refuse_swelling

_EXACT_DIGITS = 15
_MAX_ROW_COUNT = 2**20  # the limit of the xlsx format
_OFTEN_COMPUTED = ("id", "task_id", "label", "new_label", "group", "drop")
_ADVICE = "Format the column as Text and enter it again."
# openpyxl has no error of its own for a damaged file. An XML parser's error is a SyntaxError.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, SyntaxError, TypeError, OSError, RuntimeError)
warnings.filterwarnings("ignore", module="openpyxl")  # they concern styles and extensions that it drops


def read(raw: IO[bytes], table: Table) -> Iterator[Record]:
    file_size = os.fstat(raw.fileno()).st_size
    text_size = 0
    try:
        refuse_swelling(file_size, sum(part.file_size for part in zipfile.ZipFile(raw).infolist()))
        with closing(_load_workbook(raw)) as book:
            for record in _records(raw, table, *_find_header(book, table)):
                text_size += sum(map(len, record.values()))  # any number of cells can refer to one shared string
                refuse_swelling(file_size, text_size)
                yield record
    except _DAMAGE as error:
        raise Refused(f"it is not a whole xlsx workbook, or has a password ({error}).") from None


def _load_workbook(raw: IO[bytes], *, data_only: bool = False) -> Any:
    """Load the workbook for reading. With `data_only`, a formula's cell has its stored result."""
    reader = ExcelReader(raw, read_only=True, data_only=data_only, keep_links=False)
    reader.archive = WorkbookArchive(raw)
    reader.read()
    return reader.wb


def _rows(sheet: Any) -> Iterator[tuple[int, tuple[Any, ...]]]:
    sheet.reset_dimensions()  # some programs state too small a size, and rows past it would be dropped
    for number, row in enumerate(sheet.iter_rows(), 1):
        if number > _MAX_ROW_COUNT:
            raise Refused(f"the sheet {sheet.title!r} has over {_MAX_ROW_COUNT:,} rows, which xlsx does not allow.")
        yield number, row


def _stringify_row(row: tuple[Any, ...]) -> Names:
    """Return the cells of `row` as text, without the empty ones at its end."""
    cells = ["" if cell.value is None else str(cell.value) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return tuple(cells)


def _find_header(book: Any, table: Table) -> tuple[Any, int, Names]:
    """The one sheet that has the wanted columns, the number of its header's row, and the names there."""
    if table.sheet:
        sheets = [sheet for sheet in book.worksheets if sheet.title.casefold() == table.sheet.casefold()]
        if not sheets:
            raise Refused(f"it has no sheet {table.sheet!r}, only {', '.join(book.sheetnames)}.")
    else:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    tops = [
        (sheet, number, _stringify_row(row))
        for sheet in sheets
        for number, row in itertools.islice(_rows(sheet), MAX_TITLE_ROWS + 1)
    ]
    fitting = [*dict.fromkeys(sheet.title for sheet, _, names in tops if not table.columns.match(names).missing)]
    if fitting[1:]:
        raise Refused(f"the sheets {', '.join(map(repr, fitting))} all have the columns. Choose one with --sheet NAME.")
    return tops[table.columns.best_header(names for _, _, names in tops)]


def _records(raw: IO[bytes], table: Table, sheet: Any, start: int, header: Names) -> Iterator[Record]:
    def results() -> Iterator[tuple[int, tuple[Any, ...]]]:
        yield from _rows(_load_workbook(raw, data_only=True)[sheet.title])

    table.unit, table.number = f"sheet {sheet.title!r}, row", start
    places, computed = table.places(header), results()
    rows = _rows(sheet)
    table.skip_title_rows([_stringify_row(row) for number, row in itertools.islice(rows, start) if number < start])
    for table.number, row in rows:
        cells = {field: row[place] if place < len(row) else EMPTY_CELL for field, place in places.items()}
        if formulas := [field for field, cell in cells.items() if cell.data_type == "f"]:
            row = next(row for number, row in computed if number == table.number)
            for field in formulas:
                cells[field] = row[places[field]]
                # Text that starts with "=" is often saved as a formula, with no result or with 0.
                may_be_number = field in _OFTEN_COMPUTED or field in table.columns.numeric
                if cells[field].data_type == "n" and (cells[field].value is None or not may_be_number):
                    raise Refused(f"column {table.found[field]!r} holds a formula that gives no text. {_ADVICE}")
        record = {field: _read_cell(cell, field, table) for field, cell in cells.items()}
        is_header = record == table.found and table.columns.is_repeated_header(_stringify_row(row), header)
        if any(map(str.strip, record.values())) and not is_header:
            yield record


def _read_cell(cell: Any, field: str, table: Table) -> str:
    if field in table.columns.numeric:
        if type(cell.value) in (int, float):
            return f"{cell.value:.16e}"  # With an exponent, the point cannot be taken for a thousands separator.
        if cell.value == "#N/A":
            return ""
    return _text(cell, table.found[field])


def _text(cell: Any, column: str) -> str:
    value = cell.value
    if value is None or isinstance(value, bool):
        return "" if value is None else str(value).upper()
    if cell.data_type == "e":
        raise Refused(f"column {column!r} holds the error {value}. {_ADVICE}")
    if isinstance(value, str):
        return str(unescape(value)).replace("\r\n", "\n")
    if not isinstance(value, int | float):
        raise Refused(f"column {column!r} holds the date or time {value}, so what was typed is lost. {_ADVICE}")
    if abs(value) >= 10**_EXACT_DIGITS:
        raise Refused(f"column {column!r} holds a number of over {_EXACT_DIGITS} digits, which is rounded. {_ADVICE}")
    number, style = Decimal(f"{value:.{_EXACT_DIGITS}g}"), cell.number_format
    if style.lower() in ("general", "@"):
        return f"{number:f}"
    if not (digits := re.fullmatch(r"(0+)(\.0{1,12})?(%?)", style)):
        raise Refused(f"column {column!r} holds {value} in the format {style}, so its text is unsure. {_ADVICE}")
    shown = (number * (100 if digits[3] else 1)).quantize(Decimal(f"0{digits[2] or ''}"), ROUND_HALF_UP)
    return f"{shown:0{len(digits[1] + (digits[2] or '')) + (shown < 0)}f}{digits[3]}"
