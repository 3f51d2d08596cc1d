"""The `ragcore` command. Each command imports what it needs, so that `--help` is instant."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from ragcore.cli import common, documents, evals, lab, proxy, questions, replay, services, traffic, users
from ragcore.errors import RagcoreError

app = typer.Typer(
    help="Answer questions from your documents under a strict token budget.",
    no_args_is_help=True,
    add_completion=False,
    # Rich's tracebacks can print local variables, and so keys.
    pretty_exceptions_enable=False,
)
app.command()(documents.ingest)
app.command()(questions.ask)
app.command()(questions.chat)
app.command("app")(services.dashboard)
app.command()(services.serve)
app.command()(services.phoenix)
app.command("eval")(evals.evaluate)
app.command()(evals.grade)
app.command()(lab.sweep)
app.command()(lab.report)
app.command()(proxy.proxy)
app.command()(replay.replay)
app.add_typer(documents.documents, name="documents")
app.add_typer(documents.collections, name="collections")
app.add_typer(traffic.logs, name="traffic")
app.add_typer(users.app, name="users")


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        common.say(f"ragcore {version('ragcore')}")
        raise typer.Exit


@app.callback()
def _options(
    settings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML settings file, which wins over the environment.")
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    common.settings_file.set(settings)


def run() -> None:
    """Run the command line, showing a failure that the user can act on as a plain message."""
    for stream in (sys.stdout, sys.stderr, sys.stdin):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        app(prog_name="ragcore")
    except RagcoreError as error:
        common.complain(error)
        sys.exit(1)
