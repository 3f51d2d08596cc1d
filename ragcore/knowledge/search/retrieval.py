"""The result of a search, which does not depend on the budget."""

from dataclasses import dataclass

from ragcore.budget.candidates import Passage

MIN_RELATEDNESS = 0.25


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """How a question was read."""

    query: str
    follow_up: bool = False
    entities: tuple[str, ...] = ()
    expansions: tuple[str, ...] = ()
    # Words carried from the conversation and from the user's facts, which boost chunks that have them.
    topic: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Retrieval:
    """Passages best first, numbered from 1, with their sentences scored."""

    analysis: Analysis
    passages: tuple[Passage, ...] = ()
    # From 0 to 1: how much the question has to do with the collection at all.
    relatedness: float = 0.0
    # What the user should know, such as a reranker that could not load.
    notices: tuple[str, ...] = ()

    @property
    def in_scope(self) -> bool:
        """Whether the search found the collection related to the question."""
        return self.relatedness >= MIN_RELATEDNESS
