"""Evidence per token, answers, routing and declining, from the real assistant with the local provider.

Usage: python benchmarks/quality.py DATA [SUITE ...] [--home FOLDER] [--no-rerank] [--left-out]

Each case is asked once at the default budget, then planned again at each retrieval cap.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from textwrap import dedent

from memo import workspace
from suites import CAPS, Case, Suite, correct, evidence, figure, load_suites, source_in_top_3

from ragcore import Assistant, Budget
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.library import Library
from ragcore.knowledge.search.weights import WEIGHTS
from ragcore.settings import Settings

ROOMY = 100_000
BY_KIND = (128, 256)


def options(description: str) -> argparse.ArgumentParser:
    """Return the arguments that the quality benchmarks share."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("suites", nargs="*", help="all of them, if none is named")
    parser.add_argument("--home", type=Path, help="keep indexes and model outputs in this folder")
    return parser


def index(suite: Suite, home: Path) -> Collection:
    """Ingest a suite's documents into a collection of their own."""
    collection = Library(Settings(home=home)).create(f"s-{suite.name}")
    for result in collection.ingest([suite.documents]):
        if result.reason:
            print(f"{result.source} was refused: {result.reason}")
    return collection


def measure(assistant: Assistant, case: Case) -> Iterator[tuple[str, float | None]]:
    """Yield each measure of one case; None where it does not apply."""
    turn = assistant.rehearse(case["question"], history=case.get("history", ()))
    yield "router accuracy", turn.intent == case["intent"] if "intent" in case else None
    doubted = turn.declined or turn.weak_evidence
    if case.get("answerable") is False:
        yield f"declined: {case['kind']}", turn.declined
        yield f"doubted: {case['kind']}", doubted
    if not case.get("answerable"):
        return
    yield "declined: answerable", turn.declined
    yield "doubted: answerable", doubted
    yield "gold source in the top 3", source_in_top_3(case, turn.context_sources)
    yield "tokens of context", turn.receipt.zones.get("retrieval", 0)
    yield "words in an answer", len(turn.answer.split())
    yield "correct answers", correct(case, "" if turn.declined else turn.answer)
    if case.get("evidence"):
        yield "answer precision", evidence({"evidence": [turn.answer]}, " ".join(case["evidence"]))
    if case["kind"] == "code":
        yield "code intact", all(_lines(quote) in _lines(turn.context) for quote in case["evidence"])
    for cap in CAPS if case.get("evidence") else ():
        budget = Budget(ROOMY, caps={"retrieval": cap})
        context = assistant.replan(turn, budget).context if turn.candidates else ""
        yield f"evidence at {cap:4}", evidence(case, context)
        if cap in BY_KIND:
            yield f"evidence at {cap:4}: {case['kind']}", evidence(case, context)


def _lines(text: str) -> str:
    return "\n".join(line.rstrip() for line in dedent(text).strip().splitlines() if line.strip())


def report(name: str, rows: list[dict[str, float | None]]) -> None:
    """Print a table of means with 95% intervals."""
    print(f"\n| {name} | Cases | Mean |\n|---|---|---|")
    for key in sorted({key for row in rows for key in row}):
        if values := [value for row in rows if (value := row.get(key)) is not None]:
            print(f"| {key} | {len(values)} | {figure(values)} |", flush=True)


def main() -> None:
    parser = options("Evidence per token, answers, routing and declining.")
    parser.add_argument("--no-rerank", action="store_true", help="switch the cross-encoder off")
    parser.add_argument("--left-out", action="store_true", help="use the weights fitted without each suite, in --home")
    arguments = parser.parse_args()
    for suite in load_suites(arguments.data, arguments.suites):
        with workspace(arguments.home) as home:
            if arguments.left_out:
                WEIGHTS.update(json.loads((home / f"weights-without-{suite.name}.json").read_bytes()))
            name = index(suite, home).name
            settings = Settings(home=home, collection=name, provider="local", rerank=not arguments.no_rerank)
            assistant = Assistant(settings)
            report(suite.name, [dict(measure(assistant, case)) for case in suite.cases])


if __name__ == "__main__":
    main()
