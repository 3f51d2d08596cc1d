"""Evidence per token: ragcore beside LangChain and LlamaIndex, on the same suites, models and caps.

Usage: python benchmarks/peers.py DATA [--suite NAME]... [--only ragcore|LangChain|LlamaIndex]...
                                       [--sizes N] [--home FOLDER]
"""

import argparse
import tempfile
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from memo import workspace
from peer_pipelines import Retriever, langchain, llamaindex, read_documents
from suites import CAPS, Case, Suite, evidence, figure, load_suites, source_in_top_3

from ragcore import Assistant, Budget, Settings
from ragcore.models.counters import load_counter

TOP_3 = "Source in top 3"
# Each peer's default chunk size, then the sizes tried with hybrid search and reranking.
PEERS = {"LangChain": (langchain, 1000, (250, 500, 1000)), "LlamaIndex": (llamaindex, 1024, (64, 128, 256))}
Scores = dict[int | str, list[float]]


def scored(outcomes: Iterator[tuple[Case, dict[int, str], list[str]]]) -> Scores:
    """Score each case's context at every cap, and its ranking of sources."""
    scores: Scores = defaultdict(list)
    for case, contexts, sources in outcomes:
        measures = {cap: evidence(case, text) for cap, text in contexts.items()}
        for name, value in {**measures, TOP_3: source_in_top_3(case, sources)}.items():
            if value is not None:
                scores[name].append(float(value))
    return scores


def ours(suite: Suite, cases: list[Case]) -> Iterator[tuple[Case, dict[int, str], list[str]]]:
    """Run the whole assistant. A question that it wrongly refuses gets no evidence."""
    with tempfile.TemporaryDirectory() as home:
        assistant = Assistant(Settings(home=home, provider="local", phoenix="off", collection="default"))
        list(assistant.library.collection().ingest([suite.documents]))
        for case in cases:
            turn = assistant.rehearse(case["question"], history=case.get("history", ()))
            budgets = {cap: Budget(100_000, caps={"retrieval": cap}) for cap in CAPS}
            contexts = {cap: assistant.replan(turn, b).context if turn.candidates else "" for cap, b in budgets.items()}
            yield case, contexts, list(turn.context_sources)


def theirs(retrieve: Retriever, cases: list[Case]) -> Iterator[tuple[Case, dict[int, str], list[str]]]:
    """Fill each cap with chunks, best first. A peer pays for no labels, and is told which are follow-ups."""
    for case in cases:
        earlier = [message["content"] for message in case.get("history", ()) if message["role"] == "user"]
        query = f"{earlier[-1]} {case['question']}" if case.get("kind") == "follow_up" else case["question"]
        found = retrieve(query)
        text = "\n".join(chunk for _, chunk in found)
        yield case, {cap: prefix(text, cap) for cap in CAPS}, list(dict.fromkeys(source for source, _ in found))


def prefix(text: str, cap: int) -> str:
    """Return the longest start of the text within the cap."""
    lengths = range(min(len(text), cap * 12) + 1)
    return text[: bisect_right(lengths, cap, key=lambda length: load_counter().count(text[:length])) - 1]


def rows(suite: Suite, wanted: list[str], tries: int | None) -> Iterator[tuple[str, Scores]]:
    """Yield each pipeline's scores. A peer's best is that of its best chunk size for each measure."""
    cases = [case for case in suite.cases if case.get("sources")]
    documents = read_documents(suite.documents)
    for name, (build, default, sizes) in PEERS.items():
        if name in wanted:
            yield f"{name} default", scored(theirs(build(documents, default, best=False), cases))
            tried = [scored(theirs(build(documents, size, best=True), cases)) for size in sizes[:tries]]
            yield f"{name} best", {measure: max((t[measure] for t in tried), key=fmean) for measure in tried[0]}
    if "ragcore" in wanted:
        yield "ragcore", scored(ours(suite, cases))


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--suite", action="append", default=[])
    parser.add_argument("--only", action="append", choices=["ragcore", *PEERS])
    parser.add_argument("--sizes", type=int, choices=[1, 2, 3], help="try only the smallest chunk sizes")
    parser.add_argument("--home", type=Path, help="keep model outputs in this folder")
    options = parser.parse_args()
    columns = [*CAPS, TOP_3]
    print(f"| Suite | Pipeline | {' | '.join(map(str, columns))} |\n|{'---|' * (len(columns) + 2)}")
    with workspace(options.home):
        for suite in load_suites(options.data, options.suite):
            for name, scores in rows(suite, options.only or ["ragcore", *PEERS], options.sizes):
                cells = " | ".join(figure(scores.get(column, [])) for column in columns)
                print(f"| {suite.name} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
