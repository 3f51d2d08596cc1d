"""What each stage of the search earns: evidence and correct answers with that stage taken out.

Usage: python benchmarks/ablation.py DATA [SUITE ...] [--home FOLDER]

Only the search, the enforcer and the choice of quotes run, so no question is declined.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from statistics import fmean
from typing import Any
from unittest.mock import patch

from memo import workspace
from quality import ROOMY, index, options
from suites import Case, correct, evidence, load_suites

from ragcore.agent.inputs import to_turns
from ragcore.agent.local.quotes import select_quotes
from ragcore.budget.candidates import Candidates
from ragcore.budget.enforcer import enforce_budget
from ragcore.budget.limits import Budget
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.search import passages, scoring, search, weights, whole_chunks
from ragcore.models.counters import load_counter
from ragcore.text import words as terms

CAPS = (64, 128, 256)
ANSWER_CAP = 700
_CHUNK = weights.WEIGHTS["full"]["chunk"]


@dataclass(frozen=True, kw_only=True)
class Variant:
    """The search with one thing changed."""

    change: Callable[[], AbstractContextManager[Any]] = nullcontext
    rerank: bool = True
    history: bool = True
    sentences: bool = True


VARIANTS = {
    "Everything": Variant(),
    "Whole chunks, not sentences": Variant(sentences=False),
    "No reranker": Variant(change=lambda: patch.dict(scoring.ALLOWANCE, rerank=0)),
    "No reader": Variant(change=lambda: patch.dict(scoring.ALLOWANCE, answer=0)),
    "Neither": Variant(rerank=False),
    "No sentence embeddings": Variant(change=lambda: patch.dict(scoring.ALLOWANCE, similarity=0)),
    "No keywords": Variant(change=lambda: patch.object(Collection, "matching", return_value=[])),
    "No document support": Variant(change=lambda: patch.dict(_CHUNK, document_semantic=0, document_keyword=0)),
    "No synonyms": Variant(change=lambda: patch.object(terms, "_synonym_groups", dict)),
    "No pull towards a chunk's best": Variant(change=lambda: patch.object(passages, "_COHESION", 0)),
    "No conversation": Variant(history=False),
}


def shares(collection: Collection, case: Case, variant: Variant) -> list[float]:
    """Return the share of a case's evidence that is packed at each cap, then whether the quotes are correct."""
    history = to_turns(case.get("history", ())) if variant.history else ()
    found = search(collection, case["question"], history=history, rerank=variant.rerank).passages
    offered = Candidates(
        rules="", question=case["question"], passages=found if variant.sentences else whole_chunks(found)
    )
    *plans, roomy = (
        enforce_budget(offered, Budget(ROOMY, caps={"retrieval": cap}), load_counter()) for cap in (*CAPS, ANSWER_CAP)
    )
    packed = [evidence(case, plan.context) or 0.0 for plan in plans]
    if not case.get("answers"):
        return packed
    quoted = select_quotes(case["question"], roomy.kept.passages).passages
    answer = " ".join(sentence.text for passage in quoted for sentence in passage.sentences)
    return [*packed, float(bool(correct(case, answer)))]


def main() -> None:
    arguments = options("What each stage of the search earns.").parse_args()
    for suite in load_suites(arguments.data, arguments.suites):
        if not (cases := [case for case in suite.cases if case.get("evidence")]):
            continue
        print(f"\n| {suite.name}, {len(cases)} cases | {' | '.join(map(str, CAPS))} | Correct |\n{'|---' * 5}|")
        with workspace(arguments.home) as home:
            collection = index(suite, home)
            for name, variant in VARIANTS.items():
                with variant.change():
                    columns = zip(*(shares(collection, case, variant) for case in cases), strict=False)
                    print(f"| {name} | {' | '.join(f'{fmean(c):.3f}' for c in columns)} |", flush=True)


if __name__ == "__main__":
    main()
