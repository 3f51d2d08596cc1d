"""`ragcore traffic`: the logs that are stored."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from ragcore.cli.common import (
    load_settings,
    print_table,
    printable,
    say,
)
from ragcore.formatting import counted

if TYPE_CHECKING:
    from ragcore.settings import Settings
    from ragcore.store.traffic import Logs

logs = typer.Typer(help="List, export and delete recorded and imported traffic.", no_args_is_help=True)

_Log = Annotated[int, typer.Argument(metavar="ID", help="The log's id, from `ragcore traffic list`.")]


@logs.command("list")
def list_logs() -> None:
    """List what is stored."""
    rows = [
        (
            f"{log.id}: {log.title}",
            f"{log.requests:,}",
            f"{log.expired:,}",
            f"{log.bytes / 2**20:,.1f}",
            f"{datetime.fromtimestamp(log.updated):%Y-%m-%d %H:%M}",
        )
        for log in _logs(load_settings()).all()
    ]
    if rows:
        print_table(("Log", "Requests", "Let go", "MiB", "Changed"), rows)
    else:
        say("No traffic is stored. Record some with `ragcore proxy`, or upload a log on the Traffic page.")


@logs.command()
def export(log: _Log) -> None:
    """Print a stored log, in the form that `ragcore replay` reads."""
    from ragcore.traffic.logs.files import dump_log

    for line in dump_log(_logs(load_settings()), log):
        say(line, end="")


@logs.command()
def delete(log: _Log, yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False) -> None:
    """Delete a stored log."""
    store = _logs(load_settings())
    stored = store.get(log)
    what = f'"{stored.title}" and its {counted(stored.requests, "request")}'
    if not yes:
        typer.confirm(printable(f"Delete {what} for good?"), abort=True)
    store.delete(log)
    say(f"Deleted {what}.")


def _logs(settings: Settings) -> Logs:
    from ragcore.store.database import Database
    from ragcore.store.traffic import Logs

    return Logs(Database(settings.home))
