"""A run as JSON lines and as CSV."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ragcore.agent.records import summarize_turn
from ragcore.budget.receipt import create_empty_receipt
from ragcore.evals.case_files import write_csv
from ragcore.evals.results import retrieval_statistics
from ragcore.evals.runs import Run


def rows(run: Run) -> Iterator[dict[str, Any]]:
    """Yield each case's turn as `ask --json` gives it, with its id, scores and cause."""
    for case, result in run.scored:
        turn = run.turn(case.id)
        yield {
            "id": case.id,
            "kind": case.kind,
            **(summarize_turn(turn) if turn else _unanswered(run, case.question)),
            "retrieval": retrieval_statistics(turn),
            **result.finding,
            "scores": result.scores,
            "explanations": result.explanations,
            "unscored": result.unscored,
            "missing_sections": result.missing_sections,
        }


def to_jsonl(run: Run) -> bytes:
    """Write `rows`, one a line."""
    return "".join(json.dumps(row) + "\n" for row in rows(run)).encode()


def to_csv(run: Run) -> bytes:
    """Write the run's table for a spreadsheet."""
    table = run.table()
    return write_csv(list(table[0]) if table else (), table)


def _unanswered(run: Run, question: str) -> dict[str, Any]:
    receipt = create_empty_receipt(run.setup.budget.total, run.setup.settings["tokenizer"])
    nothing: dict[str, Any] = {"intent": None, "answer": "", "declined": False, "context": "", "context_sources": []}
    return {"question": question, **nothing, "receipt": asdict(receipt), "analysis": None, "verdict": None}
