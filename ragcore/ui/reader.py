"""A stored document as text, opened at a cited passage if there is one."""

from collections.abc import Iterator, Sequence
from html import escape

import streamlit as st

from ragcore.agent.turn import Turn
from ragcore.budget.candidates import Passage
from ragcore.budget.receipt import get_sentence_id
from ragcore.errors import InvalidInputError
from ragcore.formatting import counted
from ragcore.knowledge.indexing.chunks import Chunk
from ragcore.knowledge.indexing.units import INLINE_CODE
from ragcore.ui import session
from ragcore.ui.text import code_html, heading_html, links_html, literal, plain

# A document may have thousands of chunks, and the browser need not hold them all.
_NEARBY_CHUNKS = 40


def chunks_html(chunks: Sequence[Chunk], sent: Sequence[str] = ()) -> str:
    """Format chunks under their headings, highlighting the units that were sent."""
    parts, last = [], None
    for chunk in chunks:
        if (chunk.headings, chunk.page) != last:
            title = " › ".join(chunk.headings[1:] or chunk.headings)
            parts.append(heading_html(title, f"page {chunk.page}" if chunk.page else ""))
        last = chunk.headings, chunk.page
        parts.append(f'<div class="rc-text" style="margin-bottom: 1rem">{"".join(_units_html(chunk, sent))}</div>')
    return "".join(parts)


def _units_html(chunk: Chunk, sent: Sequence[str]) -> Iterator[str]:
    for before, span in zip((None, *chunk.spans), chunk.spans, strict=False):
        # A block of code makes its own line breaks.
        if before and not before.code and not span.code:
            yield chunk.text[before.end : span.start]
        text = chunk.text[span.start : span.end]
        html = code_html(text) if span.code else INLINE_CODE.sub(r"<code>\2</code>", escape(text))
        yield f'<mark class="rc-mark">{html}</mark>' if text in sent else html


@st.dialog("Cited passage", width="medium", position="right")
def open_citation(turn: Turn, passage: Passage) -> None:
    """Show a passage in its document, with the sentences that the model saw highlighted."""
    st.caption(literal(passage.source))
    try:
        chunks = session.assistant().library.collection(turn.collection).document(passage.source)
    except InvalidInputError:
        chunks = []
    at = next((at for at, chunk in enumerate(chunks) if str(chunk.id) == passage.id), None)
    if at is None:
        st.info("The document has since been changed or deleted. This is the passage as it was.")
        plain("\n".join(sentence.text for sentence in passage.sentences))
        return
    kept = {item.id for item in turn.receipt.items if item.fate != "dropped"}
    sent = [s.text for position, s in enumerate(passage.sentences) if get_sentence_id(passage.id, position) in kept]
    if before := chunks[max(0, at - _NEARBY_CHUNKS) : at]:
        st.expander(f"{counted(len(before), 'passage')} before", type="compact").html(chunks_html(before))
    st.html(f'<div class="rc-cited">{chunks_html([chunks[at]], sent)}</div>')
    if links := links_html(link for span in chunks[at].spans for link in span.links):
        st.html(links)
    if after := chunks[at + 1 : at + 1 + _NEARBY_CHUNKS]:
        st.html(chunks_html(after))
