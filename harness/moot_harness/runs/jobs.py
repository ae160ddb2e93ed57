"""A run's compute jobs: a queue of commands, each run on the workspace in a sandbox of its own."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from moot_harness.grading.grader import Grader
from moot_harness.records import events as ev
from moot_harness.runs.journal import Journal
from moot_harness.runs.state import LOST, JobState
from moot_harness.sandboxes.furnishing import data_mounts
from moot_harness.sandboxes.interface import Mount, Spec
from moot_harness.sandboxes.python import RUNNER_MOUNTS
from moot_schemas.api import JobOutput, JobStatus
from moot_schemas.errors import MootError, Refused, explain
from moot_schemas.places import JOB_VARIABLE
from moot_schemas.text import one_line
from moot_schemas.units import show_duration, show_size

MAX_JOBS, MAX_WAITING = 2_000, 50
LONGEST_WAIT = 3
_PIECE = 2**18
_START = '''cd "$0" || exit
command -v "$1" >/dev/null || { echo "There is no program $1. For a shell's line, use: sh -c LINE" >&2; exit 127; }
exec nice "$@"'''
_STREAMS = ("out", "err")


class Jobs:
    """They take no turn in the journal, so that no choice waits behind one."""

    def __init__(self, journal: Journal, grader: Grader, mounts: Sequence[Mount], seed: int) -> None:
        self._journal, self._grader, self._mounts, self._seed = journal, grader, mounts, seed
        self._limits, self._jobs = grader.settings.compute, journal.state.jobs
        self._slots, self._naming = asyncio.Semaphore(self._limits.at_once), asyncio.Lock()
        self._tasks: list[asyncio.Task[None]] = []
        self._cancelled: set[str] = set()

    async def add(self, key: str, command: list[str], folder: str, limit: float | None) -> JobStatus:
        async with self._naming:
            if not (known := [name for name, job in self._jobs.items() if job.queued.key == key]):
                self._refuse_if_unfit(command, folder, limit)
                known = [f"job-{len(self._jobs) + 1:04}"]
                await self._journal.record(
                    ev.JobQueued(time.time(), key, known[0], command, folder, limit or self._limits.time)
                )
                self._tasks.append(asyncio.create_task(self._see_through(self._jobs[known[0]])))
        return self._journal.state.job_status(known[0])

    def cancel(self, name: str) -> None:
        self._journal.state.job_status(name)
        self._cancelled.add(name)
        self._journal.wake()

    async def output(self, name: str, offsets: tuple[int, int]) -> JobOutput:
        """What the job has printed past the offsets, as soon as there is any or it has ended."""

        def pieces() -> list[bytes]:
            return [_read(self._log(name, stream), at) for stream, at in zip(_STREAMS, offsets, strict=True)]

        state = self._journal.state
        before = state.job_status(name)["state"]
        await self._journal.until(
            lambda: self._jobs[name].ended or state.job_status(name)["state"] != before or any(pieces()), LONGEST_WAIT
        )
        out, err = (piece.decode("latin-1") for piece in pieces())
        return JobOutput(**state.job_status(name), out=out, err=err)

    async def stop(self) -> None:
        """Call it once the run has ended. When it returns, no job can touch the workspace."""
        async with self._naming:
            await asyncio.gather(*self._tasks)
        for name, job in self._jobs.items():
            if not job.ended:  # the harness died while it was open
                await self._journal.record(ev.JobEnded(time.time(), name, None, LOST))

    async def abandon(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _refuse_if_unfit(self, command: list[str], folder: str, limit: float | None) -> None:
        if not self._mounts:
            raise Refused("Compute jobs are for a sandboxed run, as of `harness run`. Here, run the command yourself.")
        if not self._journal.time_left:
            raise Refused("Too late: the run is closed.")
        if not command or "\0" in "".join([*command, folder]):
            raise Refused("A job needs a command, with no null character.")
        if limit is not None and not 0 < limit <= self._limits.time:
            raise Refused(f"A job may take up to {show_duration(self._limits.time)}.")
        if len(self._jobs) >= MAX_JOBS or sum(not job.ended for job in self._jobs.values()) >= MAX_WAITING:
            raise Refused(f"A run may have {MAX_JOBS:,} jobs, and {MAX_WAITING} unfinished at once.")

    async def _see_through(self, job: JobState) -> None:
        name, status, problem = job.queued.job, None, None
        working = asyncio.create_task(self._in_turn(job))
        working.add_done_callback(lambda _: self._journal.wake())
        try:
            await self._journal.until(lambda: working.done() or self._journal.ending or name in self._cancelled)
        finally:
            working.cancel()
            await asyncio.wait([working])
        try:
            status, problem = working.result()
        except asyncio.CancelledError:
            closed = "was stopped at the close" if job.started else "never started, since the run closed"
            problem = "was cancelled" if name in self._cancelled else closed
        except (MootError, OSError) as error:
            problem = f"could not be run: {one_line(str(explain(error)), 300)}"
        await self._journal.record(ev.JobEnded(time.time(), name, status, problem))

    async def _in_turn(self, job: JobState) -> tuple[int | None, str | None]:
        async with self._slots:
            if not self._journal.time_left:
                raise asyncio.CancelledError
            await self._journal.record(ev.JobStarted(time.time(), job.queued.job))
            return await self._run(job.queued)

    async def _run(self, job: ev.JobQueued) -> tuple[int | None, str | None]:
        # At a low priority, so that `runner` and the harness stay quick while it fills every core.
        command = ["/bin/sh", "-c", _START, job.folder, *job.command]
        mounts, env = (
            [*self._mounts, *RUNNER_MOUNTS, *data_mounts(self._limits)],
            {"MOOT_SEED": str(self._seed), "PYTHONUNBUFFERED": "1", JOB_VARIABLE: job.job},
        )
        spec = Spec(command, self._limits, mounts, "/workspace", env, gpus=self._limits.gpus)
        async with self._grader.sandboxes.start(spec) as sandbox:
            sandbox.pipes.stdin.close()
            streams = zip(_STREAMS, (sandbox.pipes.stdout, sandbox.pipes.stderr), strict=True)
            relays = [asyncio.create_task(self._keep(self._log(job.job, name), each)) for name, each in streams]
            try:
                async with asyncio.timeout(job.limit):
                    status = await sandbox.wait()
            except TimeoutError:
                return None, f"went past its limit of {show_duration(job.limit)}"
            finally:
                sandbox.kill()
                await asyncio.gather(*relays)
            return (None, breach.description) if (breach := sandbox.breach()) else (status, None)

    async def _keep(self, path: Path, stream: asyncio.StreamReader) -> None:
        room = self._limits.output
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb", buffering=0) as file:
            while data := await stream.read(_PIECE):
                if room >= 0:
                    dropped = f"\n[The rest, past {show_size(self._limits.output)}, is dropped.]\n" * (len(data) > room)
                    with suppress(OSError):
                        await asyncio.to_thread(file.write, data[:room] + dropped.encode())
                    self._journal.wake()
                room -= len(data)

    def _log(self, name: str, stream: str) -> Path:
        return self._grader.bench.run_folder(self._journal.state.id) / "jobs" / f"{name}.{stream}"


def _read(path: Path, offset: int) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        return file.read(_PIECE)
    return b""
