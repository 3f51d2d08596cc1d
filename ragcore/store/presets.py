"""Named budgets, in the store and as settings files."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict

from ragcore.budget.limits import Budget
from ragcore.errors import InvalidInputError
from ragcore.store.database import Database

MAX_NAME_CHARS = 60


class Presets:
    """The named budgets of one home."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> dict[str, Budget]:
        """Return the presets by name."""
        rows = self._database.query("SELECT name, budget FROM presets ORDER BY name COLLATE NOCASE")
        return {name: Budget(**json.loads(budget)) for name, budget in rows}

    def save(self, name: str, budget: Budget) -> None:
        """Add a preset, or replace the one of that name."""
        name = preset_name(name)
        with self._database.transaction() as db:
            db.execute("REPLACE INTO presets VALUES (?, ?)", [name, json.dumps(asdict(budget))])

    def delete(self, name: str) -> None:
        """Remove a preset."""
        with self._database.transaction() as db:
            db.execute("DELETE FROM presets WHERE name = ?", [name])


def preset_name(typed: str) -> str:
    """Return a name as it is stored."""
    name = " ".join(typed.encode(errors="replace").decode().split())
    if not 0 < len(name) <= MAX_NAME_CHARS:
        raise InvalidInputError(f"A preset's name has {len(name)} characters. Give from 1 to {MAX_NAME_CHARS}.")
    return name


def settings_file(budget: Budget, others: Mapping[str, object] | None = None) -> str:
    """Write a budget, and any other settings, as the TOML that `Settings.load` reads."""

    def lines(values: Mapping[str, object]) -> Iterator[str]:
        for name, value in values.items():
            if isinstance(value, dict):
                yield f"{name} = {{{', '.join(lines(value))}}}"
            elif value is not None:
                yield f"{name} = {json.dumps(value, ensure_ascii=False)}"

    hint = "# Load with `ragcore --settings FILE`, RAGCORE_SETTINGS=FILE or Settings.load(FILE)."
    return "\n".join([hint, *lines(others or {}), "[budget]", *lines(asdict(budget)), ""])
