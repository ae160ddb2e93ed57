"""Compares the final answer of a worked solution with a reference."""

import json
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from decimal import Decimal
from functools import lru_cache
from typing import Self

from moot_harness.oracles.answer_values import AmbiguousAnswerError, AnswerKind, read_answer, read_reference
from moot_schemas.errors import HarnessFault
from moot_schemas.text import one_line

_PLAIN_NUMBER = re.compile(r"-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?", re.ASCII)
_WORKER_MODULE = "moot_harness.oracles.formula_worker"
_read_reference = lru_cache(maxsize=1000)(read_reference)


class UndecidedError(Exception):
    """No label can be given. The message says why."""


class FinalAnswerChecker:
    """A context manager that owns the math-verify process. `time_limit` is in CPU seconds for each comparison."""

    def __init__(self, time_limit: float) -> None:
        self._time_limit = time_limit
        self._worker: subprocess.Popen[str] | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._stop_worker()

    def is_correct(self, solution: str, reference: str) -> bool:
        """Check whether `solution` ends on the value of `reference`, or raise `UndecidedError`."""
        kind, expected = _read_reference(reference)
        try:
            answer = read_answer(solution, kind)
        except AmbiguousAnswerError:
            raise UndecidedError("it marks no final answer, and its last sentence has several numbers") from None
        is_equal = _compare_literally(kind, expected, answer)
        return self._compare_formulas(expected, answer or "") if is_equal is None else is_equal

    def _compare_formulas(self, expected: str, answer: str) -> bool:
        worker = self._worker or self._start_worker()
        assert worker.stdin and worker.stdout and worker.stderr
        with suppress(BrokenPipeError):
            print(json.dumps([expected, answer]), file=worker.stdin, flush=True)
        if line := worker.stdout.readline():
            is_equal: bool | None = json.loads(line)
            if is_equal is None:
                raise UndecidedError(f"its task's reference cannot be read as a formula ({one_line(expected, 60)})")
            return is_equal
        error_output = worker.stderr.read()
        status = worker.wait()
        self._stop_worker()
        if status == -signal.SIGPROF:
            raise UndecidedError(f"comparing its final answer took over {self._time_limit:g}s (--time-limit)")
        raise HarnessFault(f"math-verify ended with status {status}: {one_line(error_output[-300:])}")

    def _start_worker(self) -> subprocess.Popen[str]:
        command = [sys.executable, "-P", "-W", "ignore", "-m", _WORKER_MODULE, str(self._time_limit)]
        pipe = subprocess.PIPE
        # In a session of its own, so that Ctrl-C reaches only the harness.
        self._worker = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, start_new_session=True
        )
        self._cleanup.enter_context(suppress(BrokenPipeError))
        self._cleanup.enter_context(self._worker)
        self._cleanup.callback(self._worker.kill)
        return self._worker

    def _stop_worker(self) -> None:
        self._worker = None
        self._cleanup.close()


def ends_on_literal(solution: str, reference: str) -> bool:
    """Check whether `solution` ends on `reference` as it is written, without comparing formulas."""
    with suppress(AmbiguousAnswerError):
        kind, expected = _read_reference(reference)
        answer = read_answer(solution, kind)
        return answer == expected or bool(_compare_literally(kind, expected, answer))
    return False


def _compare_literally(kind: AnswerKind, expected: str, answer: str | None) -> bool | None:
    """Compare two values, or return None if that takes math-verify, which is far slower."""
    if kind is not AnswerKind.FORMULA:
        return answer == expected
    if not _PLAIN_NUMBER.fullmatch(expected):
        return None
    if answer is None:
        return False
    if _PLAIN_NUMBER.fullmatch(answer):
        return Decimal(expected.replace(",", "")) == Decimal(answer.replace(",", ""))
    return None
