"""What the providers that speak HTTP share: the connection, the key, and adapting a request that is rejected."""

import asyncio
import os
import re
import urllib.request
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial

import aiohttp
import msgspec
from yarl import URL

from moot_harness.bench.models import Model
from moot_harness.bench.providers import CAP_TOO_SMALL, PROFILES, Quirks
from moot_harness.models.adaptation import apply_quirks, infer_quirks, infer_smaller_cap, uses_responses_api
from moot_harness.models.dialects import CHAT, DIALECTS, EVENTS, JSON, RESPONSES, Body, Dialect, patience_for
from moot_harness.models.errors import MAX_ERROR_BYTES, MAX_QUOTED_LENGTH, ErrorReply
from moot_harness.models.meter import Meter
from moot_harness.models.provider import Doubtful, Sink, Transient, separate_thinking
from moot_harness.models.responses import to_chat_reply, to_chat_stream, to_responses_request
from moot_harness.records.calls import Completion, Message, Request
from moot_runner.verdicts import has_thinking_marker
from moot_schemas.errors import HarnessFault
from moot_schemas.text import one_line
from moot_schemas.units import show_size
from moot_schemas.wire import Fault

PROBE_PROMPT = "Count from one to fifty, in words."
THINKING_PROBE_PROMPT = "Count from one to three, in words."
PROBE_TOKENS = 16
REASONING_PROBE_TOKENS = 2048
MAX_ADAPTATION_COUNT = 12
MAX_SCOPE_COUNT = 256
# A reply must fit in one frame of a candidate's wire. An agent's stream is passed on and not held in memory.
MAX_REPLY_BYTES = 15 * 2**20
MAX_STREAM_BYTES = 2**28
_PROMPT_FIELDS = ("messages", "input", "system", "instructions", "tools")
_MALFORMED_REPLY_ERRORS = (ValueError, RecursionError, LookupError, TypeError, AttributeError)


class Server:
    """A subclass says how a request is written and a reply read."""

    dialect: Dialect

    def __init__(self, model: Model) -> None:
        profile = PROFILES[model.provider]
        self.model = model
        self.concurrency = model.concurrency or 16
        self.quirks = profile.quirks
        self._quirks_by_scope: dict[Hashable, Quirks] = {}
        self._opens_thinking_in_prompt: bool | None = None
        self._thinking_probe_lock = asyncio.Lock()
        # A maker's own key goes only to the maker's own address. Azure has one for each customer.
        is_own_address = not model.base_url or not profile.base_url
        variable = model.api_key_env or (profile.api_key_env if is_own_address else None)
        self._key = os.environ.get(variable or "", "").strip()
        if variable and not (self._key and self._key.isascii() and self._key.isprintable()):
            raise HarnessFault(f"The variable {variable} holds no key. Set it in the harness's environment.")
        base_url = (model.base_url or profile.base_url or "").rstrip("/")
        base_url = self.root(base_url.removesuffix(self.dialect.path))
        self._urls = {name: URL(base_url + dialect.path) for name, dialect in DIALECTS.items()}
        url = URL(base_url)
        bypasses_proxy = url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.host or "")
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers={"Content-Type": "application/json", **self.headers(self._key)},
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=None if bypasses_proxy else urllib.request.getproxies().get(url.scheme),
        )

    def root(self, base: str) -> str:
        """The address to which an API's path is added."""
        return base

    def headers(self, key: str) -> dict[str, str]:
        raise NotImplementedError

    def write(self, request: Request) -> Body | str:
        """Return the body for `request`, or why this provider cannot take it."""
        raise NotImplementedError

    def read(self, body: bytes, request: Request) -> tuple[Completion, bool]:
        """Return the completion in `body`, and whether it has output other than text, such as a tool call."""
        raise NotImplementedError

    async def probe(self, *, labels: bool) -> Completion:
        request = Request(
            "probe",
            [Message("user", PROBE_PROMPT)],
            PROBE_TOKENS,
            self.model.temperature,
            self.model.top_p,
            labels=("one",) if labels else (),
        )
        try:
            completion, _ = await self._request_completion(request)
        except Doubtful as rejection:
            if not CAP_TOO_SMALL.search(rejection.completion.text):
                raise
            request.max_tokens = REASONING_PROBE_TOKENS
            completion, _ = await self._request_completion(request)
        return completion

    async def complete(self, request: Request, seed: int) -> Completion:
        if request.native:
            return await self._complete_native(request, DIALECTS[request.native[0]], request.native[1])
        completion, has_other_output = await self._request_completion(request)
        if completion.fault:
            return completion
        if request.prefill:
            completion.text = completion.text.removeprefix(request.prefill)  # llama.cpp and Mistral repeat it
        if completion.cut and await self._is_cut_inside_unmarked_thinking(request, completion):
            completion.text = f"<think>{completion.text}"
        separate_thinking(completion)
        if request.stop and "stop" not in completion.sent and "stop_sequences" not in completion.sent:
            _apply_stop_sequences(completion, request.stop)
        if not (completion.has_answer or completion.cut or has_other_output):
            raise Transient("its reply was empty", discarded=completion)
        self._check_context(request, completion)
        return completion

    async def relay(
        self, dialect: Dialect, body: Body, headers: Mapping[str, str], sink: Sink, scope: Hashable
    ) -> Completion:
        """Send the reply to `sink`, whole or as its events come, and return its usage. `scope` is as in `send`."""
        completion, _ = await self._relay(dialect, body, headers, sink, scope)
        return completion

    async def send[T](
        self,
        dialect: Dialect,
        body: Body,
        post: Callable[[Dialect, Body], Awaitable[T]],
        *,
        is_native: bool = False,
        scope: Hashable = None,
    ) -> T:
        """Call `post` with `body`, adapted to each error that shows how, until the server accepts it.

        If the call succeeds, later calls of the same `scope` start from the quirks that were inferred. With no `scope`,
        none do. An error can quote an entrant's request or concern only its values, so a `scope` must exclude other
        entrants' calls unless they have the same parameters.
        """
        body = {**(self.model.extra or {}), **body, "model": self.model.model}
        initial_quirks = quirks = self._quirks_by_scope.get(scope, self.quirks)
        adaptation_count = 0
        while True:
            adapted = apply_quirks(quirks, dialect, body)
            is_translated = uses_responses_api(quirks, dialect, adapted)
            try:
                result = await (post(RESPONSES, _translate(adapted)) if is_translated else post(dialect, adapted))
            except ErrorReply as error:
                failure = error.to_exception(may_name_resource=is_native)
                adaptation_count += 1
                if isinstance(failure, Transient) or adaptation_count > MAX_ADAPTATION_COUNT:
                    raise failure from None
                required = self._list_required_parameters(adapted, is_native=is_native)
                if (inferred := infer_quirks(quirks, dialect, adapted, error, required)) != quirks:
                    quirks = inferred
                elif isinstance(failure, Doubtful) and (cap := infer_smaller_cap(dialect.cap_of(adapted), error)):
                    body = dialect.capped(body, cap)
                else:
                    if isinstance(failure, Doubtful):
                        failure.completion.sent = _without_prompt(adapted)
                    raise failure from None
            else:
                if quirks is not initial_quirks and scope is not None:
                    self._store_quirks(scope, quirks)
                return result

    async def post(self, dialect: Dialect, body: Body) -> bytes:
        """Return the whole reply to `body`, or raise `ErrorReply` or `Transient`."""
        timeout = aiohttp.ClientTimeout(total=self.model.get_timeout(dialect.cap_of(body) or self.model.max_tokens))
        data = msgspec.json.encode(body)
        try:
            async with self._session.post(
                self._urls[dialect.name], data=data, timeout=timeout, allow_redirects=False
            ) as response:
                return await self._read_body(response)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Transient(self._quote(str(error)) or "it did not answer in time") from None

    async def close(self) -> None:
        await self._session.close()

    def _store_quirks(self, scope: Hashable, quirks: Quirks) -> None:
        if scope == (self.model.temperature, self.model.top_p, ()):  # Only the operator chose these parameters.
            self.quirks = quirks
            return
        if len(self._quirks_by_scope) >= MAX_SCOPE_COUNT:
            self._quirks_by_scope.clear()
        self._quirks_by_scope[scope] = quirks

    def _list_required_parameters(self, body: Body, *, is_native: bool) -> set[str]:
        """Return the parameters that may not be omitted, above all those that a row publishes as the operator's."""
        required = {name for name in ("temperature", "top_p") if body.get(name) == getattr(self.model, name)}
        if is_native:
            required.add("stop")  # Moot does not edit a native reply, so it cannot apply this itself.
        return required | (self.model.extra or {}).keys()

    async def _request_completion(self, request: Request) -> tuple[Completion, bool]:
        body = self.write(request)
        if isinstance(body, str):
            return Completion(body, fault=Fault.REJECTED, input_tokens=0, output_tokens=0), False
        # A chat template that cannot continue a prefill quotes it in the error.
        scope = None if request.prefill else (request.temperature, request.top_p, request.stop)
        return await self.send(self.dialect, body, partial(self._post_and_read, request), scope=scope)

    async def _post_and_read(self, request: Request, dialect: Dialect, body: Body) -> tuple[Completion, bool]:
        reply = await self.post(dialect, body)
        try:
            if dialect is not self.dialect:
                reply = msgspec.json.encode(to_chat_reply(msgspec.json.decode(reply)))
            completion, has_other_output = self.read(reply, request)
        except _MALFORMED_REPLY_ERRORS as error:
            raise Transient(f"its answer was not a model's reply ({error}): {self._quote(reply)}") from None
        completion.sent = _without_prompt(body)
        completion.served_as = _served_name(completion.served_as)
        if completion.fault is Fault.REJECTED:
            raise Doubtful(completion)
        return completion, has_other_output

    async def _is_cut_inside_unmarked_thinking(self, request: Request, completion: Completion) -> bool:
        """If the chat template opens the thinking, a reply that is cut before the closing marker has no marker.

        One further probe with room to finish shows whether this server's replies close thinking without opening it.
        """
        if completion.thinking or request.labels or request.prefill:
            return False
        if not self.model.base_url and PROFILES[self.model.provider].api_key_env:
            return False  # A hosted API separates thinking itself.
        if has_thinking_marker(completion.text):
            return False
        async with self._thinking_probe_lock:
            if self._opens_thinking_in_prompt is None:
                probe = Request("probe", [Message("user", THINKING_PROBE_PROMPT)], REASONING_PROBE_TOKENS)
                with suppress(Transient, Doubtful):
                    reply, _ = await self._request_completion(probe)
                    self._opens_thinking_in_prompt = "</think>" in reply.text and "<think>" not in reply.text
        return bool(self._opens_thinking_in_prompt)

    def _check_context(self, request: Request, completion: Completion) -> None:
        context = self.model.context
        output_tokens = completion.output_tokens if request.has_default_cap else request.max_tokens
        if context and (completion.input_tokens or 0) + (output_tokens or 0) > context:
            completion.fault = Fault.TOO_LONG
            completion.text = f"The prompt and its cap do not fit the model's context of {context:,} tokens."

    async def _complete_native(self, request: Request, dialect: Dialect, body: Body) -> Completion:
        reply = bytearray()

        async def keep(kind: str, data: bytes) -> None:
            # The usage that the harness asks for comes in a chunk without choices, which a script may not expect.
            unasked = kind == EVENTS and dialect is CHAT and not body.get("stream_options", {}).get("include_usage")
            reply.extend(re.sub(rb'(?m)^data:.*"choices": ?\[\].*\n', b"", data) if unasked else data)
            _check_size(len(reply), MAX_REPLY_BYTES)

        settings = {name: value for name in ("temperature", "top_p") if (value := getattr(request, name)) is not None}
        sent = dialect.with_effort(dialect.capped(body | settings, request.max_tokens or 1), self.model.effort)
        try:
            async with asyncio.timeout(max(self.model.get_timeout(request.max_tokens), patience_for(self.model, {}))):
                completion, meter = await self._relay(dialect, sent, {}, keep)
        except TimeoutError:
            raise Transient("its reply did not end in time") from None
        if meter.error:
            raise meter.error.to_exception()
        if meter.has_output:
            completion.text = reply.decode(errors="replace")
        elif meter.is_refused:
            completion.fault = Fault.REFUSED
            completion.text = "The model refused."
        elif not completion.cut:
            raise Transient("its reply was empty", discarded=completion)
        return completion

    async def _relay(
        self, dialect: Dialect, body: Body, headers: Mapping[str, str], sink: Sink, scope: Hashable = None
    ) -> tuple[Completion, Meter]:
        if dialect is CHAT and body.get("stream"):
            body = body | {"stream_options": {**body.get("stream_options", {}), "include_usage": True}}

        async def post(sent_dialect: Dialect, sent: Body) -> tuple[Completion, Meter]:
            meter = Meter()
            timeout = aiohttp.ClientTimeout(connect=self.model.get_timeout(), sock_read=patience_for(self.model, sent))
            url = self._urls[sent_dialect.name]
            data = msgspec.json.encode(sent)
            try:
                async with self._session.post(
                    url, data=data, headers=headers, timeout=timeout, allow_redirects=False
                ) as response:
                    if response.status == 200 and response.content_type == EVENTS:
                        await self._relay_events(response, meter, sink)
                    elif sent_dialect is dialect:
                        await _relay_document(await self._read_body(response), meter, sink)
                    else:
                        await _relay_translation(await self._read_body(response), meter, sink, body)
            except (aiohttp.ClientError, TimeoutError, *_MALFORMED_REPLY_ERRORS) as error:
                reached = not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
                raise Transient(self._quote(str(error)) or "it did not answer in time", billed=reached) from None
            completion = meter.to_completion()
            completion.served_as = _served_name(completion.served_as)
            extra = self.model.extra or {}
            completion.sent = {name: value for name, value in _without_prompt(sent).items() if name not in extra}
            return completion, meter

        return await self.send(dialect, body, post, is_native=True, scope=scope)

    async def _relay_events(self, response: aiohttp.ClientResponse, meter: Meter, sink: Sink) -> None:
        buffer = bytearray()
        received_bytes = 0
        async for chunk in response.content.iter_any():
            buffer += chunk
            received_bytes += len(chunk)
            _check_size(len(buffer), MAX_REPLY_BYTES)
            _check_size(received_bytes, MAX_STREAM_BYTES)
            if b"\n" in chunk:
                end = buffer.rindex(b"\n") + 1
                lines = self._without_key(bytes(buffer[:end]))
                del buffer[:end]
                for line in lines.splitlines():
                    meter.read_event(line)
                await sink(EVENTS, lines)
        # The Responses API reports a policy refusal or an overlong prompt inside a stream that began well.
        if meter.error and not meter.error.is_final:
            if isinstance(failure := meter.error.to_exception(), HarnessFault):
                raise failure
            raise Transient(f"its stream broke off: {self._quote(meter.error.message)}", billed=True)
        if not meter.error and not meter.has_ended:
            raise Transient("its stream broke off: without an end", billed=True)
        _check_not_aborted(meter)

    async def _read_body(self, response: aiohttp.ClientResponse) -> bytes:
        """Return the body of a successful reply. At most `MAX_REPLY_BYTES` are ever held."""
        if response.status != 200:
            error_body = bytearray()
            while len(error_body) < MAX_ERROR_BYTES and (chunk := await response.content.readany()):
                error_body += chunk
            raise ErrorReply(response.status, self._without_key(bytes(error_body)), response.headers)
        _check_size(response.content_length or 0, MAX_REPLY_BYTES)
        chunks = []
        size = 0
        while not response.content.at_eof():
            chunks.append(await response.content.readany())
            size += len(chunks[-1])
            _check_size(size, MAX_REPLY_BYTES)
        return self._without_key(b"".join(chunks))

    def _without_key(self, body: bytes) -> bytes:
        """Some servers quote a key back. A short one is a placeholder, and may be a word."""
        return body.replace(self._key.encode(), b"[key]") if len(self._key) > 7 else body

    def _quote(self, body: bytes | str) -> str:
        data = body.encode(errors="replace") if isinstance(body, str) else body[:MAX_ERROR_BYTES]
        return one_line(self._without_key(data).decode(errors="replace"), MAX_QUOTED_LENGTH)


async def _relay_document(reply: bytes, meter: Meter, sink: Sink) -> None:
    _read_complete_document(reply, meter)
    await sink(JSON, reply)


async def _relay_translation(reply: bytes, meter: Meter, sink: Sink, chat_request: Body) -> None:
    chat_reply = to_chat_reply(msgspec.json.decode(reply))
    document = msgspec.json.encode(chat_reply)
    _read_complete_document(document, meter)
    await (sink(EVENTS, to_chat_stream(chat_reply)) if chat_request.get("stream") else sink(JSON, document))


def _read_complete_document(reply: bytes, meter: Meter) -> None:
    meter.read_document(reply)
    if meter.error:
        raise meter.error
    _check_not_aborted(meter)


def _check_not_aborted(meter: Meter) -> None:
    if meter.is_aborted:
        raise Transient("its reply was aborted", billed=True, discarded=meter.to_completion())


def _check_size(size: int, max_size: int) -> None:
    if size > max_size:
        raise Transient(f"its reply is larger than {show_size(max_size)}", billed=True)


def _translate(chat_request: Body) -> Body:
    try:
        return to_responses_request(chat_request)
    except (LookupError, TypeError, AttributeError) as error:
        reason = f"The model needs the Responses API, and the chat request is malformed: {one_line(repr(error), 100)}"
        raise Doubtful(Completion(reason, fault=Fault.REJECTED, input_tokens=0, output_tokens=0)) from None


def _apply_stop_sequences(completion: Completion, stop_sequences: tuple[str, ...]) -> None:
    for sequence in filter(None, stop_sequences):
        completion.text, found, _ = completion.text.partition(sequence)
        completion.cut = completion.cut and not found


def _without_prompt(body: Body) -> Body:
    return {name: value for name, value in body.items() if name not in _PROMPT_FIELDS}


def _served_name(name: str | None) -> str | None:
    """llama.cpp answers with the path of its file."""
    return name and one_line(os.path.basename(name) if os.path.isabs(name) else name, 100)
