"""The three APIs that a program in a sandbox may speak: what a request may hold, and how a reply is metered."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from moot_harness.bench.models import Model
from moot_schemas.text import one_line
from moot_schemas.wire import Fault, Faulted

Body = dict[str, Any]
JSON, EVENTS = "application/json", "text/event-stream"


class Dialect(NamedTuple):
    """`keys` are all that a request may hold. Others reach the web, other models or stored state, or raise prices."""

    name: str
    path: str
    provider: str
    conversation: str
    caps: tuple[str, ...]
    effort: tuple[str, ...]
    keys: frozenset[str]

    def cap_of(self, body: Body) -> int | None:
        return min((body[name] for name in self.caps if name in body), default=None)

    def capped(self, body: Body, cap: int) -> Body:
        """Under the name that the request used."""
        return body | dict.fromkeys([name for name in self.caps if name in body] or self.caps[:1], cap)

    def with_effort(self, body: Body, effort: str | None) -> Body:
        name, *inner = self.effort
        value: Any = effort
        if inner:
            value = {key: each for key, each in {**body.get(name, {}), inner[0]: effort}.items() if each is not None}
        return {key: each for key, each in {**body, name: value or None}.items() if each is not None}


def _keys(own: str) -> frozenset[str]:
    return frozenset(f"model stream temperature top_p tools tool_choice metadata {own}".split())


_OPENAI = (
    "parallel_tool_calls prompt_cache_key prompt_cache_options prompt_cache_retention safety_identifier store "
    "stream_options user"
)
CHAT = Dialect(
    "chat",
    "/chat/completions",
    "openai",
    "messages",
    ("max_completion_tokens", "max_tokens"),
    ("reasoning_effort",),
    _keys(
        f"{_OPENAI} messages max_completion_tokens max_tokens reasoning_effort response_format stop seed n logprobs "
        "top_logprobs logit_bias frequency_penalty presence_penalty functions function_call verbosity top_k"
    ),
)
RESPONSES = Dialect(
    "responses",
    "/responses",
    "openai",
    "input",
    ("max_output_tokens",),
    ("reasoning", "effort"),
    _keys(
        f"{_OPENAI} input instructions max_output_tokens reasoning text include truncation top_logprobs client_metadata"
    ),
)
MESSAGES = Dialect(
    "messages",
    "/messages",
    "anthropic",
    "messages",
    ("max_tokens",),
    ("output_config", "effort"),
    _keys("messages system max_tokens output_config thinking stop_sequences top_k cache_control context_management"),
)
DIALECTS = {each.name: each for each in (CHAT, RESPONSES, MESSAGES)}
# Tools that the caller runs itself.
_OWN_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|(bash|text_editor|memory)_\d+|tool_reference"
)
_BESIDE_EFFORT = {"effort", "summary", "generate_summary", "context", "format", "task_budget"}
MAX_DEPTH = 200
_LINKS = ("url", "image_url", "file_url", "video_url", "audio_url", "file_id")
# These hold the caller's own data, such as a tool's arguments or their schema, and mean nothing to the provider.
_OPAQUE = ("parameters", "input_schema", "input_examples", "schema", "metadata", "client_metadata", "format")


def dialect_at(path: str) -> Dialect:
    for dialect in DIALECTS.values():
        if path.partition("?")[0].rstrip("/").endswith(dialect.path):
            return dialect
    raise Faulted(Fault.REJECTED, f"Moot serves chat completions, responses and messages, not {one_line(path, 60)}.")


def checked(dialect: Dialect, raw: bytes) -> Body:
    """The request, if it asks the provider for nothing but one reply of its model."""
    try:
        body = {key: value for key, value in msgspec.json.decode(raw, type=Body).items() if value is not None}
        _refuse_depth(body)
        parts = list(_objects(body))
    except (ValueError, RecursionError) as error:
        raise Faulted(Fault.REJECTED, f"The request is not a JSON object: {error}") from None
    problems = [f"`{one_line(key, 40)}` is not passed on" for key in sorted(body.keys() - dialect.keys)]
    if not (isinstance(body.get("model"), str) and isinstance(body.get(dialect.conversation), list | str)):
        problems.append(f"it needs `model` and `{dialect.conversation}`")
    if not all(type(body[name]) is int and 0 < body[name] <= 10**9 for name in dialect.caps if name in body):
        problems.append("its cap on tokens is not a positive whole number")
    if not all(isinstance(body.get(name, {}), dict) for name in (*dialect.effort[:-1], "stream_options")):
        problems.append("a setting that should be an object is not")
    if body.get("n", 1) != 1:
        problems.append("`n` must be 1")
    turns = body.get(dialect.conversation)
    if dialect is RESPONSES and any(
        isinstance(x, dict) and not (x.get("type") or x.get("role")) for x in _as_list(turns)
    ):
        problems.append("the provider would fetch a stored item")
    for part in parts:
        inner = {key for name in dialect.effort[:-1] if isinstance(part.get(name), dict) for key in part[name]}
        problems += [f"`{dialect.effort[0]}.{one_line(key, 40)}` is not passed on" for key in inner - _BESIDE_EFFORT]
        if "edits" in part and "compact" in str(part["edits"]):
            problems.append("compaction by the provider is left out of its usage")
        problems += [f"the provider would run the tool {name}" for name in _hosted_tools(part)]
        links = [part[name] for name in _LINKS if isinstance(part.get(name), str)]
        if part.get("type") == "item_reference" or not all(link.startswith("data:") for link in links):
            problems.append("the provider would fetch a link or a stored file")
    if problems:
        raise Faulted(Fault.REJECTED, f"Moot refuses this request: {'; '.join(dict.fromkeys(problems[:5]))}.")
    return body


def efforts(dialect: Dialect, body: Body) -> set[str | None]:
    """The request's own, and any that a message sets from there on."""

    def effort(part: Body) -> str | None:
        value: Any = part
        for name in dialect.effort:
            value = value.get(name) if isinstance(value, dict) else None
        return None if value is None else one_line(str(value), 20)

    return {effort(body), *filter(None, map(effort, _objects(body)))}


def patience_for(model: Model, body: Body) -> float:
    """How long a provider may be silent. A reply that is not streamed is silent until it is whole."""
    return model.get_timeout() * (1 if body.get("stream") else 3)


def _refuse_depth(body: Body) -> None:
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        inside = (each for value in level for each in (value.values() if isinstance(value, dict) else value))
        if not (level := [each for each in inside if isinstance(each, dict | list)]):
            return
    raise ValueError(f"it is nested over {MAX_DEPTH} deep")


def _objects(value: Any) -> Iterator[Body]:
    if isinstance(value, list):
        for each in value:
            yield from _objects(each)
    elif isinstance(value, dict):
        yield value
        called = value.get("type") in ("tool_use", "tool_search_call")
        for key, each in value.items():
            if key not in _OPAQUE and not (called and key in ("input", "arguments")):
                yield from _objects(each)


def _hosted_tools(part: Body) -> Iterator[str]:
    """Tools are offered at the top of a request, and also within a conversation."""
    offered = part.get("definition") if part.get("type") == "tool_definition" else part.get("tools")
    lists = [each for each in offered.values() if isinstance(each, list)] if isinstance(offered, dict) else []
    for tool in [each for some in lists for each in some] if lists and "tools" in part else _as_list(offered):
        kind = str(tool.get("type") or "custom") if isinstance(tool, dict) else "custom"
        local = (kind == "tool_search" and tool.get("execution") == "client") or (
            kind == "shell" and tool.get("environment") == {"type": "local"}
        )
        if not (local or _OWN_TOOL.fullmatch(kind)):
            yield one_line(kind, 40)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] * (value is not None)
