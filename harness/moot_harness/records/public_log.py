"""Appends to the public log: one signed file for each entry, whole or absent, and never rewritten."""

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from moot_harness.bench.folder import Bench
from moot_harness.records.durable import place, sync_tree
from moot_leaderboard.board import Board
from moot_leaderboard.envelopes import Signer
from moot_leaderboard.log import AS_THEY_ARE, ATTRIBUTES, KEY, TABLE, catch_up, entry_name, file_digest
from moot_leaderboard.ranking import table_file
from moot_schemas.entries import LOG_FORMAT, Entry
from moot_schemas.errors import Refused
from moot_schemas.units import show_moment

MAX_REASON = 500


def checked_reason(reason: str) -> str:
    if not 0 < len(reason := " ".join(reason.split())) <= MAX_REASON or not reason.isprintable():
        raise Refused(f"The reason must be 1 to {MAX_REASON} printable characters.")
    return reason


class PublicLog:
    """An entry comes first, then the files that it attaches, and last the table, which so marks that all is there."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._board, self._signer = bench, Board(), Signer(bench.key("signing"))
        self._threads, self._processes = threading.Lock(), FileLock(bench.private / "board.lock")
        self._outbox, self._finished = bench.private / "outbox", 0

    @property
    def key(self) -> str:
        """The digest of the board's public key."""
        return self._signer.key.id

    @contextmanager
    def locked(self) -> Iterator[Board]:
        """The board as it stands, which nobody else can append to until the block ends."""
        with self._threads, self._processes:
            catch_up(self._board, self._bench.board, self._signer.key)
            self._finish()  # after a crash
            yield self._board

    def attachment(self, name: str) -> Path:
        """Where to write a file for the next entry to attach. It stays private until that entry stands."""
        (self._outbox / name).parent.mkdir(parents=True, exist_ok=True)
        return self._outbox / name

    def append(self, files: list[str] | None = None, **content: Any) -> None:
        """Call it inside `locked`, with one of an entry's fields."""
        board, number = self._board, len(self._board.entries) + 1
        digests = {name: file_digest(self._outbox / name) for name in files or ()}
        entry = Entry(LOG_FORMAT.version, number, show_moment(time.time()), board.head, digests, **content)
        board.refuse_unfit(entry)
        if files:
            sync_tree(self._outbox)
        sealed = self._signer.seal(self._bench.board / entry_name(number), entry, _subjects(board, entry))
        _write(sealed.path, sealed.content)
        board.apply(entry, sealed.digest)
        self._finish()

    def _finish(self) -> None:
        board, folder = self._board, self._bench.board
        if self._finished < len(board.entries):
            if not (folder / KEY).exists():
                _write(folder / ATTRIBUTES, AS_THEY_ARE.encode())
                _write(folder / KEY, self._signer.key.pem)
            if (head := _head_of(folder / TABLE)) and head not in board.digests:
                raise Refused(f"{folder} has lost the entries after {entry_name(len(board.entries))}. Restore them.")
            if head != board.head:
                for name in (name for name in board.entries[-1].files if (self._outbox / name).exists()):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    place(self._outbox / name, folder / name)
                shutil.rmtree(self._outbox, ignore_errors=True)
                _write(folder / TABLE, table_file(board))
            self._finished = len(board.entries)


def _head_of(table: Path) -> str | None:
    try:
        return str(msgspec.json.decode(table.read_bytes())["head"])
    except FileNotFoundError, ValueError, LookupError, TypeError:
        return None


def _write(path: Path, content: bytes) -> None:
    (draft := path.with_name(".draft")).write_bytes(content)
    place(draft, path)


def _subjects(board: Board, entry: Entry) -> dict[str, str]:
    """The exam, and the candidates that were graded on it."""
    if publication := entry.publication or entry.rescoring:
        row = publication.row
        return {"exam": row.exam} | {run.id: run.candidate.digest for run in row.runs if run.candidate}
    return {"exam": entry.batch.exam if entry.batch else (entry.exam or board.exam).digest}
