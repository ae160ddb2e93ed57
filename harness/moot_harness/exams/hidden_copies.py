"""Refuse a workspace or data directory that contains the hidden items.

A benchmark does not record its source file, so files are searched for the text of a sample of the items.
"""

import itertools
import os
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from moot_harness.bench.splits import Items, Split
from moot_harness.exams.file_contents import is_git_directory, read_git_chunks, read_text_chunks
from moot_harness.exams.text_search import MAX_TEXT_BYTES, MIN_DISTINCTIVE_BYTES, TextIndex, get_skeleton
from moot_schemas.errors import Refused
from moot_schemas.places import is_private
from moot_schemas.tasks import Task
from moot_schemas.text import one_line

SAMPLE_SIZE = 200
# Files are refused if they contain this many of the sampled items, and this share of them.
MIN_MATCH_COUNT = 3
MIN_MATCH_SHARE = 0.05
# A short question also occurs by chance, and a text window can be boilerplate such as a licence.
WEAK_MATCH_WEIGHT = 0.25
_MAX_NAMED_FILES = 5
_PUBLIC_BATCH_ITEMS = 1000


class _Excerpt(NamedTuple):
    """The question, answer or text window of the hidden item at `item_index`."""

    item_index: int
    text: bytes
    weight: float


def require_no_hidden_items(paths: Sequence[Path], task: Task, hidden: Split, public: Split) -> None:
    """Raise `Refused` if the files and directories in `paths` together contain items of `hidden`.

    Text that `public` also contains does not count. Private directories and links below `paths` are skipped.
    """
    files = [file for path in paths for file in _list_files(path)]
    if not files:
        return
    excerpts = _sample_excerpts(task, hidden)
    text_index = TextIndex([excerpt.text for excerpt in excerpts])
    text_indices_by_file = {file: text_index.find_texts(_read_chunks(file)) for file in files}
    if not any(text_indices_by_file.values()):
        return

    public_indices = text_index.find_texts(_read_public_chunks(task, public))
    item_count = len({excerpt.item_index for index, excerpt in enumerate(excerpts) if index not in public_indices})
    matches = {
        file: [excerpts[index] for index in indices - public_indices] for file, indices in text_indices_by_file.items()
    }
    offending_files = _select_offending_files(matches, item_count)
    if offending_files:
        raise Refused(_describe_files(offending_files))


def _read_chunks(file: str) -> Iterator[bytes]:
    return read_git_chunks(file) if os.path.isdir(file) else read_text_chunks(file)


def _list_files(path: Path) -> list[str]:
    """List the files below `path`. A git directory counts as one file, which holds its whole history."""
    if not path.is_dir():
        return [str(path)] if path.is_file() else []
    files = []
    directories = [path]
    while directories:
        directory = directories.pop()
        if is_private(directory):
            continue
        if is_git_directory(str(directory)):
            files.append(str(directory))
            continue
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    directories.append(Path(entry.path))
                elif entry.is_file(follow_symlinks=False):
                    files.append(entry.path)
    return sorted(files)


def _sample_excerpts(task: Task, hidden: Split) -> list[_Excerpt]:
    """Return the excerpts of up to `SAMPLE_SIZE` items with different questions. A repeated text counts once."""
    item_indices = np.unique(hidden.questions)
    positions = random.Random(0).sample(range(len(item_indices)), min(SAMPLE_SIZE, len(item_indices)))
    excerpts: dict[bytes, _Excerpt] = {}
    with hidden.reading() as items:
        for item_index in item_indices[positions].tolist():
            if task.is_text:
                item_excerpts = _get_window_excerpts(task, items, item_index, len(hidden))
            else:
                item_excerpts = _get_item_excerpts(task, items[item_index], item_index)
            for excerpt in item_excerpts:
                excerpts.setdefault(get_skeleton(excerpt.text), excerpt)
    return list(excerpts.values())


def _get_window_excerpts(task: Task, items: Items, item_index: int, item_count: int) -> Iterator[_Excerpt]:
    """Yield the text window at `item_index`, extended by the next windows if it is too short to be distinctive."""
    text = b""
    for index in range(item_index, item_count):
        text += _get_texts(task, items[index])[0]
        if len(get_skeleton(text[-MAX_TEXT_BYTES:])) >= MIN_DISTINCTIVE_BYTES:
            yield _Excerpt(item_index, text[-MAX_TEXT_BYTES:], WEAK_MATCH_WEIGHT)
            return
        if len(text) > MAX_TEXT_BYTES:
            return


def _get_item_excerpts(task: Task, item: Mapping[str, Any], item_index: int) -> Iterator[_Excerpt]:
    """Yield the question and the longest answer separately, because a source can have only one of them verbatim."""
    question, *answers = [text[-MAX_TEXT_BYTES:] for text in _get_texts(task, item)]
    # The question of a grid puzzle is generated from its source, and shares only the grids with it.
    last_grid = get_skeleton(question.rpartition(b":\n")[2])
    if last_grid.isdigit() and len(last_grid) >= MIN_DISTINCTIVE_BYTES:
        yield _Excerpt(item_index, last_grid, WEAK_MATCH_WEIGHT)
    if len(get_skeleton(question)) >= MIN_DISTINCTIVE_BYTES:
        yield _Excerpt(item_index, question, 1)
    elif not question.isalnum():  # A single word or number also occurs in any tokenizer's vocabulary.
        yield _Excerpt(item_index, question, WEAK_MATCH_WEIGHT)
    answer = max(answers, key=len, default=b"")
    if len(get_skeleton(answer)) >= 2 * MIN_DISTINCTIVE_BYTES:
        yield _Excerpt(item_index, answer, 1)


def _get_texts(task: Task, item: Mapping[str, Any]) -> list[bytes]:
    """Return the window of a text task's `item`, or else its question and then its answers or options.

    The fields of `--show` are excluded, because they can quote a corpus that entrants may have.
    """
    if task.is_text:
        return [(item["prefix"] + item["label"]).encode() if task.fields else item["label"].encode("latin-1")]
    values = [item[field] for field in task.fields if field not in task.shown]
    return [text.encode() for value in values for text in (value if isinstance(value, list) else [value])]


def _read_public_chunks(task: Task, public: Split) -> Iterator[bytes]:
    for items in itertools.batched(public, _PUBLIC_BATCH_ITEMS, strict=False):
        texts = [text for item in items for text in _get_texts(task, item)]
        texts += [item[field].encode() for item in items for field in task.shown]
        yield b"\n".join([*texts, b""])


def _select_offending_files(matches: Mapping[str, list[_Excerpt]], item_count: int) -> list[str]:
    """Return the files that must be removed for the rest of `matches` to pass, those with the most matches first."""
    files = sorted((file for file in matches if matches[file]), key=lambda file: -len(matches[file]))
    complete_copies = [file for file in files if _is_copy(matches[file], item_count)]
    fragments = [file for file in files if file not in complete_copies]
    if _is_copy([excerpt for file in fragments for excerpt in matches[file]], item_count):
        return files
    return complete_copies


def _is_copy(excerpts: list[_Excerpt], item_count: int) -> bool:
    """Return whether `excerpts` cover too many of the `item_count` sampled items to be a coincidence."""
    weights: dict[int, float] = {}
    for excerpt in excerpts:
        weights[excerpt.item_index] = max(weights.get(excerpt.item_index, 0), excerpt.weight)
    min_count = max(min(MIN_MATCH_COUNT, item_count), 1)
    return len(weights) >= min_count and sum(weights.values()) >= MIN_MATCH_SHARE * item_count


def _describe_files(files: list[str]) -> str:
    names = ", ".join(one_line(file, 300) for file in files[:_MAX_NAMED_FILES])
    if len(files) > _MAX_NAMED_FILES:
        names += f" and {len(files) - _MAX_NAMED_FILES:,} more files"
    return (
        f"Hidden items of the exam are in {names}, where an entrant or a candidate could read them. "
        f"Move {'them' if len(files) > 1 else 'it'} out of the workspace and the `data` directories."
    )
