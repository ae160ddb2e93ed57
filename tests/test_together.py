"""Running the harness from plain code, where an event loop may be running already."""

import asyncio
import gc
import os
import signal
import threading

import pytest

from moot_harness.together import blocking


def test_ctrl_c_in_a_notebook_lets_the_work_clean_up():
    steps, thresholds = [], gc.get_threshold()

    async def work():
        try:
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
            await asyncio.sleep(30)
        finally:
            await asyncio.sleep(0.01)
            steps.append("cleaned up")

    async def cell():
        with pytest.raises(KeyboardInterrupt):
            blocking(work())
        steps.append("interrupted")

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        (loop := asyncio.new_event_loop()).run_until_complete(cell()), loop.close()
    finally:
        signal.signal(signal.SIGINT, before)
    assert steps == ["cleaned up", "interrupted"] and gc.get_threshold() == thresholds
