"""`ragcore proxy`."""

import logging
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

import typer

from ragcore.budget.limits import MAX_TOKENS
from ragcore.cli.common import download_models, load_settings, note
from ragcore.errors import InvalidInputError

if TYPE_CHECKING:
    from ragcore.settings import ProxySettings, Settings
    from ragcore.store.traffic import Logs


def proxy(
    upstream: Annotated[str, typer.Option(metavar="URL", help="The base URL that the app uses now.")],
    port: Annotated[int, typer.Option(metavar="N", min=1, max=65535, help="The port to listen on.")] = 8787,
    budget: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=MAX_TOKENS, help="Without it, requests are only recorded.")
    ] = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any address but loopback needs RAGCORE_API_TOKEN.")
    ] = "127.0.0.1",
    keep: Annotated[
        int, typer.Option(metavar="N", min=0, help="Keep the newest N requests; 0 records nothing.")
    ] = 10_000,
    recall: Annotated[
        bool | None, typer.Option(help="Bring back old messages that bear on a person's question. On by default.")
    ] = None,
    stable: Annotated[
        bool | None, typer.Option(help="Trim in rare, large steps, to keep prompt caches working. On by default.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Let --keep delete recorded requests without asking.")] = False,
) -> None:
    """Record an app's requests to OpenAI, Anthropic or Gemini, and hold them to a budget."""
    from ragcore import serving
    from ragcore.network import is_loopback
    from ragcore.store.database import Database
    from ragcore.store.traffic import Logs
    from ragcore.traffic.proxy.app import Proxy
    from ragcore.traffic.proxy.recording import KEEP_BYTES, Recorder
    from ragcore.traffic.proxy.routes import base_url

    settings, upstream = load_settings(), base_url(upstream)
    if is_loopback(upstream) and urlsplit(upstream).port == port:
        raise InvalidInputError("--upstream is the proxy's own address. Give the provider's, or choose another --port.")
    token = os.environ.get("RAGCORE_API_TOKEN", "").strip() or None
    given: dict[str, Any] = {"budget": budget, "recall": recall, "stable": stable}
    chosen = replace(
        settings.proxy,
        tokenizer=settings.proxy.tokenizer or settings.tokenizer,
        **{name: value for name, value in given.items() if value is not None},
    )
    logs = Logs(Database(settings.home))
    if keep and not yes:
        _ask_before_deleting(logs, upstream, keep)
    with serving.listen(host, port, token=token) as socket:
        if chosen.budget:
            _get_models(settings, chosen)
        address = serving.address(host, port)
        note(f"Set the app's base URL to {address}/v1 for OpenAI's SDK, or {address} for the others. Stop with Ctrl-C.")
        note(f"Requests go to {upstream}, {f'within {chosen.budget:,} tokens' if chosen.budget else 'unchanged'}.")
        kept = (
            f"The newest {keep:,}, up to {KEEP_BYTES // 2**20} MiB, are kept in {settings.home} for the Traffic page."
        )
        note(kept if keep else "Nothing is recorded.")
        logging.basicConfig(format="%(asctime)s %(message)s")
        logging.getLogger("ragcore.proxy").setLevel(logging.INFO)
        recorder = Recorder(logs, upstream, keep=keep) if keep else None
        serving.create_server(Proxy(upstream, chosen, recorder=recorder, token=token)).run([socket])


def _ask_before_deleting(logs: Logs, upstream: str, keep: int) -> None:
    from ragcore.errors import StoreError

    try:
        held = sum(log.requests for log in logs.all() if log.kind == "proxy" and log.name == upstream)
    except StoreError as error:  # requests are served even if none can be recorded
        return note(str(error))
    if held > keep:
        question = (
            f"The recording holds {held:,} requests. Delete the oldest {held - keep:,} for good, to keep {keep:,}?"
        )
        typer.confirm(question, abort=True, err=True)
    return None


def _get_models(settings: Settings, chosen: ProxySettings) -> None:
    """Load what fitting needs now, so that a failure stops the command and no request waits."""
    from ragcore.models.counters import load_counter

    load_counter(chosen.tokenizer or "auto")
    if chosen.recall:
        from ragcore.recall import compute_match_scores

        download_models(settings.replace(embedder="minilm", rerank=False))
        compute_match_scores("Ready?", ["Ready."])
