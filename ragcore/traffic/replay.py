"""A log's requests, fitted again under a policy and a budget. No language model is called."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median_low
from typing import Any

from ragcore.budget.pipeline import FittedContext
from ragcore.budget.policy import Policy
from ragcore.errors import BudgetError, InvalidInputError
from ragcore.models.cost import Block, PromptCache
from ragcore.progress import Progress, ignore_progress
from ragcore.traffic.counting import Counted, History, count
from ragcore.traffic.logs.lines import opening
from ragcore.traffic.risk import Missing, Uses, text_of
from ragcore.traffic.runs import Log

# The policies to compare, by the names that the command takes.
POLICIES: dict[str, dict[str, Any]] = {
    "default": {},
    "mask": {"keep_results": 5},
    "window": {"stable": False},
    "recall": {"recall": True},
}
POLICY_NAMES = {
    "default": "ragcore's default",
    "recall": "ragcore with recall",
    "mask": "Masking old results",
    "window": "A sliding window",
}
# Round budgets within a power of ten, from the finest series to the coarsest.
_SERIES = (
    (10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80),
    (10, 12, 16, 24, 32, 48, 64),
    (10, 16, 24, 40, 64),
    (16, 32, 64),
    (16, 48),
)
_MOST_BUDGETS, _LEAST_BUDGET = 6, 200
# Fitting takes time for each message that stays, so no budget that would hold more of them is tried unasked.
_MOST_MESSAGES = 600
# Recall compares each question with every earlier message. It is tried unasked up to so many pairs in a run.
_MOST_RECALL_PAIRS = 100_000
_NAMED_MISSING = 5


@dataclass(frozen=True, slots=True)
class Loss:
    """A request whose logged reply used something that its trimmed form lacks."""

    counted: Counted
    missing: Sequence[Missing]

    @property
    def used(self) -> list[str]:
        """What is missing, as the reply spelt it."""
        reply = text_of(self.counted.request.reply)
        spelt = (reply[slice(*found)] if (found := one.find(reply)) else one.text for one in self.missing)
        return [f"“{opening(text)}”" if one.is_quote else text for one, text in zip(self.missing, spelt, strict=True)]


@dataclass(kw_only=True, eq=False)
class Outcome:
    """What one policy does to a log at one budget."""

    policy: Policy
    budget: int
    # Each request's tokens and repeated tokens. One that cannot fit is as logged, so that refusing it saves nothing.
    sizes: list[tuple[int, int]] = field(default_factory=list)
    trimmed: list[Counted] = field(default_factory=list)
    refused: list[Counted] = field(default_factory=list)
    # Trimmed requests whose reply used something from earlier in its conversation, and so could show a loss.
    checkable: int = 0
    losses: list[Loss] = field(default_factory=list)


class Replay:
    """A counted log, which remembers each outcome that it has worked out."""

    def __init__(self, log: Log, tokenizer: str | None = None, progress: Progress = ignore_progress) -> None:
        if not log.runs:
            why = f"All {log.failures.total():,} of its requests failed." if log.failures else " ".join(log.notes[:1])
            raise InvalidInputError(f"{log.name} has no request to replay. {why}")
        self.log, self.tokenizer = log, None if tokenizer == "auto" else tokenizer
        self.histories = count(log, self.tokenizer, progress)
        self.requests = [one for history in self.histories for one in history.requests]
        # By the provider's count, with no trimming.
        self.tokens = round(sum(one.scaled(one.tokens) for one in self.requests))
        self.replies = sum(bool(one.request.reply) for one in self.requests)
        self._uses: dict[History, Uses] = {}
        self._outcomes: dict[tuple[Policy, int], Outcome] = {}

    @cached_property
    def has_dialogue(self) -> bool:
        """Whether a person says more than one thing in any run."""
        return any(history.questions > 1 for history in self.histories)

    @cached_property
    def recall_is_slow(self) -> bool:
        """Whether a conversation is so long that replaying it with recall would take minutes."""
        return any(history.questions * len(history.messages) > _MOST_RECALL_PAIRS for history in self.histories)

    def policies(
        self, pinned_tools: Sequence[str] = (), pinned_text: Sequence[str] = (), *, only: str | None = None
    ) -> dict[str, Policy]:
        """Return one policy, or those that differ on this log. Recall needs a dialogue, and masking needs tools."""
        has_tools = any(step.kind == "exchange" for one in self.histories for step in one.conversation.steps)
        applies = {"recall": self.has_dialogue and not self.recall_is_slow, "mask": has_tools}
        names = [only] if only else [name for name in POLICIES if applies.get(name, True)]
        common = Policy(tokenizer=self.tokenizer, pinned_tools=tuple(pinned_tools), pinned_text=tuple(pinned_text))
        return {name: replace(common, **POLICIES[name]) for name in names}

    def budgets(self) -> list[int]:
        """Return a few round budgets, from about what a run starts with to the size of a large request."""
        sizes = sorted(one.scaled(one.tokens) for one in self.requests)
        most = _MOST_MESSAGES * sum(sizes) / max(1, sum(one.request.end for one in self.requests))
        # A few huge requests set the range only where nothing else could be trimmed.
        for high in (min(sizes[(len(sizes) - 1) * 98 // 100], most), sizes[-1]):
            low = max(1.5 * self._opening_tokens, high / 16, _LEAST_BUDGET)
            ladders = (_round_numbers(steps, low, high) for steps in _SERIES)
            if ladder := next(ladder for ladder in ladders if len(ladder) <= _MOST_BUDGETS):
                return ladder
        return []

    def stops(self) -> list[int]:
        """Return many round budgets, from one that few requests fit to one that all do."""
        largest = max(one.scaled(one.tokens) for one in self.requests)
        return _round_numbers(_SERIES[0], min(0.75 * self._opening_tokens, largest), max(200, 2 * largest))

    def known(self, policy: Policy, budget: int) -> Outcome | None:
        """Return an outcome if it has been worked out."""
        return self._outcomes.get((policy, budget))

    def outcome(self, policy: Policy, budget: int, progress: Progress = ignore_progress) -> Outcome:
        """Fit every request."""
        if not (outcome := self.known(policy, budget)):
            outcome, cache = Outcome(policy=policy, budget=budget), PromptCache()
            for history in self.histories:
                for _ in self._add(history, outcome, cache):
                    progress(len(outcome.sizes), len(self.requests), "")
            self._outcomes[policy, budget] = outcome
        return outcome

    def fit(self, one: Counted, policy: Policy, budget: int) -> FittedContext | BudgetError:
        """Fit one request."""
        return next(one.history.fits(policy, budget, [one]))[1]

    def uses(self, history: History) -> Uses:
        """Return what a history's replies took from it."""
        return self._uses.get(history) or self._uses.setdefault(history, Uses(history))

    def _add(self, history: History, outcome: Outcome, cache: PromptCache) -> Iterator[None]:
        # A request that goes whole is already counted. The cache needs only the longest, before the next trimmed one.
        whole = 0
        for one, fit in history.fits(outcome.policy, outcome.budget):
            if isinstance(fit, BudgetError) or not fit.is_changed:
                outcome.sizes.append((one.tokens, one.repeated))
                if isinstance(fit, BudgetError):
                    outcome.refused.append(one)
                else:
                    whole = one.request.end + 1
            else:
                cache.add_request(history.blocks[:whole])
                whole = 0
                outcome.sizes.append(cache.add_request(_blocks(history, fit)))
                outcome.trimmed.append(one)
                uses = self.uses(history)
                outcome.checkable += one in uses.reaching_back
                if missing := uses.missing(one, fit):
                    outcome.losses.append(Loss(one, missing[:_NAMED_MISSING]))
            yield
        cache.add_request(history.blocks[:whole])

    @cached_property
    def _opening_tokens(self) -> int:
        """The usual size of a run's instructions, tools and task."""
        conversations = (history.conversation for history in self.histories)
        return median_low(
            one.fixed_tokens + sum(step.tokens for step in one.steps[:2] if step.kind in ("system", "question"))
            for one in conversations
        )


def _round_numbers(steps: Sequence[int], low: float, high: float) -> list[int]:
    return [number for power in range(1, 6) for step in steps if low <= (number := step * 10**power) < high]


def _blocks(history: History, fit: FittedContext) -> Iterator[Block]:
    blocks, messages = history.blocks, history.messages
    yield blocks[0]
    for sent in fit.output:
        is_original = sent.index is not None and sent.message is messages[sent.index]
        yield blocks[(sent.index or 0) + 1] if is_original else (hash(sent.message), sent.tokens)
