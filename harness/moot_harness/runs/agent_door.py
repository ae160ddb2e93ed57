"""An agent's side of its run: the model's routes on its door, and what spoils the run."""

import asyncio
import os
import time
from contextlib import suppress

import msgspec
from aiohttp import web

from moot_harness.models.dialects import DIALECTS, dialect_at
from moot_harness.models.relay import BrokenOff, Relay
from moot_harness.records.events import AgentPlan, Rejected, Spoiled
from moot_harness.runs.observer import Observer
from moot_harness.runs.run import Run
from moot_schemas.api import PREFIX
from moot_schemas.board import EFFORTS, Ending
from moot_schemas.errors import HarnessFault
from moot_schemas.units import show_size
from moot_schemas.wire import Fault, Faulted

MAX_REQUEST, HELD_AT_ONCE = 2**25, 32
MAX_TOLD = 20
OUTAGE = "the provider of the agent's model failed"
_PASSED_ON = ("anthropic-version", "anthropic-beta")
_CODES = {Fault.TOO_LONG: "context_length_exceeded", Fault.OVER_BUDGET: "insufficient_quota"}


class AgentDoor:
    def __init__(self, run: Run, plan: AgentPlan, observer: Observer) -> None:
        self._run, self._observer, settings = run, observer, run.grader.settings
        # As the model is reached today, should this batch have been resumed.
        self._model = msgspec.structs.replace(
            settings.models.get(plan.table or "", plan.model), effort=plan.model.effort
        )
        self._relay = Relay(run.grader.gateway, self._model, settings.agent, run.id, self._contradicted)
        self._slots = asyncio.Semaphore(HELD_AT_ONCE)
        self._calls: set[asyncio.Task[object]] = set()
        self._told: set[str] = set()
        self.routes = [web.post(PREFIX + each.path, self._handle) for each in DIALECTS.values()]

    async def close(self) -> None:
        """Call it once the agent has stopped. Calls under way are cut off, and charged in full."""
        journal = self._run.journal
        if self._relay.outage(self._run.grader.settings.runs.budget, gave_up=journal.ending is Ending.ENTRANT_DONE):
            await self._spoil(
                OUTAGE, "It was failing or silent for much of the run, or as the agent gave up.", ours=True
            )
        for call in self._calls:
            call.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
        await self._run.grader.gateway.record.flushed()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse()

        async def sink(kind: str, data: bytes) -> None:
            with suppress(ConnectionError):  # the call is paid for, so it is read to its end even if nobody listens
                if not response.prepared:
                    response.content_type = kind
                    await response.prepare(request)
                await response.write(data)

        async def call() -> None:
            async with self._slots:
                raw = await request.clone(client_max_size=MAX_REQUEST).read()
                if not self._run.journal.time_left:
                    await asyncio.Event().wait()  # it is about to be stopped, and an error would only alarm its reader
                headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
                await self._relay.call(dialect_at(request.path), raw, headers, sink)

        self._calls.add(task := asyncio.create_task(call()))
        await asyncio.wait([task])
        self._calls.discard(task)
        match None if task.cancelled() else task.exception():
            case Faulted(fault=fault, reason=reason):
                if len(self._told) < MAX_TOLD and self._is_news(reason, reason):
                    await self._run.journal.record(Rejected(time.time(), os.urandom(16).hex(), reason))
                return _error(403 if fault is Fault.OVER_BUDGET else 400, reason, _CODES.get(fault))
            case web.HTTPRequestEntityTooLarge():
                return _error(413, f"A request may be {show_size(MAX_REQUEST)}.", None)
            case HarnessFault() as fault:
                await self._spoil(OUTAGE, str(fault), ours=True)
                self._run.journal.end(Ending.OUTAGE)
                return response if response.prepared else _error(503, "The model's provider has failed.", None)
            case BrokenOff() | ConnectionError() | web.RequestPayloadError() | None:
                if (task.cancelled() or task.exception()) and request.transport:
                    request.transport.close()  # so that the agent cannot take a part for the whole
                return response
            case error:
                raise error

    async def _contradicted(self, effort: str) -> None:
        declared = self._model.effort or "none at all"
        sent = effort if effort in (*EFFORTS, "none at all") else "another"
        await self._spoil(f"its effort was declared as {declared}, and a call sent {sent}", "", ours=False)

    async def _spoil(self, cause: str, detail: str, *, ours: bool) -> None:
        if self._is_news(cause, f"{cause}. {detail}".strip()):
            await self._run.journal.record(Spoiled(time.time(), cause, ours))

    def _is_news(self, subject: str, line: str) -> bool:
        """If so, the operator is told."""
        if news := subject not in self._told:
            self._told.add(subject)
            self._observer.note(f"{self._run.id}: {line}")
        return news


def _error(status: int, message: str, code: str | None) -> web.Response:
    """In a shape that both makers' clients read."""
    error = {"type": "permission_error" if status == 403 else "invalid_request_error", "message": message, "code": code}
    return web.json_response({"type": "error", "error": error}, status=status, headers={"x-should-retry": "false"})
