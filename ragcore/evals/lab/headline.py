"""ragcore against a plain app, each at the budget where it keeps the same quality on the same cases."""

from dataclasses import dataclass

import numpy as np

from ragcore.evals.lab.recommendation import Recommendation, percent, recommend
from ragcore.evals.lab.results import Curves
from ragcore.evals.lab.trials import Method

# A smaller difference is within what a few dozen cases can tell.
NOTICEABLE = 0.02
_EPSILON = 1e-9


@dataclass(frozen=True, kw_only=True)
class Headline:
    """What each needs to keep one level of quality. Nothing in it is modelled."""

    quality: float
    # Whether that is the most that the plain app keeps, and less than was asked for.
    is_plain_limit: bool
    budget: int
    plain_budget: int
    # The mean input of a question, with ragcore's helper calls.
    tokens: float
    plain_tokens: float

    @property
    def saving(self) -> float:
        """The share of the plain app's tokens that ragcore does without; below 0 if it sends more."""
        return 1 - self.tokens / self.plain_tokens

    @property
    def text(self) -> str:
        """The finding in one sentence with one figure."""
        if not self.quality:
            return "No comparison: the plain app keeps none of what these questions need."
        if self.saving < -NOTICEABLE:
            return f"The plain app wins: at the same quality, ragcore sends {-self.saving:.0%} more tokens."
        if self.saving <= NOTICEABLE:
            return "No saving: at the same quality, ragcore and a plain app send about as many tokens."
        if self.plain_budget < self.budget:
            return "No clear saving: the plain app reaches the same quality on a smaller budget."
        return f"At the same quality, ragcore sends {self.saving:.0%} fewer tokens than a plain app."

    @property
    def detail(self) -> str:
        """The figures behind it."""
        if not self.quality:
            return ""
        limit = ", which is the most that the plain app keeps at any budget" * self.is_plain_limit
        return (
            f"To keep {percent(self.quality)} of what these questions need{limit}, ragcore takes a budget of "
            f"{self.budget:,} tokens and the plain app {self.plain_budget:,}. They then send {self.tokens:,.0f} and "
            f"{self.plain_tokens:,.0f} tokens a question on average, helper calls included."
        )


def headline(sweep: Curves, advice: Recommendation) -> Headline:
    """Compare at the quality that was asked for or, if the plain app never keeps that much, at its best.

    The plain app gets the first budget at which it measures that quality, whereas ours keeps a case to spare.
    """
    measured = {total: sweep.quality(total, "naive").mean for total in sweep.steps["naive"]}
    wanted = min(advice.target, sweep.quality(sweep.totals[-1]).mean)
    quality = min(wanted, max(measured.values()))
    plain = next(total for total, kept in measured.items() if kept >= quality - _EPSILON)
    is_plain_limit = quality < wanted - _EPSILON
    budget = (recommend(sweep, quality) if is_plain_limit and quality else advice).budget.total
    helpers = min(sweep.traffic.helper_tokens, sweep.traffic.helper_calls * budget)
    return Headline(
        quality=quality,
        is_plain_limit=is_plain_limit,
        budget=budget,
        plain_budget=plain,
        tokens=_mean_request(sweep, "ours", budget) + helpers,
        plain_tokens=_mean_request(sweep, "naive", plain) or plain,
    )


def _mean_request(sweep: Curves, method: Method, total: int) -> float:
    """Read the mean request off the line between the two nearest budgets at which every case was planned."""
    return float(np.interp(total, sweep.totals, [point.tokens for point in sweep.lines[method]]))
