"""A call's hold on one of an endpoint's `concurrency` slots, and how a run's calls wind down after a fault."""

import asyncio
import time

WIND_DOWN_SECONDS = 20
CANCELLATION_SECONDS = 1


class CallGroup:
    """The calls of one run. A fault of ours stops the run, after its active calls, which are paid for, finish."""

    def __init__(self) -> None:
        self.active_count = 0
        self._stopping_count = 0
        self._blocked_until = 0.0

    @property
    def is_stopping(self) -> bool:
        return bool(self._stopping_count) or time.monotonic() < self._blocked_until

    async def wind_down(self, lease: SlotLease) -> None:
        """Block new calls and wait for the active ones, after the call of `lease` has failed."""
        self._stopping_count += 1
        lease.release()
        try:
            deadline = time.monotonic() + WIND_DOWN_SECONDS
            while self.active_count and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
        finally:
            self._stopping_count -= 1
            self._blocked_until = time.monotonic() + CANCELLATION_SECONDS  # The fault cancels the calls that wait.


class SlotLease:
    """A call holds its slot until it is on disk, so that a kill loses at most `concurrency` calls.

    It can release the slot while it waits to retry, so that failing calls do not block the others.
    """

    __slots__ = ("_group", "_is_held", "_slots")

    def __init__(self, slots: asyncio.Semaphore, group: CallGroup) -> None:
        self._slots = slots
        self._group = group
        self._is_held = False

    async def acquire(self) -> None:
        await self._slots.acquire()
        try:
            while self._group.is_stopping:
                await asyncio.sleep(0.1)
        except asyncio.CancelledError:
            self._slots.release()
            raise
        self._is_held = True
        self._group.active_count += 1

    def release(self) -> None:
        if self._is_held:
            self._is_held = False
            self._group.active_count -= 1
            self._slots.release()
