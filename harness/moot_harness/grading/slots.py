"""A pool of slots that limits how many candidates work at once, without letting slow ones block the others."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from moot_harness.sandboxes.usage import get_available_memory

LONG_RUNNING_SECONDS = 2.0
PREEMPT_AFTER_SECONDS = 5.0
MAX_SLOTS_PER_BASE_SLOT = 8
_DISPATCH_INTERVAL_SECONDS = 0.25


class SlotPool:
    """Grants slots in order of request, `concurrency` at a time. Work that has not had a slot yet goes first.

    With `slot_memory`, a slot held for over `LONG_RUNNING_SECONDS` stops counting against `concurrency`, provided that
    so many bytes are available for each extra slot. Sharing a processor changes no score, since a candidate is not
    charged for waiting on one.
    """

    def __init__(self, concurrency: int, slot_memory: int | None = None) -> None:
        self._concurrency = concurrency
        self._slot_memory = slot_memory
        self._grant_times: dict[Slot, float] = {}
        self._new_waiters: dict[Slot, asyncio.Event] = {}
        self._returning_waiters: dict[Slot, asyncio.Event] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._last_progress_time = time.monotonic()

    @asynccontextmanager
    async def acquire(self, owner: str, *, is_time_sliced: bool = False) -> AsyncIterator[Slot]:
        """Hold a slot for the run `owner`. Its holder yields to new work, and if `is_time_sliced` to any work."""
        slot = Slot(self, owner, is_time_sliced)
        try:
            await self.wait_for_grant(slot)
            yield slot
        finally:
            self.release(slot)

    async def run_preemptibly[T](self, owner: str, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work` in a slot. It is cancelled, and started again later, if new work needs that slot."""
        async with self.acquire(owner) as slot:
            while True:
                try:
                    async with asyncio.timeout(None) as preemption:
                        slot.preemption = preemption
                        return await work()
                except TimeoutError:
                    if not preemption.expired():
                        raise
                finally:
                    slot.preemption = None
                await self.wait_for_grant(slot)

    @property
    def waiter_count(self) -> int:
        return len(self._new_waiters) + len(self._returning_waiters)

    @property
    def has_new_waiters(self) -> bool:
        return bool(self._new_waiters)

    def is_waiting(self, slot: Slot) -> bool:
        return slot in self._returning_waiters

    def get_waiting_owners(self) -> list[str]:
        return [slot.owner for slot in (*self._new_waiters, *self._returning_waiters)]

    def get_stalled_seconds(self) -> float:
        """Return how long runs have waited without any of them being granted a slot."""
        return time.monotonic() - self._last_progress_time if self.waiter_count else 0

    def get_held_seconds(self, slot: Slot) -> float:
        now = time.monotonic()
        return now - self._grant_times.get(slot, now)

    async def wait_for_grant(self, slot: Slot) -> None:
        """Queue `slot`, unless another sandbox of its holder has already done so, and wait for its grant."""
        if not self.waiter_count:
            self._last_progress_time = time.monotonic()
        is_returning = self._grant_times.pop(slot, None) is not None or self.is_waiting(slot)
        waiters = self._returning_waiters if is_returning else self._new_waiters
        granted = waiters.setdefault(slot, asyncio.Event())
        self._grant_slots()
        await granted.wait()

    def release(self, slot: Slot) -> None:
        self._new_waiters.pop(slot, None)
        self._returning_waiters.pop(slot, None)
        self._grant_times.pop(slot, None)
        self._grant_slots()

    def _grant_slots(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while (waiters := self._new_waiters or self._returning_waiters) and self._has_capacity():
            slot = next(iter(waiters))
            self._grant_times[slot] = self._last_progress_time = time.monotonic()
            waiters.pop(slot).set()
        if self._new_waiters:
            self._preempt_newest_holder()
        if self.waiter_count:
            self._timer = asyncio.get_running_loop().call_later(_DISPATCH_INTERVAL_SECONDS, self._grant_slots)

    def _preempt_newest_holder(self) -> None:
        """Preempt only the holder that loses the least work, so that the older ones always finish."""
        slot = next(reversed(self._grant_times))
        if slot.preemption and len(self._grant_times) > 1 and self.get_held_seconds(slot) > PREEMPT_AFTER_SECONDS:
            slot.preemption.reschedule(asyncio.get_running_loop().time())
            slot.preemption = None

    def _has_capacity(self) -> bool:
        held_count = len(self._grant_times)
        if held_count < self._concurrency:
            return True
        if not self._slot_memory or held_count >= MAX_SLOTS_PER_BASE_SLOT * self._concurrency:
            return False
        recent_count = sum(self.get_held_seconds(slot) < LONG_RUNNING_SECONDS for slot in self._grant_times)
        extra_count = held_count + 1 - self._concurrency
        return recent_count < self._concurrency and extra_count * self._slot_memory <= get_available_memory()


class Slot:
    """One run's right to work. Its holder yields it only between sandboxes, when it uses no memory."""

    def __init__(self, pool: SlotPool, owner: str, is_time_sliced: bool) -> None:
        self.owner = owner
        self._pool = pool
        self._is_time_sliced = is_time_sliced
        self.preemption: asyncio.Timeout | None = None

    def is_overdue(self, time_slice_seconds: float) -> bool:
        """Check whether another run waits while this slot has been held for over `time_slice_seconds`."""
        if self._pool.is_waiting(self):  # Another sandbox of the holder has yielded it already.
            return True
        is_contended = self._pool.waiter_count > 0 if self._is_time_sliced else self._pool.has_new_waiters
        return is_contended and self._pool.get_held_seconds(self) > time_slice_seconds

    async def yield_to_waiters(self) -> None:
        """Move to the end of the queue, if there is one and this slot has been held for long."""
        is_long_running = self._pool.get_held_seconds(self) > LONG_RUNNING_SECONDS
        if self._pool.is_waiting(self) or (is_long_running and self._pool.waiter_count):
            await self._pool.wait_for_grant(self)
