"""A model of longer chats than the cases hold: whole turns against a plain app's, in tokens and in money."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean

from ragcore.errors import InvalidInputError
from ragcore.evals.lab.headline import NOTICEABLE, Headline
from ragcore.evals.lab.results import Curves, TurnSizes
from ragcore.evals.runs import Run
from ragcore.formats.base import Usage
from ragcore.formatting import counted
from ragcore.models.cost import CostModel, PromptCache
from ragcore.models.pricing import Prices
from ragcore.models.providers import DEFAULT_MODELS, get_provider_capabilities
from ragcore.settings import Settings

CONVERSATIONS = 1000
DEFAULT_TURNS, MAX_TURNS = 8, 200
# A helper's reply is a few fields of JSON.
HELPER_REPLY_TOKENS = 30
COST_COLUMNS = (
    "Tokens in a turn",
    "Answer request",
    "of it cached",
    "Helper requests",
    "Output",
    "Whole turn",
    "1,000 conversations",
)


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """The modelled token usage of one way of answering, over one conversation."""

    name: str
    # For each turn: the answer's request, and the part of it that is a prefix of an earlier request.
    request_tokens: tuple[float, ...]
    prefix_tokens: tuple[float, ...]
    # Means per turn.
    helper_tokens: float
    output_tokens: float
    cost_model: CostModel

    @property
    def usages(self) -> list[Usage]:
        """The billed input of each answer's request."""
        return list(map(self.cost_model.estimate_usage, self.request_tokens, self.prefix_tokens, strict=True))

    @property
    def cache_read_tokens(self) -> float:
        """The mean part of a request that is read from the cache."""
        return fmean(usage.cache_read_tokens for usage in self.usages)

    @property
    def turn_tokens(self) -> float:
        """The mean tokens of a whole turn."""
        return fmean(self.request_tokens) + self.helper_tokens + self.output_tokens

    @property
    def cost(self) -> float:
        """The cost of 1,000 conversations, in dollars."""
        compute_cost = self.cost_model.prices.compute_cost
        other_usage = Usage(input_tokens=round(self.helper_tokens), output_tokens=round(self.output_tokens))
        return CONVERSATIONS * sum(compute_cost(usage) + compute_cost(other_usage) for usage in self.usages)

    @property
    def cells(self) -> tuple[str, ...]:
        """The scenario as a row under `COST_COLUMNS`."""
        counts = (
            fmean(self.request_tokens),
            self.cache_read_tokens,
            self.helper_tokens,
            self.output_tokens,
            self.turn_tokens,
        )
        return (self.name, *(f"{count:,.0f}" for count in counts), f"${self.cost:,.2f}")


@dataclass(frozen=True, kw_only=True)
class Costs:
    """ragcore with its settings as they are, beside a plain app."""

    ours: Scenario
    # The plain app at the headline's budget, and with none.
    plain: Scenario
    unlimited: Scenario
    # What ragcore would use with one call a turn, if it makes more.
    one_call: Scenario | None
    # What it would use if every answer needed the validator, while that is not known.
    all_checked: Scenario | None
    method: str

    @property
    def scenarios(self) -> list[Scenario]:
        """The rows of the table."""
        return list(filter(None, (self.one_call, self.ours, self.all_checked, self.plain, self.unlimited)))

    @property
    def ratio(self) -> float:
        """Our cost over the plain app's; at a price of nothing, our tokens over its."""
        return self.ours.cost / self.plain.cost if self.plain.cost else self.ours.turn_tokens / self.plain.turn_tokens

    @property
    def finding(self) -> str:
        """The comparison in a sentence, saving or not."""
        more, less = ("costs {:.0%} more than", "costs {:.0%} less than")
        if not self.plain.cost:
            more, less = ("is {:.0%} larger than", "is {:.0%} smaller than")
        gap = self.ratio - 1
        differs = (more if gap > 0 else less).format(abs(gap)) if abs(gap) > NOTICEABLE else "costs about the same as"
        chat_length = counted(len(self.ours.request_tokens), "turn")
        return f"Modelled for chats of {chat_length}, a turn {differs} in the plain app."

    @property
    def detail(self) -> str:
        """The figures behind the finding."""
        ours, plain, checked = self.ours, self.plain, self.all_checked
        unlimited_clause = f", or ${self.unlimited.cost:,.2f} if it has no budget and sends all history"
        if self.unlimited.request_tokens == plain.request_tokens:
            unlimited_clause = ""
        checked_clause = f", or ${checked.cost:,.2f} if a second call checks every answer" if checked else ""
        return (
            f"It takes {ours.turn_tokens:,.0f} tokens against {plain.turn_tokens:,.0f}, "
            "helper calls and replies included. "
            f"{CONVERSATIONS:,} such chats cost about ${ours.cost:,.2f}{checked_clause}. The plain app costs "
            f"${plain.cost:,.2f}{unlimited_clause}."
        )


def priced_model(settings: Settings) -> str:
    """Return the model whose prices apply; `local` is free, so it is priced as the default language model."""
    chosen = settings.model or DEFAULT_MODELS.get(settings.provider, "")
    return chosen if get_provider_capabilities(settings.provider).is_remote else DEFAULT_MODELS["gemini"]


def check_turns(turns: int) -> None:
    """Refuse a conversation's length that cannot be modelled."""
    if not 1 <= turns <= MAX_TURNS:
        raise InvalidInputError(f"A conversation cannot have {turns} turns. Give from 1 to {MAX_TURNS}.")


def estimate_costs(
    sweep: Curves, compared: Headline, prices: Prices, turns: int = DEFAULT_TURNS, run: Run | None = None
) -> Costs:
    """Price chats made of the suite's turns, at the budgets compared. A language model's run gives the real calls."""
    check_turns(turns)
    total, plain_total = compared.budget, compared.plain_budget
    measured = (
        _measure_turn_sizes(sweep.traffic, run)
        if run and get_provider_capabilities(run.setup.settings["provider"]).can_generate
        else None
    )
    sizes, naive = measured or sweep.traffic, sweep.untrimmed["naive"]
    history_tokens = [turn * sizes.exchange_tokens for turn in range(turns)]
    history_cap = sweep.limits.caps.get("history", math.inf)
    kept_history_tokens = [min(tokens, history_cap) for tokens in history_tokens]
    untrimmed_prefix_tokens = _simulate_prefix_tokens(round(naive.zones["system"]), sizes.exchange_tokens, turns)

    def estimate_prefix_tokens(turn: int, opening_tokens: int) -> float:
        kept_tokens = kept_history_tokens[turn]
        if not sweep.settings.get("stable_prefix") or not kept_tokens or opening_tokens + kept_tokens > total:
            return 0
        return untrimmed_prefix_tokens[turn] - (history_tokens[turn] - kept_tokens)

    one_call = Scenario(
        name="ragcore, one call a turn",
        request_tokens=tuple(
            fmean(min(total, opening_tokens + kept_tokens) for opening_tokens in sizes.opening_tokens)
            for kept_tokens in kept_history_tokens
        ),
        prefix_tokens=tuple(
            fmean(estimate_prefix_tokens(turn, opening_tokens) for opening_tokens in sizes.opening_tokens)
            for turn in range(turns)
        ),
        helper_tokens=0,
        output_tokens=sizes.answer_tokens,
        cost_model=CostModel(prices),
    )
    ours = replace(
        one_call,
        name="ragcore",
        helper_tokens=min(sizes.helper_tokens, sizes.helper_calls * total),
        output_tokens=sizes.answer_tokens + sizes.helper_calls * HELPER_REPLY_TOKENS,
    )
    checked = replace(
        ours,
        name="ragcore, every answer checked",
        helper_tokens=ours.helper_tokens + min(total, sizes.check_tokens),
        output_tokens=ours.output_tokens + HELPER_REPLY_TOKENS,
    )
    unlimited = replace(
        one_call,
        name="Plain app, no budget",
        request_tokens=tuple(naive.tokens - naive.zones["history"] + tokens for tokens in history_tokens),
        prefix_tokens=untrimmed_prefix_tokens,
    )
    plain = replace(
        unlimited,
        name="Plain app",
        request_tokens=tuple(min(plain_total, tokens) for tokens in unlimited.request_tokens),
        prefix_tokens=tuple(
            prefix_tokens if tokens <= plain_total else 0
            for tokens, prefix_tokens in zip(unlimited.request_tokens, unlimited.prefix_tokens, strict=True)
        ),
    )
    if run and measured:
        basis = f"Calls and replies are those of {run.setup.model} in run {run.id}."
    else:
        basis = (
            "The helper calls are those that a language model would get, and answers are as long as the local ones. "
            "Thinking, tool calls and checks of its wording are left out until it has answered at this budget."
        )
    method = (
        f"A model, at {prices.description}. ragcore has a budget of {total:,} tokens "
        f"and the plain app {plain_total:,}; "
        f"quality in such chats was not measured. Each turn adds {sizes.exchange_tokens:,.0f} tokens of history, "
        f"and ragcore makes {round(sizes.helper_calls, 2) or 'no'} helper calls a turn. {basis} A repeated opening of "
        f"{prices.min_cacheable_tokens:,} tokens or more gets the cached rate while nothing is trimmed, "
        "and in ragcore only with a stable prefix."
    )
    return Costs(
        ours=ours,
        plain=plain,
        unlimited=unlimited,
        one_call=one_call if sizes.helper_calls else None,
        all_checked=checked if sizes.check_tokens else None,
        method=method,
    )


def _simulate_prefix_tokens(system_tokens: int, exchange_tokens: float, turns: int) -> tuple[int, ...]:
    """Return the prefix that each turn of an untrimmed chat shares with an earlier one.

    A request ends with its own passages, so only the instructions and the history before them can be shared.
    """
    exchange_ends = [round(turn * exchange_tokens) for turn in range(turns)]
    blocks = [("system", system_tokens), *(("exchange", end - start) for start, end in pairwise(exchange_ends))]
    lookups = PromptCache().add_growing_requests([block] for block in blocks)
    return tuple(lookup.prefix_tokens for lookup in lookups)


def _measure_turn_sizes(sizes: TurnSizes, run: Run) -> TurnSizes | None:
    required_scores = {"needs_kept", "request_tokens", "output_tokens"}
    scores = [result.scores for result in run.results.values() if required_scores <= result.scores.keys()]
    if not scores:
        return None
    helper_calls = fmean(score["model_calls"] - 1 for score in scores)
    return replace(
        sizes,
        helper_calls=helper_calls,
        check_tokens=0,
        helper_tokens=fmean(score["turn_tokens"] - score["request_tokens"] for score in scores),
        answer_tokens=max(0, fmean(score["output_tokens"] for score in scores) - helper_calls * HELPER_REPLY_TOKENS),
    )
