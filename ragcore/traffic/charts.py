"""Plotly figures of a log: a run's context, the bill by kind, and cost against loss."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ragcore.charts import NEUTRAL_COLOUR, OUR_COLOUR, WARNING_COLOUR, ZONE_COLOURS, framed
from ragcore.traffic import spending
from ragcore.traffic.advice import Advice
from ragcore.traffic.bill import dollars
from ragcore.traffic.options import Option
from ragcore.traffic.replay import POLICY_NAMES, Replay
from ragcore.traffic.runs import Run
from ragcore.traffic.spending import KINDS, Spending

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# Each kind has its zone's colour, or a shade of it.
KIND_COLOURS = {
    "unseen": NEUTRAL_COLOUR,
    "schemas": "#4A5C8C",
    "instructions": ZONE_COLOURS["system"],
    "user": ZONE_COLOURS["question"],
    "notes": ZONE_COLOURS["recalled"],
    "replies": ZONE_COLOURS["summary"],
    "tools": ZONE_COLOURS["history"],
    "output": OUR_COLOUR,
}
_POLICY_MARKS = {
    "default": (OUR_COLOUR, "circle"),
    "recall": (ZONE_COLOURS["retrieval"], "diamond"),
    "mask": (ZONE_COLOURS["memory"], "square"),
    "window": (NEUTRAL_COLOUR, "triangle-up"),
}
# A longer run is drawn as an area, since bars would be thinner than a pixel.
_MOST_BARS = 150


def timeline(replay: Replay, run: Run, option: Option | None, *, height: int = 380) -> Figure:
    """Draw a run's context request by request: as logged, and beside it under an option, with the budget across."""
    import plotly.graph_objects as go

    histories = [history for history in replay.histories if history.run is run]
    sides = {"As logged": spending.timeline(histories)}
    if option:
        sides[option.title] = spending.timeline(histories, option.outcome.policy, option.budget)
    peak = max(sum(row.values()) for row in sides["As logged"])
    title = f"Run {run.number}: each request's context, which peaks at {peak:,.0f} tokens"
    top = 1.2 * max(peak, option.budget if option and option.budget < 3 * peak else 0, 1)
    yaxis = {"title": "Tokens", "tickformat": "~s", "hoverformat": ",.0f", "range": [0, top]}
    figure = go.Figure(
        layout=framed(
            title,
            height=height,
            barmode="stack",
            bargap=0.15 if run.size < 40 else 0,
            hovermode="x unified",
            yaxis=yaxis,
        )
    )
    shown = [kind for kind in KINDS if any(row.get(kind, 0) > peak / 1000 for rows in sides.values() for row in rows)]
    for at, (name, rows) in enumerate(sides.items()):
        axis, left = "x2" if at else "x", 0.52 * at
        domain = [left, left + 0.48 if option else 1]
        ticks = {"dtick": 1} if len(rows) < 10 else {}
        figure.update_layout(
            {
                f"xaxis{at + 1}": {"title": "Request", "domain": domain, "anchor": "y", "range": [0.4, len(rows) + 0.6]}
                | ticks
            }
        )
        for kind in shown:
            trace: dict[str, Any] = {
                "x": list(range(1, len(rows) + 1)),
                "y": [round(row.get(kind, 0)) for row in rows],
                "name": KINDS[kind],
                "legendgroup": kind,
                "showlegend": not at,
                "xaxis": axis,
            }
            if len(rows) <= _MOST_BARS:
                figure.add_bar(marker={"color": KIND_COLOURS[kind], "line_width": 0}, **trace)
            else:
                line = {"width": 0, "color": KIND_COLOURS[kind]}
                figure.add_scatter(stackgroup=axis, fillcolor=KIND_COLOURS[kind], line=line, mode="lines", **trace)
        sent = sum(sum(row.values()) for row in rows)
        place = {"xref": "paper", "yref": "paper", "x": left, "y": 1, "xanchor": "left", "yanchor": "top"}
        figure.add_annotation(text=f"<b>{name}</b><br>{sent:,.0f} tokens sent", align="left", showarrow=False, **place)
    if option and option.budget < top:
        line = {"color": WARNING_COLOUR, "width": 2, "dash": "dash"}
        figure.add_shape(type="line", xref="paper", x0=0, x1=1, y0=option.budget, y1=option.budget, line=line)
        place = {"xref": "paper", "x": 1, "y": option.budget, "xanchor": "right", "yanchor": "bottom"}
        font = {"color": WARNING_COLOUR}
        figure.add_annotation(text=f"<b>Budget: {option.budget:,}</b>", font=font, showarrow=False, **place)
    return figure


def kinds(spent: Spending, *, height: int = 260) -> Figure:
    """Draw the bill by kind."""
    import plotly.graph_objects as go

    costs = dict(sorted(spent.by_kind.items(), key=lambda item: item[1]))
    whole = sum(costs.values())
    bars = go.Bar(
        y=[KINDS[kind] for kind in costs],
        x=list(costs.values()),
        # Plotly reads a text between two dollar signs as a formula, so each label has only one.
        text=[f" <b>{dollars(cost)}</b>  {cost / whole:.0%}" for cost in costs.values()],
        textposition="outside",
        cliponaxis=False,
        orientation="h",
        marker_color=[KIND_COLOURS[kind] for kind in costs],
        hoverinfo="skip",
    )
    xaxis = {"visible": False, "range": [0, 1.45 * max(costs.values(), default=1)]}
    return go.Figure(bars, framed("Where the money goes", height=height, xaxis=xaxis, yaxis={"ticksuffix": " "}))


def policies(advice: Advice, options: Sequence[Option], chosen: Option | None, *, height: int = 380) -> Figure:
    """Draw each policy's input cost against its replies at risk, budget by budget."""
    import plotly.graph_objects as go

    untrimmed = advice.bill.untrimmed_cost
    # With no measure of the loss, the budget takes its place.
    by_risk = any(option.risk for option in options)
    xaxis = (
        {"title": "Replies at risk, at least", "tickformat": ".1~%", "zeroline": False}
        if by_risk
        else {"title": "Budget (this log cannot show the loss)", "tickformat": ",", "autorange": "reversed"}
    )
    yaxis = {
        "title": "Input cost",
        "tickprefix": "$",
        "tickformat": ",.2f" if untrimmed >= 0.1 else ".2~r",
        "rangemode": "tozero",
    }
    figure = go.Figure(
        layout=framed("Cost against loss" if by_risk else "Cost by budget", height=height, xaxis=xaxis, yaxis=yaxis)
    )

    def x(option: Option) -> float:
        return len(option.outcome.losses) / advice.replay.replies if by_risk else option.budget

    # The first is drawn last, on top of any that has the same figures.
    for rank, (name, (colour, symbol)) in reversed(list(enumerate(_POLICY_MARKS.items()))):
        if own := sorted((one for one in options if one.name == name), key=lambda one: -one.budget):
            is_chosen = chosen is not None and chosen.name == name
            figure.add_scatter(
                x=list(map(x, own)),
                y=[one.cost for one in own],
                name=POLICY_NAMES[name],
                legendrank=rank,
                mode="lines+markers+text" if is_chosen and by_risk else "lines+markers",
                text=[f"{one.budget / 1000:g}k  " for one in own],
                textposition="bottom left",
                cliponaxis=False,
                textfont={"color": colour, "size": 11},
                line={"color": colour, "width": 3 if is_chosen else 1.5},
                # An open mark stands for a risk that the log has too little to measure.
                marker={"size": 8, "symbol": [symbol + "-open" * (not one.is_measured) for one in own]},
                hovertext=[f"{one.title}: {dollars(one.cost)}" for one in own],
                hoverinfo="text",
            )
    figure.add_hline(untrimmed, line={"color": NEUTRAL_COLOUR, "width": 1, "dash": "dot"})
    label = {"xref": "paper", "x": 1, "y": untrimmed, "xanchor": "right", "yanchor": "bottom", "showarrow": False}
    figure.add_annotation(text=f"No trimming: {dollars(untrimmed)}", **label)
    if by_risk and advice.max_risk < max(map(x, options)):
        figure.add_vrect(0, advice.max_risk, fillcolor=ZONE_COLOURS["retrieval"], opacity=0.1, line_width=0)
        corner = {"yref": "paper", "x": 0, "y": 0, "xanchor": "left", "yanchor": "bottom", "showarrow": False}
        figure.add_annotation(text="Risk you accept", font={"size": 11}, opacity=0.75, **corner)
    if chosen:
        ring = {"symbol": "circle-open", "size": 19, "color": WARNING_COLOUR, "line_width": 2}
        figure.add_scatter(
            x=[x(chosen)], y=[chosen.cost], mode="markers", marker=ring, showlegend=False, hoverinfo="skip"
        )
    return figure
