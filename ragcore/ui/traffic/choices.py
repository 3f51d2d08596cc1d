"""The user's choices for the open log: a budget, a policy, what to keep, and prices. Another log starts afresh."""

from copy import deepcopy
from functools import partial
from typing import Any

import streamlit as st

from ragcore.models.pricing import get_listed_prices
from ragcore.traffic.advice import DEFAULT_MAX_RISK
from ragcore.traffic.bill import Bill, Rates
from ragcore.traffic.logs.lines import opening
from ragcore.traffic.options import Option
from ragcore.traffic.replay import POLICY_NAMES, Replay
from ragcore.ui import pickers, place
from ragcore.ui.text import literal
from ragcore.ui.widgets import number

# A budget of 0 and no policy follow the advice.
_DEFAULTS: dict[str, Any] = {"budget": 0, "policy": "", "run": 0, "request": 0, "loss": -1, "rates": {}}
_PRICES = {"input": "Input", "cached": "Cached input", "output": "Output"}


def get(name: str) -> Any:
    """Return a choice."""
    return place.keep(f"traffic_{name}", _DEFAULTS[name])


def put(**choices: Any) -> None:
    """Change some choices."""
    st.session_state.update({f"traffic_{name}": value for name, value in choices.items()})


def reset() -> None:
    """Forget every choice."""
    put(**deepcopy(_DEFAULTS), pins={})


def pins() -> dict[str, Any]:
    """Return what must stay, by the policy's field. These are words from the log, so no tab's file holds them."""
    return dict(st.session_state.get("traffic_pins", {}))


def pin(field: str, value: str, option: Option) -> None:
    """Keep one more kind of thing, and replay the same option."""
    put(pins=pins() | {field: [*dict.fromkeys([*pins().get(field, ()), value])]}, loss=-1)
    put(budget=option.budget, policy=option.name)


def rates() -> Rates:
    """Return the prices that were typed for this log."""
    return Rates(**get("rates"))


def max_risk() -> float:
    """Return the share of replies that may be at risk."""
    return float(place.keep("traffic_risk", 100 * DEFAULT_MAX_RISK)) / 100


def draw(replay: Replay, bill: Bill, budget: int, policy: str) -> None:
    """Draw the controls, standing at a budget and a policy."""
    with st.sidebar, st.container(gap="xsmall"):
        pickers.slide(
            "**Token budget**",
            budget,
            lambda new: put(budget=new, loss=-1),
            key="traffic_budget",
            options=sorted({*replay.stops(), *replay.budgets(), budget, 100}),
            format_func="{:,}".format,
            help="The cap on each request. Every figure on the page follows it. Nothing is sent.",
        )
        pickers.pick(
            "**Policy**",
            POLICY_NAMES,
            policy,
            lambda new: put(policy=new, budget=budget, loss=-1),
            key="traffic_policy",
        )
        with st.container(gap="xxsmall"):
            if get("budget") or get("policy"):
                follow = partial(put, budget=0, policy="", loss=-1)
                st.button("Back to the advice", icon=":material/undo:", type="tertiary", on_click=follow)
            _pinned()
        with st.expander("Prices and risk", icon=":material/tune:"):
            label = "Replies at risk that you accept, %"
            number(label, "traffic_risk", 100 * DEFAULT_MAX_RISK, min_value=0.0, max_value=100.0, step=1.0)
            _prices(bill)


def _pinned() -> None:
    for field, values in pins().items():
        for value in values:
            rest = pins() | {field: [other for other in values if other != value]}
            st.button(
                literal(f"Keeping {opening(value, 30)}"),
                icon=":material/close:",
                type="tertiary",
                key=f"traffic_unpin_{field}_{value}",
                help="Stop keeping this.",
                on_click=partial(put, pins=rest, loss=-1),
            )


def _prices(bill: Bill) -> None:
    typed, (model, prices) = get("rates"), next(iter(bill.prices.items()))

    def field(widget: Any, name: str, label: str, default: object, **options: Any) -> None:
        key = f"traffic_rate_{name}_{st.session_state.traffic_log}"

        def changed() -> None:
            put(rates=get("rates") | {name: st.session_state[key]})

        widget(label, value=typed.get(name, default), key=key, on_change=changed, **options)

    field(st.text_input, "model", "Price it as the model", "", placeholder=model)
    if typed.get("model") and not get_listed_prices(typed["model"]):
        st.caption("That model has no listed price, so an empty field holds an example.")
    current_prices = (prices.input_price, prices.cache_read_price, prices.output_price)
    for (name, label), price in zip(_PRICES.items(), current_prices, strict=True):
        shown = f"{price:g}"
        field(st.number_input, name, f"{label}, $ a million", None, min_value=0.0, format="%g", placeholder=shown)
    if not bill.billed:
        field(st.toggle, "caching", "The provider caches prompts", True)
