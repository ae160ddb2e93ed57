"""Corrections to the board: invalidated rows and legacy ones. Each is a new entry, with a reason that is published."""

import math
from contextlib import closing

from moot_harness.bench.folder import Bench
from moot_harness.records.events import Published
from moot_harness.records.ledger import Ledger
from moot_harness.records.ownership import is_owned
from moot_harness.records.public_log import PublicLog, checked_reason
from moot_schemas.board import Legacy, Row, RowStatus
from moot_schemas.entries import Correction
from moot_schemas.errors import Refused
from moot_schemas.text import checked_name


def invalidate(bench: Bench, row: str, reason: str | None, superseded_by: str | None = None) -> Row:
    """A pending row is given up, unless a harness is at work on it. An invalidated one may keep its reason."""
    log = PublicLog(bench)
    with log.locked() as board:
        reason = board.rows[row].reason if reason is None and board.row(row).is_withdrawn else reason
    if reason is None:
        raise Refused(f"Give a --reason for invalidating {row}.")
    return correct(bench, log, Correction(row, RowStatus.INVALIDATED, checked_reason(reason), superseded_by))


def mark_legacy(bench: Bench, row: str, reason: str) -> Row:
    return correct(bench, PublicLog(bench), Correction(row, RowStatus.LEGACY, checked_reason(reason)))


def correct(bench: Bench, log: PublicLog, correction: Correction) -> Row:
    with log.locked() as board, closing(Ledger(bench.private)) as ledger:
        name = board.row(correction.row).id
        if (pending := not board.is_published(name)) and is_owned(bench.row_folder(name)):
            raise Refused(f"{name} is under way. Let it end, or stop its harness.")
        log.append(correction=correction)
        if pending:
            ledger.append(name, Published())
        return board.rows[name]


def add_legacy(bench: Bench, entrant: str, score: float, reason: str) -> Row:
    """A result that Moot did not grade. It is shown, and never ranked or compared."""
    log, entrant, reason = PublicLog(bench), checked_name(entrant, "An entrant's name"), checked_reason(reason)
    with log.locked() as board:
        task = board.exam.shaped()
        if not (math.isfinite(score) and task.lowest <= score <= task.highest):
            raise Refused(f"A score in {task.metric} lies between {task.lowest:g} and {task.highest:g}.")
        name = f"legacy-{len(board.rows) - len(board.batches) + 1:04}"
        log.append(legacy=Legacy(name, entrant, score, reason))
        return board.rows[name]
