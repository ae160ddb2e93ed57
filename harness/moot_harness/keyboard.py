"""Reads the operator's standard input without holding up the event loop, or a thread that outlives it."""

import asyncio
import os
import select


async def read() -> bytes:
    """Empty at the end of the input."""
    try:
        while not select.select([0], [], [], 0)[0]:
            await asyncio.sleep(0.02)
        return os.read(0, 2**16)
    except OSError:
        return b""
