"""Other apps' requests, recorded by the proxy or imported from files."""

import json
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ragcore.errors import InvalidInputError
from ragcore.store.database import Database
from ragcore.store.redaction import redact_credentials

_BATCH = 50


@dataclass(frozen=True, kw_only=True)
class StoredLog:
    """A recording or an import, in a list of them."""

    id: int
    kind: Literal["proxy", "file", "sample"]
    name: str
    updated: float
    requests: int
    bytes: int
    expired: int
    # What was skipped when it was imported.
    notes: Sequence[str]

    @property
    def title(self) -> str:
        """What people call it. A recording's name is its upstream."""
        return f"Proxy to {self.name}" if self.kind == "proxy" else self.name


class Logs:
    """The traffic in one home."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[StoredLog]:
        """List the logs, the newest first."""
        rows = self._database.query("SELECT * FROM traffic_logs ORDER BY id DESC")
        return [StoredLog(**dict(row) | {"notes": json.loads(row["notes"])}) for row in rows]

    def get(self, log: int) -> StoredLog:
        """Return one log, or say that there is none."""
        if found := [stored for stored in self.all() if stored.id == log]:
            return found[0]
        raise InvalidInputError(f"There is no log {log}. `ragcore traffic list` shows those that there are.")

    def add(
        self,
        kind: Literal["file", "sample"],
        name: str,
        records: Mapping[int, object],
        *,
        requests: int,
        notes: Sequence[str],
    ) -> int:
        """Store a log's numbered records, and return its id. The sample is stored once; files may share a name."""
        packed = {number: _pack(record) for number, record in records.items()}
        with self._database.transaction() as db:
            log, used = _open(db, kind, name)
            if not used:
                db.execute(
                    "UPDATE traffic_logs SET notes = ? WHERE id = ?", (json.dumps(redact_credentials(notes)), log)
                )
                _insert(db, log, packed, requests)
        return log

    def record(self, name: str, records: Iterable[object], *, max_requests: int, max_bytes: int) -> None:
        """Number requests and add them to a proxy's recording, letting the oldest go to stay within the limits."""
        packed = list(map(_pack, records))
        with self._database.transaction() as db:
            log, used = _open(db, "proxy", name)
            _insert(db, log, dict(enumerate(packed, used + 1)), len(packed))
            over = "SELECT 1 FROM traffic_logs WHERE id = ? AND (requests > ? OR bytes > ?)"
            while db.execute(over, (log, max_requests, max_bytes)).fetchone():
                ((size,),) = db.execute(
                    """DELETE FROM traffic_lines
                       WHERE log = :log AND number = (SELECT min(number) FROM traffic_lines WHERE log = :log)
                       RETURNING length(record)""",
                    {"log": log},
                )
                db.execute(
                    "UPDATE traffic_logs SET requests = requests - 1, bytes = bytes - ?, expired = expired + 1 "
                    "WHERE id = ?",
                    (size, log),
                )

    def lines(self, log: int) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield the number and record of each line that the log now has, holding few at a time."""
        sql = "SELECT number FROM traffic_lines WHERE log = ? ORDER BY number"
        numbers = [row["number"] for row in self._database.query(sql, (log,))]
        for batch in (numbers[at : at + _BATCH] for at in range(0, len(numbers), _BATCH)):
            rows = self._database.query(
                "SELECT number, record FROM traffic_lines WHERE log = ? AND number BETWEEN ? AND ? ORDER BY number",
                (log, batch[0], batch[-1]),
            )
            yield from ((row["number"], _unpack(row["record"])) for row in rows)

    def delete(self, log: int) -> None:
        """Delete a log, with its requests."""
        with self._database.erasing() as db:
            db.execute("DELETE FROM traffic_logs WHERE id = ?", (log,))


def _open(db: sqlite3.Connection, kind: str, name: str) -> tuple[int, int]:
    """Return a log's id and the number of requests that it has ever held, starting it if need be."""
    known = "SELECT id, requests + expired FROM traffic_logs WHERE kind = ? AND name = ? AND kind != 'file'"
    new = "INSERT INTO traffic_logs (kind, name, updated) VALUES (?, ?, 0) RETURNING id, 0"
    ((log, used),) = db.execute(known, (kind, name)).fetchall() or db.execute(new, (kind, name))
    return log, used


def _insert(db: sqlite3.Connection, log: int, records: Mapping[int, bytes], requests: int) -> None:
    db.executemany("INSERT INTO traffic_lines VALUES (?, ?, ?)", ((log, *line) for line in records.items()))
    db.execute(
        "UPDATE traffic_logs SET requests = requests + ?, bytes = bytes + ?, updated = ? WHERE id = ?",
        (requests, sum(map(len, records.values())), time.time(), log),
    )


def _pack(record: object) -> bytes:
    """Encode a record for `traffic_lines`. Every stored record passes through here, so none keeps a credential."""
    return zlib.compress(json.dumps(redact_credentials(record)).encode(), level=1)


def _unpack(record: bytes) -> dict[str, Any]:
    return dict(json.loads(zlib.decompress(record)))
