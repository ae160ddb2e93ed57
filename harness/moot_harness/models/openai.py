"""Chat completions, as OpenAI and the servers that are compatible with it speak them."""

import math
from typing import Any

import msgspec

from moot_harness.bench.models import Model
from moot_harness.bench.providers import (
    ABORTED_FINISH_REASONS,
    CONTINUATION_PARAMETERS,
    OLLAMA_FINGERPRINT,
    REFUSED_FINISH_PREFIXES,
    TRUNCATED_FINISH_REASONS,
)
from moot_harness.models.dialects import CHAT, Body
from moot_harness.models.errors import ErrorReply
from moot_harness.models.meter import Meter
from moot_harness.models.provider import Doubtful, Transient, label_of
from moot_harness.models.server import PROBE_PROMPT, Server
from moot_harness.models.usage import read_usage
from moot_harness.records.calls import Completion, Request
from moot_schemas.wire import Fault

TOP_LOGPROBS = 20
# Ollama cuts an overlong prompt to half of its context and reports the tokens that remain, so each of those stands
# for twice the usual number of bytes or more. A prompt above these ratios is checked with one more call.
SUSPECT_BYTES_PER_TOKEN = 6
OLLAMA_SUSPECT_BYTES_PER_TOKEN = 3
MIN_CUT_PROMPT_TOKENS = 128
MIN_DEFAULT_CUT_PROMPT_TOKENS = 1000
_PADDING = f" {PROBE_PROMPT}" * 4
_MIN_PADDING_TOKENS = 8


class _Part(msgspec.Struct):
    type: str = "text"
    text: str = ""
    thinking: str | list[_Part] = ""


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[msgspec.Raw] | None = None


class _Token(msgspec.Struct):
    token: str = ""
    logprob: float | None = None
    top_logprobs: list[_Token] | None = None


class _Logprobs(msgspec.Struct):
    content: list[_Token] | None = None


class _Choice(msgspec.Struct):
    message: _Message | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    error: Any = None


class _Reply(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: Any = None
    model: str | None = None
    system_fingerprint: Any = None
    error: Any = None


_decode = msgspec.json.Decoder(_Reply).decode


class OpenAI(Server):
    dialect = CHAT

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._gives_logprobs = False
        self._is_ollama = model.provider == "ollama"
        # The check for a cut prompt is outside every budget, so a model with prices gets it only from Ollama.
        self._may_cut_prompts = model.provider == "openai" and model.base_url is not None and not model.get_prices()
        self._probe_input_tokens = 0

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    async def probe(self, *, labels: bool) -> Completion:
        completion = await super().probe(labels=labels)
        self._probe_input_tokens = completion.input_tokens or 0
        # Earlier versions of Ollama ignore the cap's current name.
        if (completion.output_tokens or 0) > completion.sent.get("max_completion_tokens", math.inf):
            self.quirks = self.quirks._replace(cap_name="max_tokens")
        return completion

    async def complete(self, request: Request, seed: int) -> Completion:
        completion = await super().complete(request, seed)
        input_tokens = completion.input_tokens or 0
        if self._is_suspect(request, input_tokens) and await self._is_prompt_cut(request, input_tokens):
            completion.fault = Fault.TOO_LONG
            completion.text = (
                f"The server cut the prompt to {input_tokens:,} tokens. "
                "Raise its context length (for Ollama, OLLAMA_CONTEXT_LENGTH)."
            )
        return completion

    def write(self, request: Request) -> Body:
        settings = {
            "max_completion_tokens": request.max_tokens,
            "reasoning_effort": self.model.effort,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "stop": request.stop or None,
            "logprobs": True if request.labels else None,
            "top_logprobs": TOP_LOGPROBS if request.labels else None,
            "messages": request.messages,
        }
        body: Body = {name: value for name, value in settings.items() if value is not None}
        return body | CONTINUATION_PARAMETERS if request.prefill else body

    def read(self, body: bytes, request: Request) -> tuple[Completion, bool]:
        reply = _decode(body)
        if reply.error or not reply.choices:
            raise ErrorReply(200, body)
        choice = reply.choices[0]
        if choice.error:
            raise ErrorReply(200, msgspec.json.encode(choice.error))
        self._is_ollama |= reply.system_fingerprint == OLLAMA_FINGERPRINT
        message = choice.message or _Message()
        finish_reason = choice.finish_reason or ""
        text, thinking = _split_content(message.content or "")
        completion = Completion(
            text,
            thinking or message.reasoning or message.reasoning_content or "",
            cut=finish_reason in TRUNCATED_FINISH_REASONS,
            served_as=reply.model,
        )
        read_usage(reply.usage, completion)
        if finish_reason in ABORTED_FINISH_REASONS:
            raise Transient(f"its reply was aborted, with the finish_reason {finish_reason}", discarded=completion)
        if message.refusal or finish_reason.startswith(REFUSED_FINISH_PREFIXES):
            completion.fault = Fault.REFUSED
            completion.text = f"The model refused. {message.refusal or finish_reason}"
        elif request.labels and choice.logprobs and choice.logprobs.content:
            first, self._gives_logprobs = choice.logprobs.content[0], True
            completion.probabilities = _probabilities(first.top_logprobs or [first], request.labels)
        elif request.labels and self._gives_logprobs and (completion.text or not completion.cut):
            raise Transient("it has stopped returning logprobs", discarded=completion)
        elif request.labels:
            completion.fault, completion.text = Fault.REJECTED, "The server returns no logprobs."
        return completion, bool(message.tool_calls)

    def _is_suspect(self, request: Request, input_tokens: int) -> bool:
        """Return whether `input_tokens` is so few for the prompt's size that the server may have cut it."""
        if (
            not (self._is_ollama or self._may_cut_prompts)
            or input_tokens < MIN_CUT_PROMPT_TOKENS
            or input_tokens <= self._probe_input_tokens
        ):
            return False
        is_likely = self._is_ollama and input_tokens >= MIN_DEFAULT_CUT_PROMPT_TOKENS
        max_ratio = OLLAMA_SUSPECT_BYTES_PER_TOKEN if is_likely else SUSPECT_BYTES_PER_TOKEN
        return sum(len(message.content.encode()) for message in request.messages) > max_ratio * input_tokens

    async def _is_prompt_cut(self, request: Request, input_tokens: int) -> bool:
        """Send the prompt again with padding. A server that read all of it counts more than `input_tokens`."""
        body: Body = msgspec.to_builtins(request.native[1] if request.native else self.write(request))
        # Ollama keeps system messages, and drops the earliest other messages first.
        first: Body = next((each for each in body.get("messages", ()) if each.get("role") != "system"), {})
        if not isinstance(first.get("content"), str):
            return False
        first["content"] += _PADDING
        padded = CHAT.capped({name: value for name, value in body.items() if not name.startswith("stream")}, 1)
        meter = Meter()
        try:
            meter.read_document(await self.send(CHAT, padded, self.post))
        except Doubtful, ValueError:
            return False
        return abs((meter.to_completion().input_tokens or 0) - input_tokens) < _MIN_PADDING_TOKENS


def _split_content(content: str | list[_Part]) -> tuple[str, str]:
    """Return the text and the thinking in `content`, which Mistral sends as a list of parts."""
    if isinstance(content, str):
        return content, ""
    text = "".join(part.text for part in content if part.type == "text")
    thinking = "".join(_split_content(part.thinking)[0] for part in content)
    return text, thinking


def _probabilities(tokens: list[_Token], labels: tuple[str, ...]) -> dict[str, float | None]:
    found: dict[str, float | None] = dict.fromkeys(labels)
    for each in tokens:
        if each.logprob is not None and (label := label_of(each.token, labels)):
            found[label] = (found[label] or 0) + math.exp(min(each.logprob, 0))
    return found
