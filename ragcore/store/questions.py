"""Questions that have no answer yet. They are stored so that a failure or a restart does not lose them."""

import sqlite3
import time
from dataclasses import dataclass

from ragcore.store.database import Database

_TITLE_CHARS = 80


@dataclass(frozen=True)
class OpenQuestions:
    """The open questions of one conversation."""

    database: Database
    user: str
    conversation: str

    def all(self) -> dict[str, int]:
        """Return each question, oldest first, with the number of turns that came before it."""
        sql = "SELECT question, position FROM open_questions WHERE user = ? AND conversation = ? ORDER BY rowid"
        return {row["question"]: row["position"] for row in self.database.query(sql, (self.user, self.conversation))}

    def add(self, question: str, position: int, *, collection: str | None = None) -> None:
        """Store a question, replacing an identical one. A new conversation is created, to answer from `collection`."""
        with self.database.transaction() as db:
            db.execute(
                """INSERT INTO conversations (user, name, title, updated, collection) VALUES (?, ?, ?, ?, ?)
                   ON CONFLICT DO UPDATE SET updated = excluded.updated""",
                (self.user, self.conversation, _format_title(question), time.time(), collection),
            )
            row = (self.user, self.conversation, question, position)
            db.execute("INSERT OR REPLACE INTO open_questions VALUES (?, ?, ?, ?)", row)

    def remove(self, question: str) -> None:
        """Delete a question that was answered or dismissed, and its conversation if that leaves it empty."""
        with self.database.transaction() as db:
            removed_rows = db.execute(
                "DELETE FROM open_questions WHERE user = ? AND conversation = ? AND question = ? RETURNING position",
                (self.user, self.conversation, question),
            ).fetchall()
            # Only a question that was asked before the first turn can be the title.
            if removed_rows and removed_rows[0]["position"] == 0:
                self._retitle_or_delete_conversation(db)

    def _retitle_or_delete_conversation(self, db: sqlite3.Connection) -> None:
        key = (self.user, self.conversation)
        first_turn = db.execute(
            """SELECT question FROM turns JOIN conversations ON conversations.id = conversation
               WHERE user = ? AND name = ? ORDER BY position LIMIT 1""",
            key,
        ).fetchone()
        first_question = first_turn["question"] if first_turn else next(iter(self.all()), None)
        if first_question is None:
            db.execute("DELETE FROM conversations WHERE user = ? AND name = ?", key)
        else:
            title = _format_title(first_question)
            db.execute("UPDATE conversations SET title = ? WHERE user = ? AND name = ?", (title, *key))


def _format_title(question: str) -> str:
    return " ".join(question.split())[:_TITLE_CHARS]
