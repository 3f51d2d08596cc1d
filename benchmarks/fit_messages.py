"""Measures `ragcore.fit_messages` beside other trimmers.

    python benchmarks/fit_messages.py DATA [agents] [speed] [options] [chats] [passages]

The default is `agents speed`. Cost is for input, as a multiple of no trimming, with a cache that reads at a tenth of
the price and writes at 1.25 times it. The other measures are means over the requests that exceed the budget untrimmed:

Over budget            The request that is sent still exceeds the budget.
Task kept              The first user message is verbatim.
User's messages kept   The share of the person's later messages, of up to 600 characters, that are verbatim.
Actions kept           The share of the last 100 calls whose tool and main argument are on one line of the request.
Lacks a name           The next action uses a path or an identifier from the history that the request lacks.
Lacks a line           The next action quotes a line of 30 or more characters from the history that the request lacks.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, median

from agent_runs import (
    CODING_BUDGETS,
    ChatMessage,
    RecordedRequest,
    compute_cached_cost,
    count_tokens,
    load_runs,
    measure_losses,
    print_table,
    read_json_lines,
    render_messages,
)
from trimmers import (
    Trimmer,
    convert_messages,
    prepare_context_editing,
    prepare_fit_messages,
    prepare_no_trimming,
    prepare_trim_messages,
    prepare_vector_memory,
)

from ragcore import fit_messages
from ragcore.models.counters import load_counter

AGENT_BUDGETS = CODING_BUDGETS | {"tool-traces.jsonl": 3000}
CHAT_BUDGETS = {"long-chats.jsonl": (1000, 2000), "work-chats.jsonl": (2000, 8000)}
PASSAGE_BUDGET = 200
LONG_REQUEST_TOKENS = 60_000
TIMED_BUDGET = 16_000
TIMED_CALL_COUNT = 31
CHAT_INSTRUCTIONS = {"role": "system", "content": "Answer from this conversation."}

MEASURES = ("Over budget", "Task kept", "User's messages kept", "Actions kept", "Lacks a name", "Lacks a line")
PEER_TRIMMERS: dict[str, Trimmer] = {
    "`fit_messages`": prepare_fit_messages,
    "LangChain's `trim_messages`": prepare_trim_messages,
    "LangChain's `ContextEditingMiddleware`": prepare_context_editing,
}
OPTION_TRIMMERS: dict[str, Trimmer] = {
    "`fit_messages` with `recall=True`": partial(prepare_fit_messages, recall=True),
    "`fit_messages` with `stable=False`": partial(prepare_fit_messages, stable=False),
}
CHAT_TRIMMERS: dict[str, Trimmer] = {
    "`fit_messages`": prepare_fit_messages,
    "`fit_messages` with `recall=True`": partial(prepare_fit_messages, recall=True),
    "LangChain's `trim_messages`": prepare_trim_messages,
    "A plain vector memory": prepare_vector_memory,
}


def measure_trimmer(trimmer: Trimmer, runs: Sequence[Sequence[RecordedRequest]], budget: int) -> list[str]:
    """Send every request of `runs` through `trimmer`, and return its cost and each of the measures."""
    trimmed_cost = 0.0
    values: defaultdict[str, list[float]] = defaultdict(list)
    for run in runs:
        sent_requests = [render_messages(trimmer(request.messages, budget)()) for request in run]
        trimmed_cost += compute_cached_cost(sent_requests)
        for request, sent_texts in zip(run, sent_requests, strict=True):
            if request.token_count > budget:
                for measure, value in measure_losses(request, sent_texts, budget):
                    values[measure].append(value)
    untrimmed_cost = sum(compute_cached_cost(request.texts for request in run) for run in runs)
    percentages = (f"{fmean(values[measure]):.1%}" if values[measure] else "" for measure in MEASURES)
    return [f"{trimmed_cost / untrimmed_cost:.3f}", *percentages]


def print_agent_tables(data_directory: Path, trimmers: Mapping[str, Trimmer]) -> None:
    """Compare `trimmers` on real agents' runs."""
    for file_name, budget in AGENT_BUDGETS.items():
        runs = load_runs(data_directory / file_name)
        print_table(
            [f"{file_name} at {budget:,}", "Cost", *MEASURES],
            ([name, *measure_trimmer(trimmer, runs, budget)] for name, trimmer in trimmers.items()),
        )


def print_chat_tables(data_directory: Path) -> None:
    """Ask questions about very long chats, and report the share of their evidence that is sent."""
    for file_name, budgets in CHAT_BUDGETS.items():
        cases = [
            ([CHAT_INSTRUCTIONS, *chat["messages"], {"role": "user", "content": case["question"]}], case["evidence"])
            for chat in read_json_lines(data_directory / file_name)
            for case in chat["questions"]
            if case["evidence"]
        ]
        print_table(
            [f"{file_name}, {len(cases)} questions", *(f"Evidence at {budget:,}" for budget in budgets)],
            (
                [name, *(f"{measure_evidence(trimmer, cases, budget):.3f}" for budget in budgets)]
                for name, trimmer in CHAT_TRIMMERS.items()
            ),
        )


def measure_evidence(trimmer: Trimmer, cases: Sequence[tuple[list[ChatMessage], list[str]]], budget: int) -> float:
    """Return the mean share of a question's evidence that its trimmed request holds."""
    shares = []
    for messages, evidence in cases:
        sent_text = "\n".join(render_messages(trimmer(messages, budget)()))
        shares.append(fmean(line in sent_text for line in evidence))
    return fmean(shares)


def print_passage_table(data_directory: Path) -> None:
    """Pass a whole article with each question that it answers."""
    suite_directory = data_directory / "suites" / "wiki-facts"
    cases = read_json_lines(suite_directory / "cases.jsonl")
    cases = [case for case in cases if case.get("answerable") and case.get("evidence")]
    shares: defaultdict[str, list[float]] = defaultdict(list)
    for case in cases:
        source = case["sources"][0]
        article = (suite_directory / "documents" / source).read_text("utf-8")
        messages = [{"role": "user", "content": case["question"]}]
        fitted = fit_messages(messages, PASSAGE_BUDGET, passages=[{"text": article, "source": source}])
        sent_texts = render_messages(fitted.messages)
        assert count_tokens(sent_texts) <= PASSAGE_BUDGET
        article_start = load_counter().truncate(article, PASSAGE_BUDGET - count_tokens(render_messages(messages)))
        for name, text in (("`passages=`", "\n".join(sent_texts)), ("The start of the article", article_start)):
            shares[name].append(fmean(" ".join(line.split()) in " ".join(text.split()) for line in case["evidence"]))
    print_table(
        [f"{len(cases)} questions, {PASSAGE_BUDGET} tokens", "Evidence, verbatim"],
        ([name, f"{fmean(values):.3f}"] for name, values in shares.items()),
    )


def load_long_requests(data_directory: Path) -> dict[str, list[ChatMessage]]:
    """Return requests of about 60,000 tokens: the one with the most messages from each file of runs, and a chat."""
    requests = {}
    for name, file_name in (("agent's run", "agent-runs.jsonl"), ("run with native tools", "coding-runs.jsonl")):
        first_long_requests = (
            next((request.messages for request in run if request.token_count >= LONG_REQUEST_TOKENS), [])
            for run in load_runs(data_directory / file_name)
        )
        requests[name] = max(first_long_requests, key=len)
    chat: list[ChatMessage] = []
    token_count = 0
    records = read_json_lines(data_directory / "long-chats.jsonl")
    for message in (message for record in records for message in record["messages"]):
        chat.append(message)
        token_count += count_tokens(render_messages([message]))
        if token_count >= LONG_REQUEST_TOKENS and message["role"] == "user":
            break
    return requests | {"chat": chat}


def measure_cpu_milliseconds(function: Callable[[], object]) -> float:
    """Return the median CPU time of a call, which leaves out the first, cold one."""
    durations = []
    for _ in range(TIMED_CALL_COUNT):
        start_time = time.process_time()
        function()
        durations.append(time.process_time() - start_time)
    return median(durations) * 1000


def print_speed_table(data_directory: Path) -> None:
    """Time a warm call on each long request."""
    requests = load_long_requests(data_directory)

    def prepare_converted(messages: list[ChatMessage], budget: int) -> Callable[[], list[ChatMessage]]:
        return prepare_fit_messages(convert_messages(messages), budget)

    def iter_rows() -> Iterator[list[str]]:
        trimmers = PEER_TRIMMERS | {"`fit_messages` on LangChain's messages": prepare_converted} | OPTION_TRIMMERS
        for name, trimmer in trimmers.items():
            durations = (measure_cpu_milliseconds(trimmer(messages, TIMED_BUDGET)) for messages in requests.values())
            yield [name, *(f"{duration:.1f}" for duration in durations)]

    columns = (
        f"{name}: {count_tokens(render_messages(messages)):,} tokens, {len(messages):,} messages"
        for name, messages in requests.items()
    )
    print_table([f"CPU milliseconds at {TIMED_BUDGET:,}", *columns], iter_rows())


def main() -> None:
    """Print the tables that were asked for."""
    tables: dict[str, Callable[[Path], None]] = {
        "agents": partial(print_agent_tables, trimmers={"No trimming": prepare_no_trimming} | PEER_TRIMMERS),
        "speed": print_speed_table,
        "options": partial(print_agent_tables, trimmers=OPTION_TRIMMERS),
        "chats": print_chat_tables,
        "passages": print_passage_table,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the directory that holds the runs, the chats and suites/")
    parser.add_argument("tables", nargs="*", choices=tables, help="default: agents speed")
    arguments = parser.parse_args()
    for name in arguments.tables or ("agents", "speed"):
        tables[name](arguments.data)


if __name__ == "__main__":
    main()
