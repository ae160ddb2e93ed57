"""Lines that wait on disk, each with a few numbers. Memory holds only the column that is being worked on."""

import os
import struct
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
from numpy.typing import DTypeLike, NDArray

_ROWS_AT_ONCE = 2**13


class Spool:
    """`text` and `numbers` are empty files. A line has an integer of 64 bits for each of the `columns`."""

    def __init__(self, text: IO[bytes], numbers: IO[bytes], columns: Sequence[str]) -> None:
        self._text, self._numbers = text, numbers
        self._row = np.dtype([(name, "=i8") for name in ("start", "length", *columns)])
        self._pack = struct.Struct(f"={len(columns) + 2}q").pack
        self.count = self.size = 0

    def add(self, line: bytes, *numbers: int) -> None:
        self._numbers.write(self._pack(self.size, len(line), *numbers))
        self.size += self._text.write(line)
        self.count += 1

    def lines(self) -> Iterator[bytes]:
        """Nothing may be added after this."""
        self._text.seek(0)
        return iter(self._text)

    def line(self, place: int) -> bytes:
        [row] = self._rows(place, 1)
        self._text.flush()
        return os.pread(self._text.fileno(), row["length"], row["start"])

    def number(self, place: int, column: str) -> int:
        return int(self._rows(place, 1)[column][0])

    def column(self, name: str, kind: DTypeLike = np.int64) -> NDArray[np.integer]:
        whole = np.empty(self.count, kind)
        for start in range(0, self.count, _ROWS_AT_ONCE):
            whole[start : start + _ROWS_AT_ONCE] = self._rows(start, _ROWS_AT_ONCE)[name]
        return whole

    def _rows(self, start: int, most: int) -> NDArray[np.void]:
        self._numbers.flush()
        size = self._row.itemsize
        return np.frombuffer(os.pread(self._numbers.fileno(), most * size, start * size), self._row)
