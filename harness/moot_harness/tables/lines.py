"""A text file's lines."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TextIO

from moot_harness.tables.table import MAX_RECORD, Table
from moot_schemas.errors import Refused


@contextmanager
def as_text(raw: IO[bytes], table: Table) -> Iterator[TextIO]:
    encoding = table.encoding or json.detect_encoding(raw.read(4))
    raw.seek(0)
    try:
        file = io.TextIOWrapper(raw, encoding)
    except LookupError:
        raise Refused(f"{encoding!r} is not an encoding. Usual ones are utf-8, cp1252 and utf-16.") from None
    try:
        yield file
    except UnicodeError as error:
        # Text is decoded a block ahead of the record that is being read, so the line is found by its offset.
        unread = len(error.object) - error.start if isinstance(error, UnicodeDecodeError) else 0
        offset = raw.tell() - unread
        raw.seek(0)
        table.unit, table.number = "line", 1
        while block := raw.read(min(offset - raw.tell(), 2**20)):
            table.number += block.count(b"\n")
        advice = "Save it as UTF-8, or name its encoding, as in --encoding cp1252."
        raise Refused(f"it is not {encoding} text. {advice}") from None


def lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_RECORD + 1):
        if len(line) > MAX_RECORD:
            raise Refused(f"a line at or after this one is longer than {MAX_RECORD:,} characters.")
        yield line
