"""`ragcore app`, `serve` and `phoenix`, which run until they are interrupted."""

import os
import runpy
import sys
import tomllib
from pathlib import Path
from typing import Annotated

import typer

from ragcore.cli.common import CollectionOption, load_settings, note, prepare, settings_file

_PORT = typer.Option(metavar="N", min=1, max=65535, help="The port to listen on.")


def dashboard(port: Annotated[int | None, _PORT] = None) -> None:
    """Open the dashboard."""
    from ragcore.settings import BUNDLE

    load_settings()  # a bad setting is easier to read here than in the page
    if path := settings_file.get():
        _hand_over(path)
    # Streamlit reads the theme from beside the script; flags keep the server private whatever else it reads.
    flags = ["--server.address=127.0.0.1", "--browser.gatherUsageStats=false"]
    sys.argv = ["streamlit", "run", str(BUNDLE / "app.py"), *flags, *([f"--server.port={port}"] if port else [])]
    runpy.run_module("streamlit", run_name="__main__")


def serve(
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any address but loopback needs RAGCORE_API_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, _PORT] = 8000,
    collection: CollectionOption = None,
) -> None:
    """Serve the HTTP API."""
    from ragcore import api, serving
    from ragcore.agent.assistant import Assistant

    token = os.environ.get("RAGCORE_API_TOKEN", "").strip() or None
    assistant = Assistant(load_settings(collection=collection))
    with serving.listen(host, port, token=token) as socket:
        prepare(assistant.settings, assistant.library.collection())
        address = serving.address(host, port)
        note(f"Serving {address}/api/chat, described at {address}/docs. Stop with Ctrl-C.")
        serving.create_server(api.create_app(assistant, token=token, host=host)).run([socket])


def phoenix(port: Annotated[int, _PORT] = 6006) -> None:
    """Run a local Phoenix, which collects and shows traces."""
    from ragcore.tracing import phoenix_server

    settings = load_settings()
    note(f"Starting Phoenix at http://localhost:{port}. Stop with Ctrl-C.")
    phoenix_server.run(settings, port)


def _hand_over(path: Path) -> None:
    """Give the page a settings file, clearing the variables that would outrank it there."""
    from ragcore.settings import Settings

    os.environ["RAGCORE_SETTINGS"] = str(path.absolute())
    for name in tomllib.loads(path.read_text("utf-8-sig")).keys() & Settings.model_fields.keys():
        aliases = getattr(Settings.model_fields[name].validation_alias, "choices", [])
        for variable in (f"RAGCORE_{name.upper()}", *aliases):
            os.environ.pop(variable, None)
