"""A request's receipt, drawn: the pie, each zone against its share, the trim log and the retrieved chunks."""

from collections.abc import Mapping, Sequence
from html import escape

import streamlit as st

from ragcore import charts
from ragcore.agent.citations import extract_citations
from ragcore.agent.local.layout import add_separators
from ragcore.agent.turn import Turn
from ragcore.budget.candidates import Passage
from ragcore.budget.limits import ZONES
from ragcore.budget.receipt import Item, Receipt, Trim, get_sentence_id
from ragcore.formatting import counted
from ragcore.ui.text import code_html, heading_html, links_html
from ragcore.ui.widgets import chart

_TOP_CHUNKS = 5
_ITEM_NOUNS = {
    "sentence": "excerpt",
    "exchange": "tool exchange",
    "results": "tool result",
    "earlier": "group of distant turns",
    "recalled": "recalled message",
    "user_message": "earlier message from the user",
    "quote": "earlier question",
    "latest_call": "latest call of a tool",
    "action_log": "action log",
    "identifiers": "identifier list",
    "stub": "shortened exchange",
}
_NEWEST_TRIMS = 6


def draw(receipt: Receipt, passages: Sequence[Passage], *, key: str, title: str = "Where the tokens go") -> None:
    """Draw everything that the receipt says."""
    pie, zones = st.columns([13, 9], vertical_alignment="center")
    with pie:
        chart(charts.pie(receipt, title=title, height=262), key=f"{key}_pie")
    zones.html(zones_html(receipt))
    st.html(trims_html(receipt))
    if passages:
        st.html(chunks_html(passages, receipt))


def where(passage: Passage, among: Sequence[Passage]) -> str:
    """Say where a passage is: its heading path and page. A title that two files share gives way to the file's name."""
    headings = list(dict.fromkeys(passage.headings))
    if any(other.source != passage.source and other.headings[:1] == passage.headings[:1] for other in among):
        headings[:1] = [passage.source]
    path = " › ".join(headings) or passage.source
    return f"{path}, page {passage.page}" if passage.page else path


def cited_in(turn: Turn, text: str) -> list[tuple[Passage, str]]:
    """Return the turn's passages that a text cites, each with its place."""
    passages = turn.candidates.passages if turn.candidates else ()
    numbers = extract_citations(text, passages)
    return [(passage, where(passage, passages)) for passage in passages if passage.number in numbers]


def zones_html(receipt: Receipt) -> str:
    """Format each zone's use as a bar, with a tick at its share."""
    scale = max(1, *(max(receipt.zones[zone], receipt.shares[zone]) for zone in ZONES))
    rows = []
    for zone in ZONES:
        used, share = receipt.zones[zone], receipt.shares[zone]
        lent = f", borrows {used - share:,}" if used > share else ""
        figures = f'<b>{used:,}</b> <span class="rc-muted">(share {share:,}{lent})</span>'
        bar = _bar(used / scale, charts.ZONE_COLOURS[zone], tick=share / scale)
        rows.append(f'<div class="rc-zone">{_row(zone, charts.ZONE_NAMES[zone], figures)}{bar}</div>')
    sizes = charts.slices(receipt)
    rows += [_row(part, f"of which {part}", f"{sizes[part]:,}") for part in charts.HISTORY_PARTS if part in sizes]
    others = {"question": receipt.zones["question"], "margin": receipt.margin, "free": receipt.free}
    rows += [_row(z, charts.ZONE_NAMES[z], f"<b>{n:,}</b>") for z, n in others.items() if n or z != "margin"]
    return "".join(rows)


def trims_html(receipt: Receipt, *, whole: bool = False) -> str:
    """Format the trim log, with the request's size before and after each line."""
    rows = [_row(_part(t), escape(t.text), _format_size_change(t)) for t in receipt.trims]
    if not whole and len(older := rows[:-_NEWEST_TRIMS]) > 1:
        rows = [_folded(counted(len(older), "earlier step"), older), *rows[-_NEWEST_TRIMS:]]
    note = f"trimming starts below a budget of {receipt.trimmed_below:,}" if receipt.trimmed_below else ""
    body = "".join(rows) or '<div class="rc-row">Nothing was left out: everything fits.</div>'
    return f'<div class="rc-trims">{heading_html("Trim log", note)}{body}</div>'


def chunks_html(passages: Sequence[Passage], receipt: Receipt, note: str = "open one to see what was sent") -> str:
    """Format the chunks with their scores, each opening to its text with the kept sentences highlighted."""
    items = {item.id: item for item in receipt.items}
    rows = [_chunk(passage, where(passage, passages), items) for passage in passages]
    if more := rows[_TOP_CHUNKS:]:
        rows = [*rows[:_TOP_CHUNKS], _folded(counted(len(more), "more chunk"), more)]
    return heading_html("Retrieved chunks", note) + "".join(rows)


def _part(trim: Trim) -> str:
    """Name the slice of the pie that a line of the trim log is about."""
    if trim.cause != "recall" or trim.tokens_before == trim.tokens_after:
        return trim.zone
    if trim.text.startswith("Recalled"):
        return "recalled"
    return "summary" if "summary" in trim.text else "digest"


def _format_size_change(trim: Trim) -> str:
    return "" if trim.tokens_before == trim.tokens_after else f"{trim.tokens_before:,} → {trim.tokens_after:,}"


def get_item_noun(kind: str) -> str:
    """Return what the pages call an item of `kind`."""
    return _ITEM_NOUNS.get(kind, kind)


def _chunk(passage: Passage, place: str, items: Mapping[str, Item]) -> str:
    spans, fates = [], set()
    for at, (gap, sentence) in enumerate(add_separators(passage.sentences)):
        item = items.get(get_sentence_id(passage.id, at))
        fates.add(fate := item.fate if item else "dropped")
        tip = escape(f"Score {sentence.score:.2f}" + (f"; {fate}: {item.reason}" if item and item.reason else ""))
        tag, style = ("span", "rc-muted") if fate == "dropped" else ("mark", "rc-mark")
        if sentence.code:
            spans.append(f'<div class="{style}" title="{tip}">{code_html(sentence.text)}</div>')
        else:
            spans.append(f'{gap}<{tag} class="{style}" title="{tip}">{escape(sentence.text)}</{tag}>')
    links = links_html(link for sentence in passage.sentences for link in sentence.links)
    verdict = "Kept" if fates == {"kept"} else "Dropped" if fates <= {"dropped"} else "Partly kept"
    colour = charts.NEUTRAL_COLOUR if verdict == "Dropped" else charts.ZONE_COLOURS["retrieval"]
    signals = " · ".join(f"{name} {value:.2f}" for name, value in passage.signals.items())
    return (
        f'<details class="rc-chunk"><summary class="rc-row">'
        f'<span class="rc-grow rc-clip">[{passage.number}] {escape(place)}</span>'
        f'{_bar(passage.score, colour)}<span class="rc-number">{passage.score:.2f}</span>'
        f'<span class="rc-fate rc-{verdict.split()[0].lower()}">{verdict}</span></summary>'
        f'<div><div class="rc-muted">{escape(passage.source)} · {escape(signals)}</div>'
        f'<div class="rc-text">{"".join(spans)}</div>{links}</div></details>'
    )


def _folded(label: str, rows: Sequence[str]) -> str:
    return f'<details class="rc-chunk"><summary class="rc-row rc-muted">{label}</summary>{"".join(rows)}</details>'


def _row(zone: str, text: str, figures: str) -> str:
    return (
        f'<div class="rc-row"><span class="rc-dot" style="background:{charts.ZONE_COLOURS[zone]}"></span>'
        f'<span class="rc-grow">{text}</span><span class="rc-number">{figures}</span></div>'
    )


def _bar(share: float, colour: str, tick: float | None = None) -> str:
    mark = "" if tick is None else f'<b style="left:calc({tick:.1%} - 1px)"></b>'
    return f'<div class="rc-bar"><i style="width:{min(1, max(0, share)):.1%};background:{colour}"></i>{mark}</div>'
