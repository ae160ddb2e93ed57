"""A running sandbox of either kind: its pipes and its watchdog."""

import asyncio
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import IO

from moot_harness.sandboxes import usage
from moot_harness.sandboxes.interface import Breach, Pipes, Spec
from moot_harness.sandboxes.stopwatch import Stopwatch

WATCH_EVERY = 0.05
START_TIME = 60


class Sandbox(ABC):
    pipes: Pipes
    stopwatch: Stopwatch

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._breach: Breach | None = None
        self._root: str | None = None
        self._watchers: list[asyncio.Task[None]] = []
        self._cleanup = ExitStack()
        self._ended = asyncio.Event()

    @abstractmethod
    async def wait(self) -> int:
        """The command's exit status."""

    @abstractmethod
    def kill(self) -> None:
        """End the command and all that it started."""

    @abstractmethod
    async def _vanish(self) -> None:
        """After a kill, wait until no process is left."""

    def breach(self) -> Breach | None:
        """The limit that the sandbox has gone past, as of now."""
        if self._breach is None and self._root and not self._ended.is_set():
            self._breach = usage.breach(self._root, self._spec.limits)
        return self._breach

    async def close(self) -> None:
        with self._cleanup:
            for watcher in self._watchers:
                watcher.cancel()
            self.kill()
            await self._vanish()

    async def _connect(self, stdin: IO[bytes], stdout: IO[bytes], stderr: IO[bytes]) -> None:
        writer, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, stdin)
        self._cleanup.callback(lambda: None if writer.is_closing() else writer.abort())
        self.pipes = Pipes(writer, await self._reader(stdout), await self._reader(stderr))

    async def _reader(self, pipe: IO[bytes]) -> asyncio.StreamReader:
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, pipe)
        self._cleanup.callback(transport.close)
        return reader

    def _keep_watch(self, root: str) -> None:
        """`root` is a path to the sandbox's own root folder."""
        self._root = root
        self.stopwatch = Stopwatch(f"{root}/proc")
        self._watchers = [asyncio.create_task(watch()) for watch in (self._watch, self._watch_disk)]

    async def _watch(self) -> None:
        while not self.breach():
            await asyncio.sleep(WATCH_EVERY)
        self.kill()

    async def _watch_disk(self) -> None:
        """Walking a large folder is slow, so it gets at most a tenth of the time."""
        while mounts := [mount for mount in self._spec.mounts if mount.quota]:
            began = time.monotonic()
            for mount in mounts:
                found = await asyncio.to_thread(usage.overfull, mount)
                self._breach = self._breach or found
            await asyncio.sleep(max(10 * (time.monotonic() - began), 4 * WATCH_EVERY))
