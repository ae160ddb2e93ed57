"""A real run in this process, for tests that need to control the order of events."""

import asyncio
import time
from contextlib import asynccontextmanager

from moot_harness.board.batches import next_batch
from moot_harness.records.events import InShell, Started
from moot_harness.runs.journal import Journal
from moot_harness.runs.run import Run
from moot_harness.runs.service import serving
from moot_runner.packer import pack
from moot_schemas.board import Ending


async def load_run(service, name, scratch, budget=600):
    """The run of that name as its ledger has it, started if it is new."""
    with service.log.locked() as board:
        batch = next_batch(board, service.ledger, "me", InShell(), 1, service.settings)
    batch.seeds[name] = 1
    journal = Journal(name, service.ledger, service.ledger.events(name))
    if not journal.state.started:
        await journal.record(Started(time.time(), time.time() + budget))
    return Run(batch, journal, await service.grader(service.settings), scratch)


@asynccontextmanager
async def live_run(bench, budget=600):
    async with serving(bench) as service:
        run = await load_run(service, "run-0001", bench.root.parent, budget)
        try:
            yield run
        finally:
            await run.checks.stop()


async def bundle(folder, pause=0):
    """With `pause`, the last bytes come that much later."""
    *chunks, last = pack(folder, 2**30, follow_links=True)
    for chunk in chunks:
        yield chunk
    if pause:
        await asyncio.sleep(pause)
    yield last


async def close(run):
    async def no_final_model():
        return None

    run.journal.end(Ending.ENTRANT_DONE)
    await run.close(no_final_model)
    selection = run.state.selection
    return selection and (selection.candidate, selection.by)
