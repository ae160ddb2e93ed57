"""Running coroutines: from plain code, and several at once where the failure of one should stop the rest."""

import asyncio
import gc
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from moot_schemas import COLLECT_AFTER


def blocking[T](work: Coroutine[Any, Any, T]) -> T:
    """As `asyncio.run`. Where a loop is running already, as in a notebook, the work gets a thread of its own."""
    usual, *older = gc.get_threshold()
    gc.set_threshold(usual and max(usual, COLLECT_AFTER), *older)
    try:
        return _beside(work) if asyncio._get_running_loop() else asyncio.run(work)
    finally:
        gc.set_threshold(usual, *older)


def _beside[T](work: Coroutine[Any, Any, T]) -> T:
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    task = (loop := runner.get_loop()).create_task(work)
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)  # after Ctrl-C
            thread.submit(runner.close)


@contextmanager
def first_error() -> Iterator[None]:
    """Around a task group: raise what its first task raised, as callers expect, in place of a group of errors."""
    try:
        yield
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


async def together(*work: Coroutine[Any, Any, Any]) -> list[Any]:
    with first_error():
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    return [task.result() for task in tasks]
