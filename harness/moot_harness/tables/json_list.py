"""Splits a JSON list into its elements. Memory use is bounded by MAX_RECORD, whatever the file's size."""

import json
import re
from collections.abc import Iterator
from typing import NoReturn, TextIO

from moot_harness.tables.table import MAX_RECORD, Table
from moot_schemas.errors import Refused

_WHITESPACE = re.compile(r"[ \t\n\r]*")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


def split_list(file: TextIO, table: Table) -> Iterator[str]:
    """Yield the text of each element of the list in `file`, and count them in `table.number`."""
    scanner = _Scanner(file, table)
    table.unit = "record"
    scanner.expect_character("[")
    while scanner.peek_character() != "]":
        if table.number:
            scanner.expect_character(",")
        table.number += 1
        yield scanner.read_value()
    scanner.expect_character("]")
    if scanner.peek_character():
        scanner.refuse_syntax("text follows the list")


class _Scanner:
    def __init__(self, file: TextIO, table: Table) -> None:
        self._file = file
        self._table = table
        self._buffer = ""
        self._index = 0
        self._line_number = 1  # of the buffer's start
        self._is_at_end = False

    def peek_character(self) -> str:
        """Skip whitespace, and return the next character, or "" at the end of the file."""
        while True:
            whitespace = _WHITESPACE.match(self._buffer, self._index)
            assert whitespace
            self._index = whitespace.end()
            if self._is_at_end or len(self._buffer) - self._index > MAX_RECORD:
                return self._buffer[self._index : self._index + 1]
            self._refill_buffer()

    def expect_character(self, character: str) -> None:
        if self.peek_character() != character:
            self.refuse_syntax(f"expected {character!r}")
        self._index += 1

    def read_value(self) -> str:
        self.peek_character()
        start = self._index
        try:
            _, self._index = _DECODER.raw_decode(self._buffer, start)
        except json.JSONDecodeError as error:
            is_cut_by_buffer = not self._is_at_end and error.msg.startswith("Unterminated string")
            self._index = len(self._buffer) if is_cut_by_buffer else error.pos
            if self._index - start <= MAX_RECORD:
                self.refuse_syntax(error.msg.removesuffix(" at").removesuffix(" starting").lower())
        if self._index - start > MAX_RECORD:
            raise Refused(f"it is longer than {MAX_RECORD:,} characters.")
        return self._buffer[start : self._index]

    def refuse_syntax(self, cause: str) -> NoReturn:
        self._table.unit = "line"
        self._table.number = self._line_number + self._buffer.count("\n", 0, self._index)
        raise Refused(f"JSON is malformed: {cause}.")

    def _refill_buffer(self) -> None:
        text = self._file.read(MAX_RECORD)
        self._is_at_end = not text
        self._line_number += self._buffer.count("\n", 0, self._index)
        self._buffer = self._buffer[self._index :] + text
        self._index = 0
