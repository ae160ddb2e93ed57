"""Runs a candidate on waves of cases, so that each fault costs only the case that caused it."""

import asyncio
import itertools
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any

from moot_harness.grading.conversation import Backlog, Conversation
from moot_harness.grading.host import LOG_KEPT, TICK, Stopped, hosting
from moot_harness.grading.job import Case, Clock, Job
from moot_harness.records.events import Outcome
from moot_harness.sandboxes.interface import NoSandbox
from moot_harness.sandboxes.usage import Machine
from moot_harness.together import first_error
from moot_schemas.errors import HarnessFault
from moot_schemas.units import show_duration
from moot_schemas.wire import Fault

START_TRIES = 3
LOOK_EVERY = 0.5
DETAILS_KEPT = 200
MIN_TIME_SLICE_SECONDS = 10.0
TIME_SLICE_PER_LOAD_TIME = 4


async def check(job: Job) -> tuple[Stopped | None, str]:
    """Why the entry point does not load, if it does not, and what the candidate printed."""
    async with hosting(job) as host:
        try:
            await host.load()
            stop = None
        except Stopped as stopped:
            stop = stopped
    return stop, host.log


async def execute(
    job: Job,
    waves: Iterable[Iterator[Case]],
    record: Callable[[list[Outcome]], None],
    clock: Clock | None = None,
    *,
    is_shard: bool = False,
) -> str:
    """Record one outcome for each case, and return the end of the candidate's log. No sandbox sees two waves.

    `clock` has the time already charged on the split. A shard is one of several at work on a split, so its first
    sandbox is an extra one.
    """
    execution, remaining = _Execution(job, record, clock or Clock()), iter(waves)

    async def lane() -> None:
        for wave in remaining:
            await execution.work_on(Backlog(wave), extra=is_shard)

    with first_error():
        async with execution.tasks:
            lanes = [execution.spawn(lane()) for _ in range(job.lanes)]
            await execution.reinforce(lanes)
    return execution.log


class _NoExtra(HarnessFault):
    """An extra sandbox is our idea, so the candidate pays neither for its load nor for its failing to load."""


class _Execution:
    def __init__(self, job: Job, record: Callable[[list[Outcome]], None], clock: Clock) -> None:
        self._job, self._sink, self._clock, self._cores = job, record, clock, job.cores
        self._backlogs: list[Backlog] = []  # one for each sandbox at work
        self._computing = 0.0
        self._details = 0
        self.log = ""
        self.tasks = asyncio.TaskGroup()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self.tasks.create_task(work)

    async def work_on(self, backlog: Backlog, *, extra: bool) -> None:
        self._backlogs.append(backlog)
        try:
            await self._settle(backlog, self._job.width, extra=extra)
        finally:
            self._backlogs.remove(backlog)

    async def reinforce(self, lanes: list[asyncio.Task[None]]) -> None:
        """While the candidate computes and cores lie idle, start more sandboxes on the waves under way."""
        limits, machine = self._job.limits, Machine()
        while (await asyncio.wait(lanes, timeout=LOOK_EVERY))[1]:
            busy, self._computing = self._computing > LOOK_EVERY / 2, 0
            room = min(machine.room_for(limits.memory), self._cores - len(self._backlogs))
            waves = itertools.cycle([*filter(None, self._backlogs)] if busy and not limits.gpus else [])
            for backlog in itertools.islice(waves, max(room, 0)):
                self.spawn(self._help_with(backlog))

    async def _help_with(self, backlog: Backlog) -> None:
        try:
            await self.work_on(backlog, extra=True)
        except _NoExtra:  # it held no case yet
            self._cores = 0

    async def _settle(self, backlog: Backlog, width: int, *, extra: bool = False) -> None:
        """When a sandbox stops, the cases under suspicion run again, fewer at a time, until one stands alone."""
        failed_loads = failed_starts = 0
        while backlog:
            try:
                stop, suspects, sure = await self._sit(backlog, width, extra=extra)
            except Stopped as failure:
                in_time = self._clock.spent <= self._job.limits.total_time
                if extra and in_time:
                    raise _NoExtra(f"A valid candidate does not load here ({failure.fault}).") from None
                failed_loads += 1
                if failed_loads == 2:
                    if in_time and self._job.is_protocol:
                        raise HarnessFault(f"No protocol loads under [candidate]'s limits. {failure.reason}") from None
                    self._fail(iter(backlog.take, None), failure)
                continue
            except NoSandbox as failure:
                if extra or (failed_starts := failed_starts + 1) == START_TRIES:
                    raise _NoExtra(str(failure)) if extra else failure from None
                await asyncio.sleep(1)
                continue
            failed_loads, failed_starts, extra = 0, 0, False
            if stop and sure:
                self._fail(suspects, stop)
                suspects = []
            if self._job.slot and (suspects or backlog):
                await self._job.slot.yield_to_waiters()
            await self._settle(Backlog(iter(suspects)), max(len(suspects) // 8, 1))

    async def _sit(self, backlog: Backlog, width: int, *, extra: bool) -> tuple[Stopped | None, list[Case], bool]:
        """Run cases in one sandbox. Raise `Stopped` if the candidate does not load.

        A load is charged only if the candidate wastes it, by failing to load or by ending the sandbox with a fault.
        The time of a case that must run again is refunded, since it is charged in full then.
        """
        self.charge(0)
        host = None
        try:
            async with hosting(self._job) as host:
                try:
                    await host.load()
                except Stopped:
                    self._clock.spent += 0 if extra else host.load_seconds + TICK
                    raise
                conversation = Conversation(self._job, host, self)
                try:
                    await conversation.hold(backlog, width)
                except Stopped as stop:
                    suspects, sure = conversation.blame(stop.fault, backlog)
                    if suspects and not sure:
                        self._clock.spent -= conversation.get_unfinished_seconds()
                    else:  # With the tick, a candidate that always dies at once runs out of time too.
                        self._clock.spent += host.load_seconds + TICK
                    return stop, suspects, sure
                self._clock.spent -= conversation.get_unfinished_seconds()
                return None, [], False
        finally:
            self.log = (self.log + (host.log if host else ""))[-LOG_KEPT:]

    def is_slot_overdue(self, load_seconds: float) -> bool:
        time_slice_seconds = max(MIN_TIME_SLICE_SECONDS, TIME_SLICE_PER_LOAD_TIME * load_seconds)
        return self._job.slot is not None and self._job.slot.is_overdue(time_slice_seconds)

    def charge(self, seconds: float, *, computing: bool = False) -> None:
        self._clock.spent += seconds
        self._computing += seconds * computing
        if self._clock.spent > self._job.limits.total_time:
            raise Stopped(Fault.TIMEOUT, f"The split took over {show_duration(self._job.limits.total_time)}.")

    def _fail(self, cases: Iterable[Case], stop: Stopped) -> None:
        outcomes = (Outcome(case.number, stop.reason, stop.fault) for case in cases)
        while batch := list(itertools.islice(outcomes, 10_000)):
            self.record(batch)

    def record(self, outcomes: list[Outcome]) -> None:
        """Only the first faults keep their text: a traceback for every case of a large exam would fill memory."""
        for place, outcome in enumerate(outcomes):
            if outcome.fault:
                self._details += 1
                if self._details > DETAILS_KEPT:
                    outcomes[place] = Outcome(outcome.case, "", outcome.fault)
        self._sink(outcomes)
