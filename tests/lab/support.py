"""A few cases on the agent tests' documents, and sweeps with made-up scores."""

from dataclasses import replace

from ragcore.agent.assistant import Assistant
from ragcore.evals.cases import Case
from ragcore.evals.lab.results import Point
from ragcore.evals.suites import Suite
from tests.agent.support import MEALS, add_documents

HOSTILE = "</script><img src=x onerror=alert(1)>"


def said(*texts):
    return tuple({"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts))


CHATTER = ("How do claims work?", "A manager approves each expense claim, and that is all there is to it. " * 4) * 5
SINGLE = Case(question=MEALS, evidence=("The meal allowance on a business trip is $45 a day.",), answers=("$45",))
FOLLOW_UP = Case(
    question="and in Austin?",
    kind="follow_up",
    history=said(
        "How much annual leave do staff in Berlin get?", " ".join(["Staff in Berlin get 30 days of leave a year."] * 3)
    ),
    evidence=("Staff in Austin get 18 days of annual leave a year.",),
)
MEMORY = Case(
    question=f"How many days of annual leave do I get? {HOSTILE}",
    kind="memory",
    history=said("I work in the Berlin office.", "Noted.", *CHATTER),
    evidence=("Staff in Berlin get 30 days of annual leave a year.",),
)
TRAP = Case(question="What is the meal allowance for a giraffe?", answerable=False)
SUITE = Suite(name=f"tiny {HOSTILE}", cases=(SINGLE, FOLLOW_UP, MEMORY, TRAP))


def stocked(settings):
    add_documents(Assistant(settings))
    return settings


def scored(sweep, passing, cases=40):
    """Return a sweep in which, at 100, 200, ... tokens, so many of the cases pass."""
    zones = sweep.untrimmed["ours"].zones
    line = tuple(Point(scores=tuple(float(at < n) for at in range(cases)), zones=zones) for n in passing)
    return replace(
        sweep,
        totals=tuple(100 * (at + 1) for at in range(len(line))),
        lines=dict.fromkeys(sweep.lines, line),
        changes={},
        untrimmed=dict.fromkeys(sweep.lines, line[-1]),
    )
