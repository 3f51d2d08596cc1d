"""The cost model: which tokens a provider's prompt cache would serve, and what a request would then be billed."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ragcore.budget.request import Request, count_message, count_schemas, measure_request
from ragcore.budget.tokens import TokenCounter
from ragcore.formats.base import Usage
from ragcore.models.pricing import Prices

# A segment of a request, such as a message: a key that identifies its content, and its tokens.
Block = tuple[Hashable, int]


class CacheLookup(NamedTuple):
    """A request's tokens, and how many of them are a prefix of an earlier request."""

    tokens: int
    prefix_tokens: int


class PromptCache:
    """An ideal prompt cache, which holds every prefix of every request and never expires."""

    def __init__(self) -> None:
        self._prefix_hashes: set[int] = set()

    def add_request(self, blocks: Iterable[Block]) -> CacheLookup:
        """Look up a request, and then cache it."""
        return next(self.add_growing_requests([blocks]))

    def add_growing_requests(self, additions: Iterable[Iterable[Block]]) -> Iterator[CacheLookup]:
        """Like `add_request`, in linear time, for requests that each append some blocks to the previous one."""
        prefix_hash = 0
        tokens = 0
        for blocks in additions:
            prefix_tokens = tokens
            for block in blocks:
                prefix_hash = hash((prefix_hash, block))
                tokens += block[1]
                if prefix_hash in self._prefix_hashes:
                    prefix_tokens = tokens
                self._prefix_hashes.add(prefix_hash)
            yield CacheLookup(tokens, prefix_tokens)


@dataclass(frozen=True)
class CostModel:
    """A model's prices, and how an app uses its provider's cache. The defaults are an ideal use."""

    prices: Prices
    # The fraction of cacheable prefix tokens that the cache really serves.
    hit_rate: float = 1.0
    # An app that never requests caching pays for no cache writes.
    writes_cache: bool = True
    # The fraction of cache writes that last an hour.
    write_1h_fraction: float = 0.0

    def estimate_usage(self, tokens: float, prefix_tokens: float = 0) -> Usage:
        """Return the billed input for a request whose first `prefix_tokens` are a prefix of an earlier request."""
        prices = self.prices
        read_tokens = 0
        if prefix_tokens >= prices.min_cacheable_tokens:
            read_tokens = round(prefix_tokens * self.hit_rate)
        write_tokens = 0
        if self.writes_cache and prices.cache_write_price is not None and tokens >= prices.min_cacheable_tokens:
            write_tokens = round(tokens) - read_tokens
        return Usage(
            input_tokens=round(tokens),
            cache_read_tokens=read_tokens,
            cache_write_tokens=write_tokens,
            cache_write_1h_tokens=int(write_tokens * self.write_1h_fraction),
        )

    def estimate_input_cost(self, requests: Iterable[Iterable[Block]]) -> float:
        """Return the input cost in dollars of `requests`, sent in this order."""
        lookups = map(PromptCache().add_request, requests)
        return sum(self.prices.compute_cost(self.estimate_usage(*lookup)) for lookup in lookups)


def compute_prefix_share(previous: Request, request: Request, counter: TokenCounter) -> float:
    """Return the fraction of `request` that is a prefix of `previous`, to the nearest line."""
    cache = PromptCache()
    cache.add_request(_iter_blocks(previous, counter))
    return cache.add_request(_iter_blocks(request, counter)).prefix_tokens / measure_request(request, counter).tokens


def _iter_blocks(request: Request, counter: TokenCounter) -> Iterator[Block]:
    """Yield the schemas, and then each line of each message, since a provider's cache can match part of a message."""
    yield repr((request.tools, request.response_schema)), count_schemas(request, counter)
    for message in request.messages:
        remaining_tokens = count_message(message, counter)
        for line in message.content.splitlines():
            line_tokens = counter.count(line)
            remaining_tokens -= line_tokens
            yield (message.role, line), line_tokens
        yield message, remaining_tokens
