"""Judges, which say whether an answer is supported by its context."""

from collections.abc import Sequence
from typing import Protocol

from ragcore.evals.judges.grades import Grades, Judgement, Sample, Unscored
from ragcore.evals.judges.local import LocalJudge
from ragcore.evals.judges.model import ModelJudge
from ragcore.models.providers import get_provider_capabilities
from ragcore.settings import Settings

__all__ = ["Grades", "Judge", "Judgement", "Sample", "Unscored", "load_judge"]


class Judge(Protocol):
    """Grades answers against their context."""

    name: str
    # The most requests to a language model that one sample costs, retries aside.
    calls_per_sample: int

    def grade(self, samples: Sequence[Sample]) -> list[Grades]:
        """Return grades in the samples' order, or raise `QuotaError` when the provider's quota is spent."""
        ...


def load_judge(settings: Settings, *, faithfulness_only: bool = False) -> Judge:
    """Return the selected provider's model as a judge or, if it cannot write a verdict, the local judge."""
    if get_provider_capabilities(settings.provider).can_generate:
        return ModelJudge(settings, faithfulness_only=faithfulness_only)
    return LocalJudge()
