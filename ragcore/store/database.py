"""The SQLite file: pooled connections, transactions, deletions and numbered migrations."""

import logging
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ragcore.errors import StoreError
from ragcore.settings import make_home
from ragcore.store import deletions, scrubbing, turn_sources, upgrades
from ragcore.tracing.phoenix_database import TraceContents

_MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
_BUSY_TIMEOUT_SECONDS = 60
# Each connection takes two file descriptors. Further threads wait for one to be returned.
_MAX_CONNECTIONS = 16
# A failed scrub can take seconds, and the dashboard opens the store on every rerun.
_SCRUB_RETRY_SECONDS = 300

_log = logging.getLogger(__name__)
# By database path: the monotonic time before which this process does not retry a failed scrub unasked.
_next_scrub_retry: dict[Path, float] = {}


class Database:
    """The store in one home folder, safe to share between threads and processes.

    Opening it finishes any deletion that was interrupted.
    """

    def __init__(self, home: Path) -> None:
        self.path = home / "ragcore.db"
        self._idle_connections: list[sqlite3.Connection] = []
        self._connection_slots = threading.BoundedSemaphore(_MAX_CONNECTIONS)
        self._thread_state = threading.local()
        # A connection refers to itself, so without this it would stay open until a full garbage collection.
        weakref.finalize(self, _close_connections, self._idle_connections)
        with suppress(StoreError, OSError):  # the first real use reports an unusable store
            if self.path.exists():
                self._finish_interrupted_deletions()

    @contextmanager
    def connect(self) -> Iterator[sqlite3.Connection]:
        """Borrow a connection. Nested calls on one thread share it, and so see its open transaction."""
        with self._translate_errors():
            if borrowed := getattr(self._thread_state, "connection", None):
                yield borrowed
                return
            with self._connection_slots:
                try:
                    connection = self._idle_connections.pop()
                except IndexError:
                    connection = self._open_connection()
                self._thread_state.connection = connection
                try:
                    yield connection
                finally:
                    self._thread_state.connection = None
                    self._idle_connections.append(connection)

    def query(self, sql: str, parameters: Sequence[Any] | Mapping[str, Any] = ()) -> list[sqlite3.Row]:
        """Run one read."""
        with self.connect() as connection:
            return connection.execute(sql, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Write everything or nothing. Other writers wait, so do no slow work inside."""
        with self.connect() as connection:
            # Taking the write lock first makes a writer wait its turn where an upgrade would fail.
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                yield connection

    @contextmanager
    def erasing(self) -> Iterator[sqlite3.Connection]:
        """Delete in one transaction, and then scrub the files."""
        with self.batch_deletions(), self.transaction() as db:
            deletions.record_deletion(db, deletions.OTHER_ROWS)
            yield db

    @contextmanager
    def batch_deletions(self) -> Iterator[None]:
        """Scrub once, after a series of transactions. Meanwhile no process takes their deletions for interrupted."""
        with ExitStack() as stack:
            with self._translate_errors(), suppress(Timeout):  # another batch holds the lock, to the same effect
                stack.enter_context(self._get_lock("batch").acquire(timeout=0))
            yield
            self.scrub_pending()

    def get_deletion_sequence(self) -> int:
        """Return the sequence number of the latest deletion, for `get_scopes_since`."""
        with self.connect() as db:
            return deletions.get_sequence(db)

    def get_scopes_since(self, sequence: int) -> set[deletions.Scope]:
        """Return the scopes of the deletions that came after `sequence`."""
        with self.connect() as db:
            return deletions.get_scopes_since(db, sequence)

    def is_trace_deleted(self, trace: TraceContents, sequence: int) -> bool:
        """Return whether `trace` holds text that was deleted after `sequence`."""
        with self.connect() as db:
            scopes = deletions.get_scopes_since(db, sequence)
            return scrubbing.holds_deleted_text(trace, scopes, turn_sources.CurrentDocuments(db))

    def scrub(self) -> None:
        """Remove deleted text from every file in the home, whether or not a deletion is pending."""
        with self.erasing():
            pass

    def scrub_pending(self) -> None:
        """Remove the text of the pending deletions from every file in the home.

        Raises:
            StoreError: A copy remains. The deletions stay pending.
        """
        if not self._has_pending_deletions():
            return
        with self._translate_errors(), self._get_lock("scrub"), self.connect() as db:
            try:
                scrubbing.scrub_home(db, self.path.parent)
            except (sqlite3.DatabaseError, OSError) as error:
                _next_scrub_retry[self.path] = time.monotonic() + _SCRUB_RETRY_SECONDS
                raise StoreError(
                    f"It is deleted and will not be used, but its text is still in the files of {self.path.parent}: "
                    f"{error}. Close other programs that use the store, check the disk's free space, and run "
                    "`ragcore users scrub`."
                ) from error

    def _finish_interrupted_deletions(self) -> None:
        if not self._has_pending_deletions() or time.monotonic() < _next_scrub_retry.get(self.path, 0):
            return
        try:
            with self._get_lock("batch").acquire(timeout=0):
                self.scrub_pending()
        except Timeout:
            pass  # the lock's holder is alive, and scrubs when it is done
        except StoreError as error:
            _log.warning("An earlier deletion could not be finished. %s", error)

    def _has_pending_deletions(self) -> bool:
        with self.connect() as db:
            return deletions.has_pending_scopes(db)

    def _get_lock(self, name: str) -> FileLock:
        make_home(self.path.parent)
        return FileLock(self.path.parent / "locks" / f"{name}.lock")

    def _open_connection(self) -> sqlite3.Connection:
        make_home(self.path.parent)
        # Touching a file that SQLite has open would release its locks. Its other files take this one's mode.
        with suppress(FileExistsError):
            self.path.touch(mode=0o600, exist_ok=False)
        with ExitStack() as on_error:
            connection = sqlite3.connect(
                self.path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
            )
            on_error.callback(connection.close)
            connection.row_factory = sqlite3.Row
            self._migrate(connection)
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA secure_delete = ON")
            on_error.pop_all()
        return connection

    def _migrate(self, connection: sqlite3.Connection) -> None:
        if self._get_version(connection) == len(_MIGRATIONS):
            return
        with FileLock(self.path.with_suffix(".lock")):
            version = self._get_version(connection)
            if version == len(_MIGRATIONS):
                return
            connection.execute("PRAGMA journal_mode = WAL")
            upgrades.register(connection)
            scripts = ";\n".join(path.read_text("utf-8") for path in _MIGRATIONS[version:])
            connection.executescript(f"BEGIN IMMEDIATE; {scripts}; PRAGMA user_version = {len(_MIGRATIONS)}")
            if version:  # what a migration removed must not stay in the files
                deletions.record_deletion(connection, deletions.OTHER_ROWS)
            connection.execute("COMMIT")

    def _get_version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(_MIGRATIONS):
            raise StoreError(
                f"{self.path} was written by a newer ragcore (format {version}; this one reads up to "
                f"{len(_MIGRATIONS)}) and was left untouched. Upgrade ragcore or use another RAGCORE_HOME."
            )
        return version

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.IntegrityError, sqlite3.ProgrammingError:
            raise
        except (sqlite3.DatabaseError, OSError) as error:
            raise StoreError(
                f"The store {self.path} cannot be used: {error}. Nothing saved earlier was changed. "
                "Check that the disk has free space and the folder is writable, or set RAGCORE_HOME."
            ) from error


def _close_connections(connections: list[sqlite3.Connection]) -> None:
    while connections:
        connections.pop().close()
