"""Replay of real agent runs: its time and memory, how it grows, and how close its model is to the bill.

python benchmarks/replay.py DATA [--runs N]
"""

import argparse
import itertools
import json
import resource
import time
from pathlib import Path
from typing import Any

from ragcore.traffic import runs
from ragcore.traffic.advice import Advice
from ragcore.traffic.bill import Bill, Rates
from ragcore.traffic.logs.files import read_log
from ragcore.traffic.options import compare
from ragcore.traffic.replay import Replay
from ragcore.traffic.report import Report
from ragcore.traffic.spending import Spending
from ragcore.traffic.summary import summary

BUDGET = 16_000


def replay(lines: list[dict[str, Any]], budgets: list[int] | None = None) -> tuple[Report, float]:
    """Do all that the command does under the policies that need no model, and return the CPU seconds too."""
    data, start = "\n".join(map(json.dumps, lines)).encode(), time.process_time()
    replayed = Replay(runs.from_file(read_log({"log": data})))
    policies = {name: policy for name, policy in replayed.policies().items() if not policy.recall}
    bill = Bill(replayed.requests, Rates())
    advice = Advice(replayed, bill, compare(replayed, bill, policies, budgets or replayed.budgets()))
    report = Report(advice, advice.best, Spending(bill))
    summary(report)
    return report, time.process_time() - start


def marked(messages: list[dict[str, Any]], mark: str) -> list[dict[str, Any]]:
    """Return messages that no cache of ours has seen."""
    return [{"role": message["role"], "content": f"{message['content']}\n{mark}"} for message in messages]


def main() -> None:
    """Print the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with agent-runs.jsonl")
    parser.add_argument("--runs", type=int, help="only the first N runs")
    arguments = parser.parse_args()
    lines = [json.loads(line) for line in (arguments.data / "agent-runs.jsonl").read_bytes().splitlines()]
    lines = lines[: arguments.runs]

    report, seconds = replay(lines)
    advice, megabytes = report.advice, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{len(lines)} runs, {len(advice.options)} options: {seconds:.1f} CPU seconds, {megabytes:.0f} MB")
    print(advice.basis)
    for row in report.policies().rows:
        print(*row, sep="\t")

    # Copies of one run, side by side or end to end. Each figure is the best of three.
    messages = lines[0]["messages"]
    marks = map(str, itertools.count())
    growths = {
        "log": lambda n: [{"messages": marked(messages, next(marks))} for _ in range(n)],
        "conversation": lambda n: [
            {"messages": messages[:2] + [one for _ in range(n) for one in marked(messages[2:], next(marks))]}
        ],
    }
    for name, grown in growths.items():
        small, large = (min(replay(grown(copies), [BUDGET])[1] for _ in range(3)) for copies in (3, 30))
        print(f"Ten times the {name}: {small:.2f} and {large:.2f} CPU seconds, {large / small:.1f} times")


if __name__ == "__main__":
    main()
