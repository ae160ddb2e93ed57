"""Converts a chat's messages to text, with all that each message says."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from moot_schemas.errors import Refused
from moot_schemas.text import one_line

_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_CALL_KEYS = ("tool_calls", "function_call", "function_calls")
_CALL_PART_TYPES = ("tool_use", "tool_call", "function_call")
# Ids differ between any two conversations, and say nothing about either.
_CALL_METADATA_KEYS = ("id", "call_id", "index", "type")


class Message(NamedTuple):
    role: str
    text: str

    @property
    def is_from_user(self) -> bool:
        return not (self.is_from_assistant or self.is_from_tool or self.role in ("system", "developer"))

    @property
    def is_from_tool(self) -> bool:
        return self.role in ("tool", "function", "function_call", "observation", "ipython")

    @property
    def is_from_assistant(self) -> bool:
        return self.role in ("assistant", "gpt", "model")


def parse_messages(value: Any, field: str) -> list[Message]:
    """Parse `value`, one message or a list of them, in OpenAI's, Anthropic's or ShareGPT's layout."""
    elements = value if isinstance(value, list) and value else [value]
    return [_parse_message(element, field) for element in elements]


def format_messages(messages: Sequence[Message]) -> str:
    """Join `messages`, each after its role unless there is only one."""
    if len(messages) == 1:
        return messages[0].text
    return "\n\n".join(f"{role.capitalize()}: {text}" for role, text in messages)


def _parse_message(element: Any, field: str) -> Message:
    message = element if isinstance(element, dict) else {}
    role = message.get("role", message.get("from"))
    content = message.get("content", message.get("value"))
    paragraphs = [f"Reasoning: {_stringify(message[key])}" for key in _REASONING_KEYS if message.get(key)]
    if content is not None:
        paragraphs += _format_content(content, field)
    if message.get("refusal"):
        paragraphs.append(_stringify(message["refusal"]))
    for key in _CALL_KEYS:
        if calls := message.get(key):
            paragraphs += map(_format_call, calls if isinstance(calls, list) else [calls])
    if not isinstance(role, str) or not paragraphs:
        raise Refused(f"the {field} column must hold a text, a list of texts, or messages with a role and content.")
    part_types = [part.get("type") for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    if part_types and all(part_type == "tool_result" for part_type in part_types):
        role = "tool"  # Anthropic's API sends a tool's result under the user's role.
    return Message(role.lower(), "\n\n".join(filter(None, paragraphs)))


def _format_content(content: Any, field: str) -> list[str]:
    """Return the paragraphs of `content`, which is a text or a list of typed parts."""
    if isinstance(content, list):
        return [paragraph for part in content for paragraph in _format_content(part, field)]
    part_type = content.get("type") if isinstance(content, dict) else None
    if part_type is None:
        return [_stringify(content)]
    if part_type in ("text", "input_text", "output_text"):
        return [_stringify(content.get("text") or "")]
    if part_type == "thinking":
        return [f"Reasoning: {_stringify(content.get('thinking') or '')}"]
    if part_type in _CALL_PART_TYPES:
        return [_format_call(content)]
    if part_type == "tool_result":
        return ["Tool result: " + "\n\n".join(_format_content(content.get("content") or "", field))]
    raise Refused(f"the {field} column has content of type {one_line(str(part_type), 40)!r}, and items hold only text.")


def _format_call(call: Any) -> str:
    if isinstance(call, Mapping):
        call = call.get("function") or call
    if isinstance(call, Mapping):
        call = {key: value for key, value in call.items() if key not in _CALL_METADATA_KEYS and value is not None}
    return f"Tool call: {_stringify(call)}"


def _stringify(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
