"""The deletion log, which orders deletions against work that is in progress.

Each deletion records its scopes in the transaction that deletes the rows. A turn reads the log's sequence number when
it starts, and checks for later entries when it is stored. An entry stays pending until `scrubbing` has removed the
deleted text from every file, so a deletion that was interrupted is finished at the next start.

A scope is a hash, so the log holds no user name, conversation id or file name.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable
from typing import NewType

Scope = NewType("Scope", str)


def _hash_scope(*parts: str) -> Scope:
    return Scope(hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32])


# Rows that no turn and no trace depends on, such as a traffic log. They only need scrubbing.
OTHER_ROWS = _hash_scope("other rows")
# Recorded with every `document_scope`.
ANY_DOCUMENT = _hash_scope("any document")


def user_scope(user: str) -> Scope:
    """Return the scope of erasing `user`."""
    return _hash_scope("user", user)


def conversation_scope(user: str, conversation: str) -> Scope:
    """Return the scope of deleting one conversation."""
    return _hash_scope("conversation", user, conversation)


def statement_scope(user: str) -> Scope:
    """Return the scope of forgetting any fact or statement of `user`."""
    return _hash_scope("statement", user)


def turn_scope(turn_id: str) -> Scope:
    """Return the scope of removing text from one turn, which invalidates its trace and its other copies."""
    return _hash_scope("turn", turn_id)


def collection_scope(collection: str) -> Scope:
    """Return the scope of deleting or replacing any document in `collection`."""
    return _hash_scope("collection", collection)


def document_scope(collection: str, source: str) -> Scope:
    """Return the scope of deleting or replacing one document."""
    return _hash_scope("document", collection, source)


def record_deletion(db: sqlite3.Connection, *scopes: Scope) -> None:
    """Add a pending entry for each scope, within the transaction that deletes the rows."""
    db.executemany("REPLACE INTO deletions (scope) VALUES (?)", [(scope,) for scope in scopes])


def get_sequence(db: sqlite3.Connection) -> int:
    """Return the sequence number of the latest deletion, or 0."""
    return int(db.execute("SELECT coalesce(max(sequence), 0) FROM deletions").fetchone()[0])


def get_scopes_since(db: sqlite3.Connection, sequence: int) -> set[Scope]:
    """Return the scopes that were deleted after `sequence`."""
    return {scope for (scope,) in db.execute("SELECT scope FROM deletions WHERE sequence > ?", (sequence,))}


def get_pending_scopes(db: sqlite3.Connection) -> set[Scope]:
    """Return the scopes whose text may still be in a file."""
    return {scope for (scope,) in db.execute("SELECT scope FROM deletions WHERE is_pending")}


def has_pending_scopes(db: sqlite3.Connection) -> bool:
    """Return whether any deleted text may still be in a file."""
    return db.execute("SELECT 1 FROM deletions WHERE is_pending").fetchone() is not None


def mark_scrubbed(db: sqlite3.Connection, sequence: int) -> None:
    """Record that the deletions up to `sequence` have left every file."""
    db.execute("UPDATE deletions SET is_pending = 0 WHERE is_pending AND sequence <= ?", (sequence,))


def select_deleted_sources(scopes: set[Scope], collection: str, sources: Iterable[str]) -> set[str]:
    """Return those of `sources` whose documents are among `scopes`."""
    return {source for source in sources if document_scope(collection, source) in scopes}
