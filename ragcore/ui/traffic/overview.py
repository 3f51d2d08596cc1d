"""The advice, the bill, and the views that explain them."""

from collections.abc import Sequence
from html import escape

import streamlit as st

from ragcore.formatting import counted, table_html
from ragcore.traffic import charts
from ragcore.traffic.bill import Charge, dollars
from ragcore.traffic.options import Option
from ragcore.traffic.report import Report, Table
from ragcore.traffic.runs import Run
from ragcore.traffic.spending import KINDS, cost_of
from ragcore.ui import pickers
from ragcore.ui.text import heading_html, literal, message
from ragcore.ui.traffic import choices
from ragcore.ui.widgets import chart

_ROWS = 8
_LISTED_RUNS = 500


def headline(report: Report, *, is_ready: bool, is_final: bool) -> None:
    """Give the advice. Until there is some, say what the largest part of the bill is."""
    advice, costs = report.advice, report.spending.by_kind
    finding, details = advice.finding, advice.details
    if not is_ready:
        kind = max(costs, key=costs.__getitem__, default="output")
        finding = f"{KINDS[kind]}: {costs.get(kind, 0) / (sum(costs.values()) or 1):.0%} of this bill."
        details = ["The advice comes once the policies have been compared."]
    elif not is_final:
        details.append("Not every policy has been compared yet.")
    words, button = st.columns([11, 2], vertical_alignment="top")
    words.html(
        f'<h2 class="rc-finding">{escape(finding)}</h2><div class="rc-details">{escape(" ".join(details))}</div>'
    )
    run = choices.get("run")
    button.download_button(
        "Report",
        lambda: report.html(run),
        "traffic-report.html",
        icon=":material/download:",
        width="stretch",
        on_click="ignore",
        disabled=not is_ready,
        help="One HTML file with these figures and charts, and no message's text but what you keep.",
    )
    cards = "".join(f"<div><b>{escape(figure)}</b><br>{escape(meaning)}</div>" for figure, meaning in report.cards)
    st.html(f'<div class="rc-cards">{cards}</div><div class="rc-muted rc-basis">{escape(advice.basis)}</div>')


def run_picker(report: Report) -> Run:
    """Choose among the runs, the costliest first."""
    run, runs = report.run(choices.get("run")), report.spending.by_run
    labels = {one.number: _label(one, runs[one]) for one in [*list(runs)[:_LISTED_RUNS], run]}
    pickers.pick("Run", labels, run.number, _open_run, key="traffic_run", label_visibility="collapsed")
    return run


def _label(run: Run, charges: Sequence[Charge]) -> str:
    return f"Run {run.number}: {run.name} ({counted(len(charges), 'request')}, {dollars(cost_of(charges))})"


def _open_run(number: int) -> None:
    choices.put(run=number, request=0)


def overview(report: Report) -> None:
    """Draw one run's context, and what to keep in mind."""
    left, right = st.columns([13, 6], gap="medium")
    with left, st.container(gap="xsmall"):
        picture = st.container()
        run = run_picker(report)
        with picture:
            chart(charts.timeline(report.advice.replay, run, report.chosen, height=420), key="traffic_timeline")
    with right:
        chart(charts.kinds(report.spending, height=420), key="traffic_kinds")
    for caution in report.advice.cautions(report.chosen):
        st.caption(f":orange[:material/warning:] {message(caution)}")


def money(report: Report) -> None:
    """List the costliest runs, tools, outputs and breaks of the cache."""
    for pair in ((report.runs(_ROWS), report.tools(_ROWS)), (report.outputs(_ROWS),), (report.cache(_ROWS),)):
        shown = [table for table in pair if table.rows]
        for column, table in zip(st.columns([3, 2][: len(shown)], gap="large") if shown else (), shown, strict=True):
            column.html(_table_html(table))
    if not report.breaks:
        st.caption("No request broke the prompt cache.")


def policies(report: Report, sweep: Sequence[Option], at_budget: Report) -> None:
    """Compare the policies, and hand over the chosen one."""
    left, right = st.columns([10, 9], gap="medium")
    if not sweep:
        left.caption("No policy has been replayed yet.")
        return
    with left:
        chart(charts.policies(report.advice, sweep, report.chosen, height=440), key="traffic_policies")
        st.caption("Each mark is a budget. At an open one, the log has too little to measure the risk.")
    with right, st.container(gap="xsmall"):
        table = at_budget.policies()
        rows = [(row[0], *row[3:]) for row in table.rows]
        if option := report.chosen:
            st.html(_table_html(Table(f"At {option.budget:,} tokens", (table.header[0], *table.header[3:]), rows)))
            st.html(heading_html(f"Use {option.title}", "in the proxy, or in Python"))
            st.code(option.settings, "toml")
            with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
                st.download_button(
                    "ragcore.toml", option.settings, "ragcore.toml", icon=":material/download:", on_click="ignore"
                )
                st.caption("`ragcore --settings ragcore.toml proxy --upstream URL`", width="stretch")
            st.code(option.python, "python", wrap_lines=True)
    with st.expander("How these figures are made", type="compact"):
        for paragraph in report.advice.method:
            st.caption(literal(paragraph))


def _table_html(table: Table) -> str:
    return f'<div class="rc-figures">{heading_html(table.title)}{table_html(table.header, table.rows)}</div>'
