"""A running Docker sandbox. The harness holds a socket to its first process, which ends when that closes."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from moot_harness.sandboxes.interface import NoSandbox, Spec
from moot_harness.sandboxes.running import START_TIME, Sandbox
from moot_schemas.places import SOCKET, socket_address
from moot_schemas.text import one_line


class Container(Sandbox):
    """It listens in `folder`. `remove` has the engine take the container away, and blocks until it has."""

    def __init__(self, spec: Spec, folder: Path, remove: Callable[[], None]) -> None:
        super().__init__(spec)
        self._remove, self._status = remove, 128 + signal.SIGKILL
        self._line: socket.socket | None = None
        self._held = self._cleanup.enter_context(ExitStack())
        self._listener = self._cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self._listener.setblocking(False)
        with socket_address(folder) as address:
            self._listener.bind(address)
        (folder / SOCKET).chmod(0o666)
        self._listener.listen()

    async def started(self, user: int, is_running: Callable[[], bool]) -> None:
        said = b"it took too long"
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(START_TIME):
                while not await _readable(self._listener, 1):
                    if not await asyncio.to_thread(is_running):
                        raise NoSandbox("The sandbox did not start (its Python ended at once). Run `harness doctor`.")
                self._line = line = self._held.enter_context(self._listener.accept()[0])
                self._listener.close()
                line.setblocking(False)
                with ExitStack() as theirs:
                    streams = await self._pipes(theirs) if self._spec.terminal is None else [self._spec.terminal] * 3
                    for stream in streams:
                        os.fchown(stream, user, -1)  # opening /dev/stderr by name, as scripts do, takes owning it
                    socket.send_fds(line, [b"."], streams)
                await _readable(line, None)
                said, roots, _, _ = socket.recv_fds(line, 2000, 1)
                for root in roots:
                    os.set_inheritable(root, False)
                    self._held.callback(os.close, root)
                    self._keep_watch(f"/proc/self/fd/{root}")
                    self._listening = asyncio.create_task(self._hear_the_end(line))
                    return
        raise NoSandbox(f"The sandbox did not start ({one_line(said.decode(errors='replace'))}). Run `harness doctor`.")

    async def wait(self) -> int:
        await self._ended.wait()
        return self._status

    def kill(self) -> None:
        if self._line:
            with suppress(OSError):
                self._line.shutdown(socket.SHUT_WR)

    async def _vanish(self) -> None:
        if self._root:
            await asyncio.wait([self._listening], timeout=1)
            self._listening.cancel()
            await asyncio.wait([self._listening])
        self._ended.set()
        self._held.close()
        await asyncio.to_thread(self._remove)

    async def _pipes(self, theirs: ExitStack) -> list[int]:
        (given, stdin), (stdout, said), (stderr, complained) = os.pipe(), os.pipe(), os.pipe()
        for end in (given, said, complained):
            theirs.callback(os.close, end)
        await self._connect(open(stdin, "wb", 0), open(stdout, "rb", 0), open(stderr, "rb", 0))  # noqa: SIM115
        return [given, said, complained]

    async def _hear_the_end(self, line: socket.socket) -> None:
        with suppress(ConnectionError, ValueError):
            [self._status] = await asyncio.get_running_loop().sock_recv(line, 1)
        self._ended.set()


async def _readable(end: socket.socket, patience: float | None) -> bool:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(end, ready.set)
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(ready.wait(), patience)
    finally:
        loop.remove_reader(end)
    return ready.is_set()
