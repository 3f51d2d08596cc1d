"""The second half of a deletion: removing the deleted text from every file in the home directory.

Each step needs only the deletion log and the rows that remain, so any process can repeat it after a crash.
"""

import sqlite3
from pathlib import Path

from ragcore.store import deletions, tabs, turn_sources, vector_files
from ragcore.store.deletions import Scope
from ragcore.tracing import phoenix_database
from ragcore.tracing.phoenix_database import TraceContents

# How long a scrub waits for other connections to finish reading the old pages.
READER_TIMEOUT_SECONDS = 10


def scrub_home(db: sqlite3.Connection, home: Path) -> None:
    """Finish the pending deletions. The caller holds the scrub lock, and no transaction is open on `db`."""
    sequence = deletions.get_sequence(db)
    scopes = deletions.get_pending_scopes(db)
    if not scopes:
        return
    tabs.scrub_files(db, home, scopes)
    _rewrite_database(db)
    vector_files.scrub_indexes(home)
    if scopes != {deletions.OTHER_ROWS}:
        _scrub_traces(db, home, scopes)
    deletions.mark_scrubbed(db, sequence)


def _rewrite_database(db: sqlite3.Connection) -> None:
    """Rebuild a database file and empty its write-ahead log."""
    # Even with secure_delete, rows that moved between pages leave copies behind.
    db.execute("VACUUM")
    (busy_timeout_ms,) = db.execute("PRAGMA busy_timeout").fetchone()
    db.execute(f"PRAGMA busy_timeout = {round(READER_TIMEOUT_SECONDS * 1000)}")
    try:
        is_busy = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    finally:
        db.execute(f"PRAGMA busy_timeout = {busy_timeout_ms}")
    if is_busy:
        raise sqlite3.OperationalError("another program is reading it")


def _scrub_traces(db: sqlite3.Connection, home: Path, scopes: set[Scope]) -> None:
    with phoenix_database.open_database(home) as phoenix:
        if phoenix is None:
            return
        documents = turn_sources.CurrentDocuments(db)
        traces = phoenix_database.read_traces(phoenix)
        phoenix_database.delete_traces(phoenix, [t.id for t in traces if holds_deleted_text(t, scopes, documents)])
        _rewrite_database(phoenix)


def holds_deleted_text(trace: TraceContents, scopes: set[Scope], documents: turn_sources.CurrentDocuments) -> bool:
    """Return whether `trace` holds text that one of the deletions in `scopes` removed."""
    own_scopes = {deletions.turn_scope(trace.id), deletions.user_scope(trace.user)}
    if trace.conversation:
        own_scopes.add(deletions.conversation_scope(trace.user, trace.conversation))
    if trace.collection is None:
        # The turn raised, so nothing lists the facts and passages that were in its requests.
        own_scopes.add(deletions.statement_scope(trace.user))
        if trace.has_model_call:
            own_scopes.add(deletions.ANY_DOCUMENT)
        return not own_scopes.isdisjoint(scopes)
    if trace.has_router_call or any(passage.id == turn_sources.LISTING_ID for passage in trace.passages):
        own_scopes.add(deletions.collection_scope(trace.collection))
    return not own_scopes.isdisjoint(scopes) or any(
        deletions.document_scope(trace.collection, passage.source) in scopes
        and not documents.contains(trace.collection, passage.source, passage.text)
        for passage in trace.passages
    )
