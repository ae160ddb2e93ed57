"""Stores outcomes as they come, so that after a crash no finished case runs again."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from moot_harness.records.events import Answered, Outcome
from moot_harness.records.ledger import Ledger

Sink = Callable[[list[Outcome]], None]
_GATHER = 0.05  # seconds of outcomes that share one commit


async def recorded[T](
    ledger: Ledger,
    subject: str,
    work: Callable[[set[int], Sink], Coroutine[Any, Any, T]],
    progress: Callable[[int], None],
) -> T:
    """`work` is told which cases are done already. When it has returned, the ledger holds all of its outcomes."""
    done = await asyncio.to_thread(lambda: {outcome.case for outcome in ledger.outcomes(subject)})
    finished, unsaved = len(done), list[Outcome]()

    def record(fresh: list[Outcome]) -> None:
        nonlocal finished
        unsaved.extend(fresh)
        progress(finished := finished + len(fresh))

    record([])
    running = asyncio.create_task(work(done, record))
    try:
        while not running.done() or unsaved:
            await asyncio.wait([running], timeout=_GATHER)
            if unsaved:
                batch, unsaved = unsaved, []
                await asyncio.to_thread(ledger.append, subject, Answered(batch))
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
    return running.result()
