"""A turn's exact request, and the steps that led to its answer."""

import json
from collections.abc import Sequence
from html import escape

import streamlit as st

from ragcore import tracing
from ragcore.agent.turn import Call, Decision, Turn
from ragcore.budget.receipt import Receipt
from ragcore.budget.request import Request
from ragcore.formatting import counted, table_html
from ragcore.settings import Settings
from ragcore.tracing import phoenix_server
from ragcore.ui.inspector import get_item_noun, where
from ragcore.ui.text import answer_html, heading_html, in_page_words, literal, message, plain

ROUTES = {"policy_lookup": "Looked up", "clarification": "No search needed", "out_of_scope": "Out of scope"}
_CALL_COLUMNS = ("Call", "Our count", "Provider's", "Reply", "Outcome")
_HELPERS = {"router": "Router call", "validator": "Validator call", "tools": "Tool schemas"}
_SIGNALS = ("semantic", "keyword", "boost", "rerank")


def request(sent: Request, receipt: Receipt) -> None:
    """Show a request message by message, and the receipt item by item."""
    st.caption(
        f"{receipt.total:,} tokens, exact for the {literal(receipt.tokenizer)} tokenizer and an estimate for any "
        f"other. The answer may use {sent.max_output_tokens:,} more."
    )
    blocks = [
        (message.role.title(), "\n".join([message.content, *(f"{c.name} {c.arguments}" for c in message.tool_calls)]))
        for message in sent.messages
    ]
    blocks += [("Tool schema", json.dumps(vars(tool), ensure_ascii=False)) for tool in sent.tools]
    blocks += [("Reply schema", json.dumps(sent.response_schema))] if sent.response_schema else []
    with st.container(height=480, border=False):
        st.html(
            "".join(
                f'<div class="rc-message">{heading_html(title)}<div class="rc-text">{escape(text.strip())}</div></div>'
                for title, text in blocks
            )
        )
    rows = (
        (i.zone.title(), get_item_noun(i.kind).capitalize(), i.label, i.tokens, i.kept_tokens, i.reason or "kept")
        for i in sorted(receipt.items, key=lambda item: (not item.kept_tokens, item.zone))
    )
    st.expander(f"The receipt: {counted(len(receipt.items), 'item')}").html(
        table_html(("Zone", "Kind", "Text", "Tokens", "Sent", "Fate"), rows)
    )


def search(turn: Turn) -> None:
    """Show what was searched for, and how each chunk scored."""
    if not (analysis := turn.analysis):
        st.caption("This message needed no search.")
        return
    st.html(heading_html("Query searched", "read as a follow-up" if analysis.follow_up else ""))
    plain(analysis.query)
    found = {"Entities": analysis.entities, "Also searched": analysis.expansions, "Boosted": analysis.topic}
    for name, words in found.items():
        if words:
            st.caption(literal(f"{name}: {', '.join(words)}"))
    passages = turn.candidates.passages if turn.candidates else ()
    rows = [
        (
            f"[{p.number}] {where(p, passages)}",
            *(f"{p.signals[s]:.2f}" if s in p.signals else "–" for s in _SIGNALS),
            f"{p.score:.2f}",
        )
        for p in passages
    ]
    if rows:
        st.html(table_html(("Chunk", *map(str.title, _SIGNALS), "Score"), rows))


def steps(turn: Turn, settings: Settings) -> None:
    """Show the route, the timings, each model call, and what the tools, validator and memory did."""
    by = "the model" if turn.route.by == "model" else "local rules"
    _section("Route", f"{ROUTES[turn.intent]}, decided by {by}. {turn.route.reason}")
    st.html(
        heading_html("Model calls", f"{turn.tokens:,} tokens in the whole turn")
        + table_html(_CALL_COLUMNS, map(_call_row, turn.calls))
    )
    if turn.decisions:
        st.html(table_html(("Helper", "Used", "Why"), map(_decision_row, turn.decisions)))
    seconds = {name: sum(s.seconds for s in turn.stages if s.name == name) for name in (s.name for s in turn.stages)}
    searching = sum(search.seconds for search in turn.searches)
    _section(
        "Time",
        " · ".join(f"{name.title()} {spent * 1000:,.0f}\N{NO-BREAK SPACE}ms" for name, spent in seconds.items())
        + f" (of which search {searching * 1000:,.0f}\N{NO-BREAK SPACE}ms)" * bool(searching),
    )
    if turn.tool_runs:
        runs = ((run.call.name, run.call.arguments, run.result) for run in turn.tool_runs)
        st.html(table_html(("Tool", "Arguments", "Result"), runs))
    _validation(turn)
    if turn.remembered:
        _section("Remembered", "\n".join(turn.remembered))
    _offered(turn)
    _trace(turn, settings)


def _section(title: str, text: str, note: str = "") -> None:
    st.html(f'{heading_html(title, note)}<div class="rc-text">{escape(text)}</div>')


def _call_row(call: Call) -> Sequence[str]:
    ours = f"{call.receipt.total:,}" if call.receipt else "–"
    if call.receipt and call.receipt.margin:
        ours += f" + {call.receipt.margin:,} margin"
    theirs = f"{call.usage.input_tokens:,}" if call.usage.input_tokens else "none given"
    if call.usage.cache_read_tokens:
        theirs += f" ({call.usage.cache_read_tokens:,} cached)"
    outcome = "Over budget" if call.over_budget else "Within budget"
    if call.failure:
        outcome = f"{'Failed' if call.request else 'Skipped'}: {in_page_words(call.failure)}"
    return call.purpose.title(), ours, theirs, f"{call.output_tokens:,}", outcome


def _decision_row(decision: Decision) -> Sequence[str]:
    return _HELPERS[decision.purpose], "Yes" if decision.made else "No", decision.reason


def _validation(turn: Turn) -> None:
    if not (verdict := turn.verdict):
        return
    finding = "Passed." if verdict.ok else f"Failed. It lacked {'; '.join(verdict.missing)}."
    _section("Validator", f"{finding} {verdict.notes}", "by the model" if verdict.by == "model" else "by rules")
    if turn.draft is not None:
        for column, title, text in zip(
            st.columns(2, border=True), ("Draft", "Revision"), (turn.draft, turn.answer), strict=True
        ):
            column.html(heading_html(title) + answer_html(text, quoted=turn.quoted))


def _offered(turn: Turn) -> None:
    rows = [
        (item.kind.title(), item.label.removeprefix("- "), f"{item.score:.2f}", item.reason or "sent")
        for item in turn.receipt.items
        if item.kind in ("fact", "example")
    ]
    if rows:
        title = heading_html("Memory and examples", "with the senior support persona" if turn.persona else "")
        st.html(title + table_html(("Kind", "Text", "Score", "Fate"), rows))


def _trace(turn: Turn, settings: Settings) -> None:
    status, url = phoenix_server.status(settings), tracing.trace_url(turn.id, settings)
    if failure := tracing.failure(settings):
        st.warning(literal(failure), icon=":material/warning:")
    elif status == "not installed":
        st.caption(message(phoenix_server.NOT_INSTALLED))
    elif url and status == "running":
        st.link_button("Open the trace in Phoenix", url, icon=":material/timeline:")
    else:
        st.caption(f"No trace to open: Phoenix is {status}.")
