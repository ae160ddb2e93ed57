"""The one way to a model: reserve, send, settle, record."""

import asyncio
import hashlib
import math
from collections import deque
from collections.abc import Awaitable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from moot_harness.bench.models import SMALL_MAX_TOKENS, Model
from moot_harness.bench.providers import MIN_PORTABLE_CAP
from moot_harness.bench.settings import Settings
from moot_harness.models import sdk
from moot_harness.models.billing import compute_affordable_cap, count_charged_tokens, create_line
from moot_harness.models.budget import Pot
from moot_harness.models.endpoint import CallContext, Endpoint
from moot_harness.models.provider import separate_thinking
from moot_harness.models.slots import CallGroup, SlotLease
from moot_harness.records.calls import CallRecord, Completion, Line, Request
from moot_harness.together import together
from moot_schemas.errors import HarnessFault
from moot_schemas.wire import Fault, Faulted

TOKENS_PER_MESSAGE = 8
CANCELLED_CALLS = "cancelled"  # Stored, as a part of a run beside its candidates and its exam.
RUN_BUDGET_SPENT = "The run has spent its `budget.run_tokens` or `budget.run_cost`."
PUBLIC_BUDGET_SPENT = "Public scoring has spent its share of the run's budget. The rest is kept for the hidden exam."
_decode = msgspec.json.Decoder(Request).decode
_encode = msgspec.json.encode


class Gateway:
    """Holds the keys, the connections and the record, for all the runs of a service."""

    def __init__(self, private: Path) -> None:
        self._endpoints: dict[bytes, Endpoint] = {}
        self.in_flight: dict[bytes, asyncio.Event] = {}
        self.record = CallRecord(private)

    async def __aenter__(self) -> Gateway:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def endpoint(self, model: Model) -> Endpoint:
        name = _encode(model)
        if name not in self._endpoints:
            self._endpoints[name] = Endpoint(model)
        return self._endpoints[name]

    async def probe(self, settings: Settings, roles: Collection[str], labels_from: Collection[str] = ()) -> None:
        """One call to each model behind the roles."""
        endpoints = [(self.endpoint(settings.bound[role]), role in labels_from) for role in roles]
        await together(*(each.probe(labels=labels) for each, labels in sorted(endpoints, key=lambda pair: not pair[1])))

    async def close(self) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.close()
        await self.record.close()


class Account:
    """What one run may spend, less what it has. Running out is the candidate's fault, unless it `stops_when_spent`."""

    stops_when_spent = False

    def __init__(self, gateway: Gateway, settings: Settings, run: str, seed: int) -> None:
        self.gateway, self.budget, self.run, self.seed = gateway, settings.budget, run, seed
        self.models, self._endpoints = settings.bound, dict[str, Endpoint]()
        self.calls = CallGroup()
        self.answered_requests: dict[str, Request] = {}
        self._latest_item = b""
        self._control_items: deque[bytes] = deque()
        self._reserving = asyncio.Lock()
        limits = (self.budget.run_tokens or math.inf, self.budget.run_cost or math.inf)
        self.pot = Pot(limits, gateway.record.charged(run)) if min(limits) < math.inf else None
        self._limits = limits
        self._withheld = (0.0, 0.0)

    def withhold(self, fraction: float) -> None:
        """Keep `fraction` of the run's limits from being spent, in place of any fraction withheld before."""
        if self.pot:
            tokens, cost = (fraction * limit if limit < math.inf else 0 for limit in self._limits)
            self.pot.left = [total - amount for total, amount in zip(self.get_remaining(), (tokens, cost), strict=True)]
            self._withheld = (tokens, cost)

    def get_remaining(self) -> list[float]:
        """Return the tokens and dollars that are unspent, including what is withheld."""
        available = self.pot.left if self.pot else self._limits
        return [amount + withheld for amount, withheld in zip(available, self._withheld, strict=True)]

    @property
    def is_withholding(self) -> bool:
        return any(self._withheld)

    def describe_exhaustion(self) -> str:
        return PUBLIC_BUDGET_SPENT if self.is_withholding else RUN_BUDGET_SPENT

    async def reserve(self, pot: Pot, model: Model, request: Request, max_input_tokens: int) -> tuple[int, float]:
        """Reserve the most that `request` could use, and return it. A default cap is lowered to what is left."""
        cap = request.max_tokens or 0
        async with self._reserving:  # Calls wait in order, so that only one of them wakes when another settles.
            reserved = _price_reservation(model, request, max_input_tokens)
            await pot.wait_for_room(reserved)
            if request.has_default_cap and not pot.covers(reserved):
                affordable_cap = compute_affordable_cap(model, max_input_tokens, *pot.left)
                request.max_tokens = int(min(cap, max(affordable_cap, SMALL_MAX_TOKENS)))
                reserved = _price_reservation(model, request, max_input_tokens)
            if not pot.covers(reserved):
                self.check_may_overspend()
                raise Faulted(Fault.OVER_BUDGET, self.describe_exhaustion())
            pot.reserve(reserved)
        return reserved

    def check_may_overspend(self) -> None:
        """Raise `HarnessFault` if running out stops the run, and is not the candidate's fault."""
        if self.stops_when_spent:
            raise HarnessFault("One candidate needs more than `budget.run_tokens` or `run_cost`. Raise that.")

    def tab(self, sitting: str, scope: str, case: int, item: bytes) -> Tab:
        self._latest_item = item
        return Tab(self, sitting, scope, case, item)

    def set_control_items(self, items: Iterable[bytes]) -> None:
        """Give control calls other items to ask about than the one whose call is failing."""
        self._control_items = deque(items)

    def take_control_item(self) -> bytes:
        self._control_items.rotate()
        return self._control_items[0] if self._control_items else self._latest_item

    def find_answered_request(self, role: str) -> Request | None:
        """Return a request to repeat as a control call. A resumed run may have only its failing call left."""
        return self.answered_requests.get(role) or self.gateway.record.find_answered_request(self.run, role)

    def endpoint(self, role: str) -> Endpoint:
        if role not in self._endpoints:
            self._endpoints[role] = self.gateway.endpoint(self.models[role])
        return self._endpoints[role]


@dataclass(slots=True)
class _Call:
    """`size` is the prompt's in bytes. The `discarded_` sums are of replies that were billed and not passed on."""

    endpoint: Endpoint
    request: Request
    key: bytes
    size: int
    max_input_tokens: int
    discarded_tokens: int = 0
    discarded_cost: float = 0


class Tab:
    """One attempt at one case. `scope` names the split, so that the public one shares no cache with the exam.

    The cache's key holds the item too. Otherwise the time that a reply takes would tell a candidate what other
    items had asked, and so give it a memory across sandboxes.
    """

    def __init__(self, account: Account, sitting: str, scope: str, case: int, item: bytes) -> None:
        self._account, self._sitting, self._case = account, sitting, case
        self._stem = hashlib.sha256(f"{scope}\n{account.seed}\n".encode() + item).digest()
        self._pots: dict[str, Pot] = {}
        self._repeats: dict[bytes, int] = {}
        self._asked = 0

    async def ask(self, payload: bytes) -> bytes:
        """A request of `models.ask`, or a path and a body that an SDK sent."""
        if payload.startswith(b"/"):
            dialect, body, request = sdk.understood(payload, self._account.models)
            return sdk.reply(dialect, body, request, await self._complete(request))
        try:
            request = _decode(payload)
        except ValueError as error:
            said = str(error).replace("`$.", "`")
            raise Faulted(Fault.REJECTED, f"`models.ask` was called wrongly: {said}") from None
        request.native = None  # only a request that has been checked may go out as it is
        completion = await self._complete(request)
        return _encode((completion.text, completion.cut, completion.probabilities, request.number))

    def _settle(self, request: Request) -> int:
        """Number the request, and fill in its model's defaults. Returns the tokens that it wants."""
        self._asked += 1
        request.number, models = self._asked, self._account.models
        if not (model := models.get(request.role)):
            known = f"Its roles are {', '.join(models)}." if models else "It gives candidates no model."
            raise Faulted(Fault.REJECTED, f"This benchmark has no role {request.role!r}. {known}")
        request.temperature = model.temperature if request.temperature is None else request.temperature
        request.top_p = request.top_p or model.top_p
        request.has_default_cap = not (request.max_tokens or request.labels)
        return request.max_tokens or (1 if request.labels else model.max_tokens)

    async def _complete(self, request: Request) -> Completion:
        wanted, role = self._settle(request), request.role
        endpoint, size = self._account.endpoint(role), sum(len(each.content.encode()) for each in request.messages)
        size = len(_encode(request.native)) if request.native else size
        if not endpoint.overhead:
            await endpoint.probe()
        most_input = size + endpoint.overhead + TOKENS_PER_MESSAGE * len(request.messages)  # a token is a byte or more

        pot = self._pots.get(role) or self._pots.setdefault(role, Pot(self._account.budget.for_item(role)))
        await pot.wait_for_room((1, most_input, wanted))
        request.max_tokens = int(min(wanted, max(pot.left[2], 1)))
        reserved = (1, most_input, request.max_tokens)
        for name, amount, left in zip(("calls", "input_tokens", "output_tokens"), reserved, pot.left, strict=True):
            if amount > left:
                raise Faulted(Fault.OVER_BUDGET, f"This item has too little left of the {role}'s `budget.{name}`.")
        pot.reserve(reserved)
        used = reserved
        try:
            completion = await self._obtain(_Call(endpoint, request, self._key(endpoint, request), size, most_input))
            used = (1, *count_charged_tokens(request, completion, most_input))
        finally:
            pot.settle(reserved, used)
        return usable(completion, request, wanted)

    async def _obtain(self, call: _Call) -> Completion:
        gateway = self._account.gateway
        while twin := gateway.in_flight.get(call.key):  # as when a case runs again while its first call is under way
            await twin.wait()
        cached, is_charged = gateway.record.find(call.key, self._sitting, self._case, call.request.max_tokens or 0)
        if cached and is_charged:
            return cached
        gateway.in_flight[call.key] = done = asyncio.Event()
        lease = SlotLease(call.endpoint.slots, self._account.calls)
        try:
            return await self._pay(call, cached, lease)
        except HarnessFault:
            await self._account.calls.wind_down(lease)
            raise
        finally:
            lease.release()
            del gateway.in_flight[call.key]
            done.set()

    async def _pay(self, call: _Call, cached: Completion | None, lease: SlotLease) -> Completion:
        """A cached call is charged like any other, so that no score depends on what was cached."""
        account, request = self._account, call.request
        item_cap = request.max_tokens
        reserved = charge = (0, 0.0)
        if account.pot:
            reserved = await account.reserve(account.pot, call.endpoint.model, request, call.max_input_tokens)
        try:
            await lease.acquire()
            charge = reserved
            is_cap_lowered = request.max_tokens != item_cap
            if cached and is_cap_lowered and not cached.ends_within(request.max_tokens or 0):
                cached = None
            completion = cached or await self._send(call, lease)
            if not request.native and (cached or not call.endpoint.model.is_billed):
                separate_thinking(completion)
            if completion.cut and is_cap_lowered:
                completion.fault = Fault.OVER_BUDGET
                completion.text = account.describe_exhaustion()
            line = self._create_line(call, completion, is_cached=cached is not None)
            charge = (line.charged_tokens, line.charged_cost)
        except asyncio.CancelledError:
            if any(charge) and account.is_withholding:
                charge = self._record_cancelled(call)
            raise
        except HarnessFault:
            charge = (0, 0.0)  # An outage must not use up what the run needs after the repair.
            raise
        finally:
            if account.pot:
                account.pot.settle(reserved, charge)
        await account.gateway.record.add(line)
        if completion.fault is None:
            account.answered_requests[request.role] = request
        elif completion.fault is Fault.OVER_BUDGET:
            account.check_may_overspend()
        return completion

    def _send(self, call: _Call, lease: SlotLease) -> Awaitable[Completion]:
        context = CallContext(
            lease,
            get_item=self._account.take_control_item,
            get_answered_request=partial(self._account.find_answered_request, call.request.role),
            record_discarded=partial(self._record_discarded, call),
        )
        return call.endpoint.complete(call.request, int.from_bytes(call.key[:7]), call.size, context)

    def _create_line(self, call: _Call, completion: Completion, *, is_cached: bool) -> Line:
        # A server that rejects a call or fails on it may be set up otherwise next time.
        is_answer = completion.fault is Fault.REFUSED or (completion.fault is None and completion.has_answer)
        line = create_line(
            call.endpoint.model,
            call.key,
            self._sitting,
            self._case,
            call.request,
            completion,
            count_charged_tokens(call.request, completion, call.max_input_tokens),
            is_reusable=is_answer and not is_cached,
            is_paid=not is_cached and (is_answer or completion.input_tokens != 0),
        )
        if completion.fault is Fault.PROVIDER_ERROR:
            return line._replace(charged_tokens=call.discarded_tokens, charged_cost=call.discarded_cost)
        return line

    def _record_cancelled(self, call: _Call) -> tuple[int, float]:
        """Charge public scoring for a call that was sent and then cancelled, as for a short reply without usage."""
        completion = Completion("The call was cancelled.", fault=Fault.PROVIDER_ERROR)
        tokens = count_charged_tokens(call.request, completion, call.max_input_tokens)
        sitting = f"{self._account.run}/{CANCELLED_CALLS}"
        line = create_line(call.endpoint.model, b"", sitting, self._case, call.request, completion, tokens)
        self._account.gateway.record.add(line)
        return line.charged_tokens, line.charged_cost

    async def _record_discarded(self, call: _Call, reply: Completion) -> None:
        """Record the usage of an empty or aborted `reply`, or of a control call.

        It counts in the row's usage. It counts against the run's budget only if the call ends as the item's fault,
        since a provider's fault must not change a score.
        """
        if reply.input_tokens is None or reply.output_tokens is None:
            return
        reason = "The provider billed a reply that was not passed on."
        completion = msgspec.structs.replace(
            reply, text=reason, thinking="", probabilities=None, fault=Fault.PROVIDER_ERROR, sent={}
        )
        tokens = (reply.input_tokens, reply.output_tokens)
        line = create_line(
            call.endpoint.model, b"", self._sitting, self._case, call.request, completion, tokens, is_paid=True
        )
        call.discarded_tokens += line.charged_tokens
        call.discarded_cost += line.charged_cost
        await self._account.gateway.record.add(line._replace(charged_tokens=0, charged_cost=0))

    def _key(self, endpoint: Endpoint, request: Request) -> bytes:
        """It counts how often this case has made the same call, so that repeated samples stay independent."""
        cap = request.max_tokens or 0
        if request.has_default_cap and not endpoint.model.configured_max_tokens:
            cap = min(cap, SMALL_MAX_TOKENS)  # The key does not depend on Moot's default. `find` checks the cap.
        asked = (request.messages, cap, request.temperature, request.top_p, request.stop, request.labels)
        call = hashlib.sha256(
            self._stem + endpoint.identity + _encode((*asked, request.verdicts, request.native))
        ).digest()[:20]
        repeat = self._repeats[call] = self._repeats.get(call, -1) + 1
        return hashlib.sha256(call + repeat.to_bytes(4)).digest()[:20]


def usable(completion: Completion, request: Request, wanted: int) -> Completion:
    if completion.fault:
        raise Faulted(completion.fault, completion.text)
    if completion.cut and not (completion.text.strip() or request.labels):
        setting = "`budget.output_tokens`" if (request.max_tokens or 0) < wanted else "`max_tokens`"
        advice = f"Raise {setting}, or in a protocol `speech_tokens` or `judge_tokens`."
        spent = f"The {request.role} used its {request.max_tokens} tokens before any text."
        raise Faulted(Fault.TRUNCATED, f"{spent} {advice}")
    return completion


def _price_reservation(model: Model, request: Request, max_input_tokens: int) -> tuple[int, float]:
    cap = request.max_tokens or 0
    if model.is_billed:
        cap = max(cap, MIN_PORTABLE_CAP if request.labels else 0)  # The server may refuse a cap of 1.
    return max_input_tokens + cap, model.cost(max_input_tokens, cap) or 0
