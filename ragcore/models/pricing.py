"""Each model's prices and limits. They come from the table that ships with genai-prices."""

import math
import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from ragcore.errors import InvalidInputError
from ragcore.formats.base import Usage

# A log may contain any number as a timestamp.
_MAX_TIMESTAMP = datetime(9999, 1, 1, tzinfo=UTC).timestamp()
_DEFAULT_MIN_CACHEABLE_TOKENS = 1024
# The shortest prefix that a model's provider caches, by the first pattern that matches the model's name.
_MIN_CACHEABLE_TOKENS = (
    (r"gemini-2", 2048),
    (r"gemini", 4096),
    (r"claude-(?:opus-4[-.][56]|haiku-4)", 4096),
    (r"claude-(?:opus-4[-.]7|3.*haiku)", 2048),
    (r"claude-(?:sonnet-5[-.]5|(?:opus|haiku|fable|mythos)-[5-9])", 512),
)


@dataclass(frozen=True, kw_only=True)
class Prices:
    """A model's prices, in dollars per million tokens. The defaults are only an example."""

    input_price: float = 1.0
    cache_read_price: float = 0.1
    output_price: float = 4.0
    # None if a cache write costs no more than plain input.
    cache_write_price: float | None = None
    cache_write_1h_price: float | None = None
    min_cacheable_tokens: int = _DEFAULT_MIN_CACHEABLE_TOKENS
    # A threshold in input tokens, and the prices for the whole of any request above it.
    long_context_tier: tuple[int, Prices] | None = None
    source: str = "example prices"

    def __post_init__(self) -> None:
        for price in (self.input_price, self.cache_read_price, self.output_price, self.cache_write_price or 0):
            if not 0 <= price < math.inf:
                raise InvalidInputError(f"Prices must be 0 or more, not {price:g}.")

    def compute_cost(self, usage: Usage) -> float:
        """Return the cost of one call, in dollars."""
        if self.long_context_tier:
            threshold_tokens, tier_prices = self.long_context_tier
            if usage.input_tokens > threshold_tokens:
                return tier_prices.compute_cost(usage)
        write_price = self.input_price if self.cache_write_price is None else self.cache_write_price
        uncached_tokens = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
        microdollars = (
            uncached_tokens * self.input_price
            + usage.cache_read_tokens * self.cache_read_price
            + (usage.cache_write_tokens - usage.cache_write_1h_tokens) * write_price
            + usage.cache_write_1h_tokens * (self.cache_write_1h_price or write_price)
            + usage.output_tokens * self.output_price
        )
        return microdollars / 1e6

    @property
    def description(self) -> str:
        """The prices and their source, as a phrase to follow "at"."""
        write_clause = ""
        if self.cache_write_price is not None:
            write_clause = f", ${self.cache_write_price:g} for writing to the cache"
        return (
            f"${self.input_price:g} for a million input tokens, ${self.cache_read_price:g} for cached input"
            f"{write_clause} and ${self.output_price:g} for output ({self.source})"
        )


@lru_cache(maxsize=256)
def get_min_cacheable_tokens(model: str) -> int:
    """Return the shortest prefix that a model's provider caches."""
    matches = (tokens for pattern, tokens in _MIN_CACHEABLE_TOKENS if re.search(pattern, model.lower()))
    return next(matches, _DEFAULT_MIN_CACHEABLE_TOKENS)


def get_context_window(model: str) -> int | None:
    """Return a model's context window in tokens, or None if it is not listed."""
    listing = _find_listing(model)
    return listing.model.context_window if listing else None


def get_listed_prices(model: str, time: float | None = None) -> Prices | None:
    """Return a model's listed prices, or None if it has none.

    Args:
        model: The model's name, with or without a prefix such as "openai/".
        time: The Unix time at which the prices applied. By default, now.
    """
    listing = _find_listing(model)
    if not listing:
        return None
    table = listing.model_price
    if time:
        table = listing.model.get_prices(datetime.fromtimestamp(min(time, _MAX_TIMESTAMP), UTC))
    if table.input_mtok is None:
        return None
    prices = _read_tier(listing.model.id, table, is_long_context=False)
    if tiers := getattr(table.input_mtok, "tiers", None):
        tier_prices = _read_tier(listing.model.id, table, is_long_context=True)
        return replace(prices, long_context_tier=(tiers[0].start, tier_prices))
    return prices


def choose_prices(
    model: str,
    input_price: float | None = None,
    cached_price: float | None = None,
    output_price: float | None = None,
    *,
    time: float | None = None,
) -> Prices:
    """Return the model's listed prices, or else the example's, overridden by each price that is not None.

    Raises:
        InvalidInputError: A price is negative or not finite.
    """
    base = get_listed_prices(model, time) or Prices(min_cacheable_tokens=get_min_cacheable_tokens(model))
    overrides = (input_price, cached_price, output_price)
    if all(price is None for price in overrides):
        return base

    def apply_overrides(tier: Prices) -> Prices:
        new_input_price = tier.input_price if input_price is None else input_price
        # Cache prices keep their ratio to the input price.
        scale = new_input_price / (tier.input_price or 1)
        long_context_tier = tier.long_context_tier
        return replace(
            tier,
            input_price=new_input_price,
            cache_read_price=tier.cache_read_price * scale if cached_price is None else cached_price,
            output_price=tier.output_price if output_price is None else output_price,
            cache_write_price=tier.cache_write_price and tier.cache_write_price * scale,
            cache_write_1h_price=tier.cache_write_1h_price and tier.cache_write_1h_price * scale,
            long_context_tier=long_context_tier and (long_context_tier[0], apply_overrides(long_context_tier[1])),
            source=f"your prices, with the rest from {base.source}" if None in overrides else "your prices",
        )

    return apply_overrides(base)


def _read_tier(model_id: str, table: Any, *, is_long_context: bool) -> Prices:
    def read_price(price: Any) -> float | None:
        # genai-prices lists a number, None, or an object with `base` and `tiers`.
        if hasattr(price, "tiers"):
            price = price.tiers[0].price if is_long_context else price.base
        return None if price is None else float(price)

    input_price = read_price(table.input_mtok) or 0.0
    cache_read_price = read_price(table.cache_read_mtok)
    cache_write_price = read_price(table.cache_write_mtok)
    return Prices(
        input_price=input_price,
        cache_read_price=input_price if cache_read_price is None else cache_read_price,
        output_price=read_price(table.output_mtok) or 0,
        cache_write_price=cache_write_price if cache_write_price and cache_write_price > input_price else None,
        cache_write_1h_price=read_price(table.cache_write_1h_mtok),
        min_cacheable_tokens=get_min_cacheable_tokens(model_id),
        source=f"{model_id}, as listed by genai-prices",
    )


@lru_cache(maxsize=256)
def _find_listing(model: str) -> Any:
    import genai_prices

    try:
        return genai_prices.calc_price(genai_prices.Usage(), model.strip().rpartition("/")[2])
    except LookupError:
        return None
