"""Lets a candidate's own OpenAI or Anthropic client reach the harness, with each call put down to its item."""

import asyncio
import itertools
import json
import os
import re
import socket
import threading
from collections import deque
from contextlib import closing, suppress
from contextvars import ContextVar
from typing import Any

from moot_runner.host import Wire
from moot_schemas.wire import MAX_PAYLOAD, MODEL_PORT, Fault, Faulted, Frame, Kind, frame

_FIRST_EXCHANGE = 2**31  # above those of `models.ask`
_case: ContextVar[int | None] = ContextVar("case", default=None)
_NO_ITEM = (
    "Moot cannot tell which item this call is for. Call the model while an item is being judged, "
    "and from that item's own thread or task."
)


class SharedWire(Wire):
    """A thread reads the wire, since the candidate may be blocked on a reply. The host's frames are queued."""

    def __init__(self) -> None:
        super().__init__()
        self._pipe, self.source = self.source, os.eventfd(0)
        self._frames: deque[Frame] = deque()
        self._numbers = itertools.count(_FIRST_EXCHANGE)
        self._waiting: dict[int, asyncio.Future[bytes]] = {}
        self._running: dict[int, Faulted | None] = {}
        self._callers: dict[int, int | None] = {}
        self._note_callers()
        listener = socket.create_server(("127.0.0.1", MODEL_PORT), backlog=1024)
        threading.Thread(target=asyncio.run, args=[self._serve(listener)], daemon=True).start()

    def receive(self) -> list[Frame]:
        os.eventfd_read(self.source)
        return [self._frames.popleft() for _ in range(len(self._frames))]

    def begin(self, case: int) -> None:
        _case.set(case)
        self._running[case] = None

    def end(self, case: int) -> Faulted | None:
        return self._running.pop(case, None)

    def _note_callers(self) -> None:
        """No connection is kept alive, so each call connects anew, in the thread or task of its item."""
        connect = socket.socket.connect

        def noting(client: socket.socket, address: Any) -> None:
            if client.family == socket.AF_INET and address[1] == MODEL_PORT:
                if not client.getsockname()[1]:
                    client.bind(("127.0.0.1", 0))
                self._callers[client.getsockname()[1]] = _case.get()
            connect(client, address)

        socket.socket.connect = noting  # type: ignore[method-assign,assignment]

    async def _serve(self, listener: socket.socket) -> None:
        asyncio.get_running_loop().add_reader(self._pipe, self._sort_frames)
        await (await asyncio.start_server(self._answer, sock=listener, backlog=1024)).serve_forever()

    def _sort_frames(self) -> None:
        for each in self._read(self._pipe):
            kind, _, exchange, payload = each
            if reply := self._waiting.pop(exchange, None):
                reply.set_result(payload) if kind == Kind.REPLY else reply.set_exception(Faulted.decode(payload))
            else:
                self._frames.append(each)
        if self._frames:
            os.eventfd_write(self.source, 1)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError):
            head = await reader.readuntil(b"\r\n\r\n")
            size = int(found[1]) if (found := re.search(rb"(?im)^content-length: *(\d{1,12})", head)) else 0
            # With one item in progress, a call from a thread or a process that it started is its own too.
            running = list(self._running)
            case = self._callers.pop(writer.get_extra_info("peername")[1], None) or (len(running) == 1 and running[0])
            try:
                if size > MAX_PAYLOAD - 1000:
                    raise Faulted(Fault.TOO_LONG, "The request is past the limit of 16 MiB.")
                request = (
                    b"/" + head.partition(b" /")[2].partition(b" ")[0][:500] + b"\n" + await reader.readexactly(size)
                )
                status, (kind, _, body) = 200, (await self._exchange(case, request)).partition(b"\n")
            except Faulted as denial:
                if case in self._running:
                    self._running[case] = denial
                error = {"type": "error", "error": {"type": "invalid_request_error", "message": denial.reason}}
                status, kind, body = 400, b"application/json", json.dumps(error).encode()
            headers = b"Content-Type: %s\r\nContent-Length: %d\r\nConnection: close" % (kind, len(body))
            writer.write(b"HTTP/1.1 %d \r\n%s\r\n\r\n%s" % (status, headers, body))
            await writer.drain()

    def _exchange(self, case: int, request: bytes) -> asyncio.Future[bytes]:
        if case not in self._running:
            raise Faulted(Fault.REJECTED, _NO_ITEM)
        self._running[case], number = None, next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self.send(frame(Kind.ASK, case, number, request))
        return self._waiting[number]
