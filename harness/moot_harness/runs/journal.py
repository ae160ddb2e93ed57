"""A run's events in order of receipt: on disk first, then in its state."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from moot_harness.records.events import Event, RunEvent
from moot_harness.records.ledger import Ledger
from moot_harness.runs.state import RunState
from moot_schemas.board import Ending
from moot_schemas.errors import HarnessFault


class Journal:
    """`turn` is first come, first served. Hold it from looking at the state until the event is recorded."""

    def __init__(self, run: str, ledger: Ledger, events: list[Event]) -> None:
        self.state = RunState(run, events)
        self.turn = asyncio.Lock()
        self.ending: Ending | None = self.state.closed.ending if self.state.closed else None
        self.ended_at = 0.0
        self._ledger = ledger
        self._changed = asyncio.Event()
        self._failure: str | None = None

    @property
    def time_left(self) -> float:
        return 0 if self.ending else max(self.state.deadline - time.time(), 0)

    async def record(self, *events: RunEvent) -> None:
        """Once begun it is finished, even if the caller is cancelled, so that disk and state agree."""
        writing = asyncio.wrap_future(self._ledger.append_soon(self.state.id, *events))
        try:
            await asyncio.shield(writing)
        finally:
            await asyncio.shield(writing)
            for event in events:
                self.state.apply(event)
            self.wake()

    def end(self, ending: Ending) -> None:
        """From this moment no request is on time. The first ending stands."""
        if self.ending is None:
            self.ending, self.ended_at = ending, time.time()
            self.wake()

    def fail(self, reason: str) -> None:
        self._failure = reason
        self.wake()

    def wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    if self._failure:
                        raise HarnessFault(self._failure)
                    await self._changed.wait()
