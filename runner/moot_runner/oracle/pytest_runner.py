"""Run tests that are already in memory with pytest, for their fixtures, marks and setup functions."""

import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from moot_runner.oracle.suites import InvalidSuiteError

_MODULE_NAME = "test_moot_suite"
_OPTIONS = ("-x", "--tb=no", "--assert=plain", "--noconftest", "-p", "no:cacheprovider", "-p", "no:faulthandler")


class _Recorder:
    """A pytest plugin. The exit code alone would accept a solution that calls `pytest.skip` or `pytest.exit`."""

    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self.unfinished_count = 0

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.unfinished_count = len(session.items)

    def pytest_runtest_logfinish(self) -> None:
        self.unfinished_count -= 1

    def pytest_runtest_makereport(self, item: pytest.Function, call: pytest.CallInfo[None]) -> None:
        if call.excinfo is None:
            return
        markers = {marker.name for marker in item.iter_markers()}
        is_skipped_in_setup = call.when == "setup" and call.excinfo.errisinstance(pytest.skip.Exception)
        is_marked_skip = is_skipped_in_setup and bool(markers & {"skip", "skipif"})
        if not (is_marked_skip or "xfail" in markers or hasattr(item.obj, "__unittest_skip__")):
            self.errors.append(call.excinfo.value)


def run_pytest(definitions: dict[str, Any], directory: Path) -> None:
    """Run the tests among `definitions`, and raise the first error. pytest's files are written in `directory`."""
    path = directory / f"{_MODULE_NAME}.py"
    path.touch()
    module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    vars(module).update(definitions, __file__=str(path))
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    recorder = _Recorder()
    arguments = [*_OPTIONS, f"--rootdir={directory}", f"--basetemp={directory / 'tmp'}", str(path)]
    exit_code = pytest.main(arguments, [recorder])
    if recorder.errors:
        error = recorder.errors[0]
        if isinstance(error, pytest.FixtureLookupError):
            raise InvalidSuiteError(f"the fixture {error.argname} is not defined")
        raise error
    if exit_code or recorder.unfinished_count:
        raise AssertionError(f"pytest exited with {int(exit_code)}, before {recorder.unfinished_count} tests had run")
