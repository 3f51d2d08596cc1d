"""Editing something stored, with a draft that outlives its widgets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import streamlit as st

from ragcore.errors import StoreError
from ragcore.ui import place
from ragcore.ui.notices import notify
from ragcore.ui.widgets import reporting_errors

# By field: text, a number, or a grid's rows as dicts of strings.
Values = dict[str, Any]
Rows = list[dict[str, str]]


@dataclass
class _Widget:
    """What a field's widget was made with and now holds. It can only be given another value under a new key."""

    start: Any
    value: Any
    generation: int = 0


def unsaved(key: str) -> bool:
    """Whether the editor with this key holds changes that are not saved."""
    return bool(st.session_state.get(f"draft_{key}"))


def discard(key: str) -> None:
    """Drop an editor's draft."""
    st.session_state[f"draft_{key}"] = {}


class Editor:
    """Draws fields over what `load` returns. The key names the thing edited, as in f"rules_{collection}"."""

    def __init__(self, key: str, load: Callable[[], Values]) -> None:
        self._key = key
        self._load = load
        self._stored = load()
        # By changed field: what it was when the change began, and what it is now.
        self._draft: dict[str, dict[str, Any]] = place.keep(f"draft_{key}", {})

    @property
    def values(self) -> Values:
        """What is stored, with the draft's changes."""
        return self._stored | {name: change["now"] for name, change in self._draft.items()}

    def field(self, widget: Callable[..., Any], name: str, label: str, **options: Any) -> None:
        """Draw a field with a widget that takes `value=`, such as `st.text_area`. Use no form around it."""
        shown, key = self._widget(name)
        widget(
            label, value=shown.start, key=key, on_change=lambda: self._change(name, st.session_state[key]), **options
        )

    def grid(self, name: str, columns: Mapping[str, Any], **options: Any) -> None:
        """Draw rows that can be edited, added and deleted; `columns` gives each cell's label or column config."""
        import pandas as pd

        shown, key = self._widget(name)
        cells = [[row.get(column) or None for column in columns] for row in shown.start]
        st.data_editor(
            pd.DataFrame(cells, columns=list(columns), dtype="string"),
            num_rows="dynamic",
            hide_index=True,
            column_config=dict(columns),
            placeholder="",
            key=key,
            on_change=lambda: self._change(name, _edited(shown.start, st.session_state[key], columns)),
            **options,
        )

    def buttons(self, save: Callable[[Values], Values | None], label: str = "Save") -> None:
        """Draw Save and Discard. If `save` tidies the values, it returns them as `load` should now find them."""
        clash = any(self._stored[name] not in change.values() for name, change in self._draft.items())
        with st.container(horizontal=True, vertical_alignment="center"):
            # Under another key, so that a click made before the clash was shown does not overwrite anything.
            saving = st.button("Save mine over it" if clash else label, type="primary", key=f"save_{self._key}_{clash}")
            if self._draft:
                st.button("Discard my changes", key=f"discard_{self._key}", on_click=discard, args=(self._key,))
                st.badge("Unsaved changes", color="orange", icon=":material/edit:")
        if clash:
            st.warning(
                "This was changed elsewhere, perhaps in another tab, while you edited it. Yours is not saved yet."
            )
        if saving:
            with reporting_errors():
                expected = save(self.values) or self.values
                if self._load() != expected:
                    raise StoreError(
                        "What was stored differs from what you entered. Your changes are kept here; save again."
                    )
                discard(self._key)
                notify("Saved.")
                st.rerun()

    def _widget(self, name: str) -> tuple[_Widget, str]:
        value, prefix = self.values[name], f"field_{self._key}_{name}"
        shown: _Widget = st.session_state.setdefault(prefix, _Widget(value, value))
        if shown.value != value:
            shown.generation += 1
        key = f"{prefix}_{shown.generation}"
        if key not in st.session_state:  # new, or forgotten by Streamlit while it was out of sight
            shown.start = shown.value = value
        return shown, key

    def _change(self, name: str, value: Any) -> None:
        shown: _Widget = st.session_state[f"field_{self._key}_{name}"]
        draft = st.session_state[f"draft_{self._key}"]
        was = draft.pop(name, {"was": shown.value})["was"]
        shown.value = value
        if value != was:
            draft[name] = {"was": was, "now": value}


def _edited(start: Rows, edits: Mapping[str, Any], columns: Mapping[str, Any]) -> Rows:
    """Apply a grid's edits, which are by row number, to the rows that it began with."""
    deleted = set(edits["deleted_rows"])
    rows = [{**row, **edits["edited_rows"].get(at, {})} for at, row in enumerate(start) if at not in deleted]
    rows += [{column: row.get(column) for column in columns} for row in edits["added_rows"]]
    return [{column: cell or "" for column, cell in row.items()} for row in rows if any(row.values())]
