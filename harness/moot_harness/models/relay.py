"""An agent's way to its own model. Calls are checked, paid for and recorded, and otherwise go on as they are."""

import asyncio
import math
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import msgspec

from moot_harness.bench.models import Model
from moot_harness.bench.settings import AgentLimits
from moot_harness.models.billing import compute_affordable_cap, count_charged_tokens, create_line
from moot_harness.models.budget import Pot
from moot_harness.models.dialects import CHAT, Body, Dialect, checked, efforts, patience_for
from moot_harness.models.endpoint import PROBE_RETRIES, TOKENS_PER_CALL
from moot_harness.models.gateway import Gateway
from moot_harness.models.provider import Doubtful, Sink, Transient
from moot_harness.records.calls import AGENT, CUT_OFF, MAX_MESSAGES, Completion, Message, Request, agent_sitting
from moot_schemas.errors import HarnessFault
from moot_schemas.text import one_line
from moot_schemas.wire import Fault, Faulted

MAX_CALLS = 100_000
PROBE_EVERY, SMALLEST_CAP = 30, 16
# An agent that waited on a failing provider for this share of its time did not have a fair run.
TOLERATED = 0.1
_KEPT = 2**20  # bytes of each reply


class BrokenOff(Exception):
    """The provider failed after its reply had begun to reach the agent."""


async def probe(gateway: Gateway, model: Model, dialect: Dialect, cap: int) -> None:
    """A call like the agent's own, which finds a wrong key, model, effort or cap."""

    async def drop(kind: str, data: bytes) -> None:
        pass

    endpoint, prompt = gateway.endpoint(model), [{"role": "user", "content": "Count from one to three, in words."}]
    body = dialect.with_effort(dialect.capped({dialect.conversation: prompt}, cap), model.effort)
    try:
        await endpoint.persist(lambda: endpoint.relay(dialect, body, {}, drop), 0, min(model.retries, PROBE_RETRIES))
    except Doubtful as rejection:
        raise endpoint.fault(f"By the {dialect.name} API: {rejection}") from None
    if dialect is CHAT:
        await endpoint.probe()  # which learns under what name the server takes a cap


class Relay:
    """`contradicted` is told of a call's effort, before it is sent, if that is not the model's."""

    def __init__(
        self,
        gateway: Gateway,
        model: Model,
        limits: AgentLimits,
        run: str,
        contradicted: Callable[[str], Awaitable[None]],
    ) -> None:
        self._gateway, self._model, self._limits, self._contradicted = gateway, model, limits, contradicted
        self._endpoint, self._sitting = gateway.endpoint(model), agent_sitting(run)
        self._run = run
        self._pot = Pot((MAX_CALLS, limits.tokens, limits.cost or math.inf))
        self._number, self._seen = 0, set[int]()
        self._probed = -math.inf
        # How the provider has been doing. A call under way has its last sign of life, and how long one may take.
        self._heard, self._lost = False, 0.0
        self._failing_since: float | None = None
        self._under_way: dict[int, tuple[float, float]] = {}

    async def call(self, dialect: Dialect, raw: bytes, headers: Mapping[str, str], sink: Sink) -> None:
        """Raises Faulted for what is the agent's doing, and HarnessFault when the provider stays down."""
        body, model = checked(dialect, raw), self._model
        if (body["model"], dialect.provider) != (model.model, model.api):
            asked = f"{one_line(body['model'], 80)} by {dialect.name}"
            raise Faulted(Fault.REJECTED, f"This run has only {model.name} ({model.provider}), not {asked}.")
        attempt = partial(self._attempt, dialect, body, len(raw) + TOKENS_PER_CALL, headers, sink)
        try:
            async with self._endpoint.slots:
                await self._endpoint.persist(attempt, len(raw) // 4 + (dialect.cap_of(body) or 0), model.retries)
        except Doubtful as rejection:
            fault = rejection.completion.fault or Fault.REJECTED
            # Some providers answer 400 to an expired key or an empty account.
            if fault is not Fault.TOO_LONG and time.monotonic() > self._probed + PROBE_EVERY:
                self._probed = time.monotonic()
                await probe(self._gateway, model, dialect, SMALLEST_CAP)
            raise Faulted(fault, rejection.completion.text) from None

    def outage(self, budget: float, *, gave_up: bool) -> bool:
        """At the end of the agent's time: whether the provider's failing spoiled it."""
        if self._failing_since and (gave_up or not self._heard):
            return True
        now = time.monotonic()
        silent = [last for last, patience in self._under_way.values() if not self._heard or now - last > patience]
        return self._lost + now - min([now, *silent, self._failing_since or now]) > TOLERATED * budget

    async def _attempt(
        self, dialect: Dialect, body: Body, most_input: int, headers: Mapping[str, str], sink: Sink
    ) -> Completion:
        """Each attempt is reserved for and recorded, since one that times out or breaks off may be billed."""
        model, sent = self._model, efforts(dialect, body)
        reserved, cap = await self._reserve(most_input, dialect.cap_of(body) or self._limits.max_tokens)
        self._number += 1
        request, completion, kept, began = (
            self._request(dialect, body, cap),
            Completion(),
            bytearray(),
            time.monotonic(),
        )
        self._under_way[request.number] = began, patience_for(model, body)

        async def passing_on(kind: str, data: bytes) -> None:
            self._under_way[request.number] = time.monotonic(), model.get_timeout()
            kept.extend(data[: max(_KEPT - len(kept), 0)])
            await sink(kind, data)

        try:
            for other in sent - {model.effort}:
                await self._contradicted(other or "none at all")
            completion = await self._endpoint.relay(dialect, dialect.capped(body, cap), headers, passing_on, self._run)
            self._lost += max(began - (self._failing_since or began), 0)
            self._heard, self._failing_since = True, None
            return completion
        except Doubtful as rejection:
            completion = rejection.completion
            raise
        except (Transient, HarnessFault) as failure:
            self._failing_since = self._failing_since or began
            if isinstance(failure, Transient) and failure.discarded:
                completion = failure.discarded
            elif not (isinstance(failure, Transient) and failure.billed):
                completion = Completion(str(failure), input_tokens=0, output_tokens=0)
            if kept:
                raise BrokenOff from None
            raise
        finally:
            del self._under_way[request.number]
            completion.text = completion.text or kept.decode(errors="replace")
            completion.sent = {**completion.sent, "effort": "+".join(sorted(each or "unset" for each in sent))}
            request.role = AGENT if completion.output_tokens is not None else CUT_OFF
            charged_tokens = count_charged_tokens(request, completion, most_input)
            line = create_line(
                model, os.urandom(20), self._sitting, request.number, request, completion, charged_tokens
            )
            self._pot.settle(reserved, (1, line.charged_tokens, line.charged_cost))
            await asyncio.shield(self._gateway.record.add(line))

    async def _reserve(self, most_input: int, wanted: int) -> tuple[tuple[int, int, float], int]:
        """A token is a byte or more. Returns what was reserved, and the cap."""
        await self._pot.wait_for_room((1, most_input + wanted, self._model.cost(most_input, wanted) or 0))
        cap = int(min(wanted, compute_affordable_cap(self._model, most_input, *self._pot.left[1:])))
        reserved = (1, most_input + cap, self._model.cost(most_input, cap) or 0)
        if cap < 1 or not self._pot.covers(reserved):
            raise Faulted(Fault.OVER_BUDGET, "The agent has used up its budget for its model. Its choice stands.")
        self._pot.reserve(reserved)
        return reserved, cap

    def _request(self, dialect: Dialect, body: Body, cap: int) -> Request:
        """For the record. Each call repeats the whole conversation, so only what is new in it is kept."""
        turns = body[dialect.conversation]
        texts = [msgspec.json.encode(turn).decode() for turn in (turns if isinstance(turns, list) else [turns])]
        fresh = [Message("user", text) for text in texts if hash(text) not in self._seen]
        self._seen.update(map(hash, texts))
        return Request(AGENT, fresh[-MAX_MESSAGES:] or [Message("user", "")], cap, number=self._number)
