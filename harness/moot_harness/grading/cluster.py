"""Executes a job on Dask workers: deals out shards, answers their model calls, and survives a worker's death."""

import asyncio
import itertools
import math
import os
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from moot_harness.grading import worker
from moot_harness.grading.host import LOG_KEPT
from moot_harness.grading.job import Asker, Case, Clock, Job
from moot_harness.grading.recording import Sink
from moot_harness.grading.worker import News, Order
from moot_harness.together import first_error
from moot_runner.packer import pack_stored
from moot_schemas import __version__
from moot_schemas.errors import HarnessFault
from moot_schemas.text import one_line, some
from moot_schemas.wire import Faulted

FEWEST_CASES, MOST_CASES, MOST_BYTES = 8, 10_000, 2**24
PATIENCE = 60  # seconds for which there may be no fit worker
REST = 10  # seconds before a worker that failed is tried again


class Lost(Exception):
    """A worker failed or went away. That says nothing about the candidate."""


class Cluster:
    """A worker holds as many sandboxes at once as it has threads, for all jobs together."""

    def __init__(self, address: str, note: Callable[[str], None]) -> None:
        self._address, self.note = address, note
        self._client: Any = None
        self._connecting = asyncio.Lock()
        self.slots: dict[str, asyncio.Semaphore] = {}
        self.sending = defaultdict[tuple[str, str], asyncio.Lock](asyncio.Lock)

    async def workers(self) -> dict[str, int]:
        """The threads of each, by its address."""
        try:
            from distributed import Client
        except ImportError:
            raise HarnessFault(
                "A `scheduler` needs Dask. Install Moot with its extra: pip install '.[cluster]'"
            ) from None
        try:
            async with self._connecting, asyncio.timeout(PATIENCE):
                if not self._client or self._client.status == "closed":
                    self._client = await Client(self._address, asynchronous=True, set_as_default=False, timeout=10)
                found: dict[str, int] = await self._client.nthreads()
        except Exception as error:  # Dask has no common base for a failed connection
            raise HarnessFault(f"The scheduler {self._address} does not answer: {one_line(repr(error), 200)}") from None
        self.slots = {name: self.slots.get(name) or asyncio.Semaphore(threads) for name, threads in found.items()}
        return found

    async def call(self, address: str, method: str, *arguments: Any) -> Any:
        try:
            answer = (await self._client.run(worker.call, method, *arguments, workers=[address]))[address]
        except Exception as error:
            raise Lost(one_line(repr(error), 200)) from None
        if isinstance(answer, HarnessFault):
            raise Lost(str(answer))
        return answer

    async def execute(
        self, job: Job, order: Order, waves: Sequence[Sequence[int]], present: Callable[[int], Case], record: Sink
    ) -> str:
        """As `execute.execute`. A shard holds cases of one wave only."""
        with first_error():
            async with asyncio.TaskGroup() as tasks:
                return await _Spread(self, job, order, waves, present, record, tasks).oversee()

    async def close(self) -> None:
        if self._client:
            await self._client.close()


class _Spread:
    def __init__(
        self,
        cluster: Cluster,
        job: Job,
        order: Order,
        waves: Sequence[Sequence[int]],
        present: Callable[[int], Case],
        record: Sink,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._cluster, self._job, self._order, self._present, self._record = cluster, job, order, present, record
        self._tasks, self._waves = tasks, deque(deque(wave) for wave in waves if wave)
        self._left, self._log = sum(map(len, waves)), ""
        self._clock, self._setbacks, self._packages = Clock(), 0, job.sandboxes.python.packages_now()
        self._lanes: dict[tuple[str, int], asyncio.Task[None]] = {}
        self._working: set[tuple[str, int]] = set()
        self._failed: dict[str, tuple[float, str]] = {}
        self._progressed, self._done = time.monotonic(), asyncio.Event()

    async def oversee(self) -> str:
        """Keeps a lane going for each thread of each worker that is there."""
        while self._left or any(not lane.done() for lane in self._lanes.values()):
            workers, now = await self._cluster.workers(), time.monotonic()
            for place, lane in self._lanes.items():
                if place[0] not in workers or not (self._left or place in self._working):
                    lane.cancel()
            self._lanes = {place: lane for place, lane in self._lanes.items() if not lane.done()}
            for address in (each for each in workers if self._waves and now > self._failed.get(each, (0,))[0]):
                for place in {(address, thread) for thread in range(workers[address])} - self._lanes.keys():
                    self._lanes[place] = self._tasks.create_task(self._lane(place, self._cluster.slots[address]))
            if workers.keys() - self._failed.keys() and self._setbacks < 10 + 2 * sum(workers.values()):
                self._progressed = now
            elif now - self._progressed > PATIENCE:
                causes = " ".join(f"{address}: {cause}" for address, (_, cause) in [*self._failed.items()][-3:])
                raise HarnessFault(f"The cluster has no worker that can grade. {causes}".strip())
            with suppress(TimeoutError):
                async with asyncio.timeout(0.5):
                    await self._done.wait()
            self._done.clear()
        return self._log

    async def _lane(self, place: tuple[str, int], slots: asyncio.Semaphore) -> None:
        address, _ = place
        try:
            await self._prepare(address)
            while self._waves:
                async with slots:
                    if cases := self._take():
                        self._working.add(place)
                        await self._shard(address, cases)
                        self._working.discard(place)
        except Lost as loss:
            if address not in self._failed:
                self._cluster.note(f"The worker {address} failed, and others take its cases: {loss}")
            self._failed[address] = (time.monotonic() + REST, str(loss))
        finally:
            self._working.discard(place)
            if not self._left:
                self._done.set()

    async def _prepare(self, address: str) -> None:
        """A worker that lacked a package would turn our fault into the candidate's."""
        order, ours = self._order, self._job.sandboxes.python
        async with self._cluster.sending[address, order.artifact.digest]:
            moot, python, packages, has_it = await self._cluster.call(address, "describe", order)
            if (moot, python.split(".")[:2]) != (__version__, ours.version.split(".")[:2]):
                raise Lost(f"It has Moot {moot} and Python {python}, not {__version__} and {ours.version}.")
            if lacking := sorted({*self._packages} - {*packages}):
                raise Lost(f"Its Python for candidates lacks {some(lacking)}.")
            name, parts = os.urandom(16).hex(), pack_stored(self._job.folder)
            while not has_it and (part := await asyncio.to_thread(lambda: b"".join(itertools.islice(parts, 16)))):
                await self._cluster.call(address, "receive", order, name, part)

    def _take(self) -> list[Case]:
        """Large shards first and small ones last: few sandboxes start, and the lanes end together."""
        cases, size = list[Case](), 0
        share = math.ceil(sum(map(len, self._waves)) / (2 * max(len(self._lanes), 1)))
        most = min(max(share, FEWEST_CASES), MOST_CASES)
        while self._waves and self._waves[0] and len(cases) < most and size < MOST_BYTES:
            cases.append(self._present(self._waves[0].popleft()))
            size += len(cases[-1].payload)
        if self._waves and not self._waves[0]:
            self._waves.popleft()
        return cases

    async def _shard(self, address: str, cases: list[Case]) -> None:
        name, left = os.urandom(16).hex(), {case.number: case for case in cases}
        call, clock = self._cluster.call, self._clock
        given, askers, replies = dict(left), dict[int, Asker](), asyncio.Queue[tuple[int, bool, bytes]]()

        async def answer(number: int, reply: Awaitable[bytes] | bytes) -> None:
            try:
                replies.put_nowait((number, True, reply if isinstance(reply, bytes) else await reply))
            except Faulted as denial:
                replies.put_nowait((number, False, denial.encode()))

        async def deliver() -> None:
            while batch := [await replies.get(), *(replies.get_nowait() for _ in range(replies.qsize()))]:
                await call(address, "deliver", name, batch)

        delivering, unproved = asyncio.create_task(deliver()), 0.0
        try:
            await call(address, "start", self._order, name, cases, clock.spent)
            news = News([], [], 0, None)
            while news.log is None:
                if delivering.done():
                    delivering.result()
                news = await call(address, "collect", name, clock.spent)
                clock.spent, unproved = clock.spent + news.seconds, 0 if news.outcomes else unproved + news.seconds
                for number, attempt, case, request in news.asks:
                    asker = askers[attempt] = askers.get(attempt) or self._job.asker_for(given[case])
                    self._tasks.create_task(answer(number, asker(request)))  # paid for, so it outlives the shard
                if fresh := [each for each in news.outcomes if left.pop(each.case, None)]:
                    self._left, self._setbacks = self._left - len(fresh), 0
                    self._failed.pop(address, None)
                    self._record(fresh)
            self._log = (self._log + news.log)[-LOG_KEPT:]
        finally:
            delivering.cancel()
            self._waves += [deque(left)] * bool(left)
            self._setbacks += bool(left)
            clock.spent -= unproved * bool(left)  # that work will be done again
            with suppress(Lost, TimeoutError):
                async with asyncio.timeout(1):
                    await call(address, "drop", name)
            await asyncio.gather(delivering, return_exceptions=True)
