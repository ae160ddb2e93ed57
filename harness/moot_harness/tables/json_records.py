"""A JSON list of records, or one record on each line. Each is often found under the other's suffix."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, TextIO
from warnings import catch_warnings

import msgspec

from moot_harness.tables.json_list import split_list
from moot_harness.tables.lines import as_text, lines
from moot_harness.tables.table import Record, Table
from moot_schemas.errors import Refused

_FORMS = "must be a list of records, or one record on each line, as pandas writes with orient='records'."
# A number stays as it was written, so that 1.10 is not read as 1.1.
_decode = msgspec.json.Decoder(float_hook=str).decode


def read(raw: IO[bytes], table: Table) -> Iterator[Record]:
    with as_text(raw, table) as file:
        start = file.read(4096).lstrip()
        file.seek(0)
        if start.startswith("{\n"):
            raise Refused(f"the file is one object. It {_FORMS}")
        for record in _in_list(file, table) if start.startswith("[") else _by_line(file, table):
            if not isinstance(record, dict):
                raise Refused('a record must be an object, like {"question": ...}.')
            if table.number == 1 and _is_whole_table(record):
                raise Refused(f"the file is one object. It {_FORMS}")
            names, values = tuple(record), {}
            for field, place in table.places(names).items():
                value = record[names[place]]
                if type(value) is str or (field in table.columns.nested and isinstance(value, dict | list)):
                    values[field] = value
                elif isinstance(value, dict | list):
                    raise Refused(f"column {names[place]!r} holds a list or an object, not text.")
                elif value is not None:
                    values[field] = json.dumps(value)
            yield values


def listed(value: Any) -> Any:
    """A nested field's value, which in CSV or a sheet is written as JSON, or by pandas as Python. None if it is not."""
    if not isinstance(value, str):
        return value
    for parse in (_decode, ast.literal_eval) if value.lstrip().startswith(("[", "{")) else ():
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError), catch_warnings(action="ignore"):
            return parse(value.strip())
    return None


def as_written(value: Any) -> str:
    """A nested field's value as text. A list of texts, such as retrieved passages, becomes paragraphs."""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return "\n\n".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _is_whole_table(record: dict[str, Any]) -> bool:
    nested = all(isinstance(value, dict | list) for value in record.values())
    return nested and not record.keys() & {"chosen", "rejected"} and bool(record)


def _by_line(file: TextIO, table: Table) -> Iterator[Any]:
    for table.number, line in enumerate(lines(file), 1):
        if not line.isspace():
            try:
                yield _decode(line)
            except msgspec.DecodeError as error:
                raise Refused(f"{error}. The file {_FORMS}") from None


def _in_list(file: TextIO, table: Table) -> Iterator[Any]:
    for text in split_list(file, table):
        yield _decode(text)
