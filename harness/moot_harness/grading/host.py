"""The harness's end of the wire to one sandbox. Whatever comes over it is checked, never trusted."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress

from moot_harness.grading.job import Job
from moot_harness.sandboxes.running import Sandbox
from moot_schemas.errors import HarnessFault
from moot_schemas.text import one_line
from moot_schemas.units import show_duration, show_size
from moot_schemas.wire import Decoder, Fault, Faulted, Frame, Kind, OversizedFrame

TICK = 0.05
LOG_KEPT = 16_000
_GREETING_TIME = 120


class Stopped(Faulted):
    """The sandbox cannot go on."""


class Host:
    def __init__(self, job: Job, sandbox: Sandbox) -> None:
        self._job, self._sandbox = job, sandbox
        self._decoder = Decoder()
        self._log, self._outgoing = b"", bytearray()
        self._printed = 0
        self.load_seconds = 0.0

    @property
    def log(self) -> str:
        return self._log.decode(errors="replace")

    async def load(self) -> None:
        """Wait for the entry point. Until the host has said hello, a failure is ours."""
        greeted = False
        try:
            while self.load_seconds < (self._job.limits.load_time if greeted else _GREETING_TIME):
                for kind, _, _, payload in await self.receive():
                    if kind == Kind.READY:
                        return self.check()
                    if kind == Kind.UNFIT:
                        self.check()
                        raise Stopped(Fault.CRASH, Faulted.decode(payload[:LOG_KEPT]).reason)
                    if not greeted:
                        greeted = True
                        self.load_seconds = 0.0
                self.load_seconds += self.tick()
            raise Stopped(Fault.TIMEOUT, f"Loading took over {show_duration(self._job.limits.load_time)}.")
        except Stopped as stop:
            if greeted:
                raise
            raise HarnessFault(f"Moot did not start in the sandbox: {stop.reason} {one_line(self.log)}") from None

    async def receive(self) -> Iterable[Frame]:
        """The frames that arrive within a tick."""
        try:
            async with asyncio.timeout(TICK):
                data = await self._sandbox.pipes.stdout.read(2**18)
        except TimeoutError:
            return []
        if not data:
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    status = await self._sandbox.wait()
                self.check()
                raise Stopped(Fault.CRASH, f"The candidate's process ended with status {status}.")
            raise Stopped(Fault.CRASH, "The candidate closed its wire to the harness.")
        return self._frames(data)

    def _frames(self, data: bytes) -> Iterator[Frame]:
        """Answers that came before a spoilt frame are heard first, or their cases would be blamed for it."""
        try:
            yield from self._decoder.feed(data)
        except OversizedFrame as spoilt:
            yield from spoilt.before
            raise Stopped(Fault.OUTPUT, "The candidate sent a message past the wire's limit.") from None

    def send(self, data: bytes) -> None:
        """One write for all that a pass of the loop has to say."""
        if not self._outgoing:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outgoing += data

    def _flush(self) -> None:
        data, self._outgoing = self._outgoing, bytearray()
        if data and not self._sandbox.pipes.stdin.is_closing():
            self._sandbox.pipes.stdin.write(data)

    def unsent(self) -> int:
        return self._sandbox.pipes.stdin.get_write_buffer_size()

    def tick(self) -> float:
        """Return the seconds to charge since the last tick, or 0 if none is due."""
        return self._sandbox.stopwatch.take_elapsed_seconds()

    def check(self) -> None:
        """Stop if the sandbox is past a limit; otherwise what follows may print afresh."""
        if self._printed > self._job.limits.output:
            raise Stopped(Fault.OUTPUT, f"The candidate printed more than {show_size(self._job.limits.output)}.")
        if breach := self._sandbox.breach():
            raise Stopped(breach.fault, f"The candidate {breach.description}.")
        self._printed = 0

    async def keep_log(self) -> None:
        while data := await self._sandbox.pipes.stderr.read(2**18):
            self._log = (self._log + data)[-LOG_KEPT:]
            self._printed += len(data)
            if self._printed > self._job.limits.output:
                self._sandbox.kill()


@asynccontextmanager
async def hosting(job: Job) -> AsyncIterator[Host]:
    """A fresh sandbox for the job's candidate. Its log is whole once the block has ended."""
    async with job.sandboxes.start(job.spec()) as sandbox:
        host = Host(job, sandbox)
        logging = asyncio.create_task(host.keep_log())
        try:
            yield host
        finally:
            sandbox.kill()
            await logging
