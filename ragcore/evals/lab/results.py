"""What a sweep found."""

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ragcore.budget.limits import Budget
from ragcore.evals.blame import Fault
from ragcore.evals.lab.trials import Method
from ragcore.formatting import counted
from ragcore.intervals import Estimate, estimate_rate
from ragcore.knowledge.library import collection_title


@dataclass(frozen=True, kw_only=True)
class Point:
    """Every case's score under one method and budget, and the mean request's tokens by zone."""

    scores: tuple[float, ...]
    zones: dict[str, float]

    @property
    def tokens(self) -> float:
        """The mean size of the requests."""
        return sum(self.zones.values())


@dataclass(frozen=True, kw_only=True)
class TurnSizes:
    """The sizes from which a conversation's cost is worked out."""

    # Each case's request without its history, after the floor and the caps.
    opening_tokens: tuple[int, ...]
    # Means: what a turn adds to the history, an answer, and the helper calls of a turn.
    exchange_tokens: float
    answer_tokens: float
    helper_calls: float
    helper_tokens: float
    # The validator's request, where it is made only for an answer that the rules cannot confirm.
    check_tokens: float = 0


@dataclass(frozen=True, kw_only=True)
class Curves:
    """Quality at each budget, for our pipeline and two simpler ones."""

    suite: str
    # A hash of the cases, documents and settings, which tells whether the sweep still applies.
    fingerprint: str = field(repr=False)
    # The budgets at which every case was planned.
    totals: tuple[int, ...]
    # The shares that the search chose, with the floor and caps that were in force.
    limits: Budget
    # The other settings that the figures depend on.
    settings: dict[str, Any] = field(default_factory=dict, repr=False)
    unmeasured_cases: int
    generated_cases: int
    # The cases that were measured, by where they came from. Sweeps that earlier versions stored have none.
    origins: dict[str, int] = field(default_factory=dict)
    conversation_cases: int
    lines: dict[Method, tuple[Point, ...]] = field(repr=False)
    # Where a score changes between two of `totals`: the budget, the case's position, and its new score.
    changes: dict[Method, tuple[tuple[int, int, float], ...]] = field(default_factory=dict, repr=False)
    # Each method with room for all it wants.
    untrimmed: dict[Method, Point] = field(repr=False)
    # How many cases lack their evidence at the largest budget, by cause.
    losses: dict[Fault, int] = field(default_factory=dict)
    traffic: TurnSizes = field(repr=False)

    @property
    def cases(self) -> int:
        """The number of cases measured."""
        return len(self.untrimmed["ours"].scores)

    @property
    def title(self) -> str:
        """What people see the suite called."""
        return collection_title(self.suite)

    @property
    def basis(self) -> str:
        """How many cases stand behind the figures, and where they came from."""
        if len(self.origins) == 1:
            return f"Measured on {counted(self.cases, 'case')} {next(iter(self.origins))}."
        origins = ", ".join(f"{count:,} {origin}" for origin, count in self.origins.items())
        return f"Measured on {counted(self.cases, 'case')}{f': {origins}' if origins else ''}."

    @cached_property
    def steps(self) -> dict[Method, dict[int, tuple[float, ...]]]:
        """Every case's score from each budget at which anything changes, smallest first."""
        steps = {}
        for method, line in self.lines.items():
            found = {total: point.scores for total, point in zip(self.totals, line, strict=True)}
            for total, case, score in sorted(self.changes.get(method, ())):
                scores = found[max(known for known in found if known <= total)]
                found[total] = (*scores[:case], score, *scores[case + 1 :])
            steps[method] = dict(sorted(found.items()))
        return steps

    def budget(self, total: int) -> Budget:
        """Return the budget that was tried at a total."""
        return replace(self.limits, total=total)

    def quality(self, total: int | None, method: Method = "ours") -> Estimate:
        """Return the mean score at any budget from the smallest of `totals` up, or with no budget."""
        steps = self.steps[method]
        scores = steps[list(steps)[bisect_right(list(steps), total) - 1]] if total else self.untrimmed[method].scores
        found = estimate_rate(scores)
        assert found
        return found
