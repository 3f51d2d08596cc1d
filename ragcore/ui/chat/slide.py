"""A whole turn on one 16:9 page. page.js saves it as a picture as soon as it is drawn."""

import math
import uuid
from html import escape

from ragcore import charts
from ragcore.agent.turn import Turn
from ragcore.budget.receipt import Receipt
from ragcore.ui import inspector
from ragcore.ui.text import answer_html, heading_html

_TOP_CHUNKS = 4
# A thinner slice has no room for its number, which stands beside the pie too.
_LABELLED_SHARE = 0.05


def slide_html(turn: Turn, receipt: Receipt, answer: str, note: str) -> str:
    """Format the question, an answer, and the receipt's pie, trims and scores."""
    passages = turn.candidates.passages if turn.candidates else ()
    sources = "".join(
        f'<div class="rc-clip rc-muted">[{passage.number}] {escape(place)}</div>'
        for passage, place in inspector.cited_in(turn, answer)
    )
    title = f"{receipt.total:,} tokens of a budget of {receipt.budget:,}"
    if receipt.untrimmed > receipt.total:
        title += f", chosen from {receipt.untrimmed:,}"
    scores = inspector.chunks_html(passages[:_TOP_CHUNKS], receipt, "best first") if passages else ""
    return (
        f'<div class="rc-offstage" id="slide-{uuid.uuid4().hex}">'
        f'<div class="rc-slide" title="turn-{turn.position + 1}-at-{receipt.budget}-tokens.png">'
        f'<div class="rc-title">{title}<span class="rc-muted">{escape(note)}</span></div>'
        f'<div class="rc-fit"><div class="rc-question rc-text">{escape(turn.question)}</div>'
        f'<div class="rc-reply">{answer_html(answer, quoted=turn.quoted)}</div>{sources}</div>'
        f'<div class="rc-fit">{heading_html("Where the tokens go")}'
        f'<div class="rc-figure">{_pie_html(receipt)}<div>{inspector.zones_html(receipt)}</div></div>'
        f"{inspector.trims_html(receipt, whole=True)}{scores}</div></div></div>"
    )


def _pie_html(receipt: Receipt) -> str:
    slices = charts.slices(receipt)
    whole, start, stops, labels = sum(slices.values()), 0.0, [], []
    for part, tokens in slices.items():
        share = tokens / whole
        stops.append(f"{charts.ZONE_COLOURS[part]} {start:.2%} {start + share:.2%}")
        angle, start = math.tau * (start + share / 2), start + share
        if share >= _LABELLED_SHARE:
            at = f"left:{0.5 + 0.385 * math.sin(angle):.1%};top:{0.5 - 0.385 * math.cos(angle):.1%}"
            ink = "#fff" if part in ("system", "retrieval", "margin") else "inherit"
            labels.append(f'<span style="{at};color:{ink}">{tokens:,}</span>')
    return (
        f'<div class="rc-pie" style="background:conic-gradient({",".join(stops)})">'
        f"<div><b>{receipt.total:,}</b>of {receipt.budget:,}</div>{''.join(labels)}</div>"
    )
