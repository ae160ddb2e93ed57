"""The append-only private record, in SQLite. An event is on disk when `append` returns."""

import sqlite3
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import msgspec

from moot_harness.records.database import RESTORE_ADVICE, Database, SqliteFormat
from moot_harness.records.events import Answered, Event, Opened, Outcome, Published
from moot_leaderboard.board import Board
from moot_schemas.errors import HarnessFault, Refused
from moot_schemas.migrations import keep_data
from moot_schemas.text import some

_SCHEMA = """
CREATE TABLE events (number INTEGER PRIMARY KEY, subject TEXT NOT NULL, kind TEXT NOT NULL, body BLOB NOT NULL);
CREATE INDEX by_subject ON events (subject, kind);
CREATE INDEX by_kind ON events (kind);
CREATE TRIGGER no_update BEFORE UPDATE ON events BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER no_delete BEFORE DELETE ON events BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
"""
# Version 2 adds kinds of event, fields of events and a kind of fault.
LEDGER_FORMAT = SqliteFormat(keep_data)
_SAMPLE_KIND = "Sampled"
_INSERT = "INSERT INTO events (subject, kind, body) VALUES (?, ?, ?)"
_decode = msgspec.json.Decoder(Event).decode


class Ledger:
    def __init__(self, private: Path, *, create: bool = False) -> None:
        self._database = Database(private / "ledger.sqlite", _SCHEMA, LEDGER_FORMAT, create=create)
        self._thread = ThreadPoolExecutor(1)
        self._waiting: deque[tuple[list[tuple[str, Event]], Future[None]]] = deque()

    def append(self, subject: str, *events: Event) -> None:
        """All of the events, or none."""
        self.append_all([(subject, event) for event in events])

    def append_all(self, events: list[tuple[str, Event]]) -> None:
        rows = [(subject, event.get_tag(), msgspec.json.encode(event)) for subject, event in events]
        self._database.transact(sqlite3.Connection.executemany, _INSERT, rows)

    def append_soon(self, subject: str, *events: Event) -> Future[None]:
        """On a thread that does nothing else, and in one commit with all that came during the last."""
        self._waiting.append(([(subject, event) for event in events], done := Future[None]()))
        self._thread.submit(self._append_waiting)
        return done

    def _append_waiting(self) -> None:
        if waiting := [self._waiting.popleft() for _ in range(len(self._waiting))]:
            try:
                self.append_all([each for events, _ in waiting for each in events])
            except Exception as error:
                for _, done in waiting:
                    done.set_exception(error)
            else:
                for _, done in waiting:
                    done.set_result(None)

    def keep_sample(self, subject: str, sample: bytes) -> None:
        """As raw bytes, since each new row reads those of all the others."""
        self._database.transact(sqlite3.Connection.execute, _INSERT, (subject, _SAMPLE_KIND, sample))

    def sample(self, subject: str) -> bytes:
        query = "SELECT body FROM events WHERE subject = ? AND kind = ? ORDER BY number DESC LIMIT 1"
        for (body,) in self._database.query(query, subject, _SAMPLE_KIND):
            return bytes(body)
        raise HarnessFault(f"The ledger has lost the resamples of {subject}. {RESTORE_ADVICE}")

    def require_board_rows(self, board: Board) -> None:
        """Refuse a ledger that is older than `board`, on which no further row could be published."""
        query = "SELECT subject FROM events WHERE kind IN (?, ?)"
        subjects = {subject for (subject,) in self._database.query(query, Opened.get_tag(), _SAMPLE_KIND)}
        missing_rows = [row_id for row_id in board.batches if row_id not in subjects]
        for digest, row_ids in board.scored.items():
            version = board.exams[digest].version
            missing_rows += [row_id for row_id in row_ids if f"{row_id}/{version}" not in subjects]
        if missing_rows:
            raise Refused(
                f"private/ledger.sqlite is older than the board: it has no complete record of {some(missing_rows)}. "
                f"Put back the current ledger. If that is lost: {RESTORE_ADVICE}"
            )

    def events(self, subject: str) -> list[Event]:
        return self._select("subject = ? ORDER BY number", subject)

    def outcomes(self, sitting: str) -> Iterator[Outcome]:
        """They are read a few events at a time."""
        query = "SELECT number, body FROM events WHERE subject = ? AND kind = ? AND number > ? ORDER BY number LIMIT 8"
        last = 0
        while page := self._database.query(query, sitting, Answered.get_tag(), last):
            last = page[-1][0]
            for event in (_decoded(body) for _, body in page):
                yield from event.outcomes if isinstance(event, Answered) else ()

    def latest[E: Event](self, kind: type[E], subject: str | None = None) -> E | None:
        where, values = ("", []) if subject is None else ("AND subject = ?", [subject])
        found = self._select(f"kind = ? {where} ORDER BY number DESC LIMIT 1", kind.get_tag(), *values)
        return next((event for event in found if isinstance(event, kind)), None)

    def batches(self) -> list[Opened]:
        found = self._select("kind = ? ORDER BY number", Opened.get_tag())
        return [event for event in found if isinstance(event, Opened)]

    def unpublished(self) -> list[Opened]:
        where = "kind = ? AND subject NOT IN (SELECT subject FROM events WHERE kind = ?) ORDER BY number"
        found = self._select(where, Opened.get_tag(), Published.get_tag())
        return [event for event in found if isinstance(event, Opened)]

    def since(self, number: int, *kinds: type[Event]) -> list[tuple[int, Event]]:
        """The events of these kinds after the one with that number, each with its own."""
        query = f"SELECT number, body FROM events WHERE kind IN ({', '.join('?' * len(kinds))}) AND number > ?"
        found = self._database.query(query, *(kind.get_tag() for kind in kinds), number)
        return [(place, _decoded(body)) for place, body in sorted(found)]

    def copy_into(self, private: Path) -> None:
        self._database.copy_into(private)

    def close(self) -> None:
        self._thread.shutdown()
        self._database.close()

    def _select(self, where: str, *values: str) -> list[Event]:
        return [_decoded(body) for (body,) in self._database.query(f"SELECT body FROM events WHERE {where}", *values)]


def _decoded(body: bytes) -> Event:
    try:
        event: Event = _decode(body)
    except msgspec.DecodeError as error:
        raise HarnessFault(f"The benchmark's ledger holds an event that this Moot cannot read: {error}") from None
    return event
