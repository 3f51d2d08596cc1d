"""Choosing by id. Streamlit's own widgets choose by label or by row number, and two things may look alike.

The browser sends every widget's value with every rerun. When the app has just moved a picker, a rerun that is already
on its way still carries the old value, and Streamlit reports that as a change. So the app never sets a picker: it draws
a new one, and what the old one says is ignored.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import streamlit as st


@dataclass
class _Drawn:
    """The widget that now stands for a picker, and the id that the browser shows in it."""

    name: str
    shown: object
    moves: int = 0

    @property
    def key(self) -> str:
        return f"{self.name}_{self.moves}"


def _drawn(name: str, chosen: object) -> _Drawn:
    drawn: _Drawn = st.session_state.setdefault(f"{name}_drawn", _Drawn(name, chosen))
    if drawn.shown != chosen:
        drawn.shown, drawn.moves = chosen, drawn.moves + 1
    return drawn


def pick[Id: (str, int)](
    label: str,
    options: Mapping[Id, str],
    chosen: Id | None,
    on_pick: Callable[[Id], object],
    *,
    key: str,
    **selectbox: Any,
) -> None:
    """Show `chosen` among labels by id, and call `on_pick` with the id of another choice."""
    labels, ids = distinct(options), list(options)
    # The browser keeps the selected option's old label, so a changed label needs a new widget too.
    drawn = _drawn(key, (chosen, labels[chosen]) if chosen is not None and chosen in options else None)
    key = drawn.key

    def picked() -> None:
        id: Any = st.session_state.get(key)
        # A label that changed since it was drawn comes back as itself, and is no choice.
        is_choice = id in options or (id is not None and selectbox.get("accept_new_options"))
        selection = (id, labels.get(id, id))
        if is_choice and key == drawn.key and selection != drawn.shown:
            drawn.shown = selection
            on_pick(st.session_state[key])

    index = next((at for at, id in enumerate(ids) if id == chosen), None)
    st.selectbox(label, ids, index, lambda id: labels.get(id, str(id)), key=key, on_change=picked, **selectbox)


def pick_many(
    label: str,
    options: Sequence[str],
    chosen: Sequence[str],
    on_pick: Callable[[list[str]], object],
    *,
    key: str,
    **multiselect: Any,
) -> None:
    """Show `chosen` among the options, and call `on_pick` with each other selection."""
    drawn = _drawn(key, list(chosen))
    key = drawn.key

    def report_selection() -> None:
        if key == drawn.key and (selection := st.session_state[key]) != drawn.shown:
            drawn.shown = selection
            on_pick(selection)

    st.session_state.setdefault(key, list(chosen))
    st.multiselect(label, list(dict.fromkeys([*options, *chosen])), key=key, on_change=report_selection, **multiselect)


def pick_row[Id: (str, int)](
    table: Any, ids: Sequence[Id], chosen: Id | None, on_pick: Callable[[Id], object], *, key: str, **dataframe: Any
) -> None:
    """Show a table with the row of `chosen` marked. Every click on a row, in any cell, calls `on_pick` with its id."""
    drawn = _drawn(key, chosen)
    key = drawn.key

    def picked() -> None:
        if key != drawn.key:
            return
        selection = st.session_state[key]["selection"]
        # The browser echoes the marked row on the next rerun, which is no click.
        if rows := [row for row, _ in selection["cells"]] or [row for row in selection["rows"] if ids[row] != chosen]:
            drawn.shown = ids[rows[0]]
            on_pick(ids[rows[0]])

    # No cell stays selected, so a second click on the same one is a change too.
    st.session_state[key] = {"selection": {"rows": [ids.index(chosen)] if chosen in ids else [], "cells": []}}
    modes: Any = ["single-row", "single-cell"]
    st.dataframe(table, hide_index=True, key=key, on_select=picked, selection_mode=modes, **dataframe)


def slide(label: str, value: int, on_move: Callable[[int], object], *, key: str, **slider: Any) -> None:
    """Show a slider that the app may move too. Give it `options` to stop only at those."""
    drawn = _drawn(key, value)
    key = drawn.key

    def moved() -> None:
        if key == drawn.key and (new := st.session_state[key]) != drawn.shown:
            drawn.shown = new
            on_move(new)

    widget: Any = st.select_slider if "options" in slider else st.slider
    widget(label, value=value, key=key, on_change=moved, **slider)


def distinct[Id: (str, int)](labels: Mapping[Id, str]) -> dict[Id, str]:
    """Number labels that repeat, in the order of their ids, so that a number stays with its thing."""
    taken, seen, result = set(labels.values()), Counter[str](), {}
    for id in sorted(labels):
        label = original = labels[id]
        seen[original] += 1
        if seen[original] > 1:
            while (label := f"({seen[original]}) {original}") in taken:
                seen[original] += 1
            taken.add(label)
        result[id] = label
    return result
