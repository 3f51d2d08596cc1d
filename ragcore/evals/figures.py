"""Plotly figures of eval runs."""

from collections.abc import Mapping

import plotly.graph_objects as go

from ragcore import charts
from ragcore.evals.blame import CAUSES, Fault
from ragcore.evals.metrics import Measure

_COLOUR = charts.ZONE_COLOURS["system"]
# The causes that moving a slider can cure stand out from the rest.
_OF_THE_BUDGET = ("below_floor", "trimmed")
_COMPARED = (
    "passed",
    "correct",
    "evidence",
    "trap_declined",
    "out_of_scope_declined",
    "answerable_declined",
    "hallucination",
    "overflow",
)


def failures(causes: Mapping[Fault, int], cases: int, total: int, *, height: int) -> go.Figure:
    """Draw the number of failures of each cause, in the pipeline's order."""
    bars = go.Bar(
        y=[CAUSES[cause] for cause in causes],
        x=list(causes.values()),
        orientation="h",
        width=min(0.7, 0.16 * len(causes)) or None,
        marker_color=[charts.WARNING_COLOUR if cause in _OF_THE_BUDGET else _COLOUR for cause in causes],
        texttemplate="%{x}",
        textfont={"size": 14, "weight": 600},
        textposition="outside",
        cliponaxis=False,
        hovertemplate="%{y}: %{x}<extra></extra>",
    )
    failed = sum(causes.values())
    title = f"Why {failed} of {cases} cases failed" if failed else f"No failures in {cases} cases"
    title = title if cases else "No labelled case was answered"
    axes = {
        "xaxis": {"visible": False, "range": [0, 1.15 * max(causes.values(), default=1)], "fixedrange": True},
        "yaxis": {"autorange": "reversed", "automargin": True, "fixedrange": True, "visible": bool(causes)},
    }
    return go.Figure(bars, charts.layout(f"{title} at {total:,} tokens", height=height, **axes))


def before_and_after(
    metrics: Mapping[str, tuple[Measure, Measure]], labels: tuple[str, str], cases: int, *, height: int
) -> go.Figure:
    """Draw two runs' main rates side by side, with their 95% intervals."""
    pairs = [metrics[name] for name in _COMPARED if name in metrics and all(m.interval_text for m in metrics[name])]
    arrows = {"higher": "↑", "lower": "↓"}
    names = [f"{'<br>'.join(m.metric.label.rsplit(' ', 1))} {arrows[m.metric.better]}" for m, _ in pairs]
    figure = go.Figure()
    for side, (label, colour) in enumerate(zip(labels, (charts.NEUTRAL_COLOUR, _COLOUR), strict=True)):
        spans = [(pair[side].mean or 0, *(pair[side].interval or (0, 0))) for pair in pairs]
        whiskers = {
            "array": [high - mean for mean, _, high in spans],
            "arrayminus": [mean - low for mean, low, _ in spans],
            "thickness": 1,
            "width": 3,
            "color": charts.ZONE_COLOURS["margin"],
        }
        shared = {"x": names, "offsetgroup": label}
        means = [mean for mean, _, _ in spans]
        figure.add_bar(y=means, name=label, marker_color=colour, error_y=whiskers, yhoverformat=".0%", **shared)
        # The figures sit above the whiskers, where a bar's own label would be struck through.
        tops, texts = [high for _, _, high in spans], [pair[side].text for pair in pairs]
        hidden = {"showlegend": False, "hoverinfo": "skip"}
        figure.add_scatter(
            y=tops,
            text=texts,
            mode="text",
            textposition="top center",
            textfont={"size": 14, "weight": 600},
            **hidden,
            **shared,
        )
    before, after = labels
    layout = charts.layout(
        f"{before} against {after.lower()}, on {cases} cases",
        height=height,
        scattermode="group",
        xaxis={"fixedrange": True, "automargin": True, "tickangle": 0},
        yaxis={"visible": False, "range": [0, 1.12], "fixedrange": True},
        legend={"orientation": "h", "y": 1, "yanchor": "bottom", "x": 0, "itemclick": False, "itemdoubleclick": False},
        margin={"l": 8, "r": 8, "t": 64, "b": 8},
    )
    return figure.update_layout(layout)
