"""Reads the `usage` object of a reply, in any of the three APIs."""

from typing import Any

from moot_harness.records.calls import Completion

MAX_TOKEN_COUNT = 10**12


def read_usage(usage: Any, completion: Completion) -> None:
    """Set the token counts of `completion` from `usage`. A count that is missing or invalid stays unknown."""
    if not isinstance(usage, dict):
        return
    if "prompt_tokens" in usage:
        _read_openai_usage(usage, "prompt_tokens", "completion_tokens", completion)
    elif "input_tokens_details" in usage or "total_tokens" in usage:
        _read_openai_usage(usage, "input_tokens", "output_tokens", completion)
    else:
        _read_anthropic_usage(usage, completion)


def _read_openai_usage(usage: dict[str, Any], input_name: str, output_name: str, completion: Completion) -> None:
    input_tokens = completion.input_tokens = _get_count(usage, input_name)
    completion.output_tokens = _get_count(usage, output_name)
    total_tokens = _get_count(usage, "total_tokens")
    if input_tokens is not None and total_tokens is not None and total_tokens >= input_tokens:
        # Gemini counts thinking only in the total.
        completion.output_tokens = max(completion.output_tokens or 0, total_tokens - input_tokens)
    if details := usage.get(f"{input_name}_details"):
        completion.cached_tokens = _get_count(details, "cached_tokens") or 0
        completion.cache_write_tokens = _get_count(details, "cache_write_tokens") or 0


def _read_anthropic_usage(usage: dict[str, Any], completion: Completion) -> None:
    """Add what Anthropic leaves out of its counts: cached input, and iterations that compact the conversation."""
    iterations = usage.get("iterations")
    parts = [usage]
    if isinstance(iterations, list):
        parts += [part for part in iterations if isinstance(part, dict) and part.get("type") == "compaction"]

    def sum_counts(name: str) -> int:
        return sum(_get_count(part, name) or 0 for part in parts)

    completion.cached_tokens = sum_counts("cache_read_input_tokens")
    completion.cache_write_tokens = sum_counts("cache_creation_input_tokens")
    hour_counts = (_get_count(part.get("cache_creation"), "ephemeral_1h_input_tokens") or 0 for part in parts)
    completion.hour_cache_write_tokens = sum(hour_counts)
    if _get_count(usage, "input_tokens") is not None:
        completion.input_tokens = sum_counts("input_tokens") + completion.cached_tokens + completion.cache_write_tokens
    if _get_count(usage, "output_tokens") is not None:
        completion.output_tokens = sum_counts("output_tokens")


def _get_count(counts: Any, name: str) -> int | None:
    value = counts.get(name) if isinstance(counts, dict) else None
    return round(value) if isinstance(value, int | float) and 0 <= value < MAX_TOKEN_COUNT else None
