"""The pool of slots that candidates of different runs share."""

import asyncio
from dataclasses import replace
from functools import partial

import pytest

from moot_harness.bench.settings import TEMPLATE, read_settings
from moot_harness.grading import execute, slots
from moot_harness.grading.job import Case, Job, no_models
from moot_harness.grading.slots import SlotPool
from moot_harness.sandboxes.bubblewrap import Bubblewrap
from moot_harness.sandboxes.python import Python
from moot_harness.together import together
from moot_schemas.tasks import TASKS
from support import (
    candidate,
)


def test_a_slow_candidate_yields_its_slot_and_loses_no_case(tmp_path, monkeypatch):
    monkeypatch.setattr(execute, "MIN_TIME_SLICE_SECONDS", 0.3)
    monkeypatch.setattr(slots, "LONG_RUNNING_SECONDS", 0)
    monkeypatch.setattr(execute, "TIME_SLICE_PER_LOAD_TIME", 0)
    directory = candidate(tmp_path / "slow", "import time\ndef judge(item): time.sleep(0.1); return 'correct'")
    limits = read_settings(TEMPLATE).candidate
    job = Job(Bubblewrap(Python.find(None)), directory, "judge:judge", TASKS["verify"], limits, 1, no_models)
    pool = SlotPool(1)
    finished_runs = []

    async def score(run_id, case_count):
        outcomes = []
        async with pool.acquire(run_id, is_time_sliced=True) as slot:
            cases = (Case(index, b"{}") for index in range(case_count))
            await execute.execute(replace(job, slot=slot), [cases], outcomes.extend)
        finished_runs.append(run_id)
        return sorted((outcome.case, outcome.text) for outcome in outcomes)

    slow_outcomes, _ = asyncio.run(together(score("slow", 20), score("quick", 1)))
    assert finished_runs == ["quick", "slow"]
    assert slow_outcomes == [(index, "correct") for index in range(20)]


@pytest.mark.parametrize(("slot_memory", "expected_waiter_count"), [(1, 0), (2**60, 1), (None, 1)])
def test_an_extra_slot_needs_available_memory(monkeypatch, slot_memory, expected_waiter_count):
    monkeypatch.setattr(slots, "LONG_RUNNING_SECONDS", 0)

    async def count_waiters():
        pool = SlotPool(1, slot_memory)
        async with pool.acquire("run-0001"):
            waiter = asyncio.create_task(pool.wait_for_grant(slots.Slot(pool, "run-0002", is_time_sliced=False)))
            await asyncio.sleep(0)
            waiter.cancel()
            return pool.waiter_count

    assert asyncio.run(count_waiters()) == expected_waiter_count


def test_new_work_preempts_the_newest_holder_which_later_starts_again(monkeypatch):
    monkeypatch.setattr(slots, "PREEMPT_AFTER_SECONDS", 0)
    starts = []

    async def run_three():
        pool = SlotPool(2)
        quick_work_done = asyncio.Event()

        async def run_job(name):
            starts.append(name)
            if name == "quick":
                quick_work_done.set()
            await quick_work_done.wait()
            return name

        names = ("oldest", "newest", "quick")
        return await together(*(pool.run_preemptibly(name, partial(run_job, name)) for name in names))

    assert asyncio.run(run_three()) == ["oldest", "newest", "quick"]
    assert starts == ["oldest", "newest", "quick", "newest"]
