"""How well messages are read with no language model.

Usage: python benchmarks/messages.py [FILE] [--errors]

Each line of FILE is {"text": ..., "label": ...}. A language model wrote and labelled messages.jsonl, without seeing the
classifier's examples or the code. To keep it a fair measure, study the errors of another file.
"""

import argparse
import json
from pathlib import Path

from ragcore.agent.message_analysis import LOOKBACK_KINDS, SMALL_TALK_KINDS, analyze_message

KINDS = {
    "smalltalk": SMALL_TALK_KINDS,
    "last_answer": ("last_answer", "source"),
    "look_back": LOOKBACK_KINDS,
    "overview": ("list_documents", "outline"),
    "question": ("question", "remark", "foreign"),
}


def is_right(text: str, label: str) -> bool:
    """Whether a fact is kept, a non-fact is not, or any other message is read as its kind."""
    message = analyze_message(text)
    return message.kind in KINDS[label] if label in KINDS else bool(message.facts) == (label == "fact")


def main() -> None:
    """Print the share of each label that is read rightly."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?", default=Path(__file__).with_suffix(".jsonl"))
    parser.add_argument("--errors", action="store_true", help="Also print the messages that are misread.")
    options = parser.parse_args()
    rows = [json.loads(line) for line in options.file.read_bytes().splitlines()]
    for label in ("fact", "nonfact", *KINDS):
        texts = [row["text"] for row in rows if row["label"] == label]
        wrong = [text for text in texts if not is_right(text, label)]
        print(f"{label}: {len(texts) - len(wrong)} of {len(texts)} right ({1 - len(wrong) / max(len(texts), 1):.2f})")
        for text in wrong if options.errors else ():
            kinds = (f"{c.kind} {c.get_probability(c.kind):.2f}" for c in analyze_message(text).clauses)
            print(f"    {text!r}: {', '.join(kinds)}")


if __name__ == "__main__":
    main()
