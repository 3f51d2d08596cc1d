"""Stored conversations and their turns."""

import json
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from ragcore.budget.candidates import Exchange, PastTurn
from ragcore.budget.request import count_message
from ragcore.budget.tokens import TokenCounter
from ragcore.store import deletions, saved_cases
from ragcore.store.database import Database
from ragcore.store.forgetting import mark_outdated

_EXCHANGES = TypeAdapter(tuple[Exchange, ...])
_TITLE_CHARS = 80
_MINE = "conversation = (SELECT id FROM conversations WHERE user = :user AND name = :name)"


@dataclass(frozen=True, kw_only=True)
class Conversation:
    """A conversation in a list of them."""

    id: str
    title: str
    turns: int
    updated: float
    # The collection that answered its last turn.
    collection: str | None = None


@dataclass(frozen=True, kw_only=True)
class History:
    """The newest turns, oldest first, and the sum of those before them."""

    turns: tuple[PastTurn, ...] = ()
    earlier_turns: int = 0
    earlier_tokens: int = 0
    # A model's running summary of the first turns, if one was written.
    summary: str = ""

    def __len__(self) -> int:
        return self.earlier_turns + len(self.turns)


class Conversations:
    """One user's conversations."""

    def __init__(self, database: Database, user: str) -> None:
        self._database = database
        self._user = user

    def newest(self, limit: int = 100) -> list[Conversation]:
        """List conversations, the most recently used first."""
        rows = self._database.query(
            """SELECT name AS id, title, updated, collection,
                      (SELECT coalesce(max(position) + 1, 0) FROM turns WHERE conversation = conversations.id) AS turns
               FROM conversations WHERE user = ? ORDER BY updated DESC LIMIT ?""",
            (self._user, limit),
        )
        return [Conversation(**row) for row in rows]

    def exists(self, name: str) -> bool:
        """Return whether a conversation is stored, even with no answered turn."""
        return bool(self._database.query("SELECT 1 FROM conversations WHERE user = ? AND name = ?", (self._user, name)))

    def turn_ids(self, name: str, last: int | None = None) -> dict[int, str]:
        """Map the positions of a conversation's turns, or of its last few, to their ids, oldest first."""
        rows = self._database.query(
            f"SELECT position, id FROM turns WHERE {_MINE} ORDER BY position DESC LIMIT :last",
            {"user": self._user, "name": name, "last": last or -1},
        )
        return {row["position"]: row["id"] for row in reversed(rows)}

    def record(self, turn_id: str) -> str | None:
        """Return a turn's JSON record."""
        rows = self._database.query(
            """SELECT record FROM turn_records JOIN turns ON turns.id = turn
               JOIN conversations ON conversations.id = conversation WHERE turn = ? AND user = ?""",
            (turn_id, self._user),
        )
        return rows[0]["record"] if rows else None

    def history(self, name: str, *, reach_tokens: int, before: int | None = None) -> History:
        """Load the turns before a position (default: all) whose dialogue ends within reach of the last."""
        rows = self._database.query(
            f"""WITH last AS (
                    SELECT conversation AS chat, running_dialogue AS tokens FROM turns
                    WHERE {_MINE} AND position < :before ORDER BY position DESC LIMIT 1)
                SELECT turns.* FROM last JOIN turns ON conversation = chat
                WHERE running_dialogue > tokens - :reach AND running_dialogue <= tokens
                ORDER BY running_dialogue""",
            {"user": self._user, "name": name, "before": 2**62 if before is None else before, "reach": reach_tokens},
        )
        if not rows:
            return History()
        earlier = self._database.query(
            "SELECT running_tokens FROM turns WHERE conversation = ? AND position = ?",
            (rows[0]["conversation"], rows[0]["position"] - 1),
        )
        return History(
            summary=self.summary(name)[0] if before is None else "",
            turns=tuple(map(_past_turn, rows)),
            earlier_turns=rows[0]["position"],
            earlier_tokens=earlier[0][0] if earlier else 0,
        )

    def dialogue(self, name: str, start: int = 0, stop: int = 2**62) -> list[tuple[str, str, str]]:
        """List the id, question and answer of the turns between two positions."""
        rows = self._database.query(
            f"""SELECT id, question, answer FROM turns
                WHERE {_MINE} AND position >= :start AND position < :stop ORDER BY position""",
            {"user": self._user, "name": name, "start": start, "stop": stop},
        )
        return list(map(tuple, rows))

    def asked_otherwise(self, name: str, where: Mapping[str, Any]) -> set[str]:
        """Return the ids of the turns that were asked under another filter, or none."""
        sql = f"SELECT id FROM turns WHERE {_MINE} AND filter IS NOT :filter"
        return {id for (id,) in self._database.query(sql, {"user": self._user, "name": name, "filter": _json(where)})}

    def sent_documents(self, name: str) -> list[tuple[str, str, str]]:
        """List each turn's id with the collection and source of each document that was in its answer's request."""
        sql = f"SELECT turn, collection, source FROM turns JOIN turn_sources ON turn = id WHERE {_MINE} AND sent"
        return list(map(tuple, self._database.query(sql, {"user": self._user, "name": name})))

    def passage_ids(self, turn_id: str) -> set[str]:
        """Return the ids of the passages that a turn's record still holds."""
        sql = """SELECT json_extract(value, '$.id') FROM turn_records, json_each(record, '$.candidates.passages')
                 WHERE turn = ?"""
        return {id for (id,) in self._database.query(sql, (turn_id,))}

    def pending(self, name: str) -> str | None:
        """Return the change that the last turn asked the user to confirm, as JSON."""
        rows = self._database.query("SELECT pending FROM conversations WHERE user = ? AND name = ?", (self._user, name))
        return rows[0][0] if rows else None

    def save_pending(self, db: sqlite3.Connection, name: str, pending: str | None) -> None:
        """Replace what waits to be confirmed, within the caller's transaction."""
        db.execute("UPDATE conversations SET pending = ? WHERE user = ? AND name = ?", (pending, self._user, name))

    def mark_outdated(self, db: sqlite3.Connection, statements: Sequence[str]) -> None:
        """Keep statements that are no longer true out of later requests, within the caller's transaction."""
        mark_outdated(db, self._user, statements)

    def vectors(self, name: str, start: int = 0) -> dict[str, bytes]:
        """Map the ids of the turns from a position on to their vectors, where they have any yet."""
        rows = self._database.query(
            f"SELECT id, vectors FROM turns JOIN turn_vectors ON turn = id WHERE {_MINE} AND position >= :start",
            {"user": self._user, "name": name, "start": start},
        )
        return dict(map(tuple, rows))

    def save_vectors(self, by_turn: Mapping[str, bytes]) -> None:
        """Keep turns' vectors. A turn that was deleted meanwhile is passed over."""
        with self._database.transaction() as db:
            db.executemany(
                "INSERT OR REPLACE INTO turn_vectors SELECT id, ?2 FROM turns WHERE id = ?1", by_turn.items()
            )

    def summary(self, name: str) -> tuple[str, int]:
        """Return a conversation's running summary, and how many turns it covers."""
        sql = "SELECT summary, summarised FROM conversations WHERE user = ? AND name = ?"
        return next(((text, turns) for text, turns in self._database.query(sql, (self._user, name))), ("", 0))

    def save_summary(self, name: str, text: str, turns: int, *, only_if: Callable[[], bool] = lambda: True) -> None:
        """Replace a conversation's running summary with one of its first `turns` turns.

        `only_if` is called within the transaction, so no deletion can come between it and the write.
        """
        with self._database.transaction() as db:
            if only_if():
                db.execute(
                    "UPDATE conversations SET summary = ?, summarised = ? WHERE user = ? AND name = ?",
                    (text, turns, self._user, name),
                )

    def append(
        self,
        db: sqlite3.Connection,
        name: str,
        turn: PastTurn,
        record: str,
        counter: TokenCounter,
        *,
        collection: str | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> None:
        """Add a turn within the caller's transaction, starting the conversation if it is new."""
        ((conversation,),) = db.execute(
            """INSERT INTO conversations (user, name, title, updated, collection) VALUES (?, ?, ?, ?, ?)
               ON CONFLICT DO UPDATE SET updated = excluded.updated, collection = excluded.collection RETURNING id""",
            (self._user, name, " ".join(turn.user.split())[:_TITLE_CHARS], time.time(), collection),
        )
        position, running_dialogue, running_tokens = db.execute(
            """SELECT position + 1, running_dialogue, running_tokens FROM turns
               WHERE conversation = ? ORDER BY position DESC LIMIT 1""",
            (conversation,),
        ).fetchone() or (0, 0, 0)
        running_dialogue += sum(count_message(message, counter) for message in turn.dialogue)
        running_tokens += sum(count_message(message, counter) for message in turn.messages)
        exchanges = _EXCHANGES.dump_json(turn.exchanges).decode()
        said = (turn.user, turn.assistant, exchanges)
        db.execute(
            "INSERT INTO turns VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (turn.id, conversation, position, *said, running_dialogue, running_tokens, where and _json(where)),
        )
        db.execute("INSERT INTO turn_records VALUES (?, ?)", (turn.id, record))

    def count_saved_cases(self, name: str) -> int:
        """Count the eval cases that were saved from a conversation, and would be deleted with it."""
        with self._database.connect() as db:
            return len(saved_cases.list_cases(db, set(self.turn_ids(name).values())))

    def delete(self, name: str) -> None:
        """Delete a conversation for good, with its traces and the eval cases that were saved from it.

        Facts learnt in it stay, without the messages that they came from.
        """
        with self._database.erasing() as db:
            deletions.record_deletion(db, deletions.conversation_scope(self._user, name))
            saved_cases.delete_cases(db, set(self.turn_ids(name).values()))
            db.execute("DELETE FROM conversations WHERE user = ? AND name = ?", (self._user, name))
            db.execute("UPDATE facts SET said = NULL WHERE user = ? AND conversation = ?", (self._user, name))


def _json(where: Mapping[str, Any]) -> str:
    return json.dumps(where, sort_keys=True, default=dict)


def _past_turn(row: sqlite3.Row) -> PastTurn:
    exchanges = _EXCHANGES.validate_json(row["exchanges"])
    return PastTurn(id=row["id"], user=row["question"], assistant=row["answer"], exchanges=exchanges)
