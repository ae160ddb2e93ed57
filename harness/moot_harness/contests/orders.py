"""What an operator decides about a contest. Each is a record, which the server takes up whether or not it runs now."""

import hashlib
import secrets
import time
from collections.abc import Collection, Sequence
from contextlib import closing

from moot_harness.bench.folder import Bench
from moot_harness.records import events as ev
from moot_harness.records.ledger import Ledger
from moot_harness.records.ownership import CONTEST, is_owned
from moot_harness.records.public_log import PublicLog, checked_reason
from moot_leaderboard.board import Board
from moot_schemas.entries import Extension
from moot_schemas.errors import Refused
from moot_schemas.text import one_line
from moot_schemas.units import MAX_DURATION, show_moment

# A running server must hear of an extension before it closes the run.
LAST_MOMENT = 3


def token_digest(token: str) -> str:
    """A token is 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def new_token() -> str:
    return "moot_" + secrets.token_urlsafe(32)


def revoke(bench: Bench, run: str, *, reissue: bool = False) -> str | None:
    """The run's token stops working, and its choice stands. Returns the new token, if one is wanted."""
    with closing(Ledger(bench.private)) as ledger:
        if not any(run in each.batch.seeds and isinstance(each.plan, ev.Remote) for each in ledger.batches()):
            raise Refused(f"No invitation has the run {one_line(run, 40)!r}. `harness watch` lists the runs.")
        token = new_token() if reissue else None
        # The operator has decided about this token, so a later `invite` must not replace it.
        ledger.append(CONTEST, ev.Rekeyed(run, token and token_digest(token)), ev.TokensDelivered([run]))
        return token


def ungraded(ledger: Ledger) -> list[str]:
    """The remote rows that are not published yet."""
    return [each.batch.row for each in ledger.unpublished() if isinstance(each.plan, ev.Remote)]


def open_runs(board: Board, ledger: Ledger) -> dict[str, float]:
    """The deadline of each remote run whose contest has not closed."""
    released = {run for _, order in ledger.since(0, ev.Closing) if isinstance(order, ev.Closing) for run in order.runs}
    return {
        run: board.deadlines.get(run) or opened.plan.deadline
        for opened in ledger.unpublished()
        for run in opened.batch.seeds
        if isinstance(opened.plan, ev.Remote) and run not in released and opened.batch.row in board.rows
    }


def is_over(deadlines: Collection[float], now: float) -> bool:
    """A contest closes when its last deadline has passed."""
    return bool(deadlines) and max(deadlines) <= now


def extend(
    bench: Bench, reason: str, runs: Sequence[str] = (), *, by: float | None = None, deadline: float | None = None
) -> Extension:
    """By default every run that is open. While no server runs, that includes those whose deadline has passed."""
    log, reason = PublicLog(bench), checked_reason(reason)
    with log.locked() as board, closing(Ledger(bench.private)) as ledger:
        cutoff = time.time() + LAST_MOMENT if is_owned(bench.row_folder(CONTEST)) else 0
        known = open_runs(board, ledger)
        known = {run: end for run, end in known.items() if end > cutoff and not ledger.latest(ev.Closed, run)}
        for run in (run for run in runs if run not in known):
            raise Refused(f"{one_line(run, 40)} is no remote run that is still open.")
        if not known:
            raise Refused("No remote run is still open.")
        new = {run: deadline or known[run] + (by or 0) for run in runs or known}
        later = {run: end for run, end in new.items() if end > known[run]}
        if not later or not all(time.time() < end < time.time() + MAX_DURATION for end in later.values()):
            raise Refused("A new deadline must be later than both the old one and now, and within a year.")
        log.append(extension=(extension := Extension({run: show_moment(end) for run, end in later.items()}, reason)))
        return extension


def order_close(bench: Bench) -> list[str]:
    """End the contest now. Returns the rows that wait to be graded."""
    with PublicLog(bench).locked() as board, closing(Ledger(bench.private)) as ledger:
        if runs := [*open_runs(board, ledger)]:
            ledger.append(CONTEST, ev.Closing(runs))
        return ungraded(ledger)
