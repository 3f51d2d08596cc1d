"""What a judge is given, and what it finds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sample:
    """An answer to judge, the context that it was given, and any accepted answers."""

    question: str
    context: str
    answer: str
    reference: tuple[str, ...] = ()


@dataclass(frozen=True)
class Judgement:
    """A score from 0 to 1, whether it is acceptable, and why."""

    score: float
    passed: bool
    explanation: str


@dataclass(frozen=True)
class Unscored:
    """A judge's failure to decide, which is neither a pass nor a zero."""

    reason: str


@dataclass(frozen=True)
class Grades:
    """A judge's findings on one sample; None means that a metric does not apply."""

    faithfulness: Judgement | Unscored | None = None
    # A score of 1 is bad, and `passed` means that none was found.
    hallucination: Judgement | Unscored | None = None
    # Only from a language model, and only for a sample with a reference.
    correctness: Judgement | Unscored | None = None
