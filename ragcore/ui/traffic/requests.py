"""One logged request, beside the inspector, under the chosen policy."""

from collections.abc import Sequence
from html import escape
from itertools import groupby
from typing import Any

import streamlit as st

from ragcore.errors import BudgetError
from ragcore.formatting import counted
from ragcore.messages import Message, Text, ToolCall, ToolResult
from ragcore.text.encoding import replace_surrogates
from ragcore.traffic.bill import Charge, dollars
from ragcore.traffic.logs.lines import opening
from ragcore.traffic.options import Option
from ragcore.traffic.report import Report
from ragcore.ui import inspector, pickers
from ragcore.ui.text import literal, message
from ragcore.ui.traffic import choices
from ragcore.ui.traffic.overview import run_picker

_SHOWN_CHARS = 4000
_LONGEST_UNFOLDED = 3
_MOST_UNFOLDED = 200
_FATES = {"kept": "rc-kept", "cut": "rc-partly", "recalled": "rc-partly", "dropped": "rc-dropped"}


def draw(report: Report, option: Option) -> None:
    """Draw the chosen request's messages with their fates, and its receipt."""
    left, right = st.columns([9, 11], gap="medium")
    with left, st.container(gap="xsmall"):
        charges = report.spending.by_run[run_picker(report)]
        number = min(choices.get("request") or len(charges), len(charges))
        if len(charges) > 1:
            ends: dict[str, Any] = {"key": f"traffic_request_{len(charges)}", "min_value": 1, "max_value": len(charges)}
            pickers.slide("Request", number, lambda new: choices.put(request=new), **ends)
        listing = st.container(height=400, border=False)
    charge = charges[number - 1]
    one = charge.counted
    fit = report.advice.replay.fit(one, option.outcome.policy, option.budget)
    with right, st.container(gap="xsmall"):
        if isinstance(fit, BudgetError):
            st.warning(message(f"The proxy would refuse this request. {fit}"))
            fates: Sequence[str] = [""] * one.request.end
        else:
            fates = fit.fates
            budget, sent = st.tabs(["Budget", "As it would be sent"], key="traffic_detail", on_change="rerun")
            if sent.open:
                rows = (_message_html(part.message, f"{part.tokens:,}") for part in fit.output)
                sent.container(height=460, border=False).html("".join(rows))
            else:
                with budget, st.container(gap="xsmall"):
                    inspector.draw(fit.receipt, (), key="traffic")
        st.caption(literal(_facts(charge)))
    reply = "".join(_message_html(message, "the reply") for message in one.request.reply)
    listing.html(_messages_html(one.history.messages[: one.request.end], fates) + reply or "The log has no messages.")


def _facts(charge: Charge) -> str:
    one, usage = charge.counted, charge.usage
    ours = f"As logged, this request has {counted(one.tokens, 'token')} by our count."
    if not one.request.usage:
        return ours
    cost = dollars(charge.input_cost + charge.output_cost)
    return f"{ours} It was billed {cost} for {usage.input_tokens:,}, of which {usage.cache_read_tokens:,} were cached."


def _messages_html(messages: Sequence[Message], fates: Sequence[str]) -> str:
    """Format the messages with their fates, folding long runs of dropped ones."""
    parts = []
    for fate, group in groupby(zip(messages, fates, strict=True), key=lambda pair: pair[1]):
        run = [message for message, _ in group]
        rows = "".join(_message_html(message, fate) for message in run[-_MOST_UNFOLDED:])
        if len(run) > _MOST_UNFOLDED:
            rows = f'<div class="rc-row rc-muted">{len(run) - _MOST_UNFOLDED:,} earlier ones are not shown.</div>{rows}'
        is_folded = fate == "dropped" and len(run) > _LONGEST_UNFOLDED
        parts.append(_folded(f"{len(run):,} messages", fate, rows) if is_folded else rows)
    return "".join(parts)


def _message_html(message: Message, badge: str) -> str:
    said = (
        f"{part.name}({part.arguments})" if isinstance(part, ToolCall) else part.text
        for part in message.parts
        if isinstance(part, Text | ToolCall | ToolResult)
    )
    text = "\n".join(said).strip() or "(no text)"
    shown = replace_surrogates(text[:_SHOWN_CHARS]) + "…" * (len(text) > _SHOWN_CHARS)
    summary = f"<b>{message.role}</b> {escape(opening(text))}"
    return _folded(summary, badge, f'<div class="rc-text rc-source">{escape(shown)}</div>')


def _folded(summary: str, badge: str, inside: str) -> str:
    return (
        f'<details class="rc-chunk"><summary class="rc-row"><span class="rc-grow rc-clip">{summary}</span>'
        f'<span class="rc-fate {_FATES.get(badge, "")}">{badge}</span></summary><div>{inside}</div></details>'
    )
