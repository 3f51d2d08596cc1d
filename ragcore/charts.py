"""Plotly figures of receipts, and the colours, layout and printed page that every figure shares."""

import json
from collections.abc import Mapping
from datetime import date
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ragcore.budget.receipt import Receipt

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# The Okabe-Ito palette, which stays distinct for colour-blind readers on light and dark backgrounds.
ZONE_COLOURS = {
    "system": "#0072B2",
    "retrieval": "#009E73",
    "memory": "#CC79A7",
    "history": "#E69F00",
    "recalled": "#F5D48A",
    "summary": "#A87400",
    "digest": "#8A6A3B",
    "question": "#56B4E9",
    "margin": "#7F8794",
    "free": "rgba(140, 148, 160, 0.22)",
}
ZONE_NAMES = {zone: zone.title() for zone in ZONE_COLOURS} | {"margin": "Safety margin", "free": "Free room"}
OUR_COLOUR = "#7B61D9"
WARNING_COLOUR = "#D55E00"
NEUTRAL_COLOUR = "#8C94A0"
_TITLE_PLACE = {"x": 0, "xref": "container", "y": 1, "yanchor": "top", "pad": {"l": 14, "t": 14}}
# Parts of history with slices of their own, in shades of its colour, and the kinds of item in each.
HISTORY_PARTS = {
    "recalled": ("recalled",),
    "summary": ("summary",),
    "digest": ("quote", "action_log", "identifiers", "digest"),
}


def layout(title: str, *, height: int = 320, **more: Any) -> dict[str, Any]:
    """Return a figure's layout. The title is in the figure, so that a downloaded picture explains itself."""
    return {
        "title": {"text": escape(title, quote=False), "font": {"size": 15}, **_TITLE_PLACE},
        "height": height,
        "margin": {"l": 8, "r": 8, "t": 40, "b": 8},
        "legend": {"orientation": "h", "y": 1.0, "yanchor": "bottom", "x": 1, "xanchor": "right"},
    } | more


def slices(receipt: Receipt) -> dict[str, int]:
    """Divide a receipt's budget, in the order of the colours."""
    parts = {
        part: sum(item.kept_tokens for item in receipt.items if item.kind in kinds)
        for part, kinds in HISTORY_PARTS.items()
    }
    sizes = {**receipt.zones, **parts, "margin": receipt.margin, "free": receipt.free}
    sizes["history"] -= sum(parts.values())
    return {part: sizes[part] for part in ZONE_COLOURS if sizes[part] > 0}


def pie(receipt: Receipt, *, title: str = "Where the tokens go", height: int = 300) -> Figure:
    """Draw a request's tokens by zone, with the question, the margin and the free room."""
    import plotly.graph_objects as go

    sizes = slices(receipt)
    names = ZONE_NAMES | ({"history": "Newest turns"} if sizes.keys() & HISTORY_PARTS else {})
    over = receipt.total - receipt.budget
    trace = go.Pie(
        labels=[names[part] for part in sizes],
        values=list(sizes.values()),
        texttemplate="\N{NO-BREAK SPACE}%{label} <b>%{value:,}</b>\N{NO-BREAK SPACE}",
        textposition="outside",
        textfont={"size": 13},
        marker={"colors": [ZONE_COLOURS[part] for part in sizes]},
        # The thin slices come last, and so at the side, where their labels can stack.
        rotation=-70,
        automargin=True,
        hovertemplate="%{label}: %{value:,} tokens (%{percent})<extra></extra>",
        hole=0.54,
        sort=False,
        direction="clockwise",
    )
    centre = f"<b>{receipt.total:,}</b><br>of {receipt.budget:,}"
    if over > 0:
        centre += f"<br><span style='color:{WARNING_COLOUR}'><b>{over:,} over</b></span>"
    return go.Figure(
        trace,
        layout(
            title,
            height=height,
            showlegend=False,
            margin={"l": 90, "r": 90, "t": 56, "b": 28},
            annotations=[{"text": centre, "showarrow": False, "font": {"size": 16}}],
        ),
    )


def framed(title: str, *, height: int, **more: Any) -> dict[str, Any]:
    """Return a layout with the legend on lines of its own under the title, so that neither hides the other."""
    legend = {"orientation": "h", "x": 0, "y": 1.01, "yanchor": "bottom", "traceorder": "normal"}
    # A downloaded picture lacks the page's web font, and a wider one would run the entries together.
    legend["font"] = {"family": "Arial, sans-serif"}
    frame = layout(title, height=height, legend=legend, margin={"l": 8, "r": 16, "t": 8, "b": 8}, **more)
    # The title keeps room of its own, and the margin below it grows with the legend's lines.
    frame["title"] |= {"automargin": True, "yref": "container"}
    return frame


def render_page(template: Path, drawn: Mapping[str, Figure], **values: Any) -> str:
    """Fill a template that extends frame.html.jinja, drawing each figure in the element with its id."""
    from jinja2 import Environment, FileSystemLoader, StrictUndefined
    from plotly.offline import get_plotlyjs

    loader = FileSystemLoader([template.parent, Path(__file__).parent])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": "{:,.0f}".format, "percent": "{:.0%}".format, "dollars": "${:,.2f}".format}
    plots = {name: _for_paper(figure) for name, figure in drawn.items()}
    page = environment.get_template(template.name)
    return page.render(today=date.today().isoformat(), figures=plots, plotly=get_plotlyjs(), **values)


def _for_paper(figure: Figure) -> Any:
    figure.update_layout(template="plotly_white", font={"family": "system-ui, sans-serif", "color": "#1F2630"})
    return json.loads(figure.to_json())
