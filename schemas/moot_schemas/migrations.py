"""The version of a stored format, and the migrations that upgrade data of an earlier version."""

from collections.abc import Callable
from typing import Generic, TypeVar

from moot_schemas.errors import Refused

Data = TypeVar("Data")


class StoredFormat(Generic[Data]):
    """A format whose version is one more than its number of migrations.

    Migration N changes data of version N, in place, to version N + 1. The data is a connection inside a transaction
    for a SQLite file, and the decoded dict for a JSON or TOML document. A released migration never changes.
    """

    def __init__(self, *migrations: Callable[[Data], object]) -> None:
        self._migrations = migrations
        self.version = 1 + len(migrations)

    def migrate(self, data: Data, stored_version: object, source: object) -> None:
        """Upgrade `data` from `stored_version` to the current version. `source` names the file in errors."""
        if type(stored_version) is not int or stored_version < 1:
            raise Refused(f"{source} is damaged: its format version is {stored_version!r:.40}, not a positive integer.")
        if stored_version > self.version:
            raise Refused(
                f"{source} has format version {stored_version}, and this Moot reads up to version {self.version}. "
                "Upgrade Moot to read it."
            )
        for migration in self._migrations[stored_version - 1 :]:
            migration(data)


def keep_data(data: object) -> None:
    """Migrate to a version that only adds optional content, which an earlier Moot would misread."""
