"""`ragcore ingest`, `ragcore documents` and `ragcore collections`."""

import os
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ragcore.cli.common import CollectionOption, aside, download_models, load_settings, note, progress_bar, say
from ragcore.errors import InvalidInputError
from ragcore.formatting import counted

if TYPE_CHECKING:
    from ragcore.knowledge.collection import Collection
    from ragcore.knowledge.indexing.ingest import Ingested
    from ragcore.knowledge.library import Library

documents = typer.Typer(help="List, show, replace and delete a collection's documents.", no_args_is_help=True)
collections = typer.Typer(help="List, show and delete collections.", no_args_is_help=True)


def ingest(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH...", help="Files and folders.", readable=False)
    ] = None,
    collection: Annotated[
        str | None, typer.Option(metavar="NAME", help="The collection to add to, which is created if need be.")
    ] = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="First embed the collection again, with the selected embedder.")
    ] = False,
    sync: Annotated[
        bool, typer.Option("--sync", help="Also remove the documents whose files have left these folders.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail if any file is refused or read only in part.")] = False,
    metadata: Annotated[
        list[str] | None,
        typer.Option("--metadata", metavar="FIELD=VALUE", help="Metadata for every document. Can be repeated."),
    ] = None,
    title_field: Annotated[
        str | None, typer.Option(metavar="FIELD", help="The field of JSON, YAML or CSV records that is their title.")
    ] = None,
    text_field: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="The field that is their text. Can be repeated.")
    ] = None,
    as_table: Annotated[bool, typer.Option("--as-table", help="Read records as rows, never as articles.")] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask before removing articles that have left their file.")
    ] = False,
) -> None:
    """Add files and folders to your documents, replacing those that changed."""
    from ragcore.knowledge.filters import parse_metadata
    from ragcore.knowledge.library import DEFAULT, DEMO, Library
    from ragcore.knowledge.readers.blocks import Fields

    if as_table and (title_field or text_field):
        raise InvalidInputError("A table has no title or text field. Leave out --as-table, or the fields.")
    given = parse_metadata(metadata) if metadata else None
    text = () if as_table else tuple(text_field) if text_field else None
    fields = None if title_field is None and text is None else Fields(title=title_field, text=text)
    paths = paths or []
    if not paths and not rebuild:
        raise InvalidInputError("Name the files or folders to add, as in `ragcore ingest handbook/`.")
    if absent := [str(path) for path in paths if not os.path.lexists(os.path.expanduser(path))]:  # noqa: PTH111
        raise InvalidInputError(f"There is no file or folder {', '.join(absent)}. Nothing was added; check the path.")
    settings = load_settings(collection=collection)
    if paths and collection == DEMO:
        raise InvalidInputError("The demo handbook is kept apart from your documents. Choose another --collection.")
    download_models(settings.replace(rerank=False, memory=False, few_shot_k=0))
    library = Library(settings)
    own = settings.collection if settings.collection not in (None, DEMO) else None
    target = library.create(own or DEFAULT) if paths else library.collection()

    _confirm_removals(target.preview_ingest(paths, fields=fields), yes=yes)

    counts: Counter[str] = Counter()
    flawed = 0
    with progress_bar("Ingesting") as report:
        if rebuild:
            target.rebuild(report)
            counts["rebuilt"] = len(target.documents())
        for result in target.ingest(paths, report, sync=sync, metadata=given, fields=fields):
            counts[result.status] += 1
            flawed += bool(result.reason or result.warnings)
            _print_result(result)
    if paths and counts.keys() <= {"refused", "rebuilt"}:
        cause = "every file was refused, for the reasons given" if counts["refused"] else "no files were found"
        raise InvalidInputError(f"Nothing was added: {cause}.")
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    say(f'{tally}. The collection "{target.name}" now has {counted(target.size, "chunk")}.')
    if missing := target.missing(paths):
        say(f"No longer in the folder, but still searched: {', '.join(missing)}. Add --sync to remove them.")
    _print_notices(target)
    if strict and flawed:
        raise InvalidInputError(f"--strict: {counted(flawed, 'file')} refused or read only in part, as listed above.")


@documents.command("list")
def list_documents(
    collection: CollectionOption = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="FILTER", help="Only those that match FIELD=VALUE, or a JSON filter.")
    ] = None,
) -> None:
    """List the documents, with their metadata and anything in them that was not read."""
    from ragcore.knowledge.filters import parse

    _print_documents(_library(collection).collection().filtered(parse(where or [])))


@documents.command("show")
def show_document(source: str, collection: CollectionOption = None) -> None:
    """Print a document as it is stored, chunk by chunk."""
    for chunk in _library(collection).collection().document(source):
        aside(" > ".join(chunk.headings) + (f" (page {chunk.page})" if chunk.page else ""))
        say(f"{chunk.text}\n")


@documents.command("replace")
def replace_document(
    source: str,
    path: Annotated[Path, typer.Argument(metavar="FILE", exists=True, dir_okay=False)],
    collection: CollectionOption = None,
) -> None:
    """Replace one document with a file's contents. For an article, such as help.json#17, its siblings stay."""
    target = _library(collection).collection()
    source = target.document(source)[0].source
    file = next(document.file for document in target.documents() if document.source == source)
    if path.suffix.lower() != Path(file).suffix.lower():
        raise InvalidInputError(f"{path} is not in the format of {file}. Give a {Path(file).suffix} file.")
    result = target.add(source, path.read_bytes())
    if result.reason:
        raise InvalidInputError(f"{path} was refused, and {source} is unchanged. {result.reason}")
    _print_result(result)


@documents.command("restore-metadata")
def restore_metadata(source: str, collection: CollectionOption = None) -> None:
    """Undo --metadata wherever it overrides the values in a file's front matter or records."""
    restored_sources = _library(collection).collection().restore_metadata(source)
    say(f"Restored the own metadata of {counted(len(restored_sources), 'document')} in {source}.")


@documents.command("delete")
def delete_documents(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...")], collection: CollectionOption = None
) -> None:
    """Remove documents from the collection. Their files are not touched."""
    target = _library(collection).collection()
    # A mistyped name stops the command before anything has gone.
    file_by_source = {document.source: document.file for document in target.documents()}
    files = set(file_by_source.values())
    checked_sources = [source if source in files else target.document(source)[0].source for source in sources]
    for source in dict.fromkeys(checked_sources):
        if source not in files and file_by_source[source] in checked_sources:
            continue  # the article is deleted with its file
        target.delete(source)
        say(f'Deleted {source} from "{target.name}".')


@collections.command("list")
def list_collections() -> None:
    """List the collections, marking the one that questions go to."""
    library = _library(None)
    current = library.collection().name
    for collection in map(library.collection, library.names()):
        say(f"{'*' if collection.name == current else ' '} {collection.name}: {_size(collection)}")


@collections.command("show")
def show_collection(name: str) -> None:
    """Print a collection's settings and documents."""
    from ragcore.knowledge.search.survey import survey
    from ragcore.text.languages import LANGUAGE_NAMES

    collection = _library(name).collection()
    profile = collection.profile()
    fields = {
        "Covers": profile.description,
        "Language": collection.size and LANGUAGE_NAMES[survey(collection).language],
        "Embedder": collection.embedded_with,
        "Rules": profile.rules,
        "Contact": profile.contact,
        "Examples": len(profile.examples),
    }
    say("".join(f"{label}: {value}\n" for label, value in fields.items() if value), end="")
    _print_documents(collection)


@collections.command("delete")
def delete_collection(
    name: str, yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False
) -> None:
    """Delete a collection with its documents, rules and cases. The demo returns to how it was shipped."""
    library = _library(name)
    what = f'"{name}" ({_size(library.collection(name))}) with its rules and cases'
    if not yes:
        note(f"Delete {what}? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InvalidInputError("Nothing was deleted. Answer y, or add --yes.")
    library.delete(name)
    say(f"Deleted {what}.")


def _library(collection: str | None) -> Library:
    from ragcore.knowledge.library import Library

    return Library(load_settings(collection=collection))


def _size(collection: Collection) -> str:
    if not collection.size and not collection.ready:
        return "indexed at its first question"
    return f"{counted(len(collection.documents()), 'document')} in {counted(collection.size, 'chunk')}"


def _confirm_removals(previews: list[Ingested], *, yes: bool) -> None:
    """Name every article that an ingest is about to remove and, in a terminal, ask first."""
    sources = [source for preview in previews for source in preview.removed_articles]
    if not sources:
        return
    note(f"This ingest removes {counted(len(sources), 'article')} that the new files lack: {', '.join(sources)}.")
    if not yes and sys.stdin.isatty():
        note("Continue? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InvalidInputError("Nothing was changed. Answer y, or add --yes.")


def _print_result(result: Ingested) -> None:
    say(f"{result.status:<10}{result.source}: {result.detail}")
    for warning in result.warnings:
        say(f"{'warning':<10}{result.source}: {warning}")
    for text in result.notes:
        say(f"{'note':<10}{result.source}: {text}")
    if result.has_overrides:
        command = f"ragcore documents restore-metadata {shlex.quote(result.source)}"
        say(f"{'note':<10}To undo the override, run `{command}` on this collection.")


def _print_documents(collection: Collection) -> None:
    from ragcore.knowledge.filters import values_of
    from ragcore.knowledge.indexing.metadata import describe_overrides

    warned = set()
    for document in collection.documents():
        say(f"{document.source}: {counted(document.chunks, 'chunk')}{' (older reader)' * document.outdated}")
        if document.metadata:
            aside("  " + "; ".join(f"{name}={', '.join(values_of(own))}" for name, own in document.metadata.items()))
        if document.overridden_metadata:
            say(f"  {describe_overrides(document)}")
        for warning in () if document.file in warned else document.warnings:
            say(f"  warning: {warning}")
        warned.add(document.file)
    say(f'The collection "{collection.name}"{", as filtered" * bool(collection.where)}: {_size(collection)}.')
    _print_notices(collection)


def _print_notices(collection: Collection) -> None:
    from ragcore.knowledge.search.survey import survey

    if outdated := sum(document.outdated for document in collection.documents()):
        say(f"{counted(outdated, 'document')} stored by an older reader. Ingest the files again to read them better.")
    if collection.awaits_rebuild:
        say(f"It keeps its embedder, {collection.embedded_with}, until you run `ragcore ingest --rebuild`.")
    if collection.size and (warning := survey(collection).warning):
        say(warning)
