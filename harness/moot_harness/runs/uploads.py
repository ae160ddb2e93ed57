"""Takes a bundle off a stream, hashing and writing one part in a thread while the next arrives."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

from moot_harness.bench.settings import CandidateLimits
from moot_harness.records.artifacts import Upload

_PART = 2**22


async def receive(upload: Upload, chunks: AsyncIterator[bytes]) -> Callable[[], None]:
    """Returns the moment that the last byte is held, with the blocking work that is still to do."""

    def feed(part: list[bytes]) -> None:
        for chunk in part:
            upload.feed(chunk)

    writer = ThreadPoolExecutor(1)
    writing = writer.submit(feed, [])
    part: list[bytes] = []
    size = 0
    try:
        async for chunk in chunks:
            part.append(chunk)
            size += len(chunk)
            if size >= _PART:
                await asyncio.wrap_future(writing)
                writing, part, size = writer.submit(feed, part), [], 0
    except BaseException:
        await asyncio.to_thread(writer.shutdown)  # the upload must lie still before it is discarded
        raise
    writer.shutdown(wait=False)

    def finish() -> None:
        writing.result()
        feed(part)

    return finish


@asynccontextmanager
async def uploading(parent: Path, limits: CandidateLimits, *, keeps_reserve: bool = False) -> AsyncIterator[Upload]:
    """Whatever the store has not taken by the end of the block is deleted."""
    upload = Upload(parent, limits, keeps_reserve=keeps_reserve)
    try:
        yield upload
    finally:
        await asyncio.to_thread(upload.discard)
