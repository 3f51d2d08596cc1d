"""The budget at which the curve crosses a quality target, and how far to trust it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ragcore.budget.limits import ZONES, Budget
from ragcore.errors import InvalidInputError
from ragcore.evals.blame import CAUSES
from ragcore.evals.lab.results import Curves
from ragcore.evals.lab.trials import METHODS, STEP_TOKENS, Method
from ragcore.intervals import Estimate
from ragcore.store.presets import settings_file

QUALITY = (
    "Quality is the share of what a question needs that reaches the model: its evidence, "
    "with the previous turn for a follow-up and the user's fact for a memory case."
)
RESAMPLES = 1000
# With fewer cases than this, resampling them understates the uncertainty.
MIN_CASES = 20
# One point of quality that multiplies the budget by more than this is pointed out.
_FLAT_RATIO = 1.3
_EPSILON = 1e-9
_TARGET_STEP = 0.05
_HIGHEST_DEFAULT = 0.95


@dataclass(frozen=True, kw_only=True)
class Recommendation:
    """A budget for a target. If the target is out of reach, it is the smallest that does as well as any."""

    target: float
    reached: bool
    budget: Budget
    quality: Estimate
    # The middle 90% of the budgets that resampled cases would need; None where no budget would do.
    low: int
    high: int | None
    finding: str
    # The cases, the range and how the simpler methods compare; then reasons for doubt.
    details: tuple[str, ...]
    cautions: tuple[str, ...]
    # The budget with every setting that the figures depend on, as TOML.
    settings_file: str

    @property
    def notes(self) -> tuple[str, ...]:
        """The cautions, then the details."""
        return self.cautions + self.details

    @property
    def range_text(self) -> str:
        """The range of budgets in a few words."""
        if self.low == self.high:
            return f"about {self.low:,}"
        return f"{self.low:,} to {self.high:,}" if self.high else f"{self.low:,} or more"

    @property
    def shares_text(self) -> str:
        """The zone shares in a line."""
        return ", ".join(f"{zone} {self.budget.shares[zone]}%" for zone in ZONES)


def check_target(target: float | None) -> None:
    """Refuse a target that is not a share."""
    if target is not None and not 0 < target <= 1:
        raise InvalidInputError(f"The quality target is {target:g}. Give a share above 0 and up to 1, such as 0.9.")


def recommend(sweep: Curves, target: float | None = None) -> Recommendation:
    """Find the budget at which the curve of all the cases crosses the target."""
    check_target(target)
    limit = sweep.quality(sweep.totals[-1]).mean
    target = target or round(
        min(_HIGHEST_DEFAULT, max(1, math.floor(limit / _TARGET_STEP + _EPSILON)) * _TARGET_STEP), 2
    )
    reached, level = limit >= target - _EPSILON, min(target, limit)
    total = int(_budgets(sweep, np.ones((1, sweep.cases)), level)[0])
    # Seeded, so that the page, the command line and the report give the same range.
    draws = np.random.default_rng(0).multinomial(sweep.cases, [1 / sweep.cases] * sweep.cases, RESAMPLES)
    needed = np.sort(_budgets(sweep, draws, level))
    low, high = min(total, needed[RESAMPLES // 20]), max(total, needed[-RESAMPLES // 20])
    if reached:
        finding = f"A budget of {total:,} tokens keeps at least {percent(target)} of what the questions need."
    else:
        finding = f"No budget reaches {percent(target)}. Quality levels off at {percent(limit)}, from {total:,} tokens."
    if low == high:
        spread = "These cases are too alike to give a range: any draw of them needs the same budget."
    elif high < math.inf:
        odds = ", nine times in ten" if sweep.cases >= MIN_CASES else " or more"
        spread = f"Other questions like these would need {low:,.0f} to {high:,.0f} tokens{odds}."
    else:
        spread = (
            f"Other questions like these would need {low:,.0f} tokens or more, "
            f"and {np.isinf(needed).mean():.0%} of the time no budget would give them {percent(level)}."
        )
    rates = ", ".join(f"{name.lower()} {percent(sweep.quality(total, m).mean)}" for m, name in METHODS.items())
    return Recommendation(
        target=target,
        reached=reached,
        budget=sweep.budget(total),
        quality=sweep.quality(total),
        low=int(low),
        high=int(high) if high < math.inf else None,
        finding=finding,
        details=(sweep.basis, spread, f"Measured at that budget: {rates}. The lines run lower, to spare a case."),
        cautions=tuple(_cautions(sweep, level, total, reached=reached)),
        settings_file=settings_file(sweep.budget(total), _exported(sweep)),
    )


def line(sweep: Curves, method: Method = "ours") -> tuple[list[float], list[float]]:
    """Return the budgets and qualities of a curve's corners, between which it is straight on a log scale."""
    held = _held(sweep, method, np.ones((1, sweep.cases)))[0]
    levels = np.unique(np.concatenate([held, held - 1 / sweep.cases]).clip(0).round(9))
    budgets = _crossings(sweep, method, held, levels[:, None])
    return [sweep.totals[0], *budgets.tolist(), sweep.totals[-1]], [0, *levels.tolist(), float(levels[-1])]


def _held(sweep: Curves, method: Method, weights: NDArray[np.number]) -> NDArray[np.float64]:
    """Return, for each weighting of the cases, the quality that holds from each step upwards."""
    measured = weights @ np.array(list(sweep.steps[method].values())).T / sweep.cases
    held_quality: NDArray[np.float64] = np.minimum.accumulate(measured[:, ::-1], axis=1)[:, ::-1]
    return held_quality


def _crossings(
    sweep: Curves, method: Method, held: NDArray[np.float64], level: float | NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the budgets at which curves reach levels, spreading each step over the one case's worth below it.

    Read off the bare steps, the budget leaps whenever the target passes a case, and new questions fall short of it.
    """
    logs, before = np.log(list(sweep.steps[method])), held[..., :-1]
    # A line that levels off below ours must spare a case as ours does, or it would seem to lead.
    top = np.maximum(held[..., -1:], 0 if method == "ours" else sweep.quality(sweep.totals[-1]).mean)
    crossed = np.clip(1 + (level - before) * sweep.cases, 0, 1) * (before < top - _EPSILON)
    crossings: NDArray[np.float64] = np.exp(logs[0] + crossed @ np.diff(logs))
    return crossings


def _budgets(sweep: Curves, weights: NDArray[np.number], level: float) -> NDArray[np.float64]:
    """Return, for each weighting of the cases, the slider's first budget at the level, or infinity."""
    held = _held(sweep, "ours", weights)
    steps = np.ceil((_crossings(sweep, "ours", held, level) / STEP_TOKENS).round(6))
    return np.where(held[:, -1] < level - _EPSILON, math.inf, steps * STEP_TOKENS)


def _exported(sweep: Curves) -> dict[str, object]:
    """Leave out what says where the file is used, and a provider whose server is not known, such as `local`."""
    model = set() if "base_url" in sweep.settings else {"provider", "model", "helper_model"}
    omitted = {"collection", "judge_model"} | model
    return {name: value for name, value in sweep.settings.items() if name not in omitted}


def percent(share: float) -> str:
    """Keep a decimal, so that 98.6% is not taken to reach a target of 99%."""
    return f"{round(100 * share, 1):g}%"


def _cautions(sweep: Curves, level: float, total: int, *, reached: bool) -> Iterator[str]:
    lower = math.ceil(round(100 * level, 6) - 1) / 100
    if lower > 0 and total > _FLAT_RATIO * (less := _budgets(sweep, np.ones((1, sweep.cases)), lower)[0]):
        yield f"The curve is almost flat here, and rests on very few cases: {lower:.0%} needs only {less:,.0f} tokens."
    if sweep.cases < MIN_CASES:
        yield f"Too few cases to tell: with {sweep.cases}, the true range is wider. Use at least {MIN_CASES}."
    if not reached:
        causes = ", ".join(f"{CAUSES[cause].lower()} ({count})" for cause, count in sweep.losses.items())
        if causes:
            yield f"Cases that lack their evidence at any budget: {causes}."
        if sweep.quality(None).mean > sweep.quality(sweep.totals[-1]).mean + _EPSILON:
            yield f"Quality would reach {sweep.quality(None).mean:.0%} if the model's window were larger."
    if sweep.generated_cases:
        yield f"Drafted from the documents, and likely to flatter: {sweep.generated_cases} of {sweep.cases} cases."
    if not sweep.conversation_cases:
        yield "No case has a conversation, so nothing was learnt about room for history or memory."
