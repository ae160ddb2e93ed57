"""Translates a chat completion to and from OpenAI's Responses API, for a model that refuses it as chat."""

from typing import Any

import msgspec

from moot_harness.bench.providers import CONTINUATION_PARAMETERS
from moot_harness.models.dialects import CHAT, Body
from moot_harness.models.errors import ErrorReply

# These have no counterpart. Any other parameter is passed on, so that the provider rejects what it cannot honour.
_CHAT_ONLY_PARAMETERS = ("stream", "stream_options", "n", "seed", *CONTINUATION_PARAMETERS, *CHAT.caps)
_FINISH_REASONS = {"max_output_tokens": "length", "content_filter": "content_filter"}


def to_responses_request(chat_request: Body) -> Body:
    """Return the request without streaming. `to_chat_stream` makes a stream of its reply."""
    body: Body = msgspec.to_builtins(chat_request)
    for name in _CHAT_ONLY_PARAMETERS:
        body.pop(name, None)
    body["input"] = [item for message in body.pop("messages") for item in _to_input_items(message)]
    body.setdefault("store", False)  # This is the default of chat completions.
    if cap := CHAT.cap_of(chat_request):
        body["max_output_tokens"] = cap
    if effort := body.pop("reasoning_effort", None):
        body["reasoning"] = {**body.get("reasoning", {}), "effort": effort}
    if body.pop("logprobs", None):
        body["include"] = ["message.output_text.logprobs"]
    if tools := body.get("tools"):
        # A chat function is not strict by default, and a Responses function is.
        body["tools"] = [
            {"strict": False, **_flatten_tagged_object(tool)} if "function" in tool else _flatten_tagged_object(tool)
            for tool in tools
        ]
    if isinstance(body.get("tool_choice"), dict):
        body["tool_choice"] = _flatten_tagged_object(body["tool_choice"])
    if response_format := body.pop("response_format", None):
        body.setdefault("text", {})["format"] = _flatten_tagged_object(response_format)
    if verbosity := body.pop("verbosity", None):
        body.setdefault("text", {})["verbosity"] = verbosity
    return body


def to_chat_reply(response: Body) -> Body:
    if response.get("error"):
        raise ErrorReply(200, msgspec.json.encode(response))
    items = response["output"]
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    summaries = [part for item in items if item["type"] == "reasoning" for part in item.get("summary") or ()]
    message: Body = {
        "role": "assistant",
        "content": "".join(part.get("text", "") for part in parts) or None,
        "refusal": "".join(part.get("refusal", "") for part in parts) or None,
    }
    if summaries:
        message["reasoning"] = "\n\n".join(part["text"] for part in summaries)
    if tool_calls := [_to_tool_call(item) for item in items if item["type"] == "function_call"]:
        message["tool_calls"] = tool_calls

    finish_reason = "tool_calls" if tool_calls else "stop"
    if response.get("status", "completed") != "completed":
        finish_reason = _FINISH_REASONS.get((response.get("incomplete_details") or {}).get("reason", ""), "abort")
    logprobs = [token for part in parts for token in part.get("logprobs") or ()]
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return {
        "id": response.get("id"),
        "object": "chat.completion",
        "created": int(response.get("created_at") or 0),
        "model": response.get("model"),
        "choices": [choice | {"logprobs": {"content": logprobs} if logprobs else None}],
        "usage": _to_chat_usage(response.get("usage")),
    }


def to_chat_stream(chat_reply: Body) -> bytes:
    """Return the server-sent events that deliver `chat_reply` at once."""
    [choice] = chat_reply["choices"]
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(delta["tool_calls"])]
    header = {**chat_reply, "object": "chat.completion.chunk", "usage": None}
    chunks = [
        header | {"choices": [{"index": 0, "delta": delta, "logprobs": choice["logprobs"], "finish_reason": None}]},
        header | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        header | {"choices": [], "usage": chat_reply["usage"]},
    ]
    return b"".join(b"data: %s\n\n" % msgspec.json.encode(chunk) for chunk in chunks) + b"data: [DONE]\n\n"


def _to_input_items(message: Body) -> list[Body]:
    role = message["role"]
    content = message.get("content") or ""
    if isinstance(content, list):
        content = [_to_content_part(part, role) for part in content]
    if role == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]
    tool_calls = message.get("tool_calls") or []
    items = [{"role": role, "content": content}] if content or not tool_calls else []
    return items + [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in tool_calls]


def _to_content_part(part: Body, role: str) -> Body:
    if part["type"] == "text":
        return {"type": "output_text" if role == "assistant" else "input_text", "text": part["text"]}
    if part["type"] == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    return {**part["file"], "type": "input_file"} if part["type"] == "file" else part


def _flatten_tagged_object(tagged: Body) -> Body:
    """Convert `{"type": "x", "x": {...}}` of chat to `{"type": "x", ...}`."""
    return {**tagged.get(tagged["type"], {}), "type": tagged["type"]}


def _to_tool_call(item: Body) -> Body:
    function = {"name": item["name"], "arguments": item["arguments"]}
    return {"id": item["call_id"], "type": "function", "function": function}


def _to_chat_usage(usage: Body | None) -> dict[str, Any] | None:
    if usage is None:
        return None
    return {name.replace("input_", "prompt_").replace("output_", "completion_"): count for name, count in usage.items()}
