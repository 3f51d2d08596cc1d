"""The sidebar's choice of model. Keys live in one browser's session state and nowhere else."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import streamlit as st
from pydantic import SecretStr

from ragcore.errors import RagcoreError
from ragcore.models import providers
from ragcore.models.providers.endpoint import OPENAI_URL
from ragcore.network import is_loopback, without_credentials
from ragcore.settings import Provider, Settings
from ragcore.ui.text import literal
from ragcore.ui.widgets import kept, show_error


@dataclass(frozen=True)
class _Service:
    label: str
    provider: Provider
    # The key of its address's widget, if the user may change the address, and the address that it usually has.
    address_key: str | None = None
    usual_address: str = ""


_SERVICES = {
    "local": _Service("Local", "local"),
    "gemini": _Service("Gemini", "gemini"),
    "openai_cloud": _Service("OpenAI", "openai"),
    "ollama": _Service("Ollama", "openai", "ollama_url", "http://localhost:11434/v1"),
    "lm_studio": _Service("LM Studio", "openai", "lm_studio_url", "http://localhost:1234/v1"),
    "openai": _Service("Another server", "openai", "base_url"),
}
_HELPER_CALLS = {"auto": "Only when in doubt", "always": "On every turn", "never": "Never: one call a turn"}
# Settings with a widget whose key is the field's name.
_DIRECT = ("requests_per_minute", "context_window")
_ADDRESSES = tuple(service.address_key for service in _SERVICES.values() if service.address_key)
# The widgets that survive a reload. Their values go to disk, so no key is among them.
KEPT = (
    *("provider", "helper_calls", *_DIRECT),
    *_ADDRESSES,
    *(f"{role}_{name}" for name in _SERVICES for role in ("model", "helper_model")),
)


def defaults(startup: Settings) -> dict[str, Any]:
    """Return the widgets' first values, by key."""
    name = _starting_service(startup)
    values: dict[str, Any] = dict.fromkeys(KEPT) | {field: getattr(startup, field) for field in _DIRECT}
    values |= {service.address_key: service.usual_address for service in _SERVICES.values() if service.address_key}
    if address_key := _SERVICES[name].address_key:
        values[address_key] = startup.base_url
    return values | {
        "provider": name,
        "helper_calls": "never" if startup.one_call else startup.helper_calls,
        f"model_{name}": startup.model,
        f"helper_model_{name}": startup.helper_model,
    }


def changes(startup: Settings) -> dict[str, Any]:
    """Return the settings that the widgets decide."""
    state = st.session_state
    name, service = state.provider, _SERVICES[state.provider]
    as_started = name == _starting_service(startup)
    address = startup.base_url if as_started else None
    if service.address_key:
        # No address at all would mean OpenAI's, which is not what the user chose.
        typed = state[service.address_key].strip() or "http://"
        address, as_started = typed, as_started and typed == address
    typed_key = state.get(f"key_{name}", "").strip()
    return {field: state[field] for field in _DIRECT} | {
        "provider": service.provider,
        "base_url": address,
        "api_key": SecretStr(typed_key) if typed_key else startup.api_key if as_started else None,
        "environment_keys": as_started or not service.address_key,
        "model": (state[f"model_{name}"] or "").strip() or None,
        "helper_model": (state[f"helper_model_{name}"] or "").strip() or None,
        "one_call": state.helper_calls == "never",
        "helper_calls": "always" if state.helper_calls == "always" else "auto",
    }


def plain_addresses() -> dict[str, str]:
    """Return the typed addresses, by key, as they may be written to disk."""
    return {key: without_credentials(st.session_state[key] or "") for key in _ADDRESSES}


def label() -> str:
    """Return what the sidebar calls the chosen provider."""
    return _SERVICES[st.session_state.provider].label


def use_local() -> None:
    """Switch to the provider that needs no key. Call it from a widget's callback."""
    st.session_state.provider = "local"


def draw(settings: Settings) -> None:
    """Draw the provider, its address, key and models, a test of them, and its limits."""
    name = st.radio("Provider", _SERVICES, format_func=lambda name: _SERVICES[name].label, **kept("provider"))
    service = _SERVICES[name]
    if not providers.get_provider_capabilities(service.provider).is_remote:
        st.caption("Needs no key. It quotes the documents and is not a language model.")
        return
    if service.address_key:
        st.text_input(
            "Server address",
            **kept(service.address_key),
            placeholder=service.usual_address or "http://localhost:8080/v1",
            help="Any server with OpenAI's chat API. Keys from this machine's environment never go to an address "
            "typed here.",
        )
    own_server = "Optional" if service.address_key else ""
    typed_key = st.text_input(
        "API key",
        type="password",
        **kept(f"key_{name}"),
        placeholder="From the environment" if settings.key(service.provider) else own_server,
        autocomplete="off",
        help="Kept in this browser session only.",
    )
    models = _draw_models(name, settings, unasked=bool(typed_key) or is_loopback(settings.base_url or ""))
    _draw_use(name, models)


def _draw_models(name: str, settings: Settings, *, unasked: bool) -> list[str]:
    """Draw the choice of model and its test. Opening the section alone calls no server on another machine."""
    choice, buttons = st.container(), st.container(horizontal=True, gap="xsmall")
    testing = buttons.button("Test", icon=":material/network_check:")
    listing = buttons.button("List models", icon=":material/refresh:")
    server = (name, settings.base_url, settings.api_key)
    with st.spinner("Asking the server…"):
        listed = _outcome("model_list", server, lambda: providers.list_models(settings), again=listing, first=unasked)
        tested = _outcome(
            "model_test", (*server, settings.model), lambda: providers.check_connection(settings), again=testing
        )
        if testing and isinstance(tested, str) and not isinstance(listed, list):
            listed = _outcome("model_list", server, lambda: providers.list_models(settings), again=True)
    models = listed if isinstance(listed, list) else []
    default = providers.DEFAULT_MODELS.get(name) or (models[0] if len(models) == 1 else "Choose or type a name")
    with choice:
        _model_box("Model", f"model_{name}", models, placeholder=default)
    if isinstance(tested, str):
        st.success(f"{literal(tested)} answers.", icon=":material/check_circle:")
    elif isinstance(fault := tested or listed, RagcoreError):
        show_error(fault)
    elif listed == []:
        st.caption("The server lists no models. Load one, or check that its address ends in /v1.")
    with suppress(RagcoreError):  # no key or no address yet
        for sentence in providers.list_fallbacks(settings):
            st.caption(f":material/info: {literal(sentence)}")
    return models


def _draw_use(name: str, models: list[str]) -> None:
    calls = st.selectbox(
        "Let the model route and check",
        _HELPER_CALLS,
        format_func=_HELPER_CALLS.__getitem__,
        **kept("helper_calls"),
        help="Routing a question and checking its answer each cost a call. Local rules do whatever the model does not.",
    )
    if calls != "never":
        _model_box("Cheaper model for those calls", f"helper_model_{name}", models, placeholder="The same model")
    st.number_input("Requests per minute", 1, **kept("requests_per_minute"), placeholder="No limit")
    st.number_input("Model's window (tokens)", 1, **kept("context_window"), placeholder="Unknown")


def _model_box(label: str, key: str, models: list[str], *, placeholder: str) -> None:
    options = sorted({*models, *filter(None, [st.session_state[key]])})
    st.selectbox(label, options, index=None, accept_new_options=True, placeholder=placeholder, **kept(key))


def _outcome[T](
    key: str, about: object, ask: Callable[[], T], *, again: bool, first: bool = False
) -> T | RagcoreError | None:
    """Return what the server last said about these settings, asking it `again`, or `first` if it has not said."""
    asked_about, outcome = st.session_state.get(key, (None, None))
    if asked_about != about:
        outcome = None
    if again or (first and outcome is None):
        try:
            outcome = ask()
        except RagcoreError as error:
            outcome = error
        st.session_state[key] = (about, outcome)
    return outcome  # type: ignore[no-any-return]


def _starting_service(startup: Settings) -> str:
    if startup.provider != "openai":
        return startup.provider
    address = (startup.base_url or OPENAI_URL).rstrip("/").replace("127.0.0.1", "localhost")
    known = {service.usual_address: name for name, service in _SERVICES.items()} | {OPENAI_URL: "openai_cloud"}
    return known.get(address, "openai")
