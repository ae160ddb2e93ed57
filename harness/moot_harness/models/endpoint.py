"""One model, as the gateway sends to it: its concurrency, its rate limits, retries, and whose fault a failure is."""

import asyncio
import math
import random
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec

from moot_harness.bench.models import SMALL_MAX_TOKENS, Model
from moot_harness.models.dialects import Body, Dialect
from moot_harness.models.provider import Doubtful, Provider, Sink, Transient
from moot_harness.models.slots import SlotLease
from moot_harness.records.calls import Completion, Message, Request
from moot_schemas.errors import HarnessFault
from moot_schemas.units import show_duration
from moot_schemas.wire import Fault
lazy from moot_harness.models.anthropic import Anthropic
lazy from moot_harness.models.human import Human
lazy from moot_harness.models.litellm import LiteLLM
lazy from moot_harness.models.local.provider import Local
lazy from moot_harness.models.openai import OpenAI
lazy from moot_harness.models.server import Server

FIRST_BACKOFF, LONGEST_BACKOFF = 0.25, 10.0
LONGEST_WAIT = 600
PROBE_RETRIES = 5
TOKENS_PER_CALL = 64
# A quota is usually for a minute, which the default retries must outlast.
THROTTLE_SECONDS_PER_RETRY = 20
THROTTLE_RESET_SECONDS = 120
# A failure that takes minutes counts as several, so that a hanging call is not repeated for hours.
SECONDS_PER_FAILURE = 120
MAX_FAILURE_WEIGHT = 4
# A call is blamed once the control calls that succeed lead those that fail by this much. A server that fails at
# random with probability p gets there, with the call failing after each, with a probability near (p * (1 - p)) ** 10.
BLAME_MARGIN = 10
OUTAGE_MARGIN = 3
MAX_CONTROL_COUNT = 40
CONTROL_INTERVAL_SECONDS = 0.1
CONTROL_PROMPT = "Summarize this record in one sentence.\n\n"


class CallContext(NamedTuple):
    """What `Endpoint.complete` needs from the gateway.

    `get_item` returns an item of the run as JSON, or nothing. `get_answered_request` returns a request of the run that
    the model has answered. `record_discarded` bills a reply that is not passed on.
    """

    lease: SlotLease
    get_item: Callable[[], bytes]
    get_answered_request: Callable[[], Request | None]
    record_discarded: Callable[[Completion], Awaitable[None]]


class RetriesExhausted(HarnessFault):
    def __init__(self, message: str, last_failure: Transient, weight: int) -> None:
        super().__init__(message)
        self.last_failure = last_failure
        self.weight = weight


def _provider(model: Model) -> Provider:
    if model.api == "openai":
        return OpenAI(model)
    if model.api == "anthropic":
        return Anthropic(model)
    if model.provider == "litellm":
        return LiteLLM(model)
    if model.provider == "local":
        return Local(model)
    return Human()


class Endpoint:
    def __init__(self, model: Model) -> None:
        self.model = model
        # All that decides a reply besides the request, for the cache's key.
        facts = [model.provider, model.base_url, model.model, model.effort, model.extra, model.precision, model.context]
        self.identity = msgspec.json.encode(facts + [model.revision] * (model.revision is not None), order="sorted")
        try:
            self._provider = _provider(model)
        except HarnessFault as error:
            raise self.fault(error) from None
        self.slots = asyncio.Semaphore(self._provider.concurrency)
        self._probing = asyncio.Lock()
        self._probed: dict[bool, float] = {}
        # The tokens that a chat template and any system prompt of the server add to a call. 0 until it is probed.
        self.overhead = 0
        self._next_turn = self._paused_until = 0.0
        self._throttled_since: float | None = None
        self._last_throttle_time = 0.0
        self._released_count = 0
        self._prefers_item_control = False
        self._running_control: asyncio.Event | None = None
        self._has_control_passed = False
        self._has_given_logprobs = False

    async def probe(self, *, labels: bool = False, since: float = -math.inf) -> None:
        """Make sure that a plain call has worked, and one that began after `since`. Callers share a probe."""
        async with self._probing:
            if max(self._probed.get(kind, -math.inf) for kind in (labels, True)) <= since:
                began, retries = time.monotonic(), min(self.model.retries, PROBE_RETRIES)
                try:
                    answer = await self.persist(lambda: self._provider.probe(labels=labels), 0, retries)
                except Doubtful as rejection:
                    raise self.fault(rejection) from None
                self._probed[labels] = began
                self.overhead = self.overhead or max(answer.input_tokens or 0, TOKENS_PER_CALL)

    async def complete(self, request: Request, seed: int, size: int, context: CallContext) -> Completion:
        """Return the reply to `request`, or a completion with its fault. `size` is the prompt's, in bytes."""
        # A default cap is far above a typical reply, so pacing assumes less and adds any excess afterwards.
        cap = request.max_tokens or 0
        expected_output_tokens = min(cap, SMALL_MAX_TOKENS) if request.has_default_cap else cap
        tokens = size // 4 + expected_output_tokens
        attempt = partial(self._provider.complete, request, seed)
        try:
            try:
                completion = await self.persist(attempt, tokens, self.model.retries, context)
            except RetriesExhausted as exhausted:
                completion = await self._attribute_failure(request, attempt, tokens, exhausted, context)
        except Doubtful as rejection:  # some providers answer 400 to an expired key or an empty account
            await self.probe(since=time.monotonic())
            return rejection.completion
        if self.model.tokens_per_minute:
            excess_tokens = max((completion.output_tokens or 0) - expected_output_tokens, 0)
            self._next_turn += 60 * excess_tokens / self.model.tokens_per_minute
        return completion

    async def relay(
        self, dialect: Dialect, body: Body, headers: Mapping[str, str], sink: Sink, run: str | None = None
    ) -> Completion:
        """Make one attempt at a request in the provider's own API. Only calls of one `run` share inferred quirks."""
        assert isinstance(self._provider, Server)
        return await self._provider.relay(dialect, body, headers, sink, run)

    async def close(self) -> None:
        await self._provider.close()

    async def persist(
        self,
        attempt: Callable[[], Awaitable[Completion]],
        tokens: int,
        retries: int,
        context: CallContext | None = None,
    ) -> Completion:
        """Call `attempt` until it succeeds. Raise `RetriesExhausted` if it fails more than `retries` times."""
        attempt_count = 0
        failure_weight = 0
        while True:
            if self.model.requests_per_minute or self.model.tokens_per_minute or self._paused_until:
                await self._wait_for_turn(tokens)
            start_time = time.monotonic()
            try:
                completion = await attempt()
            except HarnessFault as error:
                raise self.fault(error) from None
            except Transient as error:
                failure = error
            else:
                self._throttled_since = None
                self._has_given_logprobs |= completion.probabilities is not None
                return completion

            attempt_count += 1
            weight = min(1 + int((time.monotonic() - start_time) / SECONDS_PER_FAILURE), MAX_FAILURE_WEIGHT)
            if failure.discarded and context:
                await context.record_discarded(failure.discarded)
            if not failure.throttled:
                failure_weight += weight
            is_throttle_lasting = failure.throttled and self._has_throttling_lasted() and attempt_count > retries
            if failure_weight > retries or is_throttle_lasting or not failure.is_retryable:
                message = str(self.fault(f"It failed {attempt_count} times in a row ({failure})"))
                raise RetriesExhausted(message, failure, MAX_FAILURE_WEIGHT if is_throttle_lasting else weight)
            await self._back_off(failure, attempt_count, context)

    def fault(self, cause: object) -> HarnessFault:
        return HarnessFault(f"The model {self.model.name} ({self.model.provider}) cannot be used. {cause}")

    def _has_throttling_lasted(self) -> bool:
        """Being throttled is a queue and not an outage, unless no call at all gets through for a long time."""
        now = time.monotonic()
        is_stale = now > max(self._last_throttle_time, self._paused_until) + THROTTLE_RESET_SECONDS
        if self._throttled_since is None or is_stale:
            self._throttled_since = now
        self._last_throttle_time = now
        return now - self._throttled_since >= THROTTLE_SECONDS_PER_RETRY * self.model.retries

    async def _back_off(self, failure: Transient, attempt_count: int, context: CallContext | None) -> None:
        wait_seconds = failure.wait
        if wait_seconds is not None and wait_seconds > LONGEST_WAIT:
            raise self.fault(f"It asks for a wait of {show_duration(wait_seconds)} ({failure})")
        if wait_seconds and failure.throttled:
            self._paused_until = max(self._paused_until, time.monotonic() + wait_seconds)
        if wait_seconds is None or (failure.throttled and not wait_seconds):
            wait_seconds = min(FIRST_BACKOFF * 2 ** min(attempt_count - 1, 10), LONGEST_BACKOFF)
            wait_seconds *= random.uniform(0.75, 1)
        if context and not failure.throttled:
            await self._wait_without_slot(partial(asyncio.sleep, wait_seconds), context.lease)
        else:
            await asyncio.sleep(wait_seconds)

    async def _wait_without_slot(self, wait: Callable[[], Awaitable[object]], lease: SlotLease) -> None:
        """Let other calls use the slot during `wait`.

        In an outage some calls must keep theirs, or every queued call would start before any used up its retries.
        """
        if self._released_count >= self._provider.concurrency and not self._has_control_passed:
            await wait()
            return
        self._released_count += 1
        try:
            lease.release()
            await wait()
            await lease.acquire()
        finally:
            self._released_count -= 1

    async def _attribute_failure(
        self,
        request: Request,
        attempt: Callable[[], Awaitable[Completion]],
        tokens: int,
        exhausted: RetriesExhausted,
        context: CallContext,
    ) -> Completion:
        """Alternate control calls with `attempt`, to tell a request that the provider fails on from an outage.

        The probe is no evidence here, since a broken server may still answer so small a call.
        """
        margin = 0
        passed_count = 0
        for _ in range(MAX_CONTROL_COUNT):
            if await self._share_control(request, context):
                margin += 1
                passed_count += 1
                if passed_count % exhausted.weight == 0:
                    with suppress(RetriesExhausted):
                        return await self.persist(attempt, tokens, 0, context)
            else:
                margin -= 1
            if margin >= BLAME_MARGIN:
                reason = f"The provider kept failing on this call while it answered others: {exhausted.last_failure}"
                return Completion(reason, fault=Fault.PROVIDER_ERROR, input_tokens=0, output_tokens=0)
            if margin <= -OUTAGE_MARGIN:
                break
            await asyncio.sleep(CONTROL_INTERVAL_SECONDS)
        raise HarnessFault(str(exhausted))

    async def _share_control(self, failing_request: Request, context: CallContext) -> bool:
        """Return whether the next control call to end succeeds. The calls that fail at one time share it."""
        if running := self._running_control:
            await self._wait_without_slot(running.wait, context.lease)
            return self._has_control_passed
        running = self._running_control = asyncio.Event()
        has_passed = False
        try:
            has_passed = await self._send_control(failing_request, context)
        finally:
            self._has_control_passed = has_passed
            self._prefers_item_control ^= not has_passed
            self._running_control = None
            running.set()
        return has_passed

    async def _send_control(self, failing_request: Request, context: CallContext) -> bool:
        request = self._build_control(failing_request, context)
        if request is None:
            return False
        tokens = sum(len(message.content) for message in request.messages) // 4 + SMALL_MAX_TOKENS
        try:
            completion = await self.persist(partial(self._provider.complete, request, 0), tokens, 0, context)
        except RetriesExhausted, Doubtful:
            return False
        await context.record_discarded(completion)
        return True

    def _build_control(self, failing_request: Request, context: CallContext) -> Request | None:
        """Return a request like a real one, with no text and no untried setting of `failing_request`.

        It repeats an answered call of the same run, or asks about an item in the harness's own words. The second kind
        is for a candidate whose every call fails. A random suffix keeps a caching proxy from answering either.
        """
        request, item = context.get_answered_request(), context.get_item()
        if item and (request is None or self._prefers_item_control):
            messages = [Message("user", CONTROL_PROMPT + item.decode(errors="replace"))]
            model = self.model
            request = request or Request("control", messages, model.max_tokens, model.temperature, model.top_p)
            request = msgspec.structs.replace(request, messages=messages, stop=(), native=None)
        if request is None:
            return None
        first, *others = request.messages
        unique = Message(first.role, f"{first.content}\n[{secrets.token_hex(4)}]")
        control = msgspec.structs.replace(request, messages=[unique, *others])
        if failing_request.labels and self._has_given_logprobs:  # Losing them is an outage too.
            control = msgspec.structs.replace(control, labels=failing_request.labels, max_tokens=1, native=None)
        return control

    async def _wait_for_turn(self, tokens: int) -> None:
        """Calls are spaced evenly, since providers enforce a minute's limit over shorter spans too."""
        by_requests = 60 / self.model.requests_per_minute if self.model.requests_per_minute else 0
        by_tokens = 60 * tokens / self.model.tokens_per_minute if self.model.tokens_per_minute else 0
        turn = max(self._next_turn, self._paused_until, now := time.monotonic())
        self._next_turn = turn + max(by_requests, by_tokens)
        await asyncio.sleep(turn - now)
