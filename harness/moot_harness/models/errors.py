"""Reads a provider's error, and decides whether to retry, to stop, or to blame the request."""

import json
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from moot_harness.bench.providers import POLICY_REFUSAL, PROMPT_TOO_LONG, QUOTA_EXHAUSTED
from moot_harness.models.provider import Doubtful, Transient
from moot_harness.records.calls import Completion
from moot_schemas.errors import HarnessFault
from moot_schemas.text import one_line
from moot_schemas.wire import Fault

MAX_ERROR_BYTES = 2**16
MAX_MESSAGE_LENGTH = 2000
MAX_QUOTED_LENGTH = 300
_ADVICE_BY_STATUS = {401: " Check the key.", 402: " Check the account's credit.", 404: " Check `model` and `base_url`."}


class ErrorReply(Exception):
    """An error that a server answered. A `status` of 200 means that the error came inside a reply or a stream."""

    def __init__(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status)
        text = body[:MAX_ERROR_BYTES].decode(errors="replace")
        error = _find_error_object(text)
        self.headers = headers or {}
        self.message = (_get_message(error) or text)[:MAX_MESSAGE_LENGTH].encode(errors="replace").decode()
        self.codes = f"{error.get('code')} {error.get('type')}"
        self.parameter = str(error.get("param") or "")
        self.status = status
        if status == 200:
            self.status = error["code"] if type(error.get("code")) is int else 400 if self.is_final else 502

    @property
    def is_too_long(self) -> bool:
        # A prompt that exceeds a whole minute's quota gets a 429, and waiting does not help it.
        is_described = PROMPT_TOO_LONG.search(f"{self.codes} {self.message}")
        return self.status == 413 or (self.status in (200, 400, 422, 429) and bool(is_described))

    @property
    def is_final(self) -> bool:
        """Return whether the error is about the prompt, so that the same prompt would get it again."""
        return self.is_too_long or bool(POLICY_REFUSAL.search(self.codes))

    def to_exception(self, *, may_name_resource: bool = False) -> Exception:
        """Return the exception to raise. With `may_name_resource`, a 404 can be the request's fault."""
        description = f"HTTP {self.status}: {one_line(self.message, MAX_QUOTED_LENGTH)}"
        if QUOTA_EXHAUSTED.search(self.codes):
            return HarnessFault(f"Its quota is used up ({description})")
        fault = Fault.REJECTED
        if self.is_final:
            fault = Fault.TOO_LONG if self.is_too_long else Fault.REFUSED
        elif transient := self._as_transient(description):
            return transient
        elif self.status < 400 or self.status in (401, 402, 407) or (self.status == 404 and not may_name_resource):
            return HarnessFault(f"It answered {description.rstrip('.')}.{_ADVICE_BY_STATUS.get(self.status, '')}")
        reason = f"The provider answered {description}"
        return Doubtful(Completion(reason, fault=fault, input_tokens=0, output_tokens=0))

    def _as_transient(self, description: str) -> Transient | None:
        wait_seconds = _read_retry_after(self.headers)
        is_throttled = self.status == 429 or (self.status == 402 and wait_seconds is not None)
        is_temporary = is_throttled or self.status in (408, 409) or self.status >= 500
        advice = self.headers.get("x-should-retry")
        if not is_temporary and advice != "true":
            return None
        return Transient(description, wait_seconds, throttled=is_throttled, is_retryable=advice != "false")


def _find_error_object(text: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except ValueError, RecursionError:
        return {}
    if isinstance(document, list) and document:  # Gemini
        document = document[0]
    if not isinstance(document, dict):
        return {}
    error = document.get("error")
    if isinstance(error, str):
        return {**document, "message": f"{error} {document.get('message', '')}".strip()}
    return error if isinstance(error, dict) else document


def _get_message(error: dict[str, Any]) -> str:
    message = error.get("message") or error.get("detail") or ""
    text = message if isinstance(message, str) else json.dumps(message)  # Mistral lists the invalid fields.
    metadata = error.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter passes on its provider's error.
        return f"{text}: {metadata['raw']}"
    return text


def _read_retry_after(headers: Mapping[str, str]) -> float | None:
    for name, units_per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) / units_per_second) < math.inf:
                return seconds
    with suppress(KeyError, ValueError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return None
