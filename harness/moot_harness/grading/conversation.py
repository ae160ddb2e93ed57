"""Feeds cases to one loaded candidate, and keeps each case's clock."""

import asyncio
import itertools
from collections import deque
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec

from moot_harness.grading.host import LOG_KEPT, Host, Stopped
from moot_harness.grading.job import Asker, Case, Job
from moot_harness.records.events import Outcome
from moot_schemas.text import some
from moot_schemas.units import show_duration
from moot_schemas.wire import MAX_ANSWER, MAX_NOTES, Fault, Faulted, Frame, Kind, frame

DROPPED_NOTES_KEY = "dropped"
_MAX_UNSENT = 2**20
_MAX_NOTE_CONTAINERS = 50  # Bounds the nesting that readers of the ledger meet.
_MAX_NOTES_EXAMINED = 100


class _Answer(msgspec.Struct, array_like=True):
    text: str
    notes: dict[str, Any] | None = None


_decode_answer = msgspec.json.Decoder(_Answer).decode


@dataclass(eq=False)
class Backlog:
    """Cases that wait for a sandbox: first those handed back, then new ones, which are read only when needed."""

    fresh: Iterator[Case]
    returned: deque[Case] = field(default_factory=deque)

    def __bool__(self) -> bool:
        if not self.returned and (case := next(self.fresh, None)):
            self.returned.append(case)
        return bool(self.returned)

    def take(self) -> Case | None:
        return self.returned.popleft() if self.returned else next(self.fresh, None)


@dataclass(slots=True)
class _Flight:
    case: Case
    spent: float = 0
    asker: Asker | None = None
    asked: int = 0
    waiting: int = 0


class Overseer(Protocol):
    def record(self, outcomes: list[Outcome]) -> None: ...

    def charge(self, seconds: float, *, computing: bool = False) -> None:
        """Count time that the candidate has worked, and raise if it has had enough. `computing`: no case waits."""

    def is_slot_overdue(self, load_seconds: float) -> bool:
        """Check whether a sandbox that took `load_seconds` to load should end, so that another run can work."""

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start work that may outlive this sandbox: a call under way is paid for, so it is seen through."""


class Conversation:
    def __init__(self, job: Job, host: Host, overseer: Overseer) -> None:
        self._job, self._host, self._overseer = job, host, overseer
        self._sent = self._started = self._pace = 0
        self._queued: dict[int, _Flight] = {}
        self._running: dict[int, _Flight] = {}
        self._finished: dict[Case, Outcome] = {}
        self._anything_recorded = self._overlapped = False

    async def hold(self, backlog: Backlog, width: int) -> None:
        """Run up to `width` cases at once, until `backlog` is empty or another run's turn has come."""
        while self._top_up(backlog, width):
            if not self._running:
                self._start(next(iter(self._queued)))
            for each in await self._host.receive():
                self._handle(each)
            if self._finished:
                # An outcome counts only if no limit was passed by then: it may be the victim of another case.
                self._host.check()
                self._overseer.record(list(self._finished.values()))
                self._finished.clear()
                self._anything_recorded = True
                if self._overseer.is_slot_overdue(self._host.load_seconds) and self._return_cases(backlog):
                    return
            if elapsed := self._host.tick():
                self._pace, self._started = self._started, 0
                self._run_clocks(elapsed)

    def _return_cases(self, backlog: Backlog) -> bool:
        """Return the unfinished cases to `backlog`, unless one of them is waiting for a paid call."""
        flights = [*self._running.values(), *self._queued.values()]
        if any(flight.waiting for flight in flights):
            return False
        backlog.returned.extendleft(flight.case for flight in reversed(flights))
        return True

    def get_unfinished_seconds(self) -> float:
        """Return the longest time charged to a case that is still running."""
        return max((flight.spent for flight in self._running.values()), default=0)

    def blame(self, fault: Fault, backlog: Backlog) -> tuple[list[Case], bool]:
        """After a stop: the cases that may have caused it, and whether that is sure. The rest go back."""
        suspects = [*self._finished, *(flight.case for flight in self._running.values())]
        innocent = [flight.case for flight in self._queued.values()]
        # Once a case has finished, the next may be under way without our having heard of it.
        sure = len(suspects) == 1 and not self._anything_recorded and not (self._finished and innocent)
        if fault is Fault.TIMEOUT:
            suspects = [flight.case for flight in self._running.values() if self._late(flight)]
            innocent += [flight.case for flight in self._running.values() if not self._late(flight)]
            sure = not (self._overlapped or self._anything_recorded)
        backlog.returned.extendleft(reversed(innocent))
        return suspects, sure

    def _top_up(self, backlog: Backlog, width: int) -> bool:
        frames, size = [], self._host.unsent()
        ahead = 2 + 2 * (self._pace + self._started)  # a slow candidate hoards no cases that another sandbox could take
        for _ in range(min(width - len(self._running), ahead) - len(self._queued)):
            if (size > _MAX_UNSENT and (self._queued or self._running)) or not (case := backlog.take()):
                break
            self._sent += 1
            self._queued[self._sent] = _Flight(case)
            frames.append(frame(Kind.CASE, self._sent, 0, case.payload))
            size += len(case.payload)
        self._host.send(b"".join(frames))
        return bool(self._queued or self._running)

    def _start(self, number: int) -> None:
        if flight := self._queued.pop(number, None):
            self._overlapped |= bool(self._running)
            self._running[number] = flight
            self._started += 1

    def _handle(self, message: Frame) -> None:
        kind, number, exchange, payload = message
        self._start(number)
        flight = self._running.get(number)
        if flight and kind in (Kind.ANSWER, Kind.FAULT):
            del self._running[number]
            self._finished[flight.case] = _outcome(flight.case.number, kind, payload)
        elif flight and kind == Kind.ASK:
            self._ask(flight, number, exchange, payload)
        elif kind not in (Kind.START, Kind.ASK):  # a task that outlives its case may still ask; nobody answers
            raise Stopped(Fault.CRASH, "The candidate wrote on its wire to the harness.")

    def _ask(self, flight: _Flight, number: int, exchange: int, request: bytes) -> None:
        flight.asked += 1
        if flight.asked > self._job.max_exchanges or self._host.unsent() > 64 * _MAX_UNSENT:
            raise Stopped(Fault.OVER_BUDGET, f"The candidate asked more than {self._job.max_exchanges:,} times.")
        asker = flight.asker = flight.asker or self._job.asker_for(flight.case)
        if isinstance(answer := asker(request), bytes):
            return self._host.send(frame(Kind.REPLY, number, exchange, answer))
        flight.waiting += 1

        async def relay() -> None:
            try:
                self._host.send(frame(Kind.REPLY, number, exchange, await answer))
            except Faulted as denial:
                self._host.send(frame(Kind.DENIAL, number, exchange, denial.encode()))
            flight.waiting -= 1

        self._overseer.spawn(relay()).add_done_callback(lambda _: answer.close())  # it may never have been awaited

    def _run_clocks(self, elapsed: float) -> None:
        working = [flight for flight in self._running.values() if not flight.waiting]
        for flight in working:
            flight.spent += elapsed
        if any(map(self._late, working)):
            raise Stopped(Fault.TIMEOUT, f"The item took over {show_duration(self._job.limits.item_time)}.")
        if working or not self._running:
            self._overseer.charge(elapsed, computing=len(working) == len(self._running))

    def _late(self, flight: _Flight) -> bool:
        return flight.spent > self._job.limits.item_time


def _outcome(case: int, kind: int, payload: bytes) -> Outcome:
    if kind == Kind.FAULT:
        failure = Faulted.decode(payload[:LOG_KEPT])
        return Outcome(case, failure.reason, failure.fault)
    try:
        answer = _decode_answer(payload)
    except ValueError, RecursionError:
        return Outcome(case, "Its result cannot be written as JSON.", Fault.UNREADABLE)
    notes = answer.notes
    if notes and not _fits_notes_limit(payload):
        notes = _drop_large_notes(notes)
    return Outcome(case, answer.text[:MAX_ANSWER], notes=notes)


def _fits_notes_limit(encoded: bytes) -> bool:
    return len(encoded) <= MAX_NOTES and encoded.count(b"[") + encoded.count(b"{") < _MAX_NOTE_CONTAINERS


def _drop_large_notes(notes: dict[str, Any]) -> dict[str, Any]:
    """Keep the notes that fit `MAX_NOTES` together, and name the others under `DROPPED_NOTES_KEY`."""
    kept_notes: dict[str, Any] = {}
    for name in itertools.islice(notes, _MAX_NOTES_EXAMINED):
        with suppress(RecursionError):
            if _fits_notes_limit(msgspec.json.encode(kept_notes | {name: notes[name]})):
                kept_notes[name] = notes[name]
    dropped_names = some(name for name in notes if name not in kept_notes)
    if dropped_names:
        kept_notes[DROPPED_NOTES_KEY] = f"Over the limit of {MAX_NOTES:,} bytes of notes: {dropped_names}"
    return kept_notes
