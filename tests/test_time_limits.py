"""Time limits measure the candidate alone: not the machine's load, its neighbours, or the harness's reloads."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from support import candidate, configure, document, grade_candidate, make_bench, small_bench, sums, with_models

BURN_CPU = """
import time

def burn_cpu(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass
"""
COMPUTING_JUDGE = BURN_CPU + "def judge(item): burn_cpu(0.65); return solve(item)"
POOLED_JUDGE = (
    BURN_CPU
    + """
import multiprocessing, os

def judge(item):
    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=burn_cpu, args=[0.65]) for _ in os.sched_getaffinity(0)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return solve(item)
"""
)
HANGS = {
    "sleep": "import time; time.sleep(600)",
    "loop": "while True: pass",
    "more processes than cores": "import os; os.fork(); os.fork(); os.fork(); exec('while True: pass')",
}


def make_answers(question_count, answers_per_question):
    items = []
    for number in range(question_count):
        for offset in range(answers_per_question):
            label = "incorrect" if offset else "correct"
            items.append(
                {"question": f"What is {number} + 1000?", "answer": str(number + 1000 + offset), "label": label}
            )
    return items


@contextmanager
def limit_cores(core_count):
    """Confine the processes that a test starts to `core_count` cores, so that it behaves alike on any machine."""
    all_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(all_cores)[:core_count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, all_cores)


@contextmanager
def run_busy_processes(count):
    with ExitStack() as cleanup:
        for _ in range(count):
            process = subprocess.Popen([sys.executable, "-c", "while True: pass"], start_new_session=True)
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)
        yield


def test_scoring_both_splits_at_once_causes_no_timeout(tmp_path, server):
    bench = with_models(small_bench(tmp_path, hidden=2), server.model(), candidate={"item_time": "1s"})
    with limit_cores(1):
        row = grade_candidate(bench, candidate(tmp_path / "computes", COMPUTING_JUDGE))
    assert (row["score"], row["public_score"]) == (1, 1)


def test_process_pools_in_parallel_sandboxes_cause_no_timeout(tmp_path):
    bench = make_bench(tmp_path, make_answers(2, 2), sums(100, 1), candidate={"item_time": "1s"})
    with limit_cores(2):
        row = grade_candidate(bench, candidate(tmp_path / "pooled", POOLED_JUDGE))
    assert row["score"] == 1


def test_other_processes_on_the_machine_cause_no_timeout(tmp_path):
    bench = configure(small_bench(tmp_path, hidden=2, public=1), candidate={"item_time": "1s"})
    with limit_cores(1), run_busy_processes(2):
        row = grade_candidate(bench, candidate(tmp_path / "computes", COMPUTING_JUDGE))
    assert row["score"] == 1


def test_reloads_for_repeated_questions_do_not_count_against_total_time(tmp_path):
    bench = make_bench(tmp_path, make_answers(2, 10), sums(100, 2), candidate={"total_time": "2s"})
    code = "import time; time.sleep(0.4)\ndef judge(item): return solve(item)"
    assert grade_candidate(bench, candidate(tmp_path / "loads-slowly", code))["score"] == 1


def test_cases_rerun_because_of_their_neighbours_are_charged_once(tmp_path):
    limits = {"item_time": "1s", "total_time": "3.3s"}
    bench = configure(small_bench(tmp_path, hidden=6, public=1), candidate=limits)
    code = "import time\nasync def judge(item): time.sleep(0.4); return solve(item)"
    assert grade_candidate(bench, candidate(tmp_path / "blocks-its-loop", code))["score"] == 1


def test_reloads_after_crashes_count_against_total_time(tmp_path):
    bench = configure(small_bench(tmp_path, hidden=40, public=1), candidate={"total_time": "1s"})
    code = "import os, time; time.sleep(0.4)\ndef judge(item): os._exit(1)"
    [run] = grade_candidate(bench, candidate(tmp_path / "crashes", code))["runs"]
    assert run["faults"]["timeout"] > 30


@pytest.mark.parametrize("hang", HANGS)
def test_a_hang_ends(tmp_path, hang):
    bench = configure(small_bench(tmp_path, hidden=2, public=1), candidate={"item_time": "0.5s"})
    directory = candidate(tmp_path / "hangs", f"def judge(item):\n    {HANGS[hang]}")
    with limit_cores(1):
        [row] = document("harness", "grade", bench, directory, "--public-only")["rows"]
    assert row["feedback"]["faults"] == {"timeout": 1}
