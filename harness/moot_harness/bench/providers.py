"""How model providers differ, as data: their addresses, the parameters that they take, and their error messages.

A provider's name only gives the initial values. Any server can be reached as `openai` with a `base_url`, so the
patterns below are matched against what it answers.
"""

import re
from typing import Literal, NamedTuple

ProviderName = Literal[
    "openai", "anthropic", "azure", "gemini", "mistral", "openrouter", "ollama", "vllm", "litellm", "local", "human"
]


class Quirks(NamedTuple):
    """The changes that a server needs in a request. The defaults change nothing."""

    cap_name: str | None = None
    min_cap: int = 1
    max_cap: int | None = None
    context_tokens: int | None = None
    max_top_logprobs: int | None = None
    logprobs_need_no_effort: bool = False
    omitted_parameters: frozenset[str] = frozenset()
    marks_prefix: bool = False
    responses_api: Literal["never", "with_tools", "always"] = "never"


class ProviderProfile(NamedTuple):
    """`api` is the maker whose HTTP API the provider speaks. `price_id` is its id in genai-prices."""

    api: Literal["openai", "anthropic"] | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    price_id: str | None = None
    quirks: Quirks = Quirks()


# The smallest cap that every provider accepts.
MIN_PORTABLE_CAP = 16
# With these, vLLM continues a last assistant message. Other servers ignore or reject them.
CONTINUATION_PARAMETERS = {"continue_final_message": True, "add_generation_prompt": False}
_NO_CONTINUATION = Quirks(omitted_parameters=frozenset(CONTINUATION_PARAMETERS))
_MISTRAL = _NO_CONTINUATION._replace(cap_name="max_tokens", marks_prefix=True)
_GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta/openai"

PROFILES: dict[ProviderName, ProviderProfile] = {
    "openai": ProviderProfile("openai", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ProviderProfile("anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "azure": ProviderProfile("openai", None, "AZURE_OPENAI_API_KEY", "azure", _NO_CONTINUATION),
    "gemini": ProviderProfile("openai", _GEMINI_URL, "GEMINI_API_KEY", "google", _NO_CONTINUATION),
    "mistral": ProviderProfile("openai", "https://api.mistral.ai/v1", "MISTRAL_API_KEY", "mistral", _MISTRAL),
    "openrouter": ProviderProfile("openai", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter"),
    "ollama": ProviderProfile("openai", "http://127.0.0.1:11434/v1", quirks=Quirks(cap_name="max_tokens")),
    "vllm": ProviderProfile("openai", "http://127.0.0.1:8000/v1"),
    "litellm": ProviderProfile(quirks=_NO_CONTINUATION),
    "local": ProviderProfile(),
    "human": ProviderProfile(),
}

# Replies.
TRUNCATED_FINISH_REASONS = frozenset({"length", "model_length", "max_tokens", "model_context_window_exceeded"})
ABORTED_FINISH_REASONS = frozenset({"abort", "error", "insufficient_system_resource", "network_error"})
REFUSED_FINISH_PREFIXES = ("content_filter", "refusal", "sensitive")
OLLAMA_FINGERPRINT = "fp_ollama"


def _compile_pattern(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


# An error's code or type.
QUOTA_EXHAUSTED = _compile_pattern("insufficient_quota", "credit_balance_exhausted", "spend_limit_exceeded")
POLICY_REFUSAL = _compile_pattern(
    "cyber_policy", "bio_policy", "invalid_prompt", "content_policy_violation", "content_filter"
)

# An error's message.
PROMPT_TOO_LONG = _compile_pattern(
    "context.{0,12}(length|size|window|limit)",
    "(prompt|input) is too long",
    "request too large",
    "input token count.{0,40}exceeds",
    "longer than the maximum model length",
)
UNSUPPORTED = _compile_pattern(
    "unsupported",
    "not supported",
    "(does not|doesn't) support",
    "unrecognized",
    "unknown (parameter|name|field)",
    "extra.(inputs|forbidden)",
    "not (permitted|allowed)",
    "deprecated",
)
NEEDS_RESPONSES_API = _compile_pattern("v1/responses", "responses api", "chatCompletion operation does not work")
NEEDS_PREFIX = _compile_pattern("assistant with prefix true")
CAP_NAME = _compile_pattern("max_?(completion_?|output_?|new_?)?tokens", "maximum tokens")
CAP_TOO_SMALL = _compile_pattern(
    "output limit was reached", "below minimum", r"(must be|expected) (at least|>=|greater than)"
)
TOKEN_LIMIT = _compile_pattern(r"\btokens\b", "token limit")
PROMPT_ALONE_TOO_LONG = _compile_pattern(
    "prompt is too long", "input token count", "exceeds the available context size"
)
# In each of the following, the one group that matches is the number.
MAX_OUTPUT_TOKENS = _compile_pattern(
    r"at most (\d+) (?:completion|output) tokens",
    r"> (\d+), which is the maximum",
    r"less than or equal to `?(\d+)",
    r"range of max_tokens is \[1, ?(\d+)",
    r"model limit of (\d+)",
)
CONTEXT_TOKENS = _compile_pattern(
    r"maximum context length (?:is|of) (\d+)",
    r"max_model_len\D{0,20}(\d+)",
    r"\+ \d+ > (\d+)",
    r"tokens per min.{0,15}limit (\d+)",
)
INPUT_TOKENS = _compile_pattern(
    r"(\d+) (?:in the messages|of text input|tokens from the input)",
    r"request has (\d+) input tokens",
    r"(\d+) \+ \d+ >",
)
REQUESTED_TOKENS = _compile_pattern(r"tokens per min.{0,40}requested (\d+)")
REQUESTED_OUTPUT_TOKENS = _compile_pattern(r"requested (\d+) output tokens")
MAX_TOP_LOGPROBS = _compile_pattern(r"(?:less than or equal to|<=|at most|max allowed:|between 0 and) `?(\d+)")
