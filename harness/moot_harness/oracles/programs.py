"""Has solutions run against their tests in sandboxes, on every core, and stores each result as it comes."""

import hashlib
import itertools
import os
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import msgspec

from moot_harness.bench.folder import Bench
from moot_harness.bench.settings import Settings
from moot_harness.grading import execute
from moot_harness.grading.job import Case, Job, no_models
from moot_harness.grading.recording import Sink, recorded
from moot_harness.oracles.problems import Problem
from moot_harness.progress import Progress
from moot_harness.records.events import Labelled, Outcome
from moot_harness.records.ledger import Ledger
from moot_harness.records.temporary import create_temporary_directory
from moot_harness.sandboxes.choosing import working_sandboxes
from moot_runner.oracle.checkers import CHECKER_TIMEOUT_SECONDS
from moot_runner.oracle.clock import PATIENCE
from moot_runner.oracle.code import MAX_PROGRAM_COUNT
from moot_runner.oracle.executables import COMPILE_TIMEOUT_SECONDS, DIALECTS
from moot_runner.oracle.results import BROKEN, FAIL, FLAKY, PASS, TIMEOUT, UNCLEAR, UNSUPPORTED, Result
from moot_schemas.errors import HarnessFault
from moot_schemas.tasks import TASKS
from moot_schemas.units import MAX_DURATION
from moot_schemas.wire import MAX_PAYLOAD

# Code that draws on chance or the clock is run this many times in each pass, since twice would often agree.
TIMES_IF_CHANCY = 12
_SOURCES = r"(?:random|secrets|uuid|time|datetime|threading)"
_CHANCY = re.compile(
    rf"\bimport [\w ,.]{{0,200}}\b{_SOURCES}\b|\bfrom {_SOURCES}\b|__import__|\.random\b|urandom|getpid"
    r"|\brandom_device\b|\bchrono::|\bsrand\b"
)
_QUEUED = 4  # cases that wait in a sandbox, so that it never idles
_MAX_BATCH_BYTES = MAX_PAYLOAD - 2**20  # of tests. The rest of a payload is for the answer and the checker.
# A solution's verdict is the first of these that any batch of its tests has.
_VERDICT_PRECEDENCE = (BROKEN, UNSUPPORTED, FAIL, TIMEOUT, FLAKY, UNCLEAR, PASS)


class Solution(NamedTuple):
    problem: Problem
    code: str

    @property
    def stands_for_tests(self) -> bool:
        """A reference shows whether its tests are steady. Without one, every answer has to."""
        return self.problem.reference in (None, self.code)


class _Batch(NamedTuple):
    """A solution with the slice of its inputs and outputs that fits in one case. Python tests are never sliced."""

    solution: Solution
    test_slice: slice


@dataclass(frozen=True)
class Workshop:
    bench: Bench
    settings: Settings
    time_limit: float
    progress: Progress

    async def run(self, solutions: Sequence[Solution]) -> list[Result]:
        """Return the result of each of `solutions` on all its tests."""
        slice_tests = cache(_slice_tests)
        batches = [_Batch(solution, part) for solution in solutions for part in slice_tests(solution.problem.tests)]
        batch_results = iter(await self._run_batches(batches))
        results = []
        for solution in solutions:
            parts = itertools.islice(batch_results, len(slice_tests(solution.problem.tests)))
            oversized = Result(BROKEN, f"a test exceeds {_MAX_BATCH_BYTES:,} bytes")
            results.append(min(parts, key=lambda part: _VERDICT_PRECEDENCE.index(part.verdict), default=oversized))
        return results

    async def _run_batches(self, batches: Sequence[_Batch]) -> list[Result]:
        """Run `batches`, and the doubtful ones again in another sandbox with other hashing. A change means flaky."""
        sandboxes = await working_sandboxes(self.settings, self.bench.private)
        longest = max((self._get_item_timeout(batch.solution.problem) for batch in batches), default=60)
        limits = msgspec.structs.replace(
            self.settings.candidate, item_time=min(longest, MAX_DURATION), total_time=MAX_DURATION, concurrency=_QUEUED
        )
        digest = hashlib.sha256(msgspec.json.encode([limits, sandboxes.python.version, sandboxes.python.packages]))
        for batch in batches:
            digest.update(self._payload(batch))
        with create_temporary_directory() as empty_directory, closing(Ledger(self.bench.private)) as ledger:
            empty_directory.chmod(0o755)
            job = Job(sandboxes, empty_directory, "moot_runner.oracle.entry:run", TASKS["verify"], limits, 1, no_models)
            job = replace(job, lanes=len(os.sched_getaffinity(0)))
            if stop := (await execute.check(job))[0]:
                raise HarnessFault(f"The oracle does not start in the sandbox: {stop.reason}")
            # Work that was interrupted is taken up. Work that was finished is done afresh.
            names = (f"oracle-{digest.hexdigest()[:16]}-{number}" for number in itertools.count(1))
            name = next(name for name in names if not ledger.latest(Labelled, name))
            first = await self._pass(job, ledger, name, dict(enumerate(batches)))
            again = {
                number: batches[number]
                for number, result in first.items()
                if _in_doubt(batches[number].solution, result)
            }
            second = await self._pass(replace(job, seed=2), ledger, name, again)
            ledger.append(name, Labelled())
        return [
            result if second.get(number, result).verdict == result.verdict else Result(FLAKY)
            for number, result in sorted(first.items())
        ]

    async def _pass(self, job: Job, ledger: Ledger, name: str, batches: dict[int, _Batch]) -> dict[int, Result]:
        async def work(done: set[int], record: Sink) -> None:
            cases = (Case(number, self._payload(each)) for number, each in batches.items() if number not in done)
            await execute.execute(job, [cases] * job.lanes, record)

        def progress(done: int) -> None:
            self.progress(f"Running solutions, pass {job.seed} of 2", done, len(batches))

        await recorded(ledger, subject := f"{name}/{job.seed}", work, progress)
        return {outcome.case: _result(outcome) for outcome in ledger.outcomes(subject)}

    def _get_time_limit(self, problem: Problem) -> float:
        """A task's own limit never lowers the exam's, since it was set for another machine and usually for C++."""
        return max(self.time_limit, problem.time_limit or 0)

    def _get_item_timeout(self, problem: Problem) -> float:
        """Return an upper bound in seconds for one case. The sandbox enforces the exact limits itself."""
        run_count = MAX_PROGRAM_COUNT * TIMES_IF_CHANCY
        if not isinstance(problem.tests, tuple):
            return run_count * PATIENCE * self.time_limit + 60
        test_seconds = self._get_time_limit(problem) + (CHECKER_TIMEOUT_SECONDS if problem.checker else 0)
        compile_seconds = (MAX_PROGRAM_COUNT + 1) * len(DIALECTS) * COMPILE_TIMEOUT_SECONDS
        return PATIENCE * (run_count * len(problem.tests) * test_seconds + compile_seconds)

    def _payload(self, batch: _Batch) -> bytes:
        solution = batch.solution
        problem, code = solution
        chancy = _CHANCY.search(code) or (isinstance(problem.tests, str) and _CHANCY.search(problem.tests))
        times = [TIMES_IF_CHANCY if chancy and doubted else 1 for doubted in (True, solution.stands_for_tests)]
        case: dict[str, object] = {"answer": code, "limit": self._get_time_limit(problem), "times": times}
        if isinstance(problem.tests, str):
            case["tests"] = problem.tests
            case["entry_point"] = problem.entry_point
            case["prefix"] = problem.code_prompt or problem.question
        else:
            case["tests"] = (problem.tests or ())[batch.test_slice]
            case["first_test_number"] = batch.test_slice.start + 1
            case["checker"] = problem.checker
        return msgspec.json.encode(case)


def _slice_tests(tests: str | tuple[tuple[str, str], ...] | None) -> list[slice]:
    """Partition `tests` into slices of at most `_MAX_BATCH_BYTES`. Return none if a single test is larger."""
    sizes = [len(msgspec.json.encode(test)) + 1 for test in (tests if isinstance(tests, tuple) else [tests])]
    if max(sizes, default=0) > _MAX_BATCH_BYTES:
        return []
    boundaries = [0]
    batch_bytes = 0
    for index, size in enumerate(sizes):
        if batch_bytes + size > _MAX_BATCH_BYTES:
            boundaries.append(index)
            batch_bytes = 0
        batch_bytes += size
    return [slice(start, stop) for start, stop in itertools.pairwise([*boundaries, len(sizes)])]


def _in_doubt(solution: Solution, result: Result) -> bool:
    """One failure of steady tests is proof. One pass is not."""
    return result.worth_repeating and (result.verdict == PASS or solution.stands_for_tests)


def _result(outcome: Outcome) -> Result:
    if outcome.fault:
        return Result(FAIL, f"it was stopped ({outcome.fault})")
    known = outcome.text in (PASS, FAIL, TIMEOUT, FLAKY, UNCLEAR, UNSUPPORTED)
    return Result(outcome.text if known else BROKEN, str((outcome.notes or {}).get("why", "")))
