"""Run a program on each test's input, and check its output."""

import os
import tempfile
from typing import Any

from moot_runner.oracle.checkers import CheckerError, build_checker, compare_tokens, run_checker
from moot_runner.oracle.code import Program, extract_programs
from moot_runner.oracle.executables import BuildError, Executable, build_executable, run_command
from moot_runner.oracle.results import BROKEN, FAIL, PASS, TIMEOUT, Result

_MAX_CHECKED_OUTPUT_BYTES = 2**26


def find_programs(case: dict[str, Any]) -> list[Program]:
    """Return the programs in the case's answer."""
    return extract_programs(case["answer"])


def run_tests(case: dict[str, Any], program: Program) -> Result:
    """Run `program` in a new process for each test, up to the first failure."""
    try:
        checker = build_checker(case["checker"]) if case["checker"] else None
        if checker and not case["answer"]:  # The empty answer runs once for each task, as its control.
            _validate_checker(case, checker)
        with build_executable(program.code, program.language).install() as command:
            for test_number, test in enumerate(case["tests"], case["first_test_number"]):
                if failure := _run_test(command, case["limit"], test_number, test, checker):
                    return failure
    except BuildError as error:
        return error.result
    except CheckerError as error:
        return Result(BROKEN, str(error))
    return Result(PASS)


def _validate_checker(case: dict[str, Any], checker: Executable) -> None:
    """Raise `CheckerError` if `checker` rejects a test's own output, as one that crashes with status 1 does."""
    for test_number, (test_input, expected) in enumerate(case["tests"], case["first_test_number"]):
        output = expected.encode()
        if output.strip() and (reason := run_checker(checker, test_input.encode(), output, output)):
            raise CheckerError(f"the checker rejects the expected output of test {test_number}: {reason}")


def _run_test(
    command: list[str], cpu_seconds: float, test_number: int, test: list[str], checker: Executable | None
) -> Result | None:
    """Return how `command` fails `test`, which is an input and its expected output, or None if it passes."""
    test_input, expected = (text.encode() for text in test)
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout:
        os.pwrite(stdin.fileno(), test_input, 0)
        completion = run_command(command, cpu_seconds, stdin, stdout)
        if completion.status is None:
            return Result(TIMEOUT, f"it ran out of time on test {test_number}")
        if completion.status:
            return Result(FAIL, completion.describe())
        stdout.seek(0)
        output = stdout.read(_MAX_CHECKED_OUTPUT_BYTES if checker else 10 * len(expected) + 2**20)
    wrong_output = f"its output on test {test_number} is wrong"
    if checker is None:
        return None if compare_tokens(output, expected) else Result(FAIL, wrong_output)
    reason = run_checker(checker, test_input, output, expected)
    return Result(FAIL, f"{wrong_output} ({reason})") if reason else None
