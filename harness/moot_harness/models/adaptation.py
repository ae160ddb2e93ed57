"""Rewrites a request for a server's quirks, and infers further quirks from the errors that it answers.

No change here touches the prompt's text or an effort that was set.
"""

import re

from moot_harness.bench import providers
from moot_harness.bench.models import SMALL_MAX_TOKENS
from moot_harness.bench.providers import CONTINUATION_PARAMETERS, MIN_PORTABLE_CAP, Quirks
from moot_harness.models.dialects import CHAT, Body, Dialect
from moot_harness.models.errors import ErrorReply

# An error that names no limit halves the cap, down to this.
MIN_HALVED_CAP = 256
FALLBACK_TOP_LOGPROBS = 5
NO_QUIRKS = Quirks()
_OPTIONAL_PARAMETERS = ("temperature", "top_p", "stop", "stream_options", *CONTINUATION_PARAMETERS)


def apply_quirks(quirks: Quirks, dialect: Dialect, body: Body) -> Body:
    """Return `body` as a server with `quirks` accepts it."""
    if quirks == NO_QUIRKS:
        return body
    adapted = {name: value for name, value in body.items() if name not in quirks.omitted_parameters}
    if cap := dialect.cap_of(body):
        cap = max(min(cap, quirks.max_cap or cap), quirks.min_cap)
        adapted = dialect.capped(adapted, cap)
        # A server whose whole context is within the cap keeps to the cap by itself.
        is_cap_redundant = quirks.context_tokens is not None and quirks.context_tokens <= cap
        if dialect is CHAT and (quirks.cap_name or is_cap_redundant):
            adapted = {name: value for name, value in adapted.items() if name not in CHAT.caps}
            if quirks.cap_name and not is_cap_redundant:
                adapted[quirks.cap_name] = cap
    if quirks.max_top_logprobs and isinstance(body.get("top_logprobs"), int):
        adapted["top_logprobs"] = min(body["top_logprobs"], quirks.max_top_logprobs)
    if quirks.logprobs_need_no_effort and body.get("logprobs"):
        adapted.setdefault("reasoning_effort", "none")
    if quirks.marks_prefix and "continue_final_message" in body:
        *earlier_messages, prefill = body["messages"]
        adapted["messages"] = [*earlier_messages, {"role": "assistant", "content": prefill.content, "prefix": True}]
    return adapted


def uses_responses_api(quirks: Quirks, dialect: Dialect, body: Body) -> bool:
    if dialect is not CHAT or quirks.responses_api == "never":
        return False
    return quirks.responses_api == "always" or bool(body.get("tools"))


def infer_quirks(quirks: Quirks, dialect: Dialect, sent: Body, error: ErrorReply, required: set[str]) -> Quirks:
    """Return `quirks` with what `error` shows about the request `sent`. The `required` parameters are never omitted."""
    text = f"{error.parameter} {error.message}"
    cap = dialect.cap_of(sent)
    if dialect is CHAT and providers.NEEDS_RESPONSES_API.search(text):
        return quirks._replace(responses_api="with_tools" if sent.get("tools") and "tools" in text else "always")
    if dialect is CHAT and providers.NEEDS_PREFIX.search(text):
        return quirks._replace(marks_prefix=True)
    if isinstance(sent.get("top_logprobs"), int) and "logprobs" in text:
        max_top_logprobs = _find_number(providers.MAX_TOP_LOGPROBS, text) or FALLBACK_TOP_LOGPROBS
        if max_top_logprobs < sent["top_logprobs"]:
            return quirks._replace(max_top_logprobs=max_top_logprobs)
    if cap and providers.CAP_NAME.search(text):
        if cap < MIN_PORTABLE_CAP and not error.is_too_long:
            return quirks._replace(min_cap=MIN_PORTABLE_CAP)
        if max_cap := _find_number(providers.MAX_OUTPUT_TOKENS, text):
            return quirks._replace(max_cap=max_cap)
    if providers.UNSUPPORTED.search(text):
        return _omit_unsupported_parameter(quirks, dialect, sent, text, required)
    context_tokens = _find_number(providers.CONTEXT_TOKENS, text)
    is_about_cap = cap is not None and (str(cap) in text or providers.CAP_NAME.search(text))
    is_rate_limit = providers.REQUESTED_TOKENS.search(text)
    if dialect is CHAT and cap and context_tokens and context_tokens <= cap and is_about_cap and not is_rate_limit:
        return quirks._replace(context_tokens=context_tokens)
    return quirks


def infer_smaller_cap(cap: int | None, error: ErrorReply) -> int | None:
    """Return a cap that may fit beside this one prompt, if `cap` may have caused `error`."""
    text = f"{error.parameter} {error.message}"
    context_tokens = _find_number(providers.CONTEXT_TOKENS, text)
    # DeepInfra gives a request without a cap its whole context as the cap, and then rejects it.
    cap = cap or min(_find_number(providers.REQUESTED_OUTPUT_TOKENS, text) or 0, context_tokens or 0)
    if not cap or providers.CAP_TOO_SMALL.search(text) or providers.PROMPT_ALONE_TOO_LONG.search(text):
        return None
    input_tokens = _find_number(providers.INPUT_TOKENS, text)
    if requested_tokens := _find_number(providers.REQUESTED_TOKENS, text):
        input_tokens = requested_tokens - cap
    if context_tokens and input_tokens and context_tokens - input_tokens < cap:
        available_tokens = context_tokens - input_tokens
        return available_tokens if available_tokens >= MIN_PORTABLE_CAP else None
    names_cap = providers.CAP_NAME.search(text) or str(cap) in text
    # Some servers count the cap against a limit without naming it.
    is_suspect = cap > SMALL_MAX_TOKENS and (error.is_too_long or providers.TOKEN_LIMIT.search(text))
    return cap // 2 if (names_cap or is_suspect) and cap // 2 >= MIN_HALVED_CAP else None


def _omit_unsupported_parameter(quirks: Quirks, dialect: Dialect, sent: Body, text: str, required: set[str]) -> Quirks:
    named = {name for name in sent if re.search(rf"\b{re.escape(name)}\b", text)}
    if dialect is CHAT and "max_tokens" in named:
        return quirks._replace(cap_name="max_completion_tokens")
    if dialect is CHAT and "max_completion_tokens" in named:
        return quirks._replace(cap_name="max_tokens")
    if named & CONTINUATION_PARAMETERS.keys():
        named |= CONTINUATION_PARAMETERS.keys()
    if omitted := named.intersection(_OPTIONAL_PARAMETERS) - required:
        return quirks._replace(omitted_parameters=quirks.omitted_parameters | omitted)
    if dialect is CHAT and sent.get("logprobs") and "logprobs" in text:
        return quirks._replace(logprobs_need_no_effort="reasoning_effort" not in sent or quirks.logprobs_need_no_effort)
    return quirks


def _find_number(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    return int(match[match.lastindex or 0][:12]) if match else None
