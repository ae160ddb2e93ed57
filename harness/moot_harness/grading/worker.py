"""What runs on a Dask worker: shards of cases, on the same path as at home. It has no label, key or ledger.

The harness calls `call`, and the worker never calls back: a model call waits here until the harness collects it.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from moot_harness.bench.settings import Settings
from moot_harness.grading import execute
from moot_harness.grading.job import Asker, Case, Clock, Job
from moot_harness.records.artifacts import ArtifactStore, Upload
from moot_harness.records.events import Artifact, Outcome
from moot_harness.sandboxes.choosing import Sandboxes, working_sandboxes
from moot_schemas import __version__
from moot_schemas.errors import HarnessFault, MootError, explain
from moot_schemas.tasks import shaped
from moot_schemas.wire import Faulted

POLL = 1
LEASE = 60  # seconds without a word from the harness, after which a shard is dropped


class Order(NamedTuple):
    """All of a job but its cases. `settings` has no model, and `hidden` is a folder to keep out of sandboxes."""

    settings: Settings
    hidden: Path
    artifact: Artifact
    shape: tuple[Any, ...]
    seed: int
    serves_sdks: bool
    rules_version: int
    token_limits: Mapping[str, int]


class News(NamedTuple):
    """Each of `asks` is its number, that of the attempt at the case, the case's, and the request."""

    outcomes: list[Outcome]
    asks: list[tuple[int, int, int, bytes]]
    seconds: float
    log: str | None  # once the shard is done


class _Shard:
    def __init__(self, order: Order, sandboxes: Sandboxes, folder: Path, cases: list[Case], spent: float) -> None:
        self._outcomes, self._asks = list[Outcome](), list[tuple[int, int, int, bytes]]()
        self._numbers, self._news, self._clock, self._told = itertools.count(), asyncio.Event(), Clock(spent), spent
        self.replies: dict[int, asyncio.Future[bytes]] = {}
        self.heard = time.monotonic()
        parts = (sandboxes, folder, order.artifact.entry, shaped(*order.shape), order.settings.candidate, order.seed)
        job = Job(
            *parts,
            self._asker,
            serves_sdks=order.serves_sdks,
            rules_version=order.rules_version,
            token_limits=order.token_limits,
            lanes=1,
            cores=1,
        )
        self.task = asyncio.create_task(execute.execute(job, [iter(cases)], self._record, self._clock, is_shard=True))
        self.task.add_done_callback(lambda _: self._news.set())

    def _record(self, outcomes: list[Outcome]) -> None:
        self._outcomes += outcomes  # they go with the next news, so that they travel many at a time

    def _asker(self, case: Case) -> Asker:
        attempt = next(self._numbers)

        async def ask(request: bytes) -> bytes:
            self.replies[number := next(self._numbers)] = asyncio.get_running_loop().create_future()
            self._asks.append((number, attempt, case.number, request))
            self._news.set()
            return await self.replies[number]

        return ask

    async def collect(self, spent: float) -> News:
        """`spent` is the candidate's time on all shards, as far as the harness has heard."""
        self._clock.spent, self._told = self._clock.spent + spent - self._told, spent
        with suppress(TimeoutError):
            async with asyncio.timeout(POLL):
                await self._news.wait()
        self._news.clear()
        news = News(self._outcomes, self._asks, self._clock.spent - self._told, None)
        self._outcomes, self._asks, self._told, self.heard = [], [], self._clock.spent, time.monotonic()
        return news._replace(log=self.task.result()) if self.task.done() else news


class Host:
    """One for each worker. Its artifacts are kept in the worker's own folder, and go with it."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._store = folder, ArtifactStore(folder)
        self._sandboxes: dict[bytes, Sandboxes] = {}
        self._uploads: dict[str, Upload] = {}
        self._shards: dict[str, _Shard] = {}
        self._sweeper = asyncio.create_task(self._sweep())
        # Dask would log a line for each call.
        logging.getLogger("distributed.worker").addFilter(lambda line: "out-of-band" not in str(line.msg))

    async def describe(self, order: Order) -> tuple[str, str, list[str], bool]:
        """The versions of Moot and of the candidates' Python, its packages, and whether the artifact is here."""
        python = (await self._sandboxes_for(order)).python
        return __version__, python.version, python.packages_now(), self._store.path(order.artifact).exists()

    async def receive(self, order: Order, name: str, part: bytes) -> None:
        upload = self._uploads[name] = self._uploads.get(name) or Upload(self._folder, order.settings.candidate)
        await asyncio.to_thread(upload.feed, part)
        if upload.complete:
            kept = await asyncio.to_thread(self._store.keep, self._uploads.pop(name), lambda folder: None)
            upload.discard()
            if kept.digest != order.artifact.digest:
                raise HarnessFault("The candidate's files changed on their way to the worker.")

    async def start(self, order: Order, name: str, cases: list[Case], spent: float) -> None:
        self._shards[name] = _Shard(
            order, await self._sandboxes_for(order), self._store.path(order.artifact), cases, spent
        )

    async def collect(self, name: str, spent: float) -> News:
        return await self._shard(name).collect(spent)

    async def deliver(self, name: str, replies: list[tuple[int, bool, bytes]]) -> None:
        for number, granted, content in replies:
            if not (reply := self._shard(name).replies.pop(number)).done():
                reply.set_result(content) if granted else reply.set_exception(Faulted.decode(content))

    async def drop(self, name: str) -> None:
        if shard := self._shards.pop(name, None):
            shard.task.cancel()

    def _shard(self, name: str) -> _Shard:
        if name not in self._shards:
            raise HarnessFault("The worker has dropped its shard.")
        return self._shards[name]

    async def _sandboxes_for(self, order: Order) -> Sandboxes:
        settings = order.settings
        kind = msgspec.json.encode(
            [settings.sandbox, settings.image, settings.python, settings.candidate, str(order.hidden)]
        )
        if kind not in self._sandboxes:
            self._sandboxes[kind] = await working_sandboxes(settings, order.hidden)
        return self._sandboxes[kind]

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(POLL)
            for name in [name for name, shard in self._shards.items() if time.monotonic() - shard.heard > LEASE]:
                await self.drop(name)


async def call(method: str, *arguments: Any, dask_worker: Any) -> Any:
    """An error is returned. Raised, it would have Dask write the arguments, which hold hidden items, to its log."""
    try:
        if "moot" not in dask_worker.extensions:
            dask_worker.extensions["moot"] = Host(Path(dask_worker.local_directory, "moot"))
        return await getattr(dask_worker.extensions["moot"], method)(*arguments)
    except (MootError, OSError) as error:
        return HarnessFault(str(explain(error)))
    except Exception as error:
        return HarnessFault(repr(error))
