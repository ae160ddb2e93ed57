"""Answers a candidate that calls its model through an SDK.

Plain text becomes an ordinary request, which any provider can serve. A request for more, such as tools or a JSON
schema, goes to the provider as it is, and so needs one that speaks the same API.
"""

import time
from collections.abc import Mapping
from typing import Any

import msgspec

from moot_harness.bench.models import Model
from moot_harness.models.dialects import CHAT, EVENTS, JSON, MESSAGES, Body, Dialect, checked, dialect_at
from moot_harness.records.calls import Completion, Request
from moot_runner.protocols.spec import JUDGE
from moot_schemas.wire import Fault, Faulted

_PLAIN = {
    *("model", "messages", "input", "system", "instructions", "stream", "stream_options", "user", "metadata", "store"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "temperature", "top_p", "stop", "stop_sequences"),
    *("seed", "n"),
}
_encode = msgspec.json.encode
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


def understood(payload: bytes, models: Mapping[str, Model]) -> tuple[Dialect, Body, Request]:
    """The name of a role or of its model picks that role, and any other the judge. The operator sets the effort."""
    path, _, raw = payload.partition(b"\n")
    dialect = dialect_at(path.decode(errors="replace"))
    body = dialect.with_effort(checked(dialect, raw), None)
    named = [role for role, model in models.items() if body["model"] in (model.model, model.name)]
    role = (
        body["model"]
        if body["model"] in models
        else JUDGE
        if JUDGE in (named or models)
        else [*named, *models, JUDGE][0]
    )

    conversation = body[dialect.conversation]
    turns = [{"role": "system", "content": body[name]} for name in ("system", "instructions") if body.get(name)]
    turns += [{"role": "user", "content": conversation}] if isinstance(conversation, str) else conversation
    messages = [_message(turn) for turn in turns]
    further = sorted(body.keys() - _PLAIN) + ["content other than text"] * (None in messages)
    if further and role in models and models[role].api != dialect.provider:
        raise Faulted(
            Fault.REJECTED,
            f"The {role}'s provider is {models[role].provider}, so from this SDK it takes plain text only, "
            f"without {', '.join(further)}.",
        )
    stop = body.get("stop") or body.get("stop_sequences") or []
    fields = {
        "role": role,
        "messages": [
            message or {"role": "user", "content": _encode(turn).decode()}
            for message, turn in zip(messages, turns, strict=True)
        ],
        "max_tokens": dialect.cap_of(body),
        "temperature": body.get("temperature"),
        "top_p": body.get("top_p"),
        "stop": [stop] if isinstance(stop, str) else stop,
        "native": (dialect.name, body) if further else None,
    }
    try:
        return dialect, body, msgspec.convert(fields, Request)
    except msgspec.ValidationError as error:
        raise Faulted(Fault.REJECTED, f"The request is malformed: {str(error).replace('`$.', '`')}") from None


def _message(turn: Any) -> dict[str, str] | None:
    if not isinstance(turn, dict) or str(turn.get("role")) not in _ROLES or turn.get("tool_calls"):
        return None
    content = turn.get("content")
    texts = (
        [part.get("text") if isinstance(part, dict) else None for part in content]
        if isinstance(content, list)
        else [content]
    )
    if not all(isinstance(text, str) for text in texts):
        return None
    return {"role": _ROLES[turn["role"]], "content": "\n".join(map(str, texts))}


def reply(dialect: Dialect, body: Body, request: Request, completion: Completion) -> bytes:
    """A line with the type of content, then the content. A stream comes all at once."""
    kind = (EVENTS if body.get("stream") else JSON).encode() + b"\n"
    if request.native:
        return kind + completion.text.encode()
    write = _chat if dialect is CHAT else _messages if dialect is MESSAGES else _responses
    head = {"id": f"moot-{request.number}", "model": body["model"]}
    whole, events = write(head, body, completion, completion.input_tokens or 0, completion.output_tokens or 0)
    if not body.get("stream"):
        return kind + _encode(whole)
    lines = [b"event: %s\n" % each["type"].encode() if "type" in each else b"" for each in events]
    stream = b"".join(b"%sdata: %s\n\n" % (line, _encode(each)) for line, each in zip(lines, events, strict=True))
    return kind + stream + b"data: [DONE]\n\n" * (dialect is CHAT)


def _chat(head: Body, body: Body, said: Completion, sent: int, written: int) -> tuple[Body, list[Body]]:
    head = head | {"created": int(time.time()), "object": "chat.completion"}
    message, finish = {"role": "assistant", "content": said.text}, "length" if said.cut else "stop"
    usage = {"prompt_tokens": sent, "completion_tokens": written, "total_tokens": sent + written}
    chunks: list[Body] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        *[{"choices": [], "usage": usage}] * bool(body.get("stream_options", {}).get("include_usage")),
    ]
    whole = head | {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}
    return whole, [head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]


def _messages(head: Body, body: Body, said: Completion, sent: int, written: int) -> tuple[Body, list[Body]]:
    end = {"stop_reason": "max_tokens" if said.cut else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": sent, "output_tokens": written}
    whole = (
        head
        | end
        | {"type": "message", "role": "assistant", "content": [{"type": "text", "text": said.text}], "usage": usage}
    )
    return whole, [
        {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": said.text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(head: Body, body: Body, said: Completion, sent: int, written: int) -> tuple[Body, list[Body]]:
    status, part = (
        "incomplete" if said.cut else "completed",
        {"type": "output_text", "text": said.text, "annotations": []},
    )
    item = {"type": "message", "id": head["id"], "role": "assistant", "status": status, "content": [part]}
    usage = {"input_tokens": sent, "output_tokens": written, "total_tokens": sent + written}
    whole = head | {
        "object": "response",
        "created_at": int(time.time()),
        "status": status,
        "output": [item],
        "usage": usage,
    }
    place = {"item_id": head["id"], "output_index": 0, "content_index": 0}
    events: list[Body] = [
        {"type": "response.created", "response": whole | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
        {"type": "response.output_text.delta", **place, "delta": said.text, "logprobs": []},
        {"type": "response.output_text.done", **place, "text": said.text, "logprobs": []},
        {"type": "response.content_part.done", **place, "part": part},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": f"response.{status}", "response": whole},
    ]
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]
