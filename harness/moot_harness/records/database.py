"""A versioned SQLite file that is safe to share among threads, and to open from several processes at once."""

import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from filelock import FileLock

from moot_schemas.errors import HarnessFault
from moot_schemas.migrations import StoredFormat

SqliteFormat = StoredFormat[sqlite3.Connection]
RESTORE_ADVICE = "Restore the whole benchmark directory from one backup."


class Database:
    """`schema` is that of the current version of `stored_format`. A file of an earlier version is migrated once."""

    def __init__(
        self, path: Path, schema: str, stored_format: SqliteFormat, *, create: bool = False, synchronous: str = "FULL"
    ) -> None:
        self._path, self._lock = path, threading.Lock()
        try:
            address = f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
            self._connection = sqlite3.connect(address, uri=True, timeout=60, check_same_thread=False)
        except sqlite3.Error as error:
            raise self._fault(error) from None
        try:
            self.query(f"PRAGMA synchronous = {synchronous}")
            if self._read_version() != stored_format.version:
                with FileLock(path.with_suffix(".lock")):
                    self._upgrade(schema, stored_format, create=create)
        except BaseException:
            self.close()
            raise

    def _read_version(self) -> int:
        [(version,)] = self.query("PRAGMA user_version")
        return int(version)

    def _upgrade(self, schema: str, stored_format: SqliteFormat, *, create: bool) -> None:
        """Create the tables or run the migrations, in one transaction with the new version number."""
        stored_version = self._read_version()
        set_version = f"PRAGMA user_version = {stored_format.version}"

        def migrate(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN IMMEDIATE")
            stored_format.migrate(connection, stored_version, self._path)
            connection.execute(set_version)

        if stored_version:
            self.transact(migrate)
        elif create:
            script = f"PRAGMA journal_mode = WAL; BEGIN; {schema} {set_version}; COMMIT;"
            self.transact(sqlite3.Connection.executescript, script)
        else:
            raise HarnessFault(f"The benchmark's {self._path.name} is empty. {RESTORE_ADVICE}")

    def query(self, statement: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._connection.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise self._fault(error) from None

    def transact(self, work: Callable[..., object], *arguments: object) -> None:
        """Call `work` with the connection. All that it does is committed, or none."""
        try:
            with self._lock, self._connection:
                work(self._connection, *arguments)
        except sqlite3.Error as error:
            raise self._fault(error) from None

    def copy_into(self, folder: Path) -> None:
        """As it stands at one moment. Writers go on meanwhile."""
        with closing(sqlite3.connect(folder / self._path.name)) as copy:
            self.transact(sqlite3.Connection.backup, copy)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _fault(self, error: sqlite3.Error) -> HarnessFault:
        if not self._path.exists():
            advice = f"It is missing. {RESTORE_ADVICE}"
        elif getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            advice = f"It is truncated or corrupt. {RESTORE_ADVICE}"
        else:
            advice = "Check its disk for space."
        return HarnessFault(f"The benchmark's {self._path.name} cannot be used: {error}. {advice}")
