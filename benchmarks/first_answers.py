"""How often a newcomer's short question about the demo gets its answer first, from the local provider.

Usage: python benchmarks/first_answers.py [--home FOLDER]

The questions are model-written and model-labelled. Nothing was fitted or chosen on them, so keep it that way.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

from memo import workspace
from suites import read_rows, words

from ragcore import Assistant, Settings

QUESTIONS = Path(__file__).with_name("first_questions.jsonl")


def outcome(assistant: Assistant, question: str, accepted: list[str]) -> str:
    """Say where the answer has an accepted phrase, if it has one, and otherwise whether it shows doubt."""
    turn = assistant.rehearse(question)
    first = re.split(r"\[\d+\]", turn.answer)[0]
    if any(" ".join(words(phrase)) in " ".join(words(first)) for phrase in accepted):
        return "right in the first passage"
    return "not first, and doubted" if turn.weak_evidence or turn.declined else "not first, with no doubt"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, help="keep the index and model outputs in this folder")
    with workspace(parser.parse_args().home) as home:
        assistant = Assistant(Settings(home=home, collection="demo", provider="local"))
        rows = read_rows(QUESTIONS)
        counts = Counter(outcome(assistant, row["question"], row["must_contain_any"]) for row in rows)
    for name, count in counts.most_common():
        print(f"{name}: {count} of {len(rows)}")


if __name__ == "__main__":
    main()
