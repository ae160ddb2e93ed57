"""The entries of the public log."""

from dataclasses import dataclass, field
from typing import Any

from moot_schemas.board import Batch, Exam, Legacy, Row, RowStatus
from moot_schemas.migrations import StoredFormat, keep_data

# Version 2 adds `bound_models`, which decides what is ranked, and publishes a row that was cut short without a score.
LOG_FORMAT = StoredFormat[dict[str, Any]](keep_data)


@dataclass(frozen=True)
class Correction:
    """A row becomes invalidated or legacy."""

    row: str
    status: RowStatus
    reason: str
    superseded_by: str | None = None


@dataclass(frozen=True)
class Extension:
    """`deadlines` has the new one of each run."""

    deadlines: dict[str, str]
    reason: str


@dataclass(frozen=True)
class Downtime:
    """Remote runs were open, and no server took their requests."""

    since: str
    until: str


@dataclass(frozen=True)
class Retirement:
    """`salts` has the salt of each version of the exam, in hex, by its digest."""

    salts: dict[str, str]


@dataclass(frozen=True)
class Publication:
    """`paired_errors` are the standard errors of the differences to the rows scored on this exam so far, in order."""

    row: Row
    paired_errors: list[float]


@dataclass(frozen=True)
class Entry:
    """The predicate of one signed statement. It holds one of the fields from `exam` on.

    `previous` is the digest of the statement before, and `files` has the digest of each file attached, by its path.
    `disclosure` names a row whose transcripts on the public split are attached.
    """

    version: int
    number: int
    at: str
    previous: str | None = None
    files: dict[str, str] = field(default_factory=dict)
    exam: Exam | None = None
    batch: Batch | None = None
    publication: Publication | None = None
    rescoring: Publication | None = None
    correction: Correction | None = None
    legacy: Legacy | None = None
    disclosure: str | None = None
    extension: Extension | None = None
    downtime: Downtime | None = None
    retirement: Retirement | None = None

    @property
    def contents(self) -> list[object]:
        rows = (self.batch, self.publication, self.rescoring, self.correction, self.legacy, self.disclosure)
        return [each for each in (self.exam, *rows, self.extension, self.downtime, self.retirement) if each]
