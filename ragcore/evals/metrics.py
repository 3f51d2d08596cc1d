"""What is measured, and each measure's figure for a run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from ragcore.errors import InvalidInputError
from ragcore.evals.results import Result
from ragcore.formatting import counted
from ragcore.intervals import estimate_rate

Better = Literal["higher", "lower", "neither"]
MEASURE_COLUMNS = ("Metric", "Result", "95% interval", "Measured on", "Direction")
_RATE = "{:.0%}"


@dataclass(frozen=True)
class Metric:
    """A per-case score, by the name that rows and `--fail-under` use."""

    name: str
    label: str
    better: Better
    meaning: str
    form: str = _RATE

    @property
    def is_rate(self) -> bool:
        """Whether it runs from 0 to 1 and has an interval."""
        return self.form == _RATE

    @property
    def direction(self) -> str:
        """Which way is better, in words."""
        return "" if self.better == "neither" else f"{self.better} is better"


_ALL = (
    Metric("passed", "Cases passed", "higher", "Cases that met their labels, with no hallucination found."),
    Metric("correct", "Correct answers", "higher", "Answers that contain an accepted answer, word for word."),
    Metric("correctness", "Judged correct", "higher", "Answers that the judge model finds to match an accepted one."),
    Metric("evidence", "Evidence kept", "higher", "The share of the evidence quotes that reached the request."),
    Metric("needs_kept", "Needed context kept", "higher", "Evidence kept with the turn or fact that it depends on."),
    Metric("answer_precision", "Answer on the point", "higher", "The share of a quoted answer that is evidence."),
    Metric("source_coverage", "Source coverage", "higher", "The share of the expected documents in the request."),
    Metric("source_in_top_3", "Source in the top 3", "higher", "Requests with an expected document in the best three."),
    Metric("router", "Router accuracy", "higher", "Questions that took the expected route."),
    Metric("router_policy_lookup", "Lookups recognised", "higher", "The router's recall on document questions."),
    Metric("router_clarification", "Conversation recognised", "higher", "The router's recall on clarifications."),
    Metric("router_out_of_scope", "Off-topic recognised", "higher", "The router's recall on off-topic requests."),
    Metric("faithfulness", "Faithfulness", "higher", "How well the judge finds answers supported by their context."),
    Metric("hallucination", "Hallucination", "lower", "Answers in which the judge found an unsupported claim."),
    Metric("trap_declined", "Traps declined", "higher", "On-topic questions with no answer that were declined."),
    Metric("out_of_scope_declined", "Off-topic declined", "higher", "Off-topic requests that were declined."),
    Metric("answerable_declined", "Answerable declined", "lower", "Questions with an answer that were declined."),
    Metric("structure", "Structure adherence", "higher", "The share of the persona's sections that answers have."),
    Metric("tag_coverage", "Tag coverage", "higher", "The share of a case's tags that its answer mentions."),
    Metric("revised", "Revision rate", "lower", "Validated answers that had to be rewritten."),
    Metric("overflow", "Over budget", "lower", "Cases with a request larger than the budget."),
    Metric("best_similarity", "Best similarity", "higher", "The cosine of the closest chunk retrieved.", "{:.2f}"),
    Metric("mean_similarity", "Mean similarity", "neither", "The mean cosine of the chunks retrieved.", "{:.2f}"),
    Metric("answer_words", "Answer length", "neither", "Words in the answer to an answerable case.", "{:,.0f} words"),
    Metric("context_tokens", "Retrieval tokens", "lower", "Retrieval tokens for an answerable case.", "{:,.0f}"),
    Metric("request_tokens", "Request tokens", "lower", "Tokens in the answer's request.", "{:,.0f}"),
    Metric("turn_tokens", "Tokens with helpers", "lower", "The answer's request and its helper requests.", "{:,.0f}"),
    Metric("output_tokens", "Output tokens", "lower", "Tokens in all of a turn's replies, thinking too.", "{:,.0f}"),
    Metric("model_calls", "Calls per turn", "lower", "Model calls in a turn, helpers too.", "{:.2f}"),
    Metric("seconds", "Latency", "lower", "Seconds for a turn, without judging.", "{:.2f} s"),
)
METRICS = {metric.name: metric for metric in _ALL}


@dataclass(frozen=True, kw_only=True)
class Measure:
    """A metric's mean over the cases that have a score; rates also have a 95% interval."""

    metric: Metric
    mean: float | None
    cases: int
    unscored: int = 0
    interval: tuple[float, float] | None = None
    # It could not have come out otherwise in this run, so it is not shown as a result.
    moot: bool = False

    @property
    def text(self) -> str:
        """The mean, as it is shown."""
        if self.moot:
            return "n/a"
        return "–" if self.mean is None else self.metric.form.format(self.mean)

    @property
    def interval_text(self) -> str:
        """The interval as it is shown, if there is one."""
        return f"{100 * self.interval[0]:.0f}–{self.interval[1]:.0%}" if self.interval and not self.moot else ""

    @property
    def cases_text(self) -> str:
        """The number of cases, and of those that the judge could not score."""
        return counted(self.cases, "case") + (f", {self.unscored} unscored" if self.unscored else "")

    @property
    def cells(self) -> tuple[str, ...]:
        """The measure as a row under `MEASURE_COLUMNS`."""
        return (self.metric.label, self.text, self.interval_text, self.cases_text, self.metric.direction)


def measure(results: Collection[Result], moot: Collection[str] = ()) -> dict[str, Measure]:
    """Return the metrics that apply to any of the results."""
    measures = {}
    for name, metric in METRICS.items():
        scores = [result.scores[name] for result in results if name in result.scores]
        unscored = sum(name in result.unscored for result in results)
        if scores or unscored:
            rate = estimate_rate(scores) if metric.is_rate else None
            measures[name] = Measure(
                metric=metric,
                mean=fmean(scores) if scores else None,
                cases=len(scores),
                unscored=unscored,
                interval=(rate.low, rate.high) if rate else None,
                moot=name in moot,
            )
    return measures


def parse_threshold(text: str) -> tuple[str, float]:
    """Read METRIC=VALUE."""
    name, _, value = (part.strip() for part in text.partition("="))
    if name not in METRICS:
        raise InvalidInputError(f'There is no metric "{name}". Give METRIC=VALUE with one of: {", ".join(METRICS)}.')
    try:
        number = float(value[:-1]) / 100 if value.endswith("%") else float(value)
    except ValueError:
        number = -1
    rate = METRICS[name].is_rate
    if not 0 <= number <= (1 if rate else float("inf")):
        raise InvalidInputError(f'"{text}" needs a number {"from 0 to 1" if rate else "of 0 or more"} after the =.')
    return name, number


def shortfalls(measures: Mapping[str, Measure], thresholds: Mapping[str, float]) -> list[str]:
    """Describe each metric that is worse than its threshold, which is a ceiling where lower is better."""
    faults = []
    for name, threshold in thresholds.items():
        mean = measures[name].mean if name in measures else None
        ceiling = METRICS[name].better == "lower"
        if mean is None:
            faults.append(f"{name} was not measured on any case.")
        elif round(mean, 9) > threshold if ceiling else round(mean, 9) < threshold:
            faults.append(f"{name} is {mean:.3f}, {'over' if ceiling else 'under'} {threshold:g}.")
    return faults
