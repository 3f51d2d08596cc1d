"""Confidence intervals for rates."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import NormalDist, fmean

Z_95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A rate, its 95% interval, and the number of cases behind it."""

    mean: float
    low: float
    high: float
    cases: int


def estimate_rate(scores: Iterable[float | None]) -> Estimate | None:
    """Return the mean of scores from 0 to 1 with Wilson's interval, leaving out any None.

    Partial scores vary less than passes and failures, so for them the interval errs on the wide side.
    """
    known_scores = [score for score in scores if score is not None]
    if not known_scores:
        return None
    case_count, mean = len(known_scores), fmean(known_scores)
    shrinkage = Z_95**2 / case_count
    center = (mean + shrinkage / 2) / (1 + shrinkage)
    half_width = math.sqrt(shrinkage * mean * (1 - mean) + shrinkage**2 / 4) / (1 + shrinkage)
    low = max(0.0, min(mean, center - half_width))
    high = min(1.0, max(mean, center + half_width))
    return Estimate(mean=mean, low=low, high=high, cases=case_count)
