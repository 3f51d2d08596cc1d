"""Where I am: what one browser tab keeps across a reload, a change of page and a restart of the app.

The address names the user, the collection and the conversation. Other values go to a small file in the home, which
the address names too, since every change of the address is a step in the browser's history.
"""

import json
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, cast

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx

from ragcore.errors import StoreError
from ragcore.store import deletions, tabs
from ragcore.store.database import Database


def keep[T](key: str, default: T) -> T:
    """Return a session value that survives a reload. It is written to disk as JSON, so it is never a secret."""
    st.session_state.kept_defaults[key] = default
    return cast(T, st.session_state.setdefault(key, deepcopy(default)))


def restore(home: Path) -> None:
    """Begin a session with the values that its address names."""
    name = st.query_params.get("tab", "")
    values = tabs.read(home, name) if re.fullmatch(r"[0-9a-f]{12}", name) else {}
    # A name of its own, so that two tabs opened at one address do not overwrite each other.
    st.session_state.update(values, kept_defaults=dict.fromkeys(values), tab=uuid.uuid4().hex[:12], tab_values="{}")


def went_back() -> bool:
    """Whether the browser's Back or Forward button caused this run. Any other run may carry an outdated address."""
    context = get_script_run_ctx()
    return bool(context and context.is_history_navigation)


def save(home: Path, address: Mapping[str, str | None], instead: Mapping[str, object]) -> None:
    """Write down what differs from its default, or what is given `instead`, and bring the address up to date."""
    state = st.session_state
    changed = {key: state[key] for key, default in state.kept_defaults.items() if state.get(key, default) != default}
    changed |= {key: value for key, value in instead.items() if key in changed}
    with suppress(StoreError):  # reported by whatever needs the store
        changed = _remove_deleted_drafts(home, changed)
    if (text := json.dumps(changed)) != state.tab_values:
        with suppress(OSError):  # a home that cannot be written is reported by whatever needs it
            tabs.write(home, state.tab, text)
        state.tab_values = text
    wanted = {name: value for name, value in {**address, "tab": state.tab if changed else None}.items() if value}
    if st.query_params.to_dict() != wanted:
        st.query_params.from_dict(wanted)


def _remove_deleted_drafts(home: Path, values: dict[str, Any]) -> dict[str, Any]:
    """Remove from `values`, and from the session, the drafts of whatever any tab or process has since deleted."""
    state = st.session_state
    with Database(home).connect() as db:
        sequence = deletions.get_sequence(db)
        scopes = deletions.get_scopes_since(db, state.get("deletion_sequence", sequence))
        remaining = tabs.remove_deleted_drafts(db, values, scopes)
    state.deletion_sequence = sequence
    for key, value in values.items():
        if remaining.get(key, {}) != value and key.startswith("draft_"):
            state[key] = remaining.get(key, {})
    return remaining
