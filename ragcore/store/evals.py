"""Stored eval cases, runs, results and sweeps."""

import json
import sqlite3
import zlib
from dataclasses import dataclass

from ragcore.store import deletions, turn_sources
from ragcore.store.database import Database

_COLLECTION = "(SELECT id FROM collections WHERE name = ?)"


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    """A run's row, with its results as JSON by case id."""

    setup: str
    status: str
    reason: str
    results: dict[str, str]


class EvalStore:
    """The eval tables of one home."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def cases(self, collection: str) -> str | None:
        """Return a collection's cases, or None if they were never edited."""
        rows = self.database.query(f"SELECT cases FROM eval_cases WHERE collection = {_COLLECTION}", [collection])
        return rows[0][0] if rows else None

    def write_cases(self, db: sqlite3.Connection, collection: str, cases: str) -> None:
        """Replace a collection's cases, within the caller's transaction."""
        db.execute("REPLACE INTO eval_cases SELECT id, ? FROM collections WHERE name = ?", [cases, collection])

    def forget_cases(self, collection: str) -> None:
        """Undo every edit of a collection's cases."""
        with self.database.erasing() as db:
            db.execute(f"DELETE FROM eval_cases WHERE collection = {_COLLECTION}", [collection])

    def create(self, collection: str | None, setup: str, status: str) -> int:
        """Add a run and return its id."""
        with self.database.transaction() as db:
            sql = f"INSERT INTO eval_runs (collection, setup, status) VALUES ({_COLLECTION}, ?, ?) RETURNING id"
            return int(db.execute(sql, [collection, setup, status]).fetchone()[0])

    def ids(self, collection: str | None = None) -> list[int]:
        """List the runs, newest first; with a collection, leave out those on other collections."""
        sql = f"SELECT id FROM eval_runs WHERE ? OR collection IS NULL OR collection = {_COLLECTION} ORDER BY id DESC"
        return [row[0] for row in self.database.query(sql, [collection is None, collection])]

    def run(self, run: int) -> StoredRun | None:
        """Return a run, if there is one with this id."""
        rows = self.database.query("SELECT setup, status, reason FROM eval_runs WHERE id = ?", [run])
        results = self.database.query("SELECT case_id, result FROM eval_results WHERE run = ?", [run])
        return StoredRun(**rows[0], results={row[0]: row[1] for row in results}) if rows else None

    def status(self, run: int) -> str | None:
        """Return a run's status, or None once it is deleted."""
        rows = self.database.query("SELECT status FROM eval_runs WHERE id = ?", [run])
        return rows[0][0] if rows else None

    def set_status(self, run: int, status: str, reason: str = "", *, only_from: str | None = None) -> None:
        """Change a run's status."""
        with self.database.transaction() as db:
            sql = "UPDATE eval_runs SET status = ?, reason = ? WHERE id = ? AND status = coalesce(?, status)"
            db.execute(sql, [status, reason, run, only_from])

    def save(
        self, run: int, case_id: str, result: str, turn: str | None, *, chat_turn: str, deletion_sequence: int
    ) -> None:
        """Add or replace one case's result, without the text of any deletion that came after `deletion_sequence`.

        Nothing is stored if the run has been deleted, or if text has been deleted from the case's `chat_turn`.
        """
        with self.database.transaction() as db:
            scopes = deletions.get_scopes_since(db, deletion_sequence)
            is_case_deleted = deletions.turn_scope(chat_turn) in scopes
            if not is_case_deleted:
                packed = zlib.compress(_remove_deleted_passages(db, turn, scopes).encode()) if turn else None
                sql = "REPLACE INTO eval_results SELECT id, ?, ?, ? FROM eval_runs WHERE id = ?"
                db.execute(sql, [case_id, result, packed, run])
            elif turn:  # its trace holds the case's text
                deletions.record_deletion(db, deletions.turn_scope(json.loads(turn)["id"]))
        if is_case_deleted:
            self.database.scrub_pending()

    def turn(self, run: int, case_id: str) -> str | None:
        """Return the turn that answered a case."""
        rows = self.database.query("SELECT turn FROM eval_results WHERE run = ? AND case_id = ?", [run, case_id])
        return zlib.decompress(rows[0][0]).decode() if rows and rows[0][0] else None

    def delete(self, run: int) -> None:
        """Remove a run and its results."""
        with self.database.erasing() as db:
            db.execute("DELETE FROM eval_runs WHERE id = ?", [run])

    def save_sweep(self, suite: str, collection: str | None, sweep: str) -> None:
        """Replace a suite's sweep; it goes when its collection is deleted."""
        with self.database.transaction() as db:
            db.execute(f"REPLACE INTO sweeps VALUES (?, {_COLLECTION}, ?)", [suite, collection, sweep])

    def sweep(self, suite: str) -> str | None:
        """Return a suite's newest sweep."""
        rows = self.database.query("SELECT sweep FROM sweeps WHERE suite = ?", [suite])
        return rows[0][0] if rows else None


def _remove_deleted_passages(db: sqlite3.Connection, turn: str, scopes: set[deletions.Scope]) -> str:
    if deletions.ANY_DOCUMENT not in scopes:
        return turn
    record = json.loads(turn)
    if deletions.collection_scope(record["collection"]) not in scopes:
        return turn
    passages = record["candidates"]["passages"] if record["candidates"] else []
    sources = deletions.select_deleted_sources(scopes, record["collection"], (p["source"] for p in passages))
    turn_sources.remove_passages(record, sources, turn_sources.CurrentDocuments(db))
    return json.dumps(record)
