"""`ragcore users`: list, export and erase what is stored about people."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ragcore.cli import common
from ragcore.errors import InvalidInputError

if TYPE_CHECKING:
    from ragcore.store.database import Database

app = typer.Typer(help="List, export or erase what is stored about users.", no_args_is_help=True)
UserArgument = Annotated[str, typer.Argument(metavar="USER", help="The user's name, as `users list` shows it.")]


@app.command("list")
def list_users() -> None:
    """List everyone who has a conversation or a fact."""
    from ragcore.store.users import holdings, users

    database = _database()
    lines = [f"{user}: {holdings(database, user).describe()}" for user in users(database)]
    common.say("\n".join(lines) or "Nothing is stored about anyone.")


@app.command()
def export(
    user: UserArgument,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write to a file instead of printing.")] = None,
) -> None:
    """Print a user's facts and conversations as JSON."""
    from ragcore.store.users import export_user

    data = export_user(_holding(user), user)
    if out:
        common.write_file(out, data)
        common.note(f"Wrote {out}.")
    else:
        typer.echo(data)


@app.command()
def erase(user: UserArgument, yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False) -> None:
    """Delete a user's facts, conversations, saved cases and traces for good."""
    from ragcore.agent.assistant import Assistant
    from ragcore.store.users import holdings

    database = _holding(user)
    if not yes:
        typer.confirm(
            common.printable(f'Erase {holdings(database, user).describe()} of "{user}" for good?'), abort=True
        )
    erased = Assistant(common.load_settings()).erase_user(user)
    common.say(f'Erased {erased.describe()} of "{user}". {erased.remaining}'.strip())


@app.command()
def scrub() -> None:
    """Clear the store's files of deleted text, after a deletion said that it could not."""
    _database().scrub()
    common.say("No deleted text is left in the store's files.")


def _database() -> Database:
    from ragcore.knowledge.library import Library

    return Library(common.load_settings()).database


def _holding(user: str) -> Database:
    """Return the store, which must hold something about the user, so that a mistyped name is noticed."""
    from ragcore.store.users import users
    from ragcore.tracing.phoenix_database import has_traces

    database = _database()
    if user not in users(database) and not has_traces(database.path.parent, user):
        raise InvalidInputError(f'Nothing is stored about "{user}". `ragcore users list` shows who is known.')
    return database
