"""The price fields that every page with a cost shares."""

import streamlit as st

from ragcore.models.pricing import Prices, choose_prices, get_listed_prices
from ragcore.ui import place
from ragcore.ui.widgets import kept

_FIELDS = {"price_input": "Input", "price_cached": "Cached input", "price_output": "Output"}


def chosen_prices(model: str) -> Prices:
    """Return this browser's prices; `model` is priced unless another was typed."""
    return choose_prices(place.keep("price_model", "") or model, *(place.keep(key, None) for key in _FIELDS))


def price_fields(model: str) -> Prices:
    """Draw a model and its three prices, where an empty field stands for the listed price."""
    prices = chosen_prices(model)
    first, *others = st.columns([3, 2, 2, 2])
    named = first.text_input("Prices of the model", placeholder=model, **kept("price_model"))
    shown = (prices.input_price, prices.cache_read_price, prices.output_price)
    for column, (key, label), price in zip(others, _FIELDS.items(), shown, strict=True):
        column.number_input(
            f"{label}, $ a million",
            min_value=0.0,
            value=None,
            step=0.05,
            format="%g",
            placeholder=f"{price:g}",
            **kept(key),
        )
    if get_listed_prices(named or model) is None:
        st.caption("This model has no listed price, so an empty field holds an example. Type your own.")
    return prices
