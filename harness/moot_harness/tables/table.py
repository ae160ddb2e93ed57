"""Opens a file by its name's ending, and says where in it anything went wrong."""

import csv
import gzip
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from moot_harness.tables.columns import Columns, Names
from moot_schemas.errors import Refused
from moot_schemas.swelling import refuse_swelling
from moot_schemas.text import one_line, sentence

MAX_RECORD = 4_000_000
MOST_BAD, READ_ON = 8, 20_000  # records
# The module that reads each format. They are imported when needed, since pyarrow and openpyxl are slow to load.
_FORMATS = {
    ".csv": "delimited",
    ".tsv": "delimited",
    ".txt": "delimited",
    ".json": "json_records",
    ".jsonl": "json_records",
    ".ndjson": "json_records",
    ".parquet": "parquet",
    ".xlsx": "workbook",
}
# By field. A value is text as it was written, or for a nested field perhaps a list or an object. Null is left out.
Record = dict[str, Any]


class Table:
    """While it is iterated, `number` is that of the record's line or row, and `found` names each field's column.

    `unused_columns` has the other columns of the records so far, in order. `class_names` has, by field, the names
    that replaced the integers of a Parquet column. `title_row_count` counts the non-empty rows above the header.
    """

    def __init__(self, path: Path, columns: Columns, encoding: str | None = None, sheet: str | None = None) -> None:
        self.path, self.columns, self.encoding, self.sheet = path, columns, encoding, sheet
        self._format = _FORMATS.get(_suffix(path))
        self.unit, self.number = "line", 0
        self.found: dict[str, str] = {}
        self.names: Names = ()
        self.unused_columns: dict[str, None] = {}
        self.class_names: dict[str, list[str]] = {}
        self.title_row_count = 0
        self._places: dict[str, int] = {}

    def __iter__(self) -> Iterator[Record]:
        with self.path.open("rb") as raw, self.locating():
            if self._format is None:
                raise Refused(f"Moot reads {', '.join(_FORMATS)}, each also with .gz. Save it as one of those.")
            with unpacked(raw) if self.path.suffix.lower() == ".gz" else raw as file:
                yield from import_module(f"{__package__}.{self._format}").read(file, self)

    def each[T](self, read: Callable[[Record, int], Iterable[T]]) -> Iterator[T]:
        """What `read` makes of each record and its place. After a refusal it reads on, to name other bad ones too."""
        bad: dict[int, str] = {}
        try:
            for place, record in enumerate(self, 1):
                try:
                    made = [*read(record, place)]
                except Refused as refusal:
                    bad[self.number] = str(refusal)
                if not bad:
                    yield from made
                elif len(bad) == MOST_BAD or self.number > min(bad) + READ_ON:
                    break
        except _Located:
            if not bad:
                raise
        if bad:
            (first, cause), *others = bad.items()
            causes = {said: [str(number) for number, each in others if each == said] for _, said in others}
            more = (
                f"Also {self.unit.rpartition(' ')[2]} {', '.join(numbers)}"
                + ("." if said == cause else f": {sentence(said.partition('. ')[0])}")
                for said, numbers in causes.items()
            )
            raise _Located(f"{self.where(first)}: {one_line(' '.join([cause, *more]), 1400)}")

    @property
    def is_flat(self) -> bool:
        """Whether a list can be written in it only as text."""
        return self._format in ("delimited", "workbook")

    def where(self, number: int | None = None) -> str:
        number = number or self.number
        return f"{self.path}, {self.unit} {number}" if number else str(self.path)

    @contextmanager
    def locating(self) -> Iterator[None]:
        """An error within is put down to the current record."""
        try:
            yield
        except _Located:
            raise
        except (Refused, csv.Error, ValueError, RecursionError) as error:
            raise _Located(f"{self.where()}: {one_line(str(error), 700)}") from None

    def places(self, names: Names) -> dict[str, int]:
        """For a format's reader: where each field stands in a record that has these columns."""
        if names != self.names or not names:
            match = self.columns.match(names)
            if match.problem:
                raise Refused(match.problem)
            self.names = names
            self._places = match.places
            self.found = self.found | {field: names[index] for field, index in match.places.items()}
            self.unused_columns.update(dict.fromkeys(match.unused_names))
        return self._places

    def skip_title_rows(self, rows: Sequence[Sequence[str]]) -> None:
        """Count the `rows` above the header, and refuse them if they look like records. Call it after `places`."""
        indices = set(self._places.values())
        record_count = 0
        for row in rows:
            filled_indices = {index for index, cell in enumerate(row) if cell.strip()}
            self.title_row_count += bool(filled_indices)
            record_count += indices <= filled_indices
        # One full row can be a header that groups the columns. With one column, every title is a full row.
        if record_count > 1 and len(indices) > 1:
            raise Refused(
                f"this is the header, but {record_count} rows above it look like records and would be skipped. "
                "Move the header above them, or remove them."
            )

    def empty(self, field: str) -> Refused:
        return Refused(f"column {self.found.get(field, field)!r} is empty.")


class _Located(Refused):
    pass


def holds_table(path: Path) -> bool:
    """As its name says. A .txt may be either a table or prose."""
    return _suffix(path) in _FORMATS.keys() - {".txt"}


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def unpacked(raw: IO[bytes]) -> Iterator[IO[bytes]]:
    """On disk, because some formats are read from the end."""
    with tempfile.TemporaryFile() as file, gzip.open(raw) as packed:
        try:
            while chunk := packed.read(2**22):
                file.write(chunk)
                refuse_swelling(raw.tell(), file.tell())
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Refused(f"it is not a whole gzip file ({error}).") from None
        file.seek(0)
        yield file
