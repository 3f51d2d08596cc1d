"""The small files in which the dashboard's tabs keep their state and their unsaved edits."""

import json
import sqlite3
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ragcore.settings import make_home
from ragcore.store import deletions
from ragcore.store.deletions import Scope

_DIRECTORY = "tabs"
_NEWEST_KEPT = 500
# The values that hold a user's words: a fact's draft by its id, a collection's draft cases, and the search for a fact.
_FACT_DRAFT, _CASES_DRAFT, FACT_FILTER = "draft_fact_", "draft_cases_", "fact_filter"


def read(home: Path, name: str) -> dict[str, Any]:
    """Return a tab's values, or none if its file is gone or damaged."""
    with suppress(OSError, ValueError):
        return dict(json.loads((home / _DIRECTORY / f"{name}.json").read_bytes()))
    return {}


def write(home: Path, name: str, text: str) -> None:
    """Write a tab's values, given as JSON. The oldest tabs make way for a new one."""
    file = home / _DIRECTORY / f"{name}.json"
    new = not file.exists()
    make_home(home)
    file.parent.mkdir(exist_ok=True)
    file.write_text(text, "utf-8")
    if new:
        for old in sorted(file.parent.iterdir(), key=lambda path: path.stat().st_mtime)[:-_NEWEST_KEPT]:
            old.unlink()


def remove_deleted_drafts(db: sqlite3.Connection, values: Mapping[str, Any], scopes: set[Scope]) -> dict[str, Any]:
    """Return a tab's `values` without the drafts of deleted facts, and of cases whose turns are among `scopes`."""
    remaining = {}
    for key, value in values.items():
        if key.startswith(_CASES_DRAFT) and value:
            versions = value["cases"].items()
            remaining[key] = {"cases": {name: _remove_deleted_cases(rows, scopes) for name, rows in versions}}
        elif not key.startswith(_FACT_DRAFT) or _has_fact(db, key.removeprefix(_FACT_DRAFT)):
            remaining[key] = value
    return remaining


def scrub_files(db: sqlite3.Connection, home: Path, scopes: set[Scope]) -> None:
    """Remove whatever may repeat deleted text from every tab's file."""
    for file in (home / _DIRECTORY).glob("*.json"):
        values = read(home, file.stem)
        remaining = remove_deleted_drafts(db, values, scopes)
        remaining.pop(FACT_FILTER, None)
        if remaining != values:
            write(home, file.stem, json.dumps(remaining))


def _has_fact(db: sqlite3.Connection, fact_id: str) -> bool:
    return bool(db.execute("SELECT 1 FROM facts WHERE id = ?", (fact_id,)).fetchall())


def _remove_deleted_cases(rows: list[dict[str, str]], scopes: set[Scope]) -> list[dict[str, str]]:
    return [row for row in rows if deletions.turn_scope(row.get("chat_turn", "")) not in scopes]
