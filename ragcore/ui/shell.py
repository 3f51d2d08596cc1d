"""What surrounds every page: the navigation, the style sheet, the sidebar and background services."""

import gc
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import streamlit as st

from ragcore.errors import RagcoreError

_HERE = Path(__file__).parent
_PAGES = (
    ("chat", "Chat", "forum"),
    ("documents", "Documents", "description"),
    ("memory", "Memory", "psychology"),
    ("evals", "Evals", "fact_check"),
    ("lab", "Budget Lab", "science"),
    ("traffic", "Traffic", "swap_horiz"),
)
# Pages about other apps' requests, to which the assistant's controls do not apply.
_OWN_SIDEBAR = {"traffic"}
_inside = ContextVar("inside", default=False)


def run() -> None:
    """Draw the navigation, the shared controls and the chosen page."""
    st.set_page_config(page_title="ragcore", page_icon=(_HERE / "icon.svg").read_text("utf-8"), layout="wide")
    pages = [
        st.Page(f"pages/{name}.py", title=title, icon=f":material/{icon}:", default=name == "chat")
        for name, title, icon in _PAGES
    ]
    page = st.navigation(pages, position="top")
    st.html(_HERE / "style.css")
    st.html(f"<script>{(_HERE / 'page.js').read_text('utf-8')}</script>", unsafe_allow_javascript=True)
    st.logo((_HERE / "logo.svg").read_text("utf-8"))
    # Imported only now, so that the browser draws the frame while a new server loads the rest.
    _import_quickly()
    from ragcore.tracing import phoenix_server
    from ragcore.ui import notices, session, sidebar
    from ragcore.ui.widgets import show_error

    token = _inside.set(True)
    try:
        session.start()
        session.save()
        if page.url_path not in _OWN_SIDEBAR:
            sidebar.draw()
        page.run()
        notices.draw()
        session.save()
        # Last, so that it never delays the first page.
        phoenix_server.start_in_background(session.settings())
    except RagcoreError as error:
        show_error(error)
    finally:
        _inside.reset(token)


def enter() -> None:
    """Begin a page. If a server's first visitor opens it by its address, Streamlit runs it without app.py."""
    if not _inside.get():
        run()
        st.stop()


@cache
def _import_quickly() -> None:
    # Imports make little garbage, yet set off collections that take a quarter of their time.
    gc.disable()
    try:
        import ragcore.ui.sidebar  # noqa: F401
    finally:
        gc.enable()
