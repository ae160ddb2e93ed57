"""A split is a JSONL file: on each line an `id`, a `label`, the task's fields, a `group` and the `canary`."""

import os
import unicodedata
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from moot_harness.bench.folder import Bench, Side
from moot_leaderboard.log import file_digest
from moot_schemas.board import Exam
from moot_schemas.errors import HarnessFault


def question_key(question: str) -> int:
    """The same for two spellings of a question that differ only in case, spacing or Unicode form.

    It holds within one process only.
    """
    return hash("".join(unicodedata.normalize("NFKC", question).casefold().split()))


def first_places(keys: NDArray[np.integer]) -> NDArray[np.int32]:
    """For each key, where it first stands. It sorts `keys` in place, where np.unique would take five times the room."""
    order = np.argsort(keys, kind="stable").astype(np.int32)
    keys.sort()
    runs = np.arange(len(keys), dtype=np.int32)
    runs[1:][keys[1:] == keys[:-1]] = 0
    firsts = np.empty_like(order)
    firsts[order] = order[np.maximum.accumulate(runs, out=runs)]
    return firsts


class _Line(msgspec.Struct):
    group: int
    label: str
    question: str = ""
    prefix: str = ""


class Split:
    """An index of the file. The items' text stays on disk, so that memory does not grow with it.

    `questions` has for each item the first that asks the same.
    """

    def __init__(self, path: Path, expected_digest: str, salt: bytes = b"") -> None:
        self.path, self.digest = path, expected_digest
        self.labels: list[str] = []
        self.groups = array("i")
        self._offsets = array("q", [0])
        self._stamp = self._read_stamp()
        if file_digest(path, salt) != expected_digest:
            raise self._changed()
        names, keys = dict[str, str](), array("q")
        decode = msgspec.json.Decoder(_Line).decode
        with path.open("rb", buffering=2**20) as file:
            for text in file:
                line = decode(text)
                self.labels.append(names.setdefault(line.label, line.label))
                self.groups.append(line.group)
                keys.append(question_key(line.question or line.prefix or line.label))
                self._offsets.append(self._offsets[-1] + len(text))
        self.questions = first_places(np.asarray(keys))

    @classmethod
    def of(cls, bench: Bench, exam: Exam, side: Side) -> Split:
        path = bench.split_file(exam.version, side)
        return cls(path, exam.digest, bench.salt(exam.version)) if side == "hidden" else cls(path, exam.public_digest)

    def __iter__(self) -> Iterator[Any]:
        with self.path.open("rb", buffering=2**20) as file:
            self._check()
            yield from map(msgspec.json.decode, file)

    def __len__(self) -> int:
        return len(self.labels)

    @contextmanager
    def reading(self) -> Iterator[Items]:
        with self.path.open("rb", buffering=0) as file:
            self._check()
            yield Items(self, file.fileno())

    def _read_stamp(self) -> tuple[int, ...]:
        info = self.path.stat()
        return info.st_ino, info.st_size, info.st_mtime_ns

    def _check(self) -> None:
        if self._read_stamp() != self._stamp:
            raise self._changed()

    def _changed(self) -> HarnessFault:
        return HarnessFault(f"{self.path} has changed since the board committed to it. Restore the file.")


class Items:
    """Reads a split's items by number."""

    def __init__(self, split: Split, descriptor: int) -> None:
        self._offsets, self._descriptor = split._offsets, descriptor

    def __getitem__(self, number: int) -> Any:
        start, end = self._offsets[number], self._offsets[number + 1]
        return msgspec.json.decode(os.pread(self._descriptor, end - start, start))
