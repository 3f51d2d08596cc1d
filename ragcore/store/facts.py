"""Stored facts about users. A corrected fact is kept as superseded; only forgetting removes one."""

import json
import sqlite3
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ragcore.errors import InvalidInputError
from ragcore.store.database import Database
from ragcore.store.forgetting import forget_said, mark_outdated
from ragcore.store.secrets import holds_secret

MAX_FACT_CHARS = 500
_COLUMNS = "id, text, pinned, said, conversation, updated, replaced_by"
_CURRENT = "user = :user AND replaced_by IS NULL"


@dataclass(frozen=True, kw_only=True)
class StoredFact:
    """A fact in the user's own words, with the message and conversation that it came from, if any."""

    id: int
    text: str
    pinned: bool = False
    said: str | None = None
    conversation: str | None = None
    updated: float = 0.0
    # The id of the current fact that superseded this one.
    replaced_by: int | None = None


@dataclass(frozen=True)
class Facts:
    """What is remembered about one user. A method that is given `db` works within the caller's transaction."""

    _database: Database = field(compare=False)
    _user: str

    def all(self) -> list[StoredFact]:
        """List the current facts, newest first."""
        return self._select(_CURRENT)

    def superseded(self) -> list[StoredFact]:
        """List the facts that were corrected, newest first."""
        return self._select("user = :user AND replaced_by IS NOT NULL")

    def add(self, text: str, *, pinned: bool = False) -> StoredFact:
        """Store a fact that was entered directly. It replaces nothing."""
        with self._database.transaction() as db:
            id = self.learn(db, text)
            db.execute("UPDATE facts SET pinned = pinned OR ? WHERE id = ?", (pinned, id))
            return self._select("id = :id", id=id)[0]

    def edit(self, id: int, text: str) -> None:
        """Reword a fact. Its old wording is kept as superseded, and leaves later requests."""
        values = {"user": self._user, "id": id, "text": _checked(text), "now": time.time()}
        changed = f"{_CURRENT} AND id = :id AND text != :text"
        with self._database.transaction() as db:
            old = db.execute(
                f"""INSERT INTO facts (user, text, said, conversation, updated, replaced_by)
                    SELECT user, text, said, conversation, updated, id FROM facts WHERE {changed} RETURNING text""",
                values,
            ).fetchall()
            db.execute(
                f"""UPDATE facts SET text = :text, updated = :now, said = NULL, conversation = NULL, vector = NULL
                    WHERE {changed}""",
                values,
            )
            mark_outdated(db, self._user, [text for (text,) in old])

    def pin(self, id: int, pinned: bool = True) -> None:
        """Make a fact core memory, which is trimmed last and changed only on the user's word, or ordinary again."""
        with self._database.transaction() as db:
            db.execute("UPDATE facts SET pinned = ? WHERE user = ? AND id = ?", (pinned, self._user, id))

    def restore(self, id: int) -> None:
        """Make a superseded fact current again, beside the one that replaced it. It keeps the time it was said."""
        with self._database.transaction() as db:
            db.execute("UPDATE facts SET replaced_by = NULL WHERE user = ? AND id = ?", (self._user, id))

    def delete(self, id: int) -> None:
        """Forget a fact and those that it superseded, for good, in every conversation too."""
        with self._database.erasing() as db:
            self.forget(db, [fact.text for fact in self._select("user = :user AND id = :id", id=id)])

    def learn(
        self, db: sqlite3.Connection, text: str, *, said: str | None = None, conversation: str | None = None
    ) -> int:
        """Store a fact and return its id. A known one becomes current again."""
        text, now = _checked(text), time.time()
        known = db.execute(
            "SELECT id FROM facts WHERE user = ? AND text = ? COLLATE NOCASE ORDER BY replaced_by", (self._user, text)
        ).fetchone()
        if known:
            db.execute("UPDATE facts SET replaced_by = NULL, updated = ? WHERE id = ?", (now, known[0]))
            return int(known[0])
        ((id,),) = db.execute(
            "INSERT INTO facts (user, text, said, conversation, updated) VALUES (?, ?, ?, ?, ?) RETURNING id",
            (self._user, text, said, conversation, now),
        )
        return int(id)

    def supersede(self, db: sqlite3.Connection, old: str, new: int) -> None:
        """Mark the fact with some text as corrected by another, which inherits its pin."""
        for fact in self._select(f"{_CURRENT} AND text = :text COLLATE NOCASE AND id != :new", text=old, new=new):
            db.execute("UPDATE facts SET pinned = pinned OR ? WHERE id = ?", (fact.pinned, new))
            db.execute(
                "UPDATE facts SET replaced_by = ?1, pinned = 0 WHERE id = ?2 OR replaced_by = ?2", (new, fact.id)
            )

    def versions(self, texts: Sequence[str]) -> list[StoredFact]:
        """List the facts that have these texts, and those that they superseded."""
        named = "SELECT id FROM facts WHERE user = :user AND text IN (SELECT value FROM json_each(:texts))"
        return self._select(f"id IN ({named}) OR replaced_by IN ({named})", texts=json.dumps(texts))

    def forget(self, db: sqlite3.Connection, texts: Sequence[str]) -> None:
        """Forget some statements, whether they are facts or were only said. The store then needs scrubbing."""
        versions = self.versions(texts)
        db.executemany("DELETE FROM facts WHERE id = ?", [(fact.id,) for fact in versions])
        if texts:
            forget_said(db, self._user, list({*texts, *(fact.text for fact in versions)}))

    def shortlist(self, ids: Sequence[int]) -> list[StoredFact]:
        """List the current facts that have these ids or are pinned."""
        return self._select(
            """+user = :user AND +replaced_by IS NULL AND id IN (
                   SELECT value FROM json_each(:ids) UNION SELECT id FROM facts WHERE user = :user AND pinned)""",
            ids=json.dumps(ids),
        )

    def version(self) -> tuple[int, float | None, str]:
        """Return the number of current facts, then what tells this state of them from any other in any store."""
        # The sum of the times, since a restored fact is not the newest.
        sql = f"SELECT count(*), sum(updated) FROM facts WHERE {_CURRENT}"
        ((count, updated),) = self._database.query(sql, {"user": self._user})
        return count, updated, str(self._database.path)

    def vectors(self) -> list[tuple[int, str, bytes | None]]:
        """List each current fact's id, text and vector, if it has one yet, newest first."""
        sql = f"SELECT id, text, vector FROM facts WHERE {_CURRENT} ORDER BY updated DESC, id DESC"
        return [(id, text, vector) for id, text, vector in self._database.query(sql, {"user": self._user})]

    def save_vectors(self, by_text: Mapping[str, bytes]) -> None:
        """Keep the vectors of facts' texts."""
        with self._database.transaction() as db:
            db.executemany(
                "UPDATE facts SET vector = ? WHERE user = ? AND text = ? COLLATE NOCASE",
                [(vector, self._user, text) for text, vector in by_text.items()],
            )

    def _select(self, condition: str, **values: object) -> list[StoredFact]:
        rows = self._database.query(
            f"SELECT {_COLUMNS} FROM facts WHERE {condition} ORDER BY updated DESC, id DESC",
            {"user": self._user, **values},
        )
        return [StoredFact(**{**row, "pinned": bool(row["pinned"])}) for row in rows]


def _checked(text: str) -> str:
    text = " ".join(text.encode(errors="replace").decode().replace("\0", " ").split())
    if not 0 < len(text) <= MAX_FACT_CHARS:
        raise InvalidInputError(
            f"A fact must have 1 to {MAX_FACT_CHARS} characters, not {len(text):,}. Write one short sentence."
        )
    if holds_secret(text):
        raise InvalidInputError(
            "That looks like a password or a key, so it was not stored. Facts are sent with later questions; "
            "keep secrets in a password manager."
        )
    return text
