"""What tokens cost, in dollars for a million: the operator's prices, else those that genai-prices ships."""

import functools
from typing import Any, NamedTuple

lazy import genai_prices

from moot_harness.bench.providers import PROFILES, ProviderName

# OpenAI and Anthropic charge these multiples of the input price for a cache write.
CACHE_WRITE_FACTOR = 1.25
HOUR_CACHE_WRITE_FACTOR = 2.0
# genai-prices matches every app on this platform, although most of them are self-hosted servers.
_SELF_HOSTING_PRICE_IDS = ("modal",)


class Prices(NamedTuple):
    """The prices of a call whose input is longer than `min_input_tokens`."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    hour_cache_write: float
    min_input_tokens: int = 0

    def compute_cost(
        self, input_tokens: int, output_tokens: int, read_tokens: int = 0, write_tokens: int = 0, hour_tokens: int = 0
    ) -> float:
        """Cache reads and writes are parts of `input_tokens`, and the writes for an hour a part of `write_tokens`."""
        read_tokens = min(read_tokens, input_tokens)
        write_tokens = min(write_tokens, input_tokens - read_tokens)
        hour_tokens = min(hour_tokens, write_tokens)
        input_cost = (input_tokens - read_tokens - write_tokens) * self.input + read_tokens * self.cache_read
        write_cost = (write_tokens - hour_tokens) * self.cache_write + hour_tokens * self.hour_cache_write
        return (input_cost + write_cost + output_tokens * self.output) / 1e6


@functools.cache
def find_default_prices(provider: ProviderName, model_name: str, base_url: str | None) -> tuple[Prices, ...]:
    """Return the price tiers of a hosted model in ascending order, or none.

    The provider is identified by its name or address and never by `model_name`, which a self-hosted server may share.
    """
    price_id = PROFILES[provider].price_id
    if provider == "litellm":
        prefix, _, model_name = model_name.partition("/")
        is_compatible_server = base_url and prefix in ("openai", "anthropic")
        price_id = None if is_compatible_server else prefix
    url = base_url or PROFILES[provider].base_url or ""
    if not price_id and not url.startswith("https://"):
        return ()  # Return before the import, which takes 0.3 s.

    usage = genai_prices.Usage(input_tokens=0, output_tokens=0)
    try:
        if price_id:
            calculation = genai_prices.calc_price(usage, model_name, provider_id=price_id)
        else:
            calculation = genai_prices.calc_price(usage, model_name, provider_api_url=url)
    except LookupError:
        return ()
    if calculation.provider.id in _SELF_HOSTING_PRICE_IDS:
        return ()
    return _list_tiers(vars(calculation.model_price))


def _list_tiers(price_by_unit: dict[str, Any]) -> tuple[Prices, ...]:
    """Convert a price table of genai-prices, in which a price is a number or has a `base` and `tiers`."""
    if price_by_unit.get("input_mtok") is None or price_by_unit.get("output_mtok") is None:
        return ()

    def get_price(unit: str, start: int, default: float = 0) -> float:
        price = price_by_unit.get(unit)
        if price is None:
            return default
        reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= start]
        return float(reached[-1] if reached else getattr(price, "base", price))

    starts = {tier.start for price in price_by_unit.values() for tier in getattr(price, "tiers", ())}
    tiers = []
    for start in sorted({0, *starts}):
        input_price = get_price("input_mtok", start)
        write_price = get_price("cache_write_mtok", start, input_price)
        tiers.append(
            Prices(
                input=input_price,
                output=get_price("output_mtok", start),
                cache_read=get_price("cache_read_mtok", start, input_price),
                cache_write=write_price,
                hour_cache_write=get_price("cache_write_1h_mtok", start, write_price),
                min_input_tokens=start,
            )
        )
    return tuple(tiers)
