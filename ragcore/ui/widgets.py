"""Small pieces that every page uses."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import streamlit as st

from ragcore.errors import RagcoreError
from ragcore.progress import Progress
from ragcore.ui import place
from ragcore.ui.text import literal, message

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def chart(figure: Figure, *, key: str | None = None) -> None:
    """Draw a figure whose camera button downloads a 16:9 picture with its title."""
    title = figure.layout.title.text or "chart"
    picture = {"filename": re.sub(r"\W+", "-", title.lower()).strip("-"), "width": 768, "height": 432, "scale": 2.5}
    config = {"displaylogo": False, "modeBarButtons": [["toImage"]], "toImageButtonOptions": picture}
    st.plotly_chart(figure, key=key, config=config, alt=title)


def show_error(error: RagcoreError) -> None:
    """Show a failure's cause and remedy."""
    st.error(message(str(error)), icon=":material/error:")


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn a failure that the user can act on into a message, and let the page go on."""
    try:
        yield
    except RagcoreError as error:
        show_error(error)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Give slow work a bar that appears at its first report and goes when it ends."""
    slot = st.empty()
    try:
        yield lambda done, total, label: slot.progress(min(1.0, done / max(total, 1)), literal(label))
    finally:
        slot.empty()


def kept(key: str) -> dict[str, Any]:
    """Return the arguments of a widget whose value outlives its section being closed."""
    return {"key": key, "persist_state": "session"}


def number(
    label: str, key: str, default: float, *, on_change: Callable[[], object] | None = None, **options: Any
) -> Any:
    """Draw a number that survives a reload, shows every digit, and returns to its default when cleared."""

    def changed() -> None:
        if st.session_state[key] is None:
            st.session_state[key] = default
        if on_change:
            on_change()

    place.keep(key, default)
    digits = "%g" if isinstance(default, float) else None
    return st.number_input(label, value=None, format=digits, on_change=changed, **kept(key), **options)
