"""Decide whether a program's output is right: token by token, or with the task's checker."""

import math
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from moot_runner.oracle.executables import BuildError, Executable, build_executable, run_command
from moot_runner.oracle.languages import detect_language

TOLERANCE = 1e-6
CHECKER_TIMEOUT_SECONDS = 30
_DECIMAL = re.compile(rb"-?\d*\.\d+(e[-+]?\d+)?")
# testlib's statuses for a wrong answer, a presentation error, extra output and an unexpected end of file.
_REJECTION_STATUSES = (1, 2, 4, 8)


class CheckerError(Exception):
    """The task's checker gives no verdict."""


def compare_tokens(output: bytes, expected: bytes) -> bool:
    """Compare the whitespace-separated tokens. An expected decimal fraction may be missed by `TOLERANCE`."""
    tokens = output.split()
    expected_tokens = expected.split()
    return len(tokens) == len(expected_tokens) and all(map(_is_same_token, tokens, expected_tokens))


def _is_same_token(token: bytes, expected: bytes) -> bool:
    with suppress(ValueError):
        if token != expected and _DECIMAL.fullmatch(expected):
            return math.isclose(float(token), float(expected), abs_tol=TOLERANCE)
    return token == expected


def build_checker(source: str) -> Executable:
    """Compile the checker in `source`, or raise `CheckerError`."""
    checker = _compile_checker(source)
    if isinstance(checker, str):
        raise CheckerError(f"the checker does not compile: {checker}")
    return checker


@lru_cache(4)
def _compile_checker(source: str) -> Executable | str:
    """Return the executable or the error message, so that both are cached."""
    try:
        # Optimizing testlib.h takes longer than it saves.
        return build_executable(source, detect_language(source), "-O0")
    except BuildError as error:
        return str(error)


def run_checker(checker: Executable, test_input: bytes, output: bytes, expected: bytes) -> str | None:
    """Return why `checker` rejects `output`, or None if it accepts it. The arguments are in testlib's order."""
    with TemporaryDirectory() as directory, checker.install() as command:
        paths = [Path(directory, name) for name in ("input", "output", "answer")]
        for path, content in zip(paths, (test_input, output, expected), strict=True):
            path.write_bytes(content)
        completion = run_command([*command, *map(str, paths)], CHECKER_TIMEOUT_SECONDS)
    if completion.status == 0:
        return None
    if completion.status not in _REJECTION_STATUSES:
        raise CheckerError(f"the checker failed: {completion.describe()}")
    return completion.describe()
