"""Compile Python or C++ source into an executable, and run it under a limit on processor time."""

import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import IO, NamedTuple

from moot_runner.oracle.clock import confine, exit_status
from moot_runner.oracle.languages import CPP, PYTHON
from moot_runner.oracle.results import COMPILE_ERROR, FAIL, UNSUPPORTED, Result

COMPILE_TIMEOUT_SECONDS = 60  # Passed to `exit_status`, which allows a multiple of it on the clock.
# Tried in order. Later standards reject old programs, for example for `gets` or a global named `size`.
DIALECTS = (("-std=gnu++2a",), ("-std=gnu++14",), ("-std=gnu++11",), ("-x", "c"))
_STACK_BYTES = 2**29  # Contest judges allow deep recursion.
_ERROR_TAIL_BYTES = 2**16
_MISSING_HEADER = re.compile(r"fatal error: (\S+): No such file")


class BuildError(Exception):
    """The source yields no executable. `result` says whether that is the source's fault."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.why)
        self.result = result


class Executable(NamedTuple):
    """`content` is a Python script or a binary. It is kept in memory, where no solution can modify it."""

    language: str
    content: bytes

    @contextmanager
    def install(self) -> Iterator[list[str]]:
        """Write `content` to a temporary file, and yield the command that runs it."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            path = Path(directory, "main.py" if self.language == PYTHON else "main")
            path.write_bytes(self.content)
            path.chmod(0o700)
            yield [sys.executable, "-P", str(path)] if self.language == PYTHON else [str(path)]


class Completion(NamedTuple):
    """`status` is None after a timeout. `error_output` is the end of standard error."""

    status: int | None
    error_output: str

    def describe(self) -> str:
        """Return the last line of `error_output`, or else the exit status."""
        if self.status is None:
            return "it ran out of time"
        return self.error_output.strip().rpartition("\n")[2][-200:] or f"it ended with status {self.status}"


def run_command(
    command: Sequence[str], cpu_seconds: float, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None
) -> Completion:
    """Run `command` in a session of its own for at most `cpu_seconds`, and then kill its process group."""
    with tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(
            command,
            stdin=stdin or subprocess.DEVNULL,
            stdout=stdout or subprocess.DEVNULL,
            stderr=stderr,
            preexec_fn=partial(_set_limits, cpu_seconds, command[0] != sys.executable),
        )
        status = exit_status(process.pid, cpu_seconds, process.wait)
        stderr.seek(max(stderr.seek(0, os.SEEK_END) - _ERROR_TAIL_BYTES, 0))
        return Completion(status, stderr.read().decode(errors="replace"))


def _set_limits(cpu_seconds: float, is_binary: bool) -> None:
    if is_binary:
        hard_limit = resource.getrlimit(resource.RLIMIT_STACK)[1]
        soft_limit = _STACK_BYTES if hard_limit == resource.RLIM_INFINITY else min(_STACK_BYTES, hard_limit)
        resource.setrlimit(resource.RLIMIT_STACK, (soft_limit, hard_limit))
    confine(cpu_seconds)


def build_executable(source: str, language: str, optimization: str = "-O2") -> Executable:
    """Compile `source` if its `language` needs that, or raise `BuildError`."""
    if language == PYTHON:
        return Executable(PYTHON, source.encode(errors="replace"))
    if language != CPP:
        raise BuildError(Result(UNSUPPORTED, f"it is written in {language}, and only Python 3 and C++ are run"))
    if not _has_compiler():
        raise BuildError(Result(UNSUPPORTED, "it is written in C++, and the sandbox has no working g++: install g++"))
    return Executable(CPP, _compile_cpp(source, optimization))


@cache
def _has_compiler() -> bool:
    return shutil.which("g++") is not None and isinstance(_run_compiler("int main() {}", []), bytes)


@lru_cache(8)
def _compile_cpp(source: str, optimization: str) -> bytes:
    errors: list[str] = []
    for dialect in DIALECTS:
        outcome = _run_compiler(source, [optimization, *dialect])
        if isinstance(outcome, bytes):
            return outcome
        if outcome.status is None:
            raise BuildError(Result(UNSUPPORTED, "compiling it timed out"))
        if not errors and (header := _MISSING_HEADER.search(outcome.error_output)):
            reason = f"it includes {header[1]}, which the sandbox lacks: install that file in /usr/local/include"
            raise BuildError(Result(UNSUPPORTED, reason))
        message = re.search(r"error: (.*)", outcome.error_output)
        errors.append(message[1][:200] if message else outcome.describe())
    raise BuildError(Result(FAIL, f"{COMPILE_ERROR}: {errors[0]}"))


def _run_compiler(source: str, options: Sequence[str]) -> bytes | Completion:
    """Return the binary, or how g++ failed."""
    with tempfile.TemporaryDirectory() as directory:
        source_path = Path(directory, "main.cpp")
        binary_path = Path(directory, "main")
        source_path.write_bytes(source.encode(errors="replace"))
        # /data has the files that `data` in bench.toml names.
        command = ["g++", "-w", "-pipe", "-fmax-errors=1", "-DONLINE_JUDGE", "-idirafter", "/data", *options]
        completion = run_command([*command, str(source_path), "-o", str(binary_path)], COMPILE_TIMEOUT_SECONDS)
        return binary_path.read_bytes() if completion.status == 0 else completion
