"""Selection of few-shot examples for a question."""

from collections.abc import Sequence

from ragcore.budget.candidates import Example
from ragcore.budget.templates import render_example
from ragcore.budget.tokens import TokenCounter
from ragcore.knowledge.profile import CuratedExample
from ragcore.models.local.similarity import compute_similarities
from ragcore.settings import Settings


def select_examples(
    question: str, examples: Sequence[CuratedExample], settings: Settings, counter: TokenCounter
) -> tuple[Example, ...]:
    """Return the `few_shot_k` examples that are most similar to `question`, within `few_shot_tokens`.

    Those below `few_shot_min_similarity` are excluded, unless all of them are below it.
    """
    if not settings.few_shot_k:
        return ()
    texts = [f"{example.user}\n{example.assistant}" for example in examples]
    scores = compute_similarities(question, texts, cache=settings.home / "cache" / "examples")
    ranked = sorted(zip(scores, examples, strict=True), key=lambda pair: -pair[0])[: settings.few_shot_k]
    similar = [(score, curated) for score, curated in ranked if score >= settings.few_shot_min_similarity]
    selected = []
    available_tokens = settings.few_shot_tokens
    for score, curated in similar or ranked:
        example = Example(id=curated.id, user=curated.user, assistant=curated.assistant, score=score)
        tokens = counter.count(render_example(example))
        if tokens <= available_tokens:
            selected.append(example)
            available_tokens -= tokens
    return tuple(selected)
