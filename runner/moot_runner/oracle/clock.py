"""Holds a solution's process to its time."""

import os
import select
import signal
from collections.abc import Callable
from contextlib import suppress

from moot_runner.descriptors import process_handle

# The limit is on processor time, so that a busy machine changes no label. This many times it may pass on the clock.
PATIENCE = 5


def confine(limit: float) -> None:
    os.setsid()
    signal.setitimer(signal.ITIMER_PROF, limit)


def exit_status(pid: int, limit: float, reap: Callable[[], int]) -> int | None:
    """The process's exit status, or None if it ran out of time."""
    handle = process_handle(pid)
    ended = select.select([handle], [], [], PATIENCE * limit)[0]
    os.close(handle)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)
    status = reap()
    return status if ended and status != -signal.SIGPROF else None
