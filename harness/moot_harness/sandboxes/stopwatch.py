"""Measures a sandbox's time as it would be on an idle machine, without the time spent waiting for a processor."""

import os
import time
from contextlib import suppress
from typing import NamedTuple

MIN_INTERVAL_SECONDS = 0.05
MAX_INTERVAL_SECONDS = 0.25  # A longer gap between samples means that the harness itself was stalled.
# A starved sandbox is still charged this fraction of wall time, so that a hang ends whatever /proc reports.
MIN_CHARGED_FRACTION = 0.01
# Sampling hundreds of threads takes milliseconds, so the interval is at least this many times a sample's CPU time.
_INTERVAL_PER_SAMPLING_TIME = 50
_CLOCK_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
# Fields of /proc/PID/stat, counted from the one after the command's name.
_STATE_FIELD = 0
_CPU_TIME_FIELDS = slice(11, 15)  # utime, stime, cutime, cstime
_THREAD_COUNT_FIELD = 17


class ProcessorSample(NamedTuple):
    """`cpu_seconds` is cumulative and includes reaped children. `runnable_count` is at most the number of cores."""

    cpu_seconds: float
    runnable_count: int


class Stopwatch:
    """Charges wall time while no thread is runnable, and otherwise the CPU time received for each core in demand.

    `proc_directory` is the sandbox's own /proc. Threads beyond the machine's cores earn no discount, since they would
    wait for each other on an idle machine too.
    """

    def __init__(self, proc_directory: str) -> None:
        self._proc_directory = proc_directory
        self._core_count = os.process_cpu_count() or 1
        self._interval_seconds = MIN_INTERVAL_SECONDS
        self._sample_time = time.monotonic()
        self._cpu_seconds = 0.0

    def take_elapsed_seconds(self) -> float:
        """Return the seconds to charge since the last nonzero result, or 0 if the next sample is not due yet."""
        wall_seconds = time.monotonic() - self._sample_time
        if wall_seconds < self._interval_seconds:
            return 0
        self._sample_time += wall_seconds

        sampling_start = time.thread_time()
        sample = sample_processors(self._proc_directory, self._core_count)
        sampling_seconds = time.thread_time() - sampling_start
        interval_seconds = _INTERVAL_PER_SAMPLING_TIME * sampling_seconds
        self._interval_seconds = min(max(interval_seconds, MIN_INTERVAL_SECONDS), MAX_INTERVAL_SECONDS / 2)

        received_seconds = sample.cpu_seconds - self._cpu_seconds
        self._cpu_seconds = sample.cpu_seconds
        wall_seconds = min(wall_seconds, MAX_INTERVAL_SECONDS)
        if not sample.runnable_count:
            return wall_seconds
        unloaded_seconds = received_seconds / sample.runnable_count
        return min(max(unloaded_seconds, MIN_CHARGED_FRACTION * wall_seconds), wall_seconds)


def sample_processors(proc_directory: str, core_count: int) -> ProcessorSample:
    """Read the CPU time of all processes in `proc_directory`, and count runnable threads up to `core_count`."""
    clock_ticks = 0
    runnable_count = 0
    for pid in filter(str.isdigit, _list_directory(proc_directory)):
        fields = _read_stat_fields(f"{proc_directory}/{pid}")
        if not fields:
            continue
        clock_ticks += sum(map(int, fields[_CPU_TIME_FIELDS]))
        if int(fields[_THREAD_COUNT_FIELD]) > 1:
            runnable_count += _count_runnable_threads(f"{proc_directory}/{pid}/task", core_count - runnable_count)
        elif _is_runnable(fields):
            runnable_count = min(runnable_count + 1, core_count)
    return ProcessorSample(clock_ticks / _CLOCK_TICKS_PER_SECOND, runnable_count)


def _count_runnable_threads(task_directory: str, max_count: int) -> int:
    runnable_count = 0
    for thread_id in _list_directory(task_directory):
        if runnable_count == max_count:
            break
        if _is_runnable(_read_stat_fields(f"{task_directory}/{thread_id}")):
            runnable_count += 1
    return runnable_count


def _is_runnable(stat_fields: list[bytes]) -> bool:
    return bool(stat_fields) and stat_fields[_STATE_FIELD] == b"R"


def _list_directory(path: str) -> list[str]:
    """List `path`, which is empty once its process has ended."""
    with suppress(OSError):
        return os.listdir(path)
    return []


def _read_stat_fields(directory: str) -> list[bytes]:
    """Read the fields after the command's name, which may hold any character. An ended process has none."""
    with suppress(OSError), open(f"{directory}/stat", "rb", buffering=0) as file:
        return file.read(4096).rpartition(b")")[2].split()
    return []
