"""The parts of `bench.toml` that bind roles to models, and that say what a candidate may spend."""

import os
import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec

from moot_harness.bench.kinds import Count, Seconds, Tokens
from moot_harness.bench.prices import CACHE_WRITE_FACTOR, HOUR_CACHE_WRITE_FACTOR, Prices, find_default_prices
from moot_harness.bench.providers import PROFILES, ProviderName
from moot_schemas.board import ModelUsed

Price = Annotated[float, msgspec.Meta(ge=0, le=1e6)]
Rate = Annotated[float, msgspec.Meta(gt=0, le=1e12)]
# How a model is reached, as against which model it is. A resumed batch takes these from today's settings.
CONNECTION = (
    "base_url",
    "api_key_env",
    "concurrency",
    "requests_per_minute",
    "tokens_per_minute",
    "timeout",
    "retries",
)
# OpenAI advises this cap for a reasoning model. A local model keeps the small one, as it generates far more slowly.
DEFAULT_MAX_TOKENS = 25_000
SMALL_MAX_TOKENS = 1024
# The default timeout lets a slow server reach the cap.
MIN_TIMEOUT_SECONDS = 300
MIN_TOKENS_PER_SECOND = 20
_LOCAL_SETTINGS = ("precision", "device", "batch_size")
_SERVER_SETTINGS = ("base_url", "api_key_env", "effort", "extra")
_NOT_FOR = {
    "anthropic": (*_LOCAL_SETTINGS, "temperature", "top_p"),
    "local": _SERVER_SETTINGS,
    "human": (*_SERVER_SETTINGS, *_LOCAL_SETTINGS, "temperature", "top_p"),
}


class Model(msgspec.Struct, frozen=True, omit_defaults=True):
    """Prices are for a million tokens."""

    provider: ProviderName
    model: str = ""
    base_url: str | None = None
    api_key_env: str | None = None
    effort: str | None = None
    temperature: Annotated[float, msgspec.Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    configured_max_tokens: Tokens | None = msgspec.field(default=None, name="max_tokens")
    context: Tokens | None = None
    extra: dict[str, Any] | None = None
    concurrency: Count | None = None
    requests_per_minute: Rate | None = None
    tokens_per_minute: Rate | None = None
    timeout: Seconds | None = None
    retries: Annotated[int, msgspec.Meta(ge=0, le=100)] = 8
    input_price: Price | None = None
    cached_price: Price | None = None
    cache_write_price: Price | None = None
    output_price: Price | None = None
    family: str | None = None
    revision: int | str | None = None
    candidates: bool = True
    precision: Literal["float32", "bfloat16"] | None = None
    device: str | None = None
    batch_size: Count | None = None

    def __post_init__(self) -> None:
        if not self.model and self.provider != "human":
            raise ValueError("`model` is missing")
        for name in _NOT_FOR.get(self.provider, _LOCAL_SETTINGS):
            if getattr(self, name) is not None:
                raise ValueError(f"the {self.provider} provider takes no `{name}`")
        if self.provider == "azure" and not self.base_url:
            raise ValueError("the azure provider needs a `base_url`, like https://NAME.openai.azure.com/openai/v1")
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError("give both `input_price` and `output_price`, or neither")
        if self.api_key_env is not None and not re.fullmatch(r"[A-Za-z_]\w{0,63}", self.api_key_env):
            raise ValueError("`api_key_env` is the name of a variable, not the key itself")
        address = urlsplit(self.base_url or "https://default")
        if (
            address.scheme not in ("http", "https")
            or not address.hostname
            or address.port == 0
            or "@" in address.netloc
            or address.query
        ):
            raise ValueError("`base_url` must be like http://host:port/v1, with any key in `api_key_env`")

    def get_prices(self, input_tokens: int = 0) -> Prices | None:
        """Return the prices of a call with `input_tokens`: the operator's, else a hosted model's default ones."""
        if self.input_price is None or self.output_price is None:
            tiers = find_default_prices(self.provider, self.model, self.base_url) if self.is_billed else ()
            for tier in reversed(tiers):
                if max(input_tokens, 1) > tier.min_input_tokens:
                    return tier
            return None
        read_price = self.input_price if self.cached_price is None else min(self.cached_price, self.input_price)
        if self.cache_write_price is not None:
            write_price = hour_write_price = self.cache_write_price
        else:
            write_price = CACHE_WRITE_FACTOR * self.input_price
            hour_write_price = HOUR_CACHE_WRITE_FACTOR * self.input_price
        return Prices(self.input_price, self.output_price, read_price, write_price, hour_write_price)

    def cost(self, input_tokens: int, output_tokens: int) -> float | None:
        """Return the cost of one call that uses no prompt cache, or None if the model has no prices."""
        prices = self.get_prices(input_tokens)
        return prices.compute_cost(input_tokens, output_tokens) if prices else None

    def get_timeout(self, cap: int | None = None) -> float:
        """Return the timeout in seconds of a call that may write `cap` tokens."""
        return self.timeout or max(MIN_TIMEOUT_SECONDS, (cap or 0) / MIN_TOKENS_PER_SECOND)

    @property
    def max_tokens(self) -> int:
        """Return the cap of a call that sets none."""
        return self.configured_max_tokens or (DEFAULT_MAX_TOKENS if self.is_billed else SMALL_MAX_TOKENS)

    @property
    def api(self) -> Literal["openai", "anthropic"] | None:
        """Return the maker whose HTTP API the provider speaks, if any."""
        return PROFILES[self.provider].api

    @property
    def is_billed(self) -> bool:
        """Return whether a call can cost money."""
        return self.provider not in ("local", "human")

    @property
    def name(self) -> str:
        """Without the folders above a model on disk, which are the operator's business."""
        return os.path.basename(self.model.rstrip("/")) if os.path.isabs(self.model) else self.model or "a person"

    def published(self) -> ModelUsed:
        guess = re.match(r"(?:meta-)?([a-z]*)", self.name.rpartition("/")[2].lower())
        family = self.family or (guess[1] if guess and self.provider != "human" else "") or self.name
        return ModelUsed(
            self.provider, self.name, family, self.effort or effort_in(self.extra or {}), self.temperature, self.top_p
        )


class RoleBudget(msgspec.Struct, frozen=True):
    calls: Count | None = None
    input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None


class Budget(msgspec.Struct, frozen=True):
    calls: Count
    input_tokens: Tokens
    output_tokens: Tokens
    run_tokens: Tokens | None = None
    run_cost: Rate | None = None
    roles: dict[str, RoleBudget] = {}

    def for_item(self, role: str) -> tuple[int, int, int]:
        """The calls, input tokens and output tokens that one item may ask of a role."""
        own = self.roles.get(role) or RoleBudget()
        return own.calls or self.calls, own.input_tokens or self.input_tokens, own.output_tokens or self.output_tokens


def effort_in(settings: dict[str, Any]) -> str | None:
    """Of a request's settings, however its API names it."""
    inner = (each.get("effort") for each in settings.values() if isinstance(each, dict))
    return next((str(each) for each in (settings.get("reasoning_effort"), *inner) if each), None)
