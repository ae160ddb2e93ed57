"""Hosts a candidate that works on many cases at once, each free to ask the harness several times."""

import asyncio
import itertools
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from moot_runner.host import Entry, Wire, answer_frame, error_frame
from moot_runner.models import BlockingModels, Models
from moot_schemas.wire import Faulted, Kind, frame


class Together:
    """A plain function that takes `models` runs in `threads` threads."""

    def __init__(self, wire: Wire, entry: Entry, threads: int) -> None:
        self._wire, self._entry = wire, entry
        self._loop = asyncio.new_event_loop()
        self._pool = ThreadPoolExecutor(threads)
        self._numbers = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[bytes]] = {}
        self._running: dict[int, asyncio.Task[None]] = {}
        self._outgoing: list[bytes] = []

    def serve(self) -> None:
        self._loop.add_reader(self._wire.source, self._dispatch)
        self._wire.send(frame(Kind.READY))
        self._loop.run_forever()

    def _dispatch(self) -> None:
        for kind, case, exchange, payload in self._wire.receive():
            if kind == Kind.CASE:
                self._running[case] = self._loop.create_task(self._judge(case, payload))
            elif not (reply := self._waiting.pop(exchange)).cancelled():
                reply.set_result(payload) if kind == Kind.REPLY else reply.set_exception(Faulted.decode(payload))

    async def _judge(self, case: int, payload: bytes) -> None:
        function, is_async, takes_models = self._entry
        item, models = json.loads(payload), Models(partial(self._exchange, case))
        try:
            if is_async:
                # At once, so that the harness knows who was running should this end the process.
                self._wire.send(frame(Kind.START, case))
                self._wire.begin(case)
                result = await (function(item, models) if takes_models else function(item))
            else:
                result = await self._loop.run_in_executor(self._pool, self._in_thread, case, function, item, models)
            self._wire.end(case)
            self._send(answer_frame(case, result))
        except BaseException as error:
            self._send(error_frame(Kind.FAULT, case, self._wire.end(case) or error))
        del self._running[case]

    def _in_thread(self, case: int, function: Callable[..., Any], item: object, models: Models) -> object:
        self._wire.send(frame(Kind.START, case))
        self._wire.begin(case)
        try:
            return function(
                item, BlockingModels(models, lambda ask: asyncio.run_coroutine_threadsafe(ask, self._loop).result())
            )
        except StopIteration as error:  # a future cannot hold this one
            raise RuntimeError("the function raised StopIteration") from error

    def _exchange(self, case: int, payload: bytes) -> asyncio.Future[bytes]:
        number = next(self._numbers)
        self._waiting[number] = self._loop.create_future()
        self._send(frame(Kind.ASK, case, number, payload))
        return self._waiting[number]

    def _send(self, data: bytes) -> None:
        """One write for all that a pass of the loop has to say."""
        if not self._outgoing:
            self._loop.call_soon(self._flush)
        self._outgoing.append(data)

    def _flush(self) -> None:
        self._wire.send(b"".join(self._outgoing))
        self._outgoing.clear()
