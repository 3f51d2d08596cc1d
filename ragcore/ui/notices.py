"""Asking before something is lost, and saying what happened."""

from collections.abc import Callable
from dataclasses import dataclass

import streamlit as st

from ragcore.ui.text import literal
from ragcore.ui.widgets import reporting_errors


@dataclass(frozen=True)
class _Confirmation:
    question: str
    detail: str
    verb: str
    action: Callable[[], object]
    done: str


def confirm(question: str, detail: str = "", *, verb: str = "Delete", action: Callable[[], object], done: str) -> None:
    """Ask a question that names its target; on a yes, run `action` once, close, and say `done`.

    Bind the target's id into `action`, so that nothing that happens meanwhile can aim it at another.
    """
    st.session_state.confirmation = _Confirmation(question, detail, verb, action, done)
    st.rerun()


def notify(text: str) -> None:
    """Say what happened, even if the page is about to be drawn again or left."""
    st.session_state.setdefault("notices", []).append(text)


def draw() -> None:
    """Show the open confirmation and the waiting notices."""
    if st.session_state.get("confirmation"):
        _ask()
    for text in st.session_state.pop("notices", ()):
        st.toast(literal(text), duration=6)


def _close() -> None:
    st.session_state.confirmation = None


@st.dialog("Please confirm", on_dismiss=_close)
def _ask() -> None:
    asked: _Confirmation | None = st.session_state.confirmation
    if asked is None:  # a second click, or Cancel
        st.rerun()
    st.markdown(f"**{literal(asked.question)}**")
    if asked.detail:
        st.markdown(literal(asked.detail))
    with st.container(horizontal=True, horizontal_alignment="right"):
        st.button("Cancel", key="confirm_no", on_click=_close)
        agreed = st.button(asked.verb, key="confirm_yes", type="primary")
    if agreed:
        _close()
        with reporting_errors():
            asked.action()
            notify(asked.done)
            st.rerun()
