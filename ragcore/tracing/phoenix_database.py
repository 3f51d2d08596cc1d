"""The database of the Phoenix that ragcore starts, from which a deletion removes traces.

It is edited directly, because Phoenix may not be running, and its API would leave the text in the file.
"""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from ragcore.network import is_loopback

_BUSY_TIMEOUT_SECONDS = 60
# Phoenix acknowledges spans before it inserts them. It is taken to have lost them after this long without an insert.
_INSERT_TIMEOUT_SECONDS = 5
_POLL_SECONDS = 0.05

# The names of the spans and attributes are those that `agent/spans.py` writes.
_TRACES_QUERY = """
    SELECT trace_id,
           max(json_extract(attributes, '$.user.id')) AS user,
           max(json_extract(attributes, '$.session.id')),
           max(iif(parent_id IS NULL, json_extract(attributes, '$.metadata.collection'), NULL)),
           max(span_kind = 'LLM'),
           max(name = 'router call'),
           json_group_array(json_extract(attributes, '$.retrieval.documents'))
               FILTER (WHERE json_extract(attributes, '$.retrieval.documents') IS NOT NULL)
    FROM traces JOIN spans ON trace_rowid = traces.id
    GROUP BY traces.id
    HAVING user IS NOT NULL AND max(parent_id IS NULL AND name = 'turn')
"""


@dataclass(frozen=True, kw_only=True)
class TracedPassage:
    """A passage that a trace holds."""

    id: str
    source: str
    text: str


@dataclass(frozen=True, kw_only=True)
class TraceContents:
    """Whose text one of the assistant's traces holds."""

    id: str
    user: str
    conversation: str | None
    # None if the turn raised an exception.
    collection: str | None
    has_model_call: bool
    has_router_call: bool = False
    passages: tuple[TracedPassage, ...] = ()


def get_directory(home: Path) -> Path:
    """Return Phoenix's working directory."""
    return home / "phoenix"


def get_server_lock_path(home: Path, port: int) -> Path:
    """Return the lock file that the Phoenix of `home` holds while it serves `port`."""
    return get_directory(home).absolute() / f"server-{port}.lock"


def is_serving(home: Path, url: str) -> bool:
    """Return whether the Phoenix of `home` is running at `url`."""
    if not has_served(home, url):
        return False
    try:
        with FileLock(get_server_lock_path(home, urlsplit(url).port or 0)).acquire(timeout=0):
            return False
    except Timeout:
        return True


def has_served(home: Path, url: str) -> bool:
    """Return whether the Phoenix of `home` has ever run at `url`."""
    return is_loopback(url) and get_server_lock_path(home, urlsplit(url).port or 0).exists()


@contextmanager
def lock_export(home: Path) -> Iterator[None]:
    """Keep a deletion from reading the traces while spans are on their way to Phoenix, in any process."""
    with FileLock(get_directory(home) / "export.lock"):
        yield


def record_last_span(home: Path, span_id: str) -> None:
    """Record the last span that Phoenix has acknowledged. The caller holds `lock_export`."""
    _get_last_span_path(home).write_text(span_id, "ascii")


@contextmanager
def open_database(home: Path) -> Iterator[sqlite3.Connection | None]:
    """Connect once every exported span has been inserted. Yields None if Phoenix has stored nothing in `home`."""
    path = get_directory(home) / "phoenix.db"
    if not path.exists():
        yield None
        return
    with closing(sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None)) as db:
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'spans'").fetchone():  # its first start
            yield None
            return
        db.execute("PRAGMA foreign_keys = ON")
        with lock_export(home):
            _wait_for_last_span(db, home)
        yield db


def read_traces(db: sqlite3.Connection) -> Iterator[TraceContents]:
    """Yield the assistant's traces. Those of other applications are left out."""
    for trace_id, user, conversation, collection, has_model_call, has_router_call, searches in db.execute(
        _TRACES_QUERY
    ):
        documents = (entry["document"] for entries in json.loads(searches) for entry in entries)
        yield TraceContents(
            id=trace_id,
            user=user,
            conversation=conversation,
            collection=collection,
            has_model_call=bool(has_model_call),
            has_router_call=bool(has_router_call),
            passages=tuple(
                TracedPassage(
                    id=document["id"], source=document["metadata"]["source"], text=document.get("content", "")
                )
                for document in documents
            ),
        )


def has_traces(home: Path, user: str) -> bool:
    """Return whether the Phoenix of `home` holds a trace of `user`."""
    with open_database(home) as db:
        return db is not None and any(trace.user == user for trace in read_traces(db))


def delete_traces(db: sqlite3.Connection, trace_ids: Iterable[str]) -> None:
    """Delete traces with their spans and annotations, and the sessions that this leaves empty."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        sessions = db.execute(
            "DELETE FROM traces WHERE trace_id IN (SELECT value FROM json_each(?)) RETURNING project_session_rowid",
            (json.dumps(list(trace_ids)),),
        ).fetchall()
        db.executemany(
            """DELETE FROM project_sessions
               WHERE id = ? AND NOT EXISTS (SELECT 1 FROM traces WHERE project_session_rowid = project_sessions.id)""",
            set(sessions),
        )


def _get_last_span_path(home: Path) -> Path:
    return get_directory(home) / "last-exported-span"


def _wait_for_last_span(db: sqlite3.Connection, home: Path) -> None:
    """Wait until Phoenix, which inserts spans in order of arrival, has inserted the last one that it acknowledged."""
    path = _get_last_span_path(home)
    if not path.exists():
        return
    span_id = path.read_text("ascii")
    newest_rowid = None
    deadline = time.monotonic() + _INSERT_TIMEOUT_SECONDS
    while (
        time.monotonic() < deadline and not db.execute("SELECT 1 FROM spans WHERE span_id = ?", (span_id,)).fetchall()
    ):
        time.sleep(_POLL_SECONDS)
        if (rowid := db.execute("SELECT max(id) FROM spans").fetchall()) != newest_rowid:
            newest_rowid = rowid
            deadline = time.monotonic() + _INSERT_TIMEOUT_SECONDS
    path.unlink()
