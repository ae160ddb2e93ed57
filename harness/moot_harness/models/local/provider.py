"""Gathers the calls of many items, and hands them in batches to a model in a thread of its own."""

import asyncio
import atexit
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from moot_harness.bench.models import Model
from moot_harness.records.calls import Completion, Message, Request
from moot_schemas.errors import HarnessFault
from moot_schemas.text import one_line

if TYPE_CHECKING:
    from moot_harness.models.local.engine import Engine

_QUIET = 0.03  # a batch starts once no call has come for this long


class Local:
    def __init__(self, model: Model) -> None:
        self._model, self.concurrency = model, model.concurrency or 512
        self._thread, self._closed = ThreadPoolExecutor(1), threading.Event()
        self._engine: Engine | None = None
        self._waiting: list[tuple[Request, int, asyncio.Future[Completion]]] = []
        self._working: asyncio.Task[None] | None = None

    async def probe(self, *, labels: bool) -> Completion:
        completion = await self.complete(Request("probe", [Message("user", "Hello.")], max_tokens=1), 0)
        if completion.fault:
            raise HarnessFault(completion.text)
        return completion

    async def complete(self, request: Request, seed: int) -> Completion:
        reply: asyncio.Future[Completion] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, seed, reply))
        self._working = self._working or asyncio.create_task(self._work())
        return await reply

    async def close(self) -> None:
        self._closed.set()
        if self._working:
            await asyncio.wait([self._working])
        self._thread.shutdown()
        if self._engine:  # so that the next model has its memory
            self._engine = None
            gc.collect()

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            count = 0
            while count < (count := len(self._waiting)):
                await asyncio.sleep(_QUIET)
            batch, self._waiting = self._waiting, []
            try:
                await loop.run_in_executor(self._thread, self._run, loop, batch)
            except Exception as error:
                fault = (
                    error if isinstance(error, HarnessFault) else HarnessFault(one_line(str(error) or repr(error), 300))
                )
                for *_, reply in batch:
                    if not reply.done():
                        reply.set_exception(fault)
        self._working = None

    def _run(
        self, loop: asyncio.AbstractEventLoop, batch: list[tuple[Request, int, asyncio.Future[Completion]]]
    ) -> None:
        def settle(reply: asyncio.Future[Completion], completion: Completion) -> None:
            if not reply.done():
                reply.set_result(completion)

        if self._engine is None:
            try:
                from moot_harness.models.local.engine import Engine
            except ImportError as error:
                raise HarnessFault(f"It needs {error.name}. In Moot's folder, run: pip install '.[local]'") from None
            atexit.unregister(gc.freeze)  # after a command's quick exit, triton prints a page about leaks
            self._engine = Engine(self._model)
        calls = [(request, seed) for request, seed, _ in batch]
        for place, completion in self._engine.answer(
            calls, lambda place: self._closed.is_set() or batch[place][2].done()
        ):
            loop.call_soon_threadsafe(settle, batch[place][2], completion)
