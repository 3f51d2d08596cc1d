"""Speed of a turn, a re-plan and a long conversation, as ratios within one run.

Usage: python benchmarks/speed.py DATA      (needs the `peers` extra)
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from peer_pipelines import langchain, read_documents
from suites import load_suites

from ragcore import Assistant, Settings

LONG_TURNS, SHORT_TURNS, SAMPLES = 1000, 20, 15


def milliseconds(work: Callable[[], object]) -> float:
    """Time one call."""
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1000


def compare(name: str, ours: list[float], base_name: str, base: list[float]) -> None:
    """Print two medians and their ratio."""
    print(
        f"{name}: {median(ours):,.1f} ms; {base_name}: {median(base):,.1f} ms; ratio {median(ours) / median(base):.3f}"
    )


def fill(assistant: Assistant, conversation: str, turns: int, questions: list[str]) -> None:
    """Make a conversation of real stored turns. Most answer an earlier question again, which needs no search."""
    asked = [assistant.ask(question, conversation=conversation) for question in questions[: SHORT_TURNS - 1]]
    for turn in islice(cycle(turn for turn in asked if turn.candidates), turns - 1 - len(asked)):
        assistant.answer_again(turn, turn.budget)


def main() -> None:
    """Alternate the two sides of each comparison, so that a busy machine slows both alike."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    (suite,) = load_suites(parser.parse_args().data, ["handbook"])
    questions = [case["question"] for case in suite.cases if case["kind"] in ("single", "multi")]
    documents = read_documents(suite.documents)
    # 500 characters keeps the most evidence on this suite; 1,000 is LangChain's usual size.
    peers = {size: langchain(documents, size, best=True) for size in (1000, 500)}

    with tempfile.TemporaryDirectory() as home:
        assistant = Assistant(Settings(home=home, provider="local", phoenix="off", collection="default"))
        list(assistant.library.collection().ingest([suite.documents]))
        assistant.ask("Which holidays are there?")
        turns, retrievals = [], {size: [] for size in peers}
        for question in questions:
            turns.append(milliseconds(partial(assistant.ask, question, conversation="timed")))
            for size, retrieve in peers.items():
                retrievals[size].append(milliseconds(partial(retrieve, question)))
        for size, times in retrievals.items():
            compare("A local turn", turns, f"LangChain's hybrid retrieval and reranking ({size} characters)", times)

        stored = [turn for turn in assistant.turns("timed") if turn.candidates]
        replans = [milliseconds(partial(assistant.replan, t, total)) for t in stored for total in (400, 700, 1500)]
        compare("Re-planning a stored turn", replans, "a local turn", turns)

        fill(assistant, "long", LONG_TURNS, questions)
        late, early = [], []
        for number, question in enumerate(questions[SHORT_TURNS : SHORT_TURNS + SAMPLES]):
            if number % 5 == 0:
                fill(assistant, short := f"short-{number}", SHORT_TURNS, questions)
            for times, conversation in [(late, "long"), (early, short)][:: 1 if number % 2 else -1]:
                times.append(milliseconds(partial(assistant.ask, question, conversation=conversation)))
        compare(f"Turn {LONG_TURNS:,}", late, f"turn {SHORT_TURNS}", early)


if __name__ == "__main__":
    main()
