"""The keyless judge, which compares an answer's words, names and numbers with its context."""

import math
from collections.abc import Sequence

from ragcore.agent.claims import Claim, Evidence, split_claims
from ragcore.evals.judges.grades import Grades, Judgement, Sample, Unscored

# The intercept and coefficients of a logistic model of support; benchmarks/judge.py fits and prints them.
WEIGHTS = (2.54, -0.95, -1.84)
PASS_MARK = 0.5

# The model was fitted on long answers, where one stray sentence is often harmless. In a short one it is not.
_SHORT_CLAIMS = 3
# Keeps an answer with an outright fault below the pass mark, and in order among others like it.
_FAULT_FACTOR = 0.45


class LocalJudge:
    """Scores support without a language model; a quoted answer is faithful by construction."""

    name = "Local judge (compares words and numbers; not a language model)"
    calls_per_sample = 0

    def grade(self, samples: Sequence[Sample]) -> list[Grades]:
        """Return faithfulness and its mirror, hallucination, in the samples' order."""
        return [_grade(sample) for sample in samples]


def compare(sample: Sample) -> list[Claim]:
    """Compare each of the answer's claims with the context."""
    return Evidence(split_claims(sample.context), sample.question).check_answer(sample.answer)


def features(compared: list[Claim]) -> tuple[float, float]:
    """Return the fitted model's inputs: how much is new, and whether a number is."""
    return math.sqrt(sum(claim.novelty for claim in compared)), any(claim.new_numbers for claim in compared)


def support(compared: list[Claim], weights: Sequence[float] = WEIGHTS) -> float:
    """Return how likely it is that the context supports every claim."""
    if not any(claim.new_words or claim.new_numbers or claim.contradicted_text for claim in compared):
        return 1.0
    logit = sum(weight * value for weight, value in zip(weights, (1, *features(compared)), strict=True))
    return (1 + math.tanh(logit / 2)) / 2 * (_FAULT_FACTOR if _fault(compared) else 1)


def _grade(sample: Sample) -> Grades:
    if not sample.answer.strip():
        empty = Unscored("The answer is empty.")
        return Grades(empty, empty)
    compared = compare(sample)
    score = support(compared)
    passed, explanation = score >= PASS_MARK, _fault(compared) or _weakest(compared)
    return Grades(Judgement(score, passed, explanation), Judgement(1 - score, passed, explanation))


def _fault(compared: list[Claim]) -> str | None:
    """Describe the first outright fault, if there is one."""
    short = len(compared) <= _SHORT_CLAIMS
    for claim in compared:
        if claim.contradicted_text:
            return f"“{claim.text}” differs from the context, which says “{claim.contradicted_text}”"
        if short and (claim.new_numbers or claim.is_fabricated):
            return _lacking(claim)
    return None


def _weakest(compared: list[Claim]) -> str:
    if not compared:
        return "The answer makes no claim to check."
    claim = max(compared, key=lambda claim: (bool(claim.new_numbers), claim.novelty))
    if claim.new_numbers or claim.new_words:
        return f"Least supported: {_lacking(claim)}"
    return "Every claim is quoted from the context or uses only its words and numbers. Meaning is not compared."


def _lacking(claim: Claim) -> str:
    return f"“{claim.text}” has what the context lacks: {', '.join(claim.new_numbers + claim.new_words)}."
