"""A running bubblewrap sandbox: how its start is confirmed, and how it is ended."""

import asyncio
import os
import re
import signal
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress

from moot_harness.sandboxes.interface import NoSandbox, Spec
from moot_harness.sandboxes.running import START_TIME, Sandbox
from moot_runner.descriptors import kill_by_handle, memory_file, process_handle
from moot_schemas.text import one_line


class Wrapped(Sandbox):
    """`command` is given a source of descriptors, one for each bubblewrap to write its child's pid to, and a pipe
    on which the sandboxed shell says "started"."""

    def __init__(self, spec: Spec, command: Callable[[Callable[[], int], int], list[str]], inherit: list[int]) -> None:
        super().__init__(spec)
        self._first: int | None = None
        # Not a pipe: writing to a dead harness's pipe would kill bubblewrap, and leave its child waiting for ever.
        self._pids = memory_file()
        self._cleanup.callback(os.close, self._pids)
        with ExitStack() as ours:
            source, sink = os.pipe()
            self._notice = self._cleanup.enter_context(open(source, "rb"))
            ours.callback(os.close, sink)
            passed = [*inherit, sink]

            def report() -> int:
                passed.append(os.dup(self._pids))
                ours.callback(os.close, passed[-1])
                return passed[-1]

            arguments = command(report, sink)
            end = subprocess.PIPE if spec.terminal is None else spec.terminal
            # In a session of its own, Ctrl-C cannot reach it and be taken for the candidate's crash.
            self._process = subprocess.Popen(
                arguments, stdin=end, stdout=end, stderr=end, pass_fds=passed, env={}, start_new_session=True
            )
        self._ended = self._exit_of(self._pidfd(self._process.pid))

    async def started(self) -> None:
        process = self._process
        if process.stdin and process.stdout and process.stderr:
            await self._connect(process.stdin, process.stdout, process.stderr)
        notice, said = await self._reader(self._notice), b""
        with suppress(TimeoutError, asyncio.IncompleteReadError):
            async with asyncio.timeout(START_TIME):
                said = await notice.readuntil(b"started\n")
        if not said:
            self.kill()
            cause = (await self.pipes.stderr.read(2000)).decode(errors="replace") if process.stderr else ""
            raise NoSandbox(f"The sandbox did not start ({one_line(cause)}). Run `harness doctor`.")
        # Each pid is that of a namespace's first process, as the namespace around it knows it.
        pids = [int(pid) for pid in re.findall(rb'"child-pid": (\d+)', os.pread(self._pids, 4096, 0))]
        with suppress(ProcessLookupError):
            self._first = self._pidfd(pids[0])
        self._keep_watch("".join(f"/proc/{pid}/root" for pid in pids))

    def hand_streams_to(self, user: int) -> None:
        """Opening /dev/stderr by name, as scripts do, takes ownership of what it stands for."""
        pipes = filter(None, (self._process.stdin, self._process.stdout, self._process.stderr))
        for descriptor in [pipe.fileno() for pipe in pipes] if self._spec.terminal is None else [self._spec.terminal]:
            os.fchown(descriptor, user, user)

    async def wait(self) -> int:
        await self._ended.wait()
        return self._process.wait()

    def kill(self) -> None:
        """The death of a namespace's first process takes all the others with it."""
        with suppress(ProcessLookupError):
            if self._first is not None:
                kill_by_handle(self._first)
            elif self._process.returncode is None:
                os.killpg(self._process.pid, signal.SIGKILL)

    async def _vanish(self) -> None:
        await self.wait()
        if self._first is not None:
            await self._exit_of(self._first).wait()

    def _pidfd(self, pid: int) -> int:
        descriptor = process_handle(pid)
        self._cleanup.callback(os.close, descriptor)
        return descriptor

    def _exit_of(self, pidfd: int) -> asyncio.Event:
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def notice() -> None:
            loop.remove_reader(pidfd)
            ended.set()

        loop.add_reader(pidfd, notice)
        self._cleanup.callback(loop.remove_reader, pidfd)
        return ended
