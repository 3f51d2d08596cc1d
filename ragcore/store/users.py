"""Everything that the store holds about a user: listing, exporting and erasing it."""

import json
import sqlite3
from dataclasses import asdict, dataclass

from ragcore.formatting import counted
from ragcore.store import deletions, saved_cases
from ragcore.store.database import Database
from ragcore.store.facts import Facts
from ragcore.store.forgetting import get_turn_ids


@dataclass(frozen=True, kw_only=True)
class Holdings:
    """How much is stored about one user. Superseded facts count."""

    conversations: int
    facts: int
    # Eval cases that were saved from their conversations.
    cases: int = 0

    def __bool__(self) -> bool:
        return bool(self.conversations or self.facts)

    def describe(self) -> str:
        """Return the counts in words."""
        conversations, facts = counted(self.conversations, "conversation"), counted(self.facts, "fact")
        if self.cases:
            return f"{conversations}, {facts} and {counted(self.cases, 'saved eval case')}"
        return f"{conversations} and {facts}"


@dataclass(frozen=True, kw_only=True)
class Erasure(Holdings):
    """What erasing a user deleted."""

    # What ragcore could not delete, and where it is, in a sentence. Empty if nothing remains.
    remaining: str = ""


def users(database: Database) -> list[str]:
    """List everyone who has a conversation or a fact."""
    rows = database.query("SELECT user FROM conversations UNION SELECT user FROM facts ORDER BY user")
    return [row["user"] for row in rows]


def holdings(database: Database, user: str) -> Holdings:
    """Count what is stored about a user."""
    (row,) = database.query(
        """SELECT (SELECT count(*) FROM conversations WHERE user = :user) AS conversations,
                  (SELECT count(*) FROM facts WHERE user = :user) AS facts""",
        {"user": user},
    )
    return Holdings(**row, cases=len(_list_cases(database, user)))


def export_user(database: Database, user: str) -> bytes:
    """Return a user's facts and conversations, with each turn's whole record, as JSON."""
    facts = Facts(database, user)
    conversations = []
    for key, id, title, collection, summary, chosen_filter in database.query(
        "SELECT id, name, title, collection, summary, chosen_filter FROM conversations WHERE user = ? ORDER BY updated",
        (user,),
    ):
        records = database.query(
            "SELECT record FROM turns JOIN turn_records ON turn = id WHERE conversation = ? ORDER BY position", (key,)
        )
        turns = [json.loads(record) for (record,) in records]
        fields = {"id": id, "title": title, "collection": collection, "summary": summary}
        conversations.append(fields | {"filter": chosen_filter and json.loads(chosen_filter), "turns": turns})
    everything = {
        "user": user,
        "facts": list(map(asdict, facts.all())),
        "superseded_facts": list(map(asdict, facts.superseded())),
        "conversations": conversations,
        "eval_cases": _list_cases(database, user),
        "unanswered_questions": [
            dict(row)
            for row in database.query("SELECT conversation, question FROM open_questions WHERE user = ?", (user,))
        ],
    }
    return json.dumps(everything, ensure_ascii=False, indent=1).encode()


def erase_user(database: Database, user: str) -> Holdings:
    """Delete all that the home holds about a user, and return how much that was."""
    with database.erasing() as db:
        erased = holdings(database, user)
        delete_user(db, user)
    return erased


def delete_user(db: sqlite3.Connection, user: str) -> None:
    """Delete a user's rows and saved cases, within the caller's transaction. The store then needs scrubbing."""
    deletions.record_deletion(db, deletions.user_scope(user))
    saved_cases.delete_cases(db, get_turn_ids(db, user))
    _delete_chat_rows(db, user)


def reset_user(database: Database, user: str) -> None:
    """Clear the conversations and facts of a scripted user, such as the demo's. Saved cases and traces stay."""
    with database.transaction() as db:
        _delete_chat_rows(db, user)


def _delete_chat_rows(db: sqlite3.Connection, user: str) -> None:
    for table in ("conversations", "facts", "open_questions"):
        db.execute(f"DELETE FROM {table} WHERE user = ?", (user,))


def _list_cases(database: Database, user: str) -> list[saved_cases.CaseFields]:
    with database.connect() as db:
        return saved_cases.list_cases(db, get_turn_ids(db, user))
