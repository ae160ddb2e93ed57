"""The oracle's entry point. It is hosted like a candidate's, and kept small because each solution is a fork of it."""

import ctypes
import gc
import os
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from moot_runner.oracle.code import Program
from moot_runner.oracle.results import BROKEN, FLAKY, PASS, UNCLEAR, UNSUPPORTED, Result, described

_PR_SET_DUMPABLE = 4


def run(case: dict[str, Any]) -> dict[str, str]:
    """Run the `tests` of `case` on its `answer`, for `limit` seconds.

    Python tests come with an `entry_point`, and with the `prefix` that an answer may continue. Inputs and outputs come
    with a `checker` and a `first_test_number`.
    `times` says how often to run a solution that passes, and one that fails.
    """
    kind, clean = _settle("python_tests" if isinstance(case["tests"], str) else "io_tests")
    if _traces() != clean:
        os._exit(0)  # the last solution left a file or a process, so the harness brings this case to a fresh sandbox

    def steady(program: Program) -> Result:
        first: Result = kind.run_tests(case, program)
        for _ in range(case["times"][first.verdict != PASS] - 1 if first.worth_repeating else 0):
            if _traces() == clean and kind.run_tests(case, program).verdict != first.verdict:
                return Result(FLAKY)
        return first

    try:
        result = _combine_programs([steady(program) for program in kind.find_programs(case)])
    except Exception as error:
        result = Result(BROKEN, described(error))
    return result._asdict()


def _combine_programs(results: list[Result]) -> Result:
    """Return the result of an answer from the `results` of its programs."""
    for result in results:
        if result.verdict in (BROKEN, UNSUPPORTED):
            return result
    return results[-1] if len({result.verdict == PASS for result in results}) == 1 else Result(UNCLEAR)


@cache
def _settle(name: str) -> tuple[ModuleType, list[str]]:
    """Once in each sandbox."""
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)  # keeps a solution out of this process's wire and memory
    kind = import_module(f"{__package__}.{name}")
    os.chdir("/tmp")
    gc.freeze()
    return kind, _traces()


def _traces() -> list[str]:
    return [*os.listdir("/tmp"), *os.listdir("/dev/shm"), *filter(str.isdigit, os.listdir("/proc"))]
