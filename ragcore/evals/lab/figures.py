"""The Plotly figures of a sweep and of a conversation, which the page, the report and notebooks share."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from textwrap import shorten, wrap
from typing import TYPE_CHECKING, Any

from ragcore.agent.turn import Turn
from ragcore.budget.limits import ZONES
from ragcore.charts import NEUTRAL_COLOUR, OUR_COLOUR, WARNING_COLOUR, ZONE_COLOURS, ZONE_NAMES, framed, layout
from ragcore.evals.lab.cost import Costs
from ragcore.evals.lab.recommendation import Recommendation, line
from ragcore.evals.lab.results import Curves
from ragcore.evals.lab.trials import METHODS, Method
from ragcore.evals.runs import Run
from ragcore.formatting import counted

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# None is a zone's colour, and the dashes tell the lines apart in print.
_RANGE_COLOUR = "rgba(123, 97, 217, 0.13)"
_LINES: dict[Method, dict[str, Any]] = {
    "ours": {"color": OUR_COLOUR, "width": 3},
    "chunks": {"color": NEUTRAL_COLOUR, "width": 2, "dash": "dash"},
    "naive": {"color": WARNING_COLOUR, "width": 2, "dash": "dot"},
}
_ANSWERS_COLOUR = "#C2379B"
_ROUND_TOTALS = [int(step * 10**power) for power in range(1, 7) for step in (1, 1.5, 2, 3, 4, 5, 7)]
_QUESTION_CHARS = 70
_LABELLED_TURNS = 25


def curve(sweep: Curves, advice: Recommendation, runs: Iterable[Run] = (), *, height: int = 420) -> Figure:
    """Draw quality against budget, the target, the crossing with its range, and any runs' correct answers."""
    import plotly.graph_objects as go

    least, most, chosen = sweep.totals[0], sweep.totals[-1], advice.budget.total
    axes = {
        "xaxis": {"title": "Token budget (log scale)", "type": "log", "tickvals": _ROUND_TOTALS, "tickformat": ",.0f"},
        "yaxis": {"title": "Needed context kept", "range": [0, 1.04], "tickformat": ".0%"},
    }
    axes["xaxis"]["range"] = [math.log10(least) - 0.01, math.log10(most) + 0.01]
    title = f"Quality against token budget: {sweep.title}, {counted(sweep.cases, 'case')}"
    figure = go.Figure(layout=framed(title, height=height, hovermode="x unified", **axes))
    ends = [advice.low, advice.high or most]
    band = {"fill": "toself", "fillcolor": _RANGE_COLOUR, "line_width": 0, "mode": "lines", "hoverinfo": "skip"}
    figure.add_scatter(x=ends + ends[::-1], y=[0, 0, 1.04, 1.04], name=f"Likely range: {advice.range_text}", **band)
    for rank, (method, name) in reversed(list(enumerate(METHODS.items()))):
        budgets, qualities = line(sweep, method)
        figure.add_scatter(
            x=budgets,
            y=qualities,
            name=f"{name} (ragcore)" if method == "ours" else name,
            mode="lines",
            line=_LINES[method],
            legendrank=rank,
        )
    _add_answers(figure, runs)
    figure.add_hline(advice.target, line={"color": NEUTRAL_COLOUR, "width": 1})
    figure.add_annotation(
        text=f"Target {advice.target:.0%}", xref="paper", x=0, y=advice.target, yanchor="top", showarrow=False
    )
    figure.add_scatter(
        x=[chosen, chosen],
        y=[0, min(advice.target, advice.quality.mean)],
        mode="lines+markers+text",
        text=[f"  <b>{chosen:,} tokens</b>  ", ""],
        textposition="top left" if chosen**2 > least * most else "top right",
        textfont={"color": OUR_COLOUR, "size": 14},
        line={"color": OUR_COLOUR, "width": 1.5},
        marker={"size": [0, 13], "color": OUR_COLOUR, "opacity": 1},
        hoverinfo="skip",
        showlegend=False,
    )
    return figure


def growth(costs: Costs, *, height: int = 300) -> Figure:
    """Draw a whole turn's tokens as a conversation goes on."""
    import plotly.graph_objects as go

    turns = len(costs.ours.request_tokens)
    axes = {
        "xaxis": {"title": "Turn", "dtick": 1 + turns // 12},
        "yaxis": {"title": "Tokens", "tickformat": ",.0f", "rangemode": "tozero"},
    }
    figure = go.Figure(layout=framed("A turn as a chat grows, modelled", height=height, hovermode="x unified", **axes))
    for bill, style in zip((costs.ours, costs.unlimited, costs.plain), _LINES.values(), strict=True):
        tokens = [request + bill.helper_tokens + bill.output_tokens for request in bill.request_tokens]
        figure.add_scatter(x=list(range(1, turns + 1)), y=tokens, name=bill.name, line=style)
    return figure


def bills(costs: Costs, *, height: int = 300) -> Figure:
    """Draw the cost of 1,000 conversations."""
    import plotly.graph_objects as go

    colours = {costs.plain.name: WARNING_COLOUR, costs.unlimited.name: NEUTRAL_COLOUR}
    trace = go.Bar(
        x=["<br>".join(wrap(bill.name, 12)) for bill in costs.scenarios],
        y=[bill.cost for bill in costs.scenarios],
        marker_color=[colours.get(bill.name, OUR_COLOUR) for bill in costs.scenarios],
        texttemplate="<b>%{y:$,.2f}</b>",
        textposition="outside",
        hoverinfo="skip",
    )
    axis = {"visible": False, "range": [0, 1.15 * max(bill.cost for bill in costs.scenarios) or 1]}
    return go.Figure(
        trace,
        layout(
            "1,000 chats, modelled",
            height=height,
            yaxis=axis,
            xaxis={"tickangle": 0, "automargin": True},
        ),
    )


def _add_answers(figure: Figure, runs: Iterable[Run]) -> None:
    rates = {run.setup.budget.total: rate for run in runs if (rate := run.metrics.get("correct"))}
    known = [
        (total, rate.mean, *rate.interval) for total, rate in rates.items() if rate.mean is not None and rate.interval
    ]
    if known:
        figure.add_scatter(
            x=[total for total, *_ in known],
            y=[mean for _, mean, *_ in known],
            error_y={
                "array": [high - mean for _, mean, _, high in known],
                "arrayminus": [mean - low for _, mean, low, _ in known],
                "thickness": 1,
            },
            name="Correct answers",
            mode="markers",
            marker={"symbol": "diamond", "size": 10, "color": _ANSWERS_COLOUR},
        )


def timeline(turns: Sequence[Turn], *, first: int = 1, height: int = 400) -> Figure:
    """Stack each turn's tokens by zone, under its budget and the size it would have had without the enforcer."""
    import plotly.graph_objects as go

    # Not by `position`, which a turn that was answered again shares with its original.
    numbered = dict(enumerate(turns, first))
    numbers, receipts = list(numbered), [turn.receipt for turn in turns]
    axes = {
        "xaxis": {"title": "Turn", "dtick": 1 + len(turns) // _LABELLED_TURNS},
        "yaxis": {"title": "Tokens", "tickformat": ",", "rangemode": "tozero"},
    }
    figure = go.Figure(layout=framed("Tokens by turn", height=height, barmode="stack", hovermode="x unified", **axes))
    for zone in (*ZONES, "question"):
        sizes = [receipt.zones[zone] for receipt in receipts]
        figure.add_bar(x=numbers, y=sizes, name=ZONE_NAMES[zone], marker_color=ZONE_COLOURS[zone])
    figure.add_scatter(
        x=[number + side for number in numbers for side in (-0.5, 0.5)],
        y=[receipt.budget for receipt in receipts for _ in range(2)],
        name="Budget",
        mode="lines",
        line={"color": WARNING_COLOUR, "dash": "dash"},
        hoverinfo="skip",
    )
    figure.add_scatter(
        x=numbers,
        # A question that was declined had no request.
        y=[receipt.untrimmed or None for receipt in receipts],
        text=[escape(shorten(turn.question, _QUESTION_CHARS, placeholder="…"), quote=False) for turn in turns],
        name="Without the enforcer",
        mode="lines+markers",
        connectgaps=True,
        line={"color": NEUTRAL_COLOUR},
        hovertemplate="%{y:,}<br>%{text}",
    )
    trimmed = {number: turn for number, turn in numbered.items() if _trims(turn)}
    figure.add_scatter(
        x=list(trimmed),
        y=[turn.receipt.budget for turn in trimmed.values()],
        text=["<br>".join(escape(text, quote=False) for text in _trims(turn)) for turn in trimmed.values()],
        name="Trimmed",
        mode="markers",
        marker={"symbol": "triangle-down", "size": 13, "color": WARNING_COLOUR},
        hovertemplate="%{text}",
    )
    for number, turn in numbered.items():
        if not turn.receipt.total:
            figure.add_annotation(text="Declined", x=number, y=0, yanchor="bottom", textangle=-90, showarrow=False)
    return figure


def timeline_finding(turns: Sequence[Turn]) -> str:
    """Sum up a conversation in a sentence."""
    sent, unbudgeted = sum(t.receipt.total for t in turns), sum(t.receipt.untrimmed for t in turns)
    return (
        f"The answers' requests held {sent:,} tokens, against {unbudgeted:,} without the enforcer. "
        f"Turns trimmed to fit: {sum(bool(_trims(turn)) for turn in turns)} of {len(turns)}."
    )


def _trims(turn: Turn) -> list[str]:
    # The floor acts on nearly every turn, whatever the budget.
    return [trim.text for trim in turn.receipt.trims if trim.cause not in ("floor", "callback", "recall")]
