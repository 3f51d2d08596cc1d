"""Eval cases that were saved from a chat. They copy its text, so a deletion in the chat reaches them and their runs."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Set
from typing import Any

from ragcore.store import deletions

type CaseFields = dict[str, Any]
# Returns a case's new fields, or None to delete it.
type CaseRewriter = Callable[[CaseFields], CaseFields | None]


def list_cases(db: sqlite3.Connection, turn_ids: Set[str]) -> list[CaseFields]:
    """Return every collection's cases that were saved from these turns."""
    rows = db.execute("SELECT cases FROM eval_cases").fetchall()
    return [case for (lines,) in rows for case in _parse_lines(lines) if case.get("chat_turn") in turn_ids]


def delete_cases(db: sqlite3.Connection, turn_ids: Set[str]) -> None:
    """Delete the cases that were saved from these turns, and their results."""
    rewrite_cases(db, turn_ids, lambda case: None)


def rewrite_cases(db: sqlite3.Connection, turn_ids: Set[str], rewrite: CaseRewriter) -> None:
    """Rewrite the cases that were saved from these turns. One that changes loses its results in every run."""

    def rewrite_all(cases: Iterable[CaseFields]) -> list[CaseFields]:
        rewritten_cases = []
        for case in cases:
            rewritten = rewrite(case) if case.get("chat_turn") in turn_ids else case
            if rewritten != case:
                deletions.record_deletion(db, deletions.turn_scope(case["chat_turn"]))
            if rewritten is not None:
                rewritten_cases.append(rewritten)
        return rewritten_cases

    for collection, lines in db.execute("SELECT collection, cases FROM eval_cases").fetchall():
        cases = _parse_lines(lines)
        if (rewritten := rewrite_all(cases)) != cases:
            lines = "".join(f"{json.dumps(case, ensure_ascii=False)}\n" for case in rewritten)
            db.execute("UPDATE eval_cases SET cases = ? WHERE collection = ?", (lines, collection))
    for (run_id,) in db.execute("SELECT id FROM eval_runs").fetchall():
        setup = json.loads(db.execute("SELECT setup FROM eval_runs WHERE id = ?", (run_id,)).fetchone()[0])
        if (rewritten := rewrite_all(setup["cases"])) != setup["cases"]:
            _replace_run_cases(db, run_id, setup, rewritten)


def _replace_run_cases(db: sqlite3.Connection, run_id: int, setup: dict[str, Any], cases: list[CaseFields]) -> None:
    cases_by_id = {case["id"]: case for case in cases}
    changed_ids = [case["id"] for case in setup["cases"] if cases_by_id.get(case["id"]) != case]
    results = db.execute(
        """DELETE FROM eval_results WHERE run = ? AND case_id IN (SELECT value FROM json_each(?))
           RETURNING json_extract(result, '$.turn_id')""",
        (run_id, json.dumps(changed_ids)),
    ).fetchall()
    deletions.record_deletion(db, *(deletions.turn_scope(turn_id) for (turn_id,) in results if turn_id))
    if cases:
        db.execute("UPDATE eval_runs SET setup = ? WHERE id = ?", (json.dumps(setup | {"cases": cases}), run_id))
    else:
        db.execute("DELETE FROM eval_runs WHERE id = ?", (run_id,))


def _parse_lines(lines: str) -> list[CaseFields]:
    return [json.loads(line) for line in lines.split("\n") if line]
