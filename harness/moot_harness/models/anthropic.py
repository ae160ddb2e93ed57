"""Anthropic's messages, which llama.cpp speaks too."""

from typing import Any

import msgspec

from moot_harness.bench.providers import TRUNCATED_FINISH_REASONS
from moot_harness.models.dialects import MESSAGES, Body
from moot_harness.models.errors import ErrorReply
from moot_harness.models.server import Server
from moot_harness.models.usage import read_usage
from moot_harness.records.calls import Completion, Request
from moot_schemas.wire import Fault

API_VERSION = "2026-10-21"


class _Block(msgspec.Struct):
    type: str
    text: str = ""
    thinking: str = ""


class _Reply(msgspec.Struct):
    content: list[_Block] | None = None
    stop_reason: str | None = None
    usage: Any = None
    model: str | None = None


_decode = msgspec.json.Decoder(_Reply).decode


class Anthropic(Server):
    dialect = MESSAGES

    def root(self, base: str) -> str:
        return base.removesuffix("/v1") + "/v1"

    def headers(self, key: str) -> dict[str, str]:
        return {"anthropic-version": API_VERSION, **({"x-api-key": key} if key else {})}

    def write(self, request: Request) -> Body | str:
        if request.labels:
            return "The anthropic provider gives no logprobs."
        if request.temperature is not None or request.top_p is not None:
            return "The anthropic provider takes no `temperature` or `top_p`."
        settings: dict[str, Any] = {"max_tokens": request.max_tokens}
        if self.model.effort:
            settings["output_config"] = {
                **(self.model.extra or {}).get("output_config", {}),
                "effort": self.model.effort,
            }
        if request.stop:
            settings["stop_sequences"] = request.stop
        prompt: dict[str, Any] = {"messages": [each for each in request.messages if each.role != "system"]}
        if system := [each.content for each in request.messages if each.role == "system"]:
            prompt["system"] = "\n\n".join(system)
        return settings | prompt

    def read(self, body: bytes, request: Request) -> tuple[Completion, bool]:
        reply = _decode(body)
        if reply.content is None:
            raise ErrorReply(200, body)
        completion = Completion(
            "".join(block.text for block in reply.content if block.type == "text"),
            "".join(block.thinking for block in reply.content),
            cut=reply.stop_reason in TRUNCATED_FINISH_REASONS,
            served_as=reply.model,
        )
        read_usage(reply.usage, completion)
        if reply.stop_reason == "refusal":
            completion.fault = Fault.REFUSED
            completion.text = "The model refused."
        return completion, any(block.type not in ("text", "thinking", "redacted_thinking") for block in reply.content)
