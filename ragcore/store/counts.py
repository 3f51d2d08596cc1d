"""Our count of recent requests beside the provider's, from which a model's margin is learnt."""

import json

from ragcore.budget.request import Size
from ragcore.store.database import Database

_KEPT = 50


def recent_counts(database: Database, model: str) -> list[tuple[Size, int]]:
    """Return a model's recent observations, oldest first."""
    rows = database.query("SELECT size, reported_tokens FROM reported_counts WHERE model = ? ORDER BY id", (model,))
    return [(Size(**json.loads(size)), reported) for size, reported in rows]


def record_count(database: Database, model: str, size: Size, reported_tokens: int) -> None:
    """Add an observation, forgetting the oldest."""
    with database.transaction() as db:
        db.execute(
            "INSERT INTO reported_counts (model, size, reported_tokens) VALUES (?, ?, ?)",
            (model, json.dumps(vars(size)), reported_tokens),
        )
        db.execute(
            """DELETE FROM reported_counts WHERE id IN
               (SELECT id FROM reported_counts WHERE model = ? ORDER BY id DESC LIMIT -1 OFFSET ?)""",
            (model, _KEPT),
        )
