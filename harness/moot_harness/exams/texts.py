"""Cuts text files into the items of `completion` and `compression`. No two overlap."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from moot_harness.exams.layout import Layout
from moot_harness.exams.pile import Item, Pile
from moot_harness.tables.table import holds_table, unpacked
from moot_schemas.errors import Refused
from moot_schemas.tasks import Task
from moot_schemas.tasks.completion import MAX_LENGTH
from moot_schemas.tasks.compression import MAX_PASSAGE
from moot_schemas.text import counted
from moot_schemas.units import show_size

PASSAGE, PREFIX, LENGTH = 1024, 256, 4
# Neighbouring windows are related, so they stay on one side of the split in blocks, where there is text enough.
BLOCK, FEWEST_BLOCKS = 4096, 40
MAX_TEXT = 2**30
STRETCH, PATTERNED = 64, 0.9


class _Window(NamedTuple):
    end: int
    label: str
    fields: dict[str, object]


class _Seen:
    """Finds text that has been there before, wherever it was cut. It keeps a stretch of every few bytes."""

    def __init__(self) -> None:
        self._stretches: set[int] = set()

    def repeats(self, text: bytes, ends: Iterable[int]) -> Iterator[bool]:
        """For each window, by where it ends: whether a stretch of its end came earlier."""
        kept = 0
        for end in ends:
            start = max(end - 2 * STRETCH, 0)
            while kept + STRETCH <= start:
                self._stretches.add(hash(text[kept : kept + STRETCH]))
                kept += STRETCH
            yield any(hash(text[at : at + STRETCH]) in self._stretches for at in range(start, end - STRETCH + 1))
        self._stretches.update(hash(text[at : at + STRETCH]) for at in range(kept, len(text) - STRETCH + 1, STRETCH))


def read_texts(pile: Pile, sides: Sequence[Sequence[Path]], layout: Layout) -> list[str]:
    """Add the windows of each side's files and folders. One that repeats earlier text is left out."""
    if layout != Layout(
        encoding=layout.encoding, window=layout.window, length=layout.length if pile.task.fields else None
    ):
        raise Refused(
            f"{pile.task.name} is made from text, with no columns or labels, and only completion has a --length."
        )
    if not (8 <= (layout.window or PASSAGE) <= MAX_PASSAGE and 1 <= (layout.length or LENGTH) <= MAX_LENGTH):
        raise Refused(f"--window must be 8 to {MAX_PASSAGE:,} bytes, and --length 1 to {MAX_LENGTH}.")
    seen = _Seen()
    return [note for sources in sides for note in _read_side(pile, sources, layout, seen)]


def _read_side(pile: Pile, sources: Sequence[Path], layout: Layout, seen: _Seen) -> list[str]:
    texts, room, names = list[bytes](), MAX_TEXT, ", ".join(map(str, sources))
    for path in dict.fromkeys(path for source in sources for path in _files(source)):
        texts.append(_read(path, pile.task, layout.encoding, room))
        room -= len(texts[-1])
    size = layout.window or (PREFIX if pile.task.fields else PASSAGE)

    def windows(text: bytes) -> Iterator[_Window]:
        return _completions(text, size, layout.length or LENGTH) if pile.task.fields else _passages(text, size)

    repeats = [repeat for text in texts for repeat in seen.repeats(text, (window.end for window in windows(text)))]
    if not repeats:
        raise Refused(f"{names} holds too little text for a window of {size:,} bytes.")
    # Where a text is nothing but a pattern, knowing the pattern is the task.
    patterned, marks = sum(repeats) > PATTERNED * len(repeats) and not pile.starts, iter(enumerate(repeats, 1))
    together, before = max(BLOCK // size, 1) if MAX_TEXT - room >= FEWEST_BLOCKS * BLOCK else 1, len(pile)
    pile.begin(lambda number: f"{names}, window {number}")
    for cut in map(windows, texts):
        while block := list(itertools.islice(cut, together)):
            group = hashlib.sha256(repr([window[1:] for window in block]).encode()).hexdigest()
            for (_, label, fields), (number, repeat) in zip(block, marks, strict=False):
                if patterned or not repeat:
                    pile.add(Item(str(number), label, fields, group), number)
    if len(pile) == before:
        raise Refused(f"All of {names} is in the public text too.")
    if patterned:
        return ["Nearly all of the text repeats itself, so the hidden windows can be looked up in the public ones."]
    return [f"Left out {counted(sum(repeats), 'window')} whose text had come before."] * any(repeats)


def _files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    found = (path for path in sorted(source.rglob("*")) if path.is_file())
    return [path for path in found if not any(part.startswith(".") for part in path.relative_to(source).parts)]


def _read(path: Path, task: Task, encoding: str | None, room: int) -> bytes:
    """As it is, line ends and byte-order mark included. With an encoding, it is turned into UTF-8."""
    if holds_table(path):
        raise Refused(f"{path} is a table, and {task.name} is made from text. To use its bytes, name it .txt.")
    try:
        with path.open("rb") as raw, unpacked(raw) if path.suffix.lower() == ".gz" else raw as file:
            text = b"".join(itertools.islice(iter(lambda: file.read(2**20), b""), room // 2**20 + 1))
        if len(text) > room:
            raise Refused(f"the texts together may be {show_size(MAX_TEXT)}.")
        return text.decode(encoding or "utf-8").encode() if encoding or task.fields else text
    except UnicodeError as error:
        raise Refused(f"{path} cannot be read: {error}. Name its encoding, as in --encoding cp1252.") from None
    except (Refused, LookupError) as error:
        raise Refused(f"{path}: {error}") from None


def _passages(text: bytes, size: int) -> Iterator[_Window]:
    for start in range(0, len(text), size):
        yield _Window(min(start + size, len(text)), text[start : start + size].decode("latin-1"), {})


def _completions(text: bytes, prefix: int, length: int) -> Iterator[_Window]:
    """A cut moves on to the end of a character, so that prefix and answer are both text."""

    def cut(place: int) -> int:
        while place < len(text) and text[place] & 0xC0 == 0x80:
            place += 1
        return place

    start = 0
    while (end := cut((middle := cut(start + prefix)) + length)) <= len(text):
        yield _Window(end, text[middle:end].decode(), {"prefix": text[start:middle].decode(), "length": end - middle})
        start = end
