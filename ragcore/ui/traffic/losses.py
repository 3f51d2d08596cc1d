"""The replies at risk, each beside the dropped text that it used."""

from collections.abc import Sequence
from html import escape

import streamlit as st

from ragcore.text.encoding import replace_surrogates
from ragcore.traffic.logs.lines import opening
from ragcore.traffic.options import Option
from ragcore.traffic.replay import Loss
from ragcore.traffic.report import Report
from ragcore.traffic.risk import Missing, text_of
from ragcore.traffic.spending import keeping, outputs_in
from ragcore.ui import pickers
from ragcore.ui.text import heading_html, literal
from ragcore.ui.traffic import choices

_CONTEXT_CHARS = 240
_LISTED = 300
_PINNED_CHARS = 60


def draw(report: Report, option: Option) -> None:
    """List the replies at risk, and show the chosen one."""
    losses = option.outcome.losses[:_LISTED]
    st.caption(literal(f"{report.advice.risk_of(option)} What a reply paraphrased or inferred is not seen."))
    if not losses:
        return
    chosen = choices.get("loss") if 0 <= choices.get("loss") < len(losses) else 0
    listing, evidence = st.columns([2, 5], gap="medium")
    with listing:
        table = {
            "Run": [one.counted.history.run.number for one in losses],
            "Request": [one.counted.number for one in losses],
            "It used": [one.used[0] for one in losses],
        }
        narrow = {name: st.column_config.NumberColumn(width=60) for name in ("Run", "Request")}
        key = f"traffic_losses_{id(option.outcome)}"
        pickers.pick_row(
            table,
            range(len(losses)),
            chosen,
            lambda at: choices.put(loss=at),
            key=key,
            height=440,
            column_config=narrow,
        )
    with evidence, st.container(gap="xsmall"):
        _evidence(losses[chosen], option)


def _evidence(loss: Loss, option: Option) -> None:
    one, first = loss.counted, loss.missing[0]
    messages, calls = one.history.messages, {at: call for at, call, _ in outputs_in(one.history)}
    dropped, reply = st.columns(2)
    with dropped.container(height=388):
        for at in dict.fromkeys(missing.position for missing in loss.missing):
            whose = f"the output of {calls[at].name}" if at in calls else f"from the {messages[at].role}"
            used = [missing for missing in loss.missing if missing.position == at]
            st.html(heading_html("Dropped", f"message {at + 1}, {whose}") + _marked(text_of([messages[at]]), used))
    with reply.container(height=388):
        st.html(heading_html("The reply", one.place) + _marked(text_of(one.request.reply), loss.missing))

    with st.container(horizontal=True, gap="xsmall"):
        if kept := keeping(one.history, first.position):
            tool, field, value = kept
            label = literal(f"Keep every result of {tool}")
            st.button(label, type="primary", on_click=choices.pin, args=(field, value, option))
        source = "\n".join(messages[first.position].texts())
        if found := first.find(source):
            words = source[slice(*found)].splitlines()[0][:_PINNED_CHARS]
            label = literal(f"Keep what mentions “{opening(words, 28)}”")
            st.button(label, on_click=choices.pin, args=("pinned_text", words, option))
        place = {"view": "Requests", "run": one.history.run.number, "request": one.number}
        st.button("Open the request", type="tertiary", on_click=lambda: choices.put(**place))


def _marked(text: str, used: Sequence[Missing]) -> str:
    """Format the passages of a text around what was used, with that marked."""
    parts, shown = [], 0
    for start, end in sorted(filter(None, (missing.find(text) for missing in used))):
        if end > shown:
            start = max(start, shown)
            between = text[shown:start]
            if len(between) > (1 + bool(shown)) * _CONTEXT_CHARS:
                between = f"{between[: _CONTEXT_CHARS * bool(shown)]}\n…\n".lstrip("\n") + between[-_CONTEXT_CHARS:]
            parts.append(f'{escape(between)}<mark class="rc-lost">{escape(text[start:end])}</mark>')
            shown = end
    rest = text[shown : shown + _CONTEXT_CHARS] + "…" * (len(text) > shown + _CONTEXT_CHARS)
    return replace_surrogates(f'<div class="rc-text rc-source">{"".join(parts)}{escape(rest)}</div>')
