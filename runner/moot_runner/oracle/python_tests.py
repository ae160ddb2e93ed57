"""Run a solution and then its tests, in a fork of this process."""

import multiprocessing
import os
import re
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from moot_runner.oracle.clock import confine, exit_status
from moot_runner.oracle.code import Program, extract_definitions
from moot_runner.oracle.languages import compile_python
from moot_runner.oracle.results import BROKEN, FAIL, PASS, TIMEOUT, Result, described
from moot_runner.oracle.suites import InvalidSuiteError, Suite, compile_suite
from moot_runner.oracle.wildcards import GUARD_NAME, reject_wildcards

# Imported once in this process if the tests import them, and not in every fork at the solution's expense.
_PRELOADED_MODULES = {"collections", "copy", "itertools", "math", "pytest", "random", "string", "unittest"}
_PYTEST_RUNNER = "moot_runner.oracle.pytest_runner"


def find_programs(case: dict[str, Any]) -> list[Program]:
    """Return the programs in the case's answer."""
    suite = compile_suite(case["tests"], case["entry_point"])
    return extract_definitions(case["answer"], case["prefix"], suite.required_names)


def run_tests(case: dict[str, Any], program: Program) -> Result:
    """Run the case's tests on `program`."""
    suite = compile_suite(case["tests"], case["entry_point"])
    for module_name in suite.imported_modules & _PRELOADED_MODULES:
        _preload_module(module_name)
    if not suite.needs_pytest:
        return _run_in_fork(case, program, suite, None)
    from tempfile import TemporaryDirectory

    _preload_module(_PYTEST_RUNNER)
    with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        return _run_in_fork(case, program, suite, Path(directory))


@cache
def _preload_module(name: str) -> None:
    with suppress(ImportError):  # The fork reports it.
        import_module(name)


def _run_in_fork(case: dict[str, Any], program: Program, suite: Suite, pytest_directory: Path | None) -> Result:
    """Accept only the token, sent after the last test, as a pass. An exit status proves nothing."""
    token, (source, sink) = os.urandom(16), os.pipe2(os.O_NONBLOCK)
    if not (pid := os.fork()):
        write, leave = os.write, os._exit
        try:
            _detach(sink, case["limit"])
            _run_suite(case, _load_solution(case, program, suite), suite, pytest_directory)
            write(sink, token)
        except BaseException as error:
            write(sink, described(error).encode(errors="replace"))
        finally:
            leave(0)
    os.close(sink)
    status = exit_status(pid, case["limit"], lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    with open(source, "rb", buffering=0) as pipe:
        said = pipe.read(1000) or b""
    if said == token:
        return Result(PASS)
    if status is None:
        return Result(TIMEOUT, "it ran out of time")
    message = said.decode(errors="replace")
    if message.startswith(InvalidSuiteError.__name__):
        return Result(BROKEN, message)
    return Result(FAIL, message or f"it ended with status {status} before its tests did")


def _detach(keep: int, limit: float) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    os.closerange(3, keep)
    os.closerange(keep + 1, 256)
    confine(limit)


def _load_solution(case: dict[str, Any], program: Program, suite: Suite) -> dict[str, Any]:
    """Run `program` as the module `solution`, and return its namespace."""
    module = sys.modules["solution"] = sys.modules["__main__"] = ModuleType("solution")
    namespace = vars(module)
    _fork_workers()
    code, is_complete = compile_python(program.code, case["prefix"])
    if is_complete:
        with suppress(Exception):  # A prefix that is code may have imports and helpers. Any other is skipped.
            exec(_close_signature(case["prefix"]), namespace)
    for helper in program.helpers:
        with suppress(Exception):
            exec(helper, namespace)
    exec(code, namespace)
    if not case["answer"]:  # The control: tests that a no-op function passes check nothing.
        namespace |= {name: lambda *_, **__: None for name in suite.required_names}
    return namespace


def _close_signature(prefix: str) -> str:
    """Add a body to `prefix` if it ends with a function's signature."""
    return f"{prefix.rstrip()} pass" if prefix.rstrip().endswith(":") else prefix


def _run_suite(case: dict[str, Any], namespace: dict[str, Any], suite: Suite, pytest_directory: Path | None) -> None:
    namespace["__name__"] = "__main__"
    namespace[GUARD_NAME] = reject_wildcards
    solution_namespace = dict(namespace)
    exec(suite.code, namespace)
    for name in suite.uncalled_tests:
        test = namespace[name]
        if name == "check":
            test(*[eval(case["entry_point"], namespace)] if test.__code__.co_argcount else [])
        elif pytest_directory:
            continue
        elif isinstance(test, type):
            _run_class(test)
        else:
            test()
    if pytest_directory:
        # pytest must collect neither a solution's function named `test_...` nor a helper that the tests call.
        helper_names = {name for name in suite.called_names if name.startswith("test")}
        definitions = {
            name: value
            for name, value in namespace.items()
            if value is not solution_namespace.get(name) and name not in helper_names
        }
        import_module(_PYTEST_RUNNER).run_pytest(definitions, pytest_directory)


def _fork_workers() -> None:
    """A worker that starts afresh cannot import a solution, which has no file. `set_start_method` works only once."""
    multiprocessing.context._default_context._default_context = multiprocessing.get_context("fork")  # type: ignore[attr-defined]


def _run_class(tests: Any) -> None:
    import unittest

    if not issubclass(tests, unittest.TestCase):
        for name in filter(re.compile("test").match, dir(tests)):
            getattr(tests(), name)()
        return
    unittest.defaultTestLoader.loadTestsFromTestCase(tests).run(result := unittest.TestResult())
    # A test that is marked as skipped is the tests' choice. One skipped on the way may be the solution's.
    if len(result.skipped) > sum(hasattr(getattr(tests, name), "__unittest_skip__") for name in dir(tests)):
        raise AssertionError("a test was skipped")
    for _, report in (*result.errors, *result.failures):
        raise AssertionError(report.strip().splitlines()[-1])
