"""What a turn costs as its conversation and its user's memory grow, and what the assistant recalls of a long chat.

Usage: python benchmarks/long_conversation.py [DATA] [--every N]      (DATA holds long-chats.jsonl)
"""

import argparse
import json
import tempfile
import time
import uuid
from itertools import cycle
from pathlib import Path
from statistics import mean, median

from ragcore import Assistant, Settings
from ragcore.agent.records import dump_turn
from ragcore.budget.candidates import PastTurn
from ragcore.knowledge.library import DEMO_FOLDER
from ragcore.models.counters import load_counter

SAMPLES = 15
CASES = [json.loads(line) for line in (DEMO_FOLDER / "cases.jsonl").read_bytes().splitlines()]
QUESTIONS = [case["question"] for case in CASES if case["kind"] == "single"]


def fill(assistant: Assistant, user: str, *, turns: int, facts: int = 0) -> None:
    """Store a conversation of real answers, each numbered so that no two messages are alike, and some facts."""
    real = [assistant.ask(question, user="source") for question in QUESTIONS[SAMPLES : SAMPLES + 10]]
    with assistant.library.database.transaction() as db:
        for n, turn in zip(range(turns), cycle(real)):
            past = PastTurn(id=uuid.uuid4().hex, user=f"{n}: {turn.question}", assistant=f"{n}: {turn.uncited_answer}")
            assistant.conversations(user).append(db, "chat", past, dump_turn(turn), load_counter())
        for n in range(facts):
            assistant.facts(user).learn(db, f"I look after robot R{n}.")
    assistant.ask(QUESTIONS[-1], conversation="chat", user=user)  # embeds them, once


def cost(settings: Settings) -> None:
    """Ask each question of each user in turn, so that a busy machine slows all alike."""
    assistant = Assistant(settings)
    sizes = {"turn 20": (19, 0), "turn 1,000": (999, 0), "turn 20, 4,200 facts": (19, 4200)}
    for user, (turns, facts) in sizes.items():
        fill(assistant, user, turns=turns, facts=facts)
    for rerank in (True, False):
        assistant = Assistant(settings.replace(rerank=rerank))
        spent: dict[str, list[tuple[float, int]]] = {user: [] for user in sizes}
        for question in QUESTIONS[:SAMPLES]:
            assistant.rehearse(question)  # so that no side pays for filling a cache
            for user in sizes:
                started = time.process_time()
                turn = assistant.ask(question, conversation="chat", user=user)
                spent[user].append((time.process_time() - started, len(dump_turn(turn))))
        base = median(seconds for seconds, _ in spent["turn 20"])
        for user, samples in spent.items():
            seconds, size = map(median, zip(*samples, strict=True))
            print(f"rerank={rerank}, {user}: {seconds * 1000:.0f} CPU ms ({seconds / base:.2f}x), {size / 1000:.0f} kB")


def evidence(settings: Settings, file: Path, every: int) -> None:
    """Print the share of the lines that answer a question about a long chat which reach the assistant's request."""
    chats = [json.loads(line) for line in file.read_bytes().splitlines()]
    assistant, found = Assistant(settings), {1000: [], 2000: []}
    for chat in chats:
        for asked in chat["questions"][::every]:
            turn = assistant.rehearse(asked["question"], history=chat["messages"], budget=1000)
            for budget, shares in found.items():
                messages = assistant.replan(turn, budget).request.messages if turn.candidates else ()
                sent = " ".join(" ".join(message.content for message in messages).split())
                shares.append(mean(" ".join(line.split()) in sent for line in asked["evidence"]))
    for budget, shares in found.items():
        print(f"Evidence at {budget:,} tokens: {mean(shares):.2f} of {len(shares)} questions")


def main() -> None:
    """Run in an empty home, on the demo handbook."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--every", type=int, default=1, help="Ask only every Nth question of each chat.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        settings = Settings(home=home, provider="local", phoenix="off", collection="demo", tokenizer="gpt2")
        cost(settings)
        if options.data:
            evidence(settings, options.data / "long-chats.jsonl", options.every)


if __name__ == "__main__":
    main()
