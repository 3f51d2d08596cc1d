"""One case of a run, opened from a table: its answer, its evidence and its receipt."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from html import escape
from typing import Any

import streamlit as st

from ragcore.agent.turn import Turn
from ragcore.evals.blame import CAUSES
from ragcore.evals.cases import Case
from ragcore.evals.evidence import Labels, Sent
from ragcore.evals.metrics import METRICS
from ragcore.evals.results import OUTCOMES, Result
from ragcore.evals.runs import Run
from ragcore.formatting import counted, table_html
from ragcore.settings import Settings
from ragcore.ui import inspector, notices, pickers, session
from ragcore.ui.chat import details
from ragcore.ui.text import answer_html, heading_html, literal

_MARKS = {"passed": "✓", "failed": "✕", "error": "!", "unchecked": "–"}
# Streamlit wraps a cell's text only in rows of about this height.
_ROW_PIXELS = 66
_ROWS_SHOWN = 6


def kind_label(kind: str) -> str:
    """Name a kind of case in plain words."""
    return kind.replace("_", " ").capitalize()


def outcome_label(result: Result) -> str:
    """Give a case's outcome, or its cause if it failed."""
    blame = result.blame
    text = CAUSES[blame.cause] if blame else OUTCOMES[result.outcome]
    if blame and blame.returns_at_tokens:
        text = f"Trimmed; returns at {blame.returns_at_tokens:,} tokens"
    return f"{_MARKS[result.outcome]} {text}"


def picker(
    settings: Settings,
    table: Mapping[str, Sequence[object]],
    columns: Mapping[str, Any],
    cases: Sequence[tuple[Run, Case]],
    *,
    key: str,
) -> None:
    """Draw a table in which a click opens the row's case."""
    if not cases:
        st.caption("No case matches.")
        return
    by_id = {f"{run.id} {case.id}": (run, case) for run, case in cases}
    # A table keeps its clicked cell and reports it again at the next rerun, so each click gets a new table.
    clicks = st.session_state.get("evals_clicks", 0)
    pickers.pick_row(
        dict(table),
        list(by_id),
        None,
        lambda id: st.session_state.update(evals_open=by_id[id], evals_clicks=clicks + 1),
        key=f"{key}_{clicks}",
        column_config=columns,
        row_height=_ROW_PIXELS,
        height=37 + _ROW_PIXELS * min(len(cases), _ROWS_SHOWN),
        placeholder="",
    )
    st.caption(f"{counted(len(cases), 'case')}. Click one to see its answer, evidence and receipt.")
    if opened := st.session_state.pop("evals_open", None):
        _dialog(settings, *opened)


@st.dialog("Case", width="large")
def _dialog(settings: Settings, run: Run, case: Case) -> None:
    result, turn = run.results[case.id], run.turn(case.id)
    left, right = st.columns([5, 6], gap="medium")
    with left:
        about = " · ".join(filter(None, (case.id, kind_label(case.kind), f"run {run.id}")))
        st.html(f'{heading_html("Question", about)}<div class="rc-text">{escape(case.question)}</div>')
        if case.history:
            messages = ((message["role"].title(), message["content"]) for message in case.history)
            st.expander(f"After {counted(len(case.history), 'message')}").html(table_html(("From", "Text"), messages))
        _outcome(result)
        if turn:
            st.html(heading_html("Answer") + answer_html(turn.answer, quoted=turn.quoted))
        _expected(case, result, turn, set() if result.scores.get("hallucination") else run.setup.moot)
    if turn:
        receipt, search, steps = right.tabs(["Receipt", "Search", "Steps"])
        with receipt:
            if turn.candidates:
                inspector.draw(turn.receipt, turn.candidates.passages, key="evals_case")
            else:
                st.caption("The question was declined without a request, so it cost no tokens.")
        with search:
            details.search(turn)
        with steps:
            details.steps(turn, settings)


def _outcome(result: Result) -> None:
    blame = result.blame
    if not blame:
        alerts = {"passed": st.success, "error": st.error}
        alerts.get(result.outcome, st.info)(f"**{OUTCOMES[result.outcome]}.** {literal(result.error or '')}")
        return
    st.warning(f"**{CAUSES[blame.cause]}.** {literal(blame.detail)}")
    if tokens := blame.returns_at_tokens:
        budget = replace(session.budget(), total=tokens)
        if st.button(f"Set the budget to {tokens:,}", on_click=session.apply_budget, args=(budget,)):
            notices.notify(f"The budget is now {tokens:,} tokens. Run the cases again to see the effect.")
            st.rerun()


def _expected(case: Case, result: Result, turn: Turn | None, moot: set[str]) -> None:
    shares = Labels(case).shares(Sent.of(turn) if turn else Sent())
    sent = turn.context_sources if turn else ()
    rows = [("Answer", (" and " if case.kind == "multi" else " or ").join(case.answers))] if case.answers else []
    rows += [("Answer", "A refusal")] if case.answerable is False else []
    rows += [(f"Evidence, {share:.0%} sent", quote) for quote, share in shares.items()]
    rows += [(f"Source, {'sent' if source in sent else 'not sent'}", source) for source in case.sources]
    rows += [("Tags", ", ".join(case.tags))] if case.tags else []
    rows += [("Missing sections", ", ".join(result.missing_sections))] if result.missing_sections else []
    judged = [
        (f"{METRICS[name].label}, {result.scores[name]:.0%}", why)
        for name, why in result.explanations.items()
        if name not in moot
    ] + [(f"{METRICS[name].label}, unscored", why) for name, why in result.unscored.items()]
    for title, lines in (("Expected", rows), ("Judge", judged)):
        if lines:
            st.html(f'<div class="rc-labelled">{table_html((title, ""), lines)}</div>')
