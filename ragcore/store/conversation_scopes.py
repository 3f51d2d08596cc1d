"""The documents that a stored conversation answers from: its collection and its metadata filter."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ragcore.store.database import Database


@dataclass(frozen=True, kw_only=True)
class ConversationScope:
    """A conversation's collection and filter."""

    collection: str | None
    # None if the conversation has no filter.
    filter_json: str | None


def load_scope(database: Database, user: str, conversation: str) -> ConversationScope | None:
    """Return a conversation's scope, or None if the conversation is not stored.

    The filter is the one that `save_filter` stored, or else the one that the last turn was asked under.
    """
    rows = database.query(
        """SELECT collection, nullif(coalesce(chosen_filter, (
               SELECT filter FROM turns WHERE conversation = conversations.id ORDER BY position DESC LIMIT 1
           )), 'null') AS filter_json
           FROM conversations WHERE user = ? AND name = ?""",
        (user, conversation),
    )
    return ConversationScope(**rows[0]) if rows else None


def save_filter(database: Database, user: str, conversation: str, where: Mapping[str, Any] | None) -> None:
    """Replace a conversation's filter, or clear it with `where=None`. A deleted conversation is not recreated."""
    with database.transaction() as db:
        db.execute(
            "UPDATE conversations SET chosen_filter = ? WHERE user = ? AND name = ?",
            (json.dumps(where), user, conversation),
        )
