"""Reads a relayed reply, or the events of a streamed one, for its usage and for how it ended."""

from contextlib import suppress
from typing import Any

import msgspec

from moot_harness.bench.providers import ABORTED_FINISH_REASONS, REFUSED_FINISH_PREFIXES, TRUNCATED_FINISH_REASONS
from moot_harness.models.dialects import Body
from moot_harness.models.errors import ErrorReply
from moot_harness.models.usage import read_usage
from moot_harness.records.calls import Completion
from moot_runner.verdicts import split_thinking

_FINAL_EVENTS = ("response.completed", "response.incomplete", "message_stop")
_THINKING_TYPES = ("thinking", "redacted_thinking", "reasoning", "thinking_delta", "signature_delta")
_TEXT_TYPES = ("text", "text_delta", "output_text")


class Meter:
    def __init__(self) -> None:
        self._usage: dict[str, Any] = {}
        self._served_as: str | None = None
        self._finish_reason = ""
        self._texts: list[str] = []
        self._has_other_output = False
        self.has_ended = False
        self.error: ErrorReply | None = None

    @property
    def is_aborted(self) -> bool:
        return self._finish_reason in ABORTED_FINISH_REASONS

    @property
    def is_refused(self) -> bool:
        return self._finish_reason.startswith(REFUSED_FINISH_PREFIXES)

    @property
    def has_output(self) -> bool:
        """Return whether the reply holds anything but thinking."""
        return self._has_other_output or bool(split_thinking("".join(self._texts))[1].strip())

    def read_event(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            self.has_ended |= line[5:].strip() == b"[DONE]"
            with suppress(ValueError, RecursionError):
                self.read_document(line[5:])

    def read_document(self, raw: bytes) -> None:
        document = msgspec.json.decode(raw, type=Body)
        reply = _get_object(document, "response") or _get_object(document, "message") or document
        choices = _list_objects(document.get("choices"))
        self.has_ended |= document.get("type") in _FINAL_EVENTS or any(
            choice.get("finish_reason") for choice in choices
        )
        for part in (reply, *choices):
            if not self.error and (part.get("error") or part.get("type") == "error"):
                self.error = ErrorReply(200, msgspec.json.encode(part))
        if isinstance(reply.get("model"), str):
            self._served_as = reply["model"]
        self._usage |= {name: value for name, value in _get_object(reply, "usage").items() if value is not None}

        delta = _get_object(document, "delta")
        reasons = [
            reply.get("stop_reason"),
            delta.get("stop_reason"),
            *(choice.get("finish_reason") for choice in choices),
        ]
        reasons.append(_get_object(reply, "incomplete_details").get("reason"))
        self._finish_reason = next(
            (reason for reason in reasons if isinstance(reason, str) and reason), self._finish_reason
        )

        for choice in choices:
            message = _get_object(choice, "message") or _get_object(choice, "delta")
            self._has_other_output |= any(map(message.get, ("tool_calls", "function_call", "refusal")))
            self._read_content(message.get("content"))
        for content in (reply.get("content"), reply.get("output"), document.get("content_block"), document.get("item")):
            self._read_content(content)
        self._read_content(delta)

    def to_completion(self) -> Completion:
        is_truncated = self._finish_reason in (*TRUNCATED_FINISH_REASONS, "max_output_tokens")
        completion = Completion(cut=is_truncated, served_as=self._served_as)
        read_usage(self._usage, completion)
        return completion

    def _read_content(self, content: Any) -> None:
        if isinstance(content, str):
            self._texts.append(content)
        for part in _list_objects(content):
            if part.get("type") == "message":
                self._read_content(part.get("content"))
            elif part.get("type") in _TEXT_TYPES:
                self._texts.append(str(part.get("text") or ""))
            elif part.get("type") not in (None, *_THINKING_TYPES):
                self._has_other_output = True


def _get_object(parent: Body, name: str) -> Body:
    value = parent.get(name)
    return value if isinstance(value, dict) else {}


def _list_objects(value: Any) -> list[Body]:
    return [element for element in (value if isinstance(value, list) else [value]) if isinstance(element, dict)]
