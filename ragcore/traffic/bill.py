"""What a log's requests cost as they were, and what they would cost at other sizes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ragcore.budget.request import count_message
from ragcore.formats.base import Usage
from ragcore.models.cost import CostModel
from ragcore.models.pricing import Prices, choose_prices, get_listed_prices
from ragcore.traffic.counting import Counted

# OpenAI, Anthropic and Gemini all halve the price of a batch.
_BATCH_SHARE = 0.5


@dataclass(frozen=True, kw_only=True)
class Rates:
    """What the user says of prices. With nothing said, each request has its own model's, or the log's own cost."""

    model: str | None = None
    input: float | None = None
    cached: float | None = None
    output: float | None = None
    # Whether the provider caches prompts. A log that has usage shows that itself.
    caching: bool = True

    @property
    def are_given(self) -> bool:
        """Whether they replace the log's own."""
        return bool(self.model) or (self.input, self.cached, self.output) != (None, None, None)

    def prices(self, model: str, time: float | None) -> Prices:
        """Return the prices for a request to a model at a Unix time."""
        return choose_prices(self.model or model, self.input, self.cached, self.output, time=time)


@dataclass(frozen=True, kw_only=True, slots=True)
class Charge:
    """One request's part of the bill. Where the log has no usage for it, this is our estimate."""

    counted: Counted
    prices: Prices
    usage: Usage
    input_cost: float
    output_cost: float
    # What its input cost, as a multiple of the listed price. A batch has a discount, and a log may have its own prices.
    price_level: float


class Bill:
    """The charges for some requests, and a `CostModel` for each of their models, fitted to the log."""

    def __init__(self, requests: Sequence[Counted], rates: Rates) -> None:
        self.rates = rates
        self.models = Counter(one.request.model for one in requests)
        # To show: each model's prices at its last request. A charge has those of its own time.
        times = {one.request.model: one.request.time for one in requests}
        self.prices = {model: rates.prices(model, times[model]) for model, _ in self.models.most_common()}
        # By model: the tokens that an ideal cache would have served, and those of them that the log shows as read.
        self._cacheable_tokens = Counter[str]()
        self._cache_read_tokens = Counter[str]()
        logged_usage = dict.fromkeys(self.models, Usage())
        for counted in requests:
            model = counted.request.model
            if not (usage := counted.request.usage):
                continue
            logged_usage[model] += usage
            prefix_tokens = round(counted.repeated * counted.scale)
            if not counted.was_trimmed and prefix_tokens >= self.prices[model].min_cacheable_tokens:
                self._cacheable_tokens[model] += prefix_tokens
                self._cache_read_tokens[model] += usage.cache_read_tokens
        self._cost_models = {model: self._fit_cost_model(model, usage) for model, usage in logged_usage.items()}
        self.charges = list(map(self._charge, requests))

    @cached_property
    def billed(self) -> Usage | None:
        """The sum of the log's own usage, if it has any."""
        stated = [usage for charge in self.charges if (usage := charge.counted.request.usage)]
        return sum(stated, Usage()) if stated else None

    @cached_property
    def usage(self) -> Usage:
        """The same, with our estimate for the requests that have none."""
        return sum((charge.usage for charge in self.charges), Usage())

    @cached_property
    def input_cost(self) -> float:
        """The dollars for all input."""
        return sum(charge.input_cost for charge in self.charges)

    @cached_property
    def output_cost(self) -> float:
        """The dollars for all output."""
        return sum(charge.output_cost for charge in self.charges)

    @property
    def estimated(self) -> int:
        """How many requests have no usage in the log."""
        return sum(not charge.counted.request.usage for charge in self.charges)

    @property
    def has_own_costs(self) -> bool:
        """Whether the dollars are the log's own."""
        return not self.rates.are_given and any(charge.counted.request.cost for charge in self.charges)

    @property
    def unpriced(self) -> list[str]:
        """The models that only example prices stand for."""
        if self.rates.are_given:
            return []
        unknown = (charge.counted.request.model for charge in self.charges if not charge.counted.request.cost)
        return [model for model in dict.fromkeys(unknown) if not get_listed_prices(model)]

    @property
    def hit_rate(self) -> float | None:
        """The share of repeated tokens that the provider's cache served, if the log shows it."""
        cacheable = self._cacheable_tokens.total()
        return min(1, self._cache_read_tokens.total() / cacheable) if cacheable else None

    @cached_property
    def gap(self) -> float | None:
        """How far our model of the untrimmed requests is from their billed input cost, as a share of that."""
        known = [one for one in self.charges if one.counted.request.usage and not one.counted.was_trimmed]
        paid = sum(charge.input_cost for charge in known)
        modelled = sum(self._modelled(c, c.counted.tokens, c.counted.repeated) for c in known)
        return modelled / paid - 1 if paid and modelled else None

    @cached_property
    def untrimmed_cost(self) -> float:
        """The input cost with no trimming. It is the bill's, unless the proxy had trimmed some requests."""
        if not any(charge.counted.was_trimmed for charge in self.charges):
            return self.input_cost
        return self.cost((charge.counted.tokens, charge.counted.repeated) for charge in self.charges)

    @cached_property
    def miss_cost(self) -> float:
        """What a cache that served every repeated token would have saved, where the log shows the real one."""
        whole = ((charge.counted.tokens, charge.counted.repeated) for charge in self.charges)
        return 0 if self.hit_rate is None else max(0, self.untrimmed_cost - self.cost(whole, hit_rate=1))

    def cost(self, sizes: Iterable[tuple[int, int]], *, hit_rate: float | None = None) -> float:
        """Return the input cost if the requests had these tokens and repeated tokens, corrected by the gap."""
        cost, correction = 0.0, 1 + (self.gap or 0)
        for charge, size in zip(self.charges, sizes, strict=True):
            cost += self._modelled(charge, *size, hit_rate) / (correction if charge.counted.request.usage else 1)
        return cost

    def _modelled(self, charge: Charge, tokens: int, repeated: int, hit_rate: float | None = None) -> float:
        return charge.price_level * charge.prices.compute_cost(
            self._estimate_usage(charge.counted, tokens, repeated, hit_rate)
        )

    def _fit_cost_model(self, model: str, logged_usage: Usage) -> CostModel:
        """Return the cost model that reproduces how the log's requests to `model` used the cache."""
        if not self.rates.caching:
            hit_rate = 0.0
        elif self._cacheable_tokens[model]:
            hit_rate = min(1.0, self._cache_read_tokens[model] / self._cacheable_tokens[model])
        else:
            hit_rate = 1.0
        return CostModel(
            self.prices[model],
            hit_rate=hit_rate,
            writes_cache=self.rates.caching and logged_usage.cache_write_tokens > 0,
            write_1h_fraction=logged_usage.cache_write_1h_tokens / (logged_usage.cache_write_tokens or 1),
        )

    def _estimate_usage(self, counted: Counted, tokens: int, repeated: int, hit_rate: float | None = None) -> Usage:
        logged_usage = counted.request.usage
        if logged_usage and not counted.request.end:  # there are no messages to model
            return replace(logged_usage, output_tokens=0)
        cost_model = self._cost_models[counted.request.model]
        if not logged_usage:
            cost_model = replace(cost_model, writes_cache=self.rates.caching)
        if hit_rate is not None:
            cost_model = replace(cost_model, hit_rate=hit_rate, writes_cache=cost_model.writes_cache or hit_rate > 0)
        return cost_model.estimate_usage(counted.scaled(tokens), repeated * counted.scale)

    def _charge(self, one: Counted) -> Charge:
        request, counter = one.request, one.history.conversation.counter
        prices = self.rates.prices(request.model, request.time)
        usage = request.usage or replace(
            self._estimate_usage(one, one.tokens, one.repeated),
            output_tokens=round(one.scale * sum(count_message(message, counter) for message in request.reply)),
        )
        whole, input = prices.compute_cost(usage), prices.compute_cost(replace(usage, output_tokens=0))
        is_own = request.cost and not self.rates.are_given
        paid = request.cost if request.cost and is_own else whole * (_BATCH_SHARE if request.batch else 1)
        input_cost = paid * input / whole if whole else paid
        if is_own and request.output_cost is not None and request.output_cost < paid:
            input_cost = paid - request.output_cost
        return Charge(
            counted=one,
            prices=prices,
            usage=usage,
            input_cost=input_cost,
            output_cost=paid - input_cost,
            price_level=input_cost / input if input else 1,
        )


def dollars(amount: float) -> str:
    """Format money, with more decimals where two would hide it."""
    return f"${amount:,.{2 if amount >= 0.1 or not amount else 3 if amount >= 0.01 else 4}f}"
