"""What a call is charged, and its line in the record."""

import math

import msgspec

from moot_harness.bench.models import SMALL_MAX_TOKENS, Model
from moot_harness.records.calls import Completion, Line, Request


def count_charged_tokens(request: Request, completion: Completion, max_input_tokens: int) -> tuple[int, int]:
    """Return the input and output tokens to charge. An unknown count is the most that it could have been."""
    input_tokens = max_input_tokens if completion.input_tokens is None else completion.input_tokens
    if completion.output_tokens is not None:
        return input_tokens, completion.output_tokens
    cap = request.max_tokens or 0
    if not request.has_default_cap or completion.cut:
        return input_tokens, cap
    # A few default caps would use up an item's whole budget, so the reply's size in bytes is the bound.
    reply_bytes = len(completion.text.encode()) + len(completion.thinking.encode())
    return input_tokens, min(cap, max(reply_bytes, SMALL_MAX_TOKENS))


def compute_affordable_cap(model: Model, max_input_tokens: int, tokens_left: float, cost_left: float) -> float:
    """Return the largest cap that `tokens_left` and `cost_left` cover beside `max_input_tokens`."""
    prices = model.get_prices(max_input_tokens)
    cap_by_cost = math.inf
    if prices and prices.output:
        cap_by_cost = (cost_left - prices.compute_cost(max_input_tokens, 0)) * 1e6 / prices.output - 1
    return min(tokens_left - max_input_tokens, cap_by_cost)


def create_line(
    model: Model,
    key: bytes,
    sitting: str,
    case: int,
    request: Request,
    completion: Completion,
    charged_tokens: tuple[int, int],
    *,
    is_reusable: bool = False,
    is_paid: bool = False,
) -> Line:
    """Return the call's line in the record, charged for `charged_tokens` of input and output."""
    cost = None
    if prices := model.get_prices(charged_tokens[0]):
        cache_tokens = (completion.cached_tokens, completion.cache_write_tokens, completion.hour_cache_write_tokens)
        cost = prices.compute_cost(*charged_tokens, *cache_tokens)
    return Line(
        key,
        sitting,
        case,
        request.role,
        completion.served_as,
        completion.input_tokens,
        completion.output_tokens,
        cost=None if None in (completion.input_tokens, completion.output_tokens) else cost,
        charged_tokens=sum(charged_tokens),
        charged_cost=cost or 0,
        reusable=is_reusable,
        completion=msgspec.json.encode(completion),
        request=msgspec.json.encode(request),
        is_paid=is_paid,
    )
