"""The empty Chat page: suggested questions, the demo, and how to read what follows."""

from contextlib import suppress
from html import escape

import streamlit as st

from ragcore import charts
from ragcore.budget.limits import ZONES, Budget
from ragcore.errors import InvalidInputError
from ragcore.formatting import counted
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.library import collection_title
from ragcore.ui import filtering
from ragcore.ui.chat import asking, comparison, demo
from ragcore.ui.text import literal

_SUGGESTED_TITLES = 4
_HOLDS = {
    "system": "Rules, persona, tool schemas and few-shot examples. Spare examples are trimmed first.",
    "history": "Earlier turns and tool exchanges. The oldest go next, and are recalled when they matter.",
    "retrieval": "The best sentences from the documents. Then the lowest-scoring go.",
    "memory": "Facts about the user. The least relevant go last.",
}


def invitation(collection: Collection) -> None:
    """Offer ways to begin."""
    profile, documents = collection.profile(), []
    # The sidebar says what is wrong with a filter.
    with suppress(InvalidInputError):
        documents = collection.filtered(filtering.resolve_filter(collection, filtering.load_choices())).documents()
    st.subheader("Ask a question", anchor=False)
    about = profile.description or f"{collection_title(collection.name)}: {counted(len(documents), 'document')}."
    st.caption(literal(about))
    if not collection.size and not profile.demo_conversation:
        st.page_link("pages/documents.py", label="Add documents first", icon=":material/upload:")
    titles = dict.fromkeys(document.title for document in documents[:_SUGGESTED_TITLES])
    suggestions = profile.suggestions or [f"What does “{title}” say?" for title in titles]
    if suggestions:
        st.pills(
            "Suggested questions",
            suggestions,
            format_func=literal,
            key="suggestion",
            label_visibility="collapsed",
            on_change=lambda: asking.ask(st.session_state.suggestion),
        )
    if profile.demo_conversation:
        st.space("xsmall")
        st.button(
            "Run the demo conversation",
            type="primary",
            icon=":material/play_arrow:",
            on_click=demo.start,
            args=(profile.demo_conversation,),
        )
        st.caption("Real turns that show each step of trimming. Your own chats and memory are not touched.")
    if profile.comparison_question:
        st.button(
            "Compare with an unguarded assistant",
            icon=":material/compare:",
            on_click=comparison.show,
            args=(profile.comparison_question,),
        )
        st.caption(literal(f"Asks both: “{profile.comparison_question}”"))


def explanation(budget: Budget) -> None:
    """Show how the sliders divide the budget, until there is a turn to inspect."""
    st.subheader(f"No request will exceed {budget.total:,} tokens", anchor=False)
    st.caption("After each answer, this side shows what every token was spent on, and what was left out and why.")
    strip = "".join(
        f'<div style="flex:{share};background:{charts.ZONE_COLOURS[zone]};color:#fff;text-align:center;'
        f'overflow:hidden;line-height:2.4rem;font-weight:600">{share}%</div>'
        for zone in ZONES
        if (share := budget.shares[zone])
    )
    rows = "".join(
        f'<p><span class="rc-dot" style="background:{charts.ZONE_COLOURS[zone]}"></span>'
        f'<b>{charts.ZONE_NAMES[zone]}</b><br><span style="opacity:0.75">{escape(holds)}</span></p>'
        for zone, holds in _HOLDS.items()
    )
    st.html(
        f'<div style="display:flex;gap:2px;border-radius:0.5rem;overflow:hidden;margin-bottom:1rem">{strip}</div>{rows}'
    )
    st.caption("A share is what a zone can count on under pressure. Room that one zone leaves is lent to the others.")
