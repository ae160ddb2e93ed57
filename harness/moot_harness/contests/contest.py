"""The remote runs of a benchmark. They are driven by the records alone, so a restart is an ordinary start.

A run is held in memory only while it is in use. No hidden exam is sat until the contest has closed.
"""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass

import msgspec

from moot_harness.contests.orders import is_over
from moot_harness.grading.grader import Grader
from moot_harness.records import events as ev
from moot_harness.records.disk_space import get_spare_bytes
from moot_harness.records.ledger import Ledger
from moot_harness.records.ownership import CONTEST
from moot_harness.runs.conductor import Pending
from moot_harness.runs.journal import Journal
from moot_harness.runs.queues import Queues
from moot_harness.runs.run import Run
from moot_harness.runs.service import Service
from moot_leaderboard.log import entry_name
from moot_schemas.board import Ending, Row
from moot_schemas.entries import Downtime, Entry
from moot_schemas.errors import HarnessFault, MootError, Refused, explain
from moot_schemas.units import parse_moment, show_moment

TICK = 0.25
IDLE = 10  # seconds after which a run leaves memory
TRY_AGAIN = 30
MAX_TICK_DELAY_SECONDS = 30
MAX_QUEUE_STALL_SECONDS = 60
MIN_SPARE_BYTES = 2**20  # With less, hardly any upload is accepted.
UNSERVED_AT_FIRST = 60  # between the first invitation and the first start, less than this is no downtime
log = logging.getLogger("moot")


@dataclass(slots=True)
class Seat:
    """A remote run. It is `met` once its queue is taken up, `released` once its contest has closed, and `drained` once
    its choice is settled. `withdrawn` is why its row was invalidated."""

    row: str
    name: str
    deadline: float
    token: str | None
    met: bool = False
    released: bool = False
    drained: bool = False
    withdrawn: str | None = None
    result: Row | None = None
    run: Run | None = None
    users: int = 0
    used: float = 0
    task: asyncio.Task[None] | None = None
    retry_at: float = 0


class Contest:
    """Get one from `holding`. Unless it is `serving`, public scoring is not taken up again."""

    def __init__(self, service: Service, orders: Ledger, at_once: int | None, serving: bool) -> None:
        self.service, self._orders, self._serving = service, orders, serving
        self.queues = Queues(at_once, service.settings.candidate.memory, shared=True)
        self._seats: dict[str, Seat] = {}
        self._tokens: dict[str, Seat] = {}
        self._loaded: dict[str, Seat] = {}
        self._graders: dict[bytes, Grader] = {}
        self._last_order = self._entries = 0
        self.unpublished: dict[str, Seat] = {}
        self.faults: dict[str, MootError] = {}
        self.ticked = time.monotonic()

    def seat(self, token: str) -> Seat | None:
        """By the token's digest. A revocation counts from the moment that it is on disk."""
        self._take_orders()
        return self._tokens.get(token)

    @asynccontextmanager
    async def using(self, seat: Seat) -> AsyncIterator[Run]:
        seat.users += 1
        try:
            run = seat.run or await self._load(seat)
            run.row = seat.result
            yield run
        finally:
            seat.users, seat.used = seat.users - 1, time.monotonic()

    async def tick(self) -> None:
        """Start what is due. Each run's work is a task of its own, so none can hold up another."""
        now, self.ticked = time.time(), time.monotonic()
        if (self.service.bench.board / entry_name(self._entries + 1)).exists():  # read after `now`, for extensions
            self._follow(await asyncio.to_thread(self._news))
        self._take_orders()
        waiting = [seat for seat in self.unpublished.values() if not seat.released]
        if is_over([seat.deadline for seat in waiting], now):
            await asyncio.to_thread(self._release, waiting)
            self._take_orders()
        self.queues.open_run_count = max(sum(not seat.drained for seat in waiting), 1)
        ready = [seat for seat in self.unpublished.values() if seat.retry_at <= now]
        for seat in (seat for seat in ready if not seat.task):
            chosen = seat.run and (seat.run.journal.ending or seat.run.state.locked)
            if not seat.met:
                self._start(seat, self._meet)
            elif not seat.drained and (seat.released or chosen or seat.deadline <= now):
                self._start(seat, self._close)
            elif seat.released:
                self._start(seat, self._grade)
        for seat in [seat for seat in self._loaded.values() if self.ticked - seat.used > IDLE]:
            self._unload(seat)
        fault = next(iter(self.faults.values()), "")
        self.service.bench.heartbeat.write_text(fault.cause if isinstance(fault, Pending) else str(fault))

    def find_problems(self) -> list[str]:
        """Return a code for each reason why entrants may not be served properly now."""
        now = time.monotonic()
        queue_stalled_seconds = max(pool.get_stalled_seconds() for pool in (self.queues.checking, self.queues.scoring))
        conditions = {
            "scheduler_stalled": now - self.ticked > MAX_TICK_DELAY_SECONDS,
            "queue_stalled": queue_stalled_seconds > MAX_QUEUE_STALL_SECONDS,
            "row_pending": bool(self.faults),
            "recent_fault": now - self.queues.last_fault_time < TRY_AGAIN,
            "disk_full": get_spare_bytes(self.service.bench.private) < MIN_SPARE_BYTES,
        }
        return [code for code, holds in conditions.items() if holds]

    async def stop(self) -> None:
        tasks = [seat.task for seat in self._seats.values() if seat.task]
        for task in tasks:
            task.cancel()
        stopping = [seat.run.checks.stop() for seat in self._loaded.values() if seat.run]
        await asyncio.gather(*tasks, *stopping, return_exceptions=True)

    def log_downtime(self) -> None:
        """The time since the last heartbeat, if any run was open in it."""
        heartbeat, now = self.service.bench.heartbeat, time.time()
        served = heartbeat.stat().st_mtime if heartbeat.exists() else None
        with self.service.log.locked() as board:
            began = math.inf
            for opened in self._orders.unpublished():
                self.service.announce(board, opened)
                if isinstance(plan := opened.plan, ev.Remote) and not board.is_published(opened.batch.row):
                    [name] = opened.batch.seeds
                    still_open = not self._orders.latest(ev.Closed, name)
                    if still_open and (served or 0) < (board.deadlines.get(name) or plan.deadline):
                        began = min(began, max(plan.at, served or 0))
            if now - began > (0 if served else UNSERVED_AT_FIRST):
                self.service.log.append(downtime=Downtime(show_moment(began), show_moment(now)))
            heartbeat.touch()

    def _news(self) -> list[Entry]:
        with self.service.log.locked() as board:
            return board.entries[self._entries :]

    def _follow(self, entries: list[Entry]) -> None:
        self._take_orders()
        rows = {seat.row: seat for seat in self._seats.values()}
        for entry in entries:
            for name, moment in entry.extension.deadlines.items() if entry.extension else ():
                self._seats[name].deadline = parse_moment(moment)
                self._align(self._seats[name])
            if (scored := entry.publication or entry.rescoring) and scored.row.id in rows:
                rows[scored.row.id].result = scored.row
            if entry.correction and (seat := rows.get(entry.correction.row)):
                seat.withdrawn = entry.correction.reason
                if self.unpublished.pop(seat.name, None) and seat.run:
                    seat.run.checks.cancel()
                self.faults.pop(seat.row, None)
        self._entries += len(entries)

    def _take_orders(self) -> None:
        """What other commands have put in the ledger. It has a connection of its own, so no commit holds it up."""
        for number, order in self._orders.since(self._last_order, ev.Opened, ev.Rekeyed, ev.Closing):
            self._last_order = number
            match order:
                case ev.Opened(plan=ev.Remote() as plan, batch=batch):
                    [name] = batch.seeds
                    seat = self._seats[name] = self._tokens[plan.token] = Seat(
                        batch.row, name, plan.deadline, plan.token
                    )
                    self.unpublished |= {} if self._orders.latest(ev.Published, batch.row) else {name: seat}
                case ev.Rekeyed():
                    seat = self._seats[order.run]
                    self._tokens.pop(seat.token or "", None)
                    seat.token = order.token
                    self._tokens |= {order.token: seat} if order.token else {}
                case ev.Closing():
                    for seat in (self._seats[name] for name in order.runs):
                        seat.released = True
                        self._align(seat)

    def _release(self, seats: list[Seat]) -> None:
        """Unless an invitation or an extension has come in meanwhile. Those hold the board's lock too."""
        with self.service.log.locked() as board:
            if len(board.entries) == self._entries and not self._orders.since(self._last_order, ev.Opened):
                self.service.ledger.append(CONTEST, ev.Closing([seat.name for seat in seats]))
                log.info("closed", extra={"facts": {"runs": len(seats)}})

    async def _load(self, seat: Seat) -> Run:
        """But for the first run with its settings, nothing is awaited, so requests keep their order."""
        opened = self._opened(seat)
        kind = msgspec.json.encode([opened.batch.exam, opened.settings.with_budget(1), opened.packages])
        if kind not in self._graders:
            self._graders[kind] = await self.service.grader_of(opened)
        if not seat.run:
            journal = Journal(seat.name, self.service.ledger, self._orders.events(seat.name))
            seat.run = Run(opened.batch, journal, self._graders[kind], self.service.scratch, self.queues)
            self._loaded[seat.name] = seat
            self._align(seat)
        return seat.run

    def _unload(self, seat: Seat) -> None:
        if (run := seat.run) and not (seat.users or run.checks.busy):
            unrecorded = (run.state.locked or run.journal.ending) and not (run.state.drained or seat.withdrawn)
            if not unrecorded:
                seat.run = None
                del self._loaded[seat.name]

    def _opened(self, seat: Seat) -> ev.Opened:
        opened = self._orders.latest(ev.Opened, seat.row)
        assert opened
        return opened

    def _align(self, seat: Seat, *, closing: bool = False) -> None:
        """Tell a run that is in memory of its extension, or of its end."""
        if (run := seat.run) and not run.journal.ending:
            run.state.deadline = seat.deadline
            if closing or seat.released:
                cut = Ending.CLOSED_EARLY if run.journal.time_left and seat.released else Ending.DEADLINE
                run.journal.end(Ending.FINALIZED if run.state.locked else cut)

    async def _meet(self, seat: Seat) -> None:
        async with self.using(seat) as run:
            for name, each in run.state.candidates.items() if self._serving and not run.journal.ending else ():
                is_settled = each.valid is False or each.public_score is not None or each.unscored_reason
                if not is_settled and name not in run.checks.queue:
                    run.checks.follow(name)
            seat.met, seat.drained = True, run.state.drained
        self._unload(seat)

    async def _close(self, seat: Seat) -> None:
        async def no_final_model() -> None:
            return None

        self._align(seat, closing=True)
        if seat.run:
            seat.run.checks.cancel()
        async with self.using(seat) as run:
            self._align(seat, closing=True)
            if not run.state.closed and run.state.started and run.state.started.deadline != run.state.deadline:
                await run.journal.record(ev.Extended(time.time(), run.state.deadline))
            await run.close(no_final_model)
        seat.drained = True

    async def _grade(self, seat: Seat) -> None:
        async with self.queues.scoring.acquire(seat.name) as slot:
            row = await self.service.adopt(self._opened(seat), slot)
        self.unpublished.pop(seat.name, None)
        log.debug("published", extra={"facts": {"row": seat.row, "status": row and row.status}})

    def _start(self, seat: Seat, work: Callable[[Seat], Awaitable[None]]) -> None:
        """A fault of ours or of a provider leaves the row pending, and is tried again."""

        async def attempt() -> None:
            try:
                await work(seat)
                self.faults.pop(seat.row, None)
            except Exception as error:
                self.faults[seat.row], seat.retry_at = logged(error, seat.row), time.time() + TRY_AGAIN
            seat.task = None

        seat.task = asyncio.create_task(attempt())


def logged(error: Exception, row: str | None = None) -> MootError:
    foreseen = isinstance(error, MootError | OSError)
    fault = explain(error) if isinstance(error, MootError | OSError) else HarnessFault(repr(error))
    log.warning("fault", exc_info=None if foreseen else error, extra={"facts": {"row": row, "cause": str(fault)}})
    return fault


@contextmanager
def _orders(service: Service) -> Iterator[Ledger]:
    if not service.own(CONTEST):
        raise Refused(f"Another harness is serving {service.bench.root}.")
    with closing(Ledger(service.bench.private)) as ledger:
        yield ledger


@asynccontextmanager
async def holding(service: Service, at_once: int | None = None, *, serving: bool = True) -> AsyncIterator[Contest]:
    """One process at a time holds a benchmark's contest."""
    with _orders(service) as orders:
        contest = Contest(service, orders, at_once, serving)
        try:
            await asyncio.to_thread(contest.log_downtime)
            yield contest
        finally:
            await contest.stop()
