"""`harness invite`: a run and a token for each remote entrant."""

import csv
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from moot_harness.bench.folder import Bench
from moot_harness.bench.settings import Settings
from moot_harness.board.batches import require_attempts
from moot_harness.contests.entrants import require_distinct_names
from moot_harness.contests.orders import is_over, new_token, open_runs, token_digest
from moot_harness.records import events as ev
from moot_harness.records.disk_space import get_spare_bytes
from moot_harness.records.durable import owner_only, sync
from moot_harness.records.ledger import Ledger
from moot_harness.records.ownership import CONTEST
from moot_harness.runs.commands import serve
from moot_harness.runs.observer import Observer
from moot_harness.runs.service import Service
from moot_leaderboard.board import Board
from moot_schemas.board import Batch
from moot_schemas.errors import Refused
from moot_schemas.places import refuse_if_published
from moot_schemas.text import checked_name, counted, inert, some
from moot_schemas.units import show_moment, show_size

LEAST_LEFT = 60  # seconds of a contest, for a latecomer to share its deadline


@dataclass(frozen=True)
class Invitation:
    """The token is shown this once. Only its digest is kept. `key` is the digest of the board's, for `verify --key`."""

    run: str
    row: str
    entrant: str
    deadline: str
    token: str
    key: str


def invite(
    bench: Bench,
    entrants: Sequence[str],
    *,
    budget: float | None = None,
    deadline: float | None = None,
    roles: Mapping[str, str] | None = None,
    observer: Observer | None = None,
    made: Callable[[Invitation], None] = lambda invitation: None,
    out: Path | None = None,
) -> list[Invitation]:
    """Open a run for each of `entrants`, with one deadline: by default the contest's last.

    Once all are open, the invitations go to the new CSV file `out`, and each to `made`. If the call is interrupted
    before that has finished, repeating it gives new tokens for the runs that it had opened.
    """

    async def work(service: Service) -> list[Invitation]:
        names = [checked_name(entrant, "An entrant's name") for entrant in entrants]
        _require_spend_limit(service.settings)
        with service.log.locked() as board:
            deadlines = _find_open_deadlines(service, board)
            undelivered = _find_undelivered_batches(service.ledger, board, deadlines)
            _check_entrants(service, board, [name for name in names if name not in undelivered], deadlines)
            require_distinct_names(names, [batch.entrant for batch in board.batches.values()])
        await service.ready(None)
        _report_storage_share(service, len(deadlines) + len(set(names) - undelivered.keys()))

        usable_deadlines = [end for end in deadlines.values() if end > time.time() + LEAST_LEFT]
        default_deadline = max(usable_deadlines, default=time.time() + service.settings.runs.budget)
        new_deadline = deadline or (time.time() + budget if budget else default_deadline)
        invitations = []
        for name in names:
            token = new_token()
            if batch := undelivered.get(name):
                [run] = batch.seeds
                service.ledger.append(CONTEST, ev.Rekeyed(run, token_digest(token)))
                service.observer.note(f"{name} keeps {run} from an interrupted invitation, with a new token.")
            else:
                now = time.time()
                plan = ev.Remote(now, new_deadline, token_digest(token), awaits_delivery=True)
                batch = (await service.open(name, plan, budget=round(new_deadline - now, 3))).batch
                [run] = batch.seeds
            run_deadline = show_moment(deadlines.get(run, new_deadline))
            invitations.append(Invitation(run, batch.row, batch.entrant, run_deadline, token, service.log.key))
            service.observer.progress("Inviting", len(invitations), len(names))
        if out:
            _write_sheet(out, invitations)
        for invitation in invitations:
            made(invitation)
        service.ledger.append(CONTEST, ev.TokensDelivered([invitation.run for invitation in invitations]))
        return invitations

    if out:
        _require_new_sheet(out)
    return serve(bench, work, observer, roles=roles, resume="nothing")


def _require_spend_limit(settings: Settings) -> None:
    billed_roles = [role for role, model in settings.bound.items() if model.is_billed]
    if billed_roles and not (settings.budget.run_tokens or settings.budget.run_cost):
        raise Refused(
            f"Entrants could spend without limit on the models of {some(billed_roles)}. Under [budget] in bench.toml, "
            "set `run_cost` (dollars) or `run_tokens` for each run, enough for its public scoring and its exam."
        )


def _find_open_deadlines(service: Service, board: Board) -> dict[str, float]:
    """Return the deadline of each run of the open contest. One whose last deadline has passed is closed first."""
    deadlines = open_runs(board, service.ledger)
    if is_over(deadlines.values(), time.time()):
        service.ledger.append(CONTEST, ev.Closing([*deadlines]))
        deadlines = {}
    if not deadlines and service.ledger.latest(ev.Closing):
        service.observer.note("The earlier contest has closed, so this starts a new one on the same exam.")
    return deadlines


def _find_undelivered_batches(ledger: Ledger, board: Board, deadlines: Mapping[str, float]) -> dict[str, Batch]:
    """Return, by entrant, the open batches whose token an interrupted invitation never gave to the operator."""
    delivered_runs: set[str] = set()
    for _, event in ledger.since(0, ev.TokensDelivered):
        if isinstance(event, ev.TokensDelivered):
            delivered_runs.update(event.runs)
    batches = {}
    for opened in ledger.unpublished():
        if isinstance(opened.plan, ev.Remote) and opened.plan.awaits_delivery:
            [run] = opened.batch.seeds
            is_open = deadlines.get(run, 0) > time.time() and not board.is_published(opened.batch.row)
            if is_open and run not in delivered_runs:
                batches[opened.batch.entrant] = opened.batch
    return batches


def _check_entrants(service: Service, board: Board, names: Sequence[str], deadlines: Mapping[str, float]) -> None:
    for name in names:
        require_attempts(board, service.ledger, name, service.settings)
    for batch in board.batches.values():
        if batch.entrant in names and batch.seeds.keys() & deadlines.keys():
            service.observer.note(
                f"{batch.entrant} has {batch.row} in this contest already. This is a further attempt."
            )


def _report_storage_share(service: Service, run_count: int) -> None:
    share_bytes = get_spare_bytes(service.bench.private) // max(run_count, 1)
    if share_bytes < service.settings.candidate.max_size:
        service.observer.note(
            f"The disk has room for about {show_size(share_bytes)} of candidates for each of "
            f"{counted(run_count, 'run')}, which is less than `candidate.max_size`. Larger uploads will be refused."
        )


def _require_new_sheet(path: Path) -> None:
    refuse_if_published(path, "tokens")
    if path.exists():
        raise Refused(f"{path} exists, and may hold tokens. Choose a new name.")
    if not os.access(path.absolute().parent, os.W_OK):
        raise Refused(f"{path} cannot be written: its directory is missing or read-only.")


def _write_sheet(path: Path, invitations: Sequence[Invitation]) -> None:
    """Write a CSV file that only its owner can read."""
    with open(path, "x", encoding="utf-8-sig", newline="", opener=owner_only) as file:
        writer = csv.writer(file)
        writer.writerow(field.name for field in fields(Invitation))
        writer.writerows(map(inert, astuple(invitation)) for invitation in invitations)
    sync(path)
