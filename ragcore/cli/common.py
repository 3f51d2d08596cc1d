"""What the commands share: settings, safe printing and progress."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ragcore.errors import DownloadError, InvalidInputError

if TYPE_CHECKING:
    from ragcore.knowledge.collection import Collection
    from ragcore.settings import Settings

CollectionOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The collection; by default your documents, or else the demo.")
]
PricesOfOption = Annotated[
    str | None, typer.Option(metavar="MODEL", help="Whose listed prices to use; by default your model's.")
]
InputPriceOption = Annotated[float | None, typer.Option(metavar="X", help="Dollars for a million input tokens.")]
CachedPriceOption = Annotated[float | None, typer.Option(metavar="X", help="The same for cached input tokens.")]

settings_file: ContextVar[Path | None] = ContextVar("settings_file", default=None)
# Escape sequences, and overrides of the text's direction, would let a document redraw the terminal.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def load_settings(**overrides: Any) -> Settings:
    """Return the settings: overrides that are not None, then the `--settings` file, then the environment."""
    from ragcore.settings import Settings

    given = {name: value for name, value in overrides.items() if value is not None}
    path = settings_file.get()
    return Settings.load(path, **given) if path else Settings(**given)


def check_priced(model: str | None) -> None:
    """Refuse a `--prices-of` that is not listed, since example prices would be taken for the model's."""
    from ragcore.models.pricing import get_listed_prices

    if model and get_listed_prices(model) is None:
        raise InvalidInputError(
            f'"{model}" has no listed price. Correct --prices-of, or give --input-price and the other prices instead.'
        )


def printable(text: str) -> str:
    """Remove the characters that a terminal would obey."""
    return _CONTROL.sub("", text)


def say(text: str = "", *, end: str = "\n") -> None:
    """Print text on stdout as it is, never as markup."""
    print(printable(text), end=end, flush=True)


def aside(text: str) -> None:
    """Print a remark on stdout, dimmed in a terminal."""
    typer.secho(printable(text), dim=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print rows in aligned columns, or nothing if there are none."""
    if not rows:
        return
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    say()
    for write, row in ((aside, header), *((say, row) for row in rows)):
        write("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())


def note(text: str) -> None:
    """Print text on stderr."""
    print(printable(text), file=sys.stderr, flush=True)


def complain(error: Exception) -> None:
    """Print an error's message on stderr."""
    note(f"Error: {error}")


def report_lost_traces(settings: Settings) -> None:
    """Wait briefly for the traces to go out, and say so if the collector refused them."""
    from ragcore import tracing

    tracing.flush()
    if problem := tracing.failure(settings):
        note(f"Note: {problem}")


def write_file(path: Path, data: bytes, mode: str = "wb") -> None:
    """Write a command's output, making its folder if need be."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(data)
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be written ({error.strerror}). Choose another file.") from None


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[..., None]]:
    """Yield a function of (done, total, detail) that draws a passing bar on stderr, if that is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task(printable(label), total=None)

        def report(done: float, total: float = 1, detail: str = label) -> None:
            bar.update(task, completed=done, total=total, description=printable(detail))

        yield report


def download_models(settings: Settings) -> None:
    """Fetch the models that a first run lacks, with progress."""
    from ragcore.models.downloads import list_missing_models

    for download in list_missing_models(settings):
        note(f"First run: downloading the {download.label.lower()} ({download.megabytes} MB).")
        try:
            with progress_bar(download.label) as report:
                download.fetch(report)
        except DownloadError as error:
            if not download.optional:
                raise
            note(f"{error} Going on without it.")


def prepare(settings: Settings, collection: Collection) -> None:
    """Fetch the models and index the collection, if either is still to do, with progress."""
    download_models(settings)
    if not collection.ready:
        note(f'Indexing the collection "{collection.name}".')
        with progress_bar("Indexing") as report:
            collection.prepare(report)
