"""Matching the records of a new file to stored articles: the one that it replaces, and those that it removes."""

from collections.abc import Sequence
from dataclasses import replace

from ragcore.errors import DocumentError
from ragcore.knowledge.indexing.files import source_name
from ragcore.knowledge.readers import formats
from ragcore.knowledge.readers.blocks import Contents, Fields, Reading
from ragcore.store.documents import Document


def build_source(file: str, key: str) -> str:
    """Return the source of a file's record. An empty `key` stands for the whole file."""
    return f"{file}#{source_name(key)}" if key else file


def find_removed_articles(file: str, stored: Sequence[Document], contents: Contents) -> tuple[str, ...]:
    """Return the sources of a file's stored articles that its new `contents` lack."""
    new_sources = {build_source(file, key) for key in (*contents.documents, contents.single_record_key)}
    return tuple(document.source for document in stored if document.is_article and document.source not in new_sources)


def read_replacement(article: Document, data: bytes, fields: Fields | None, stored: Sequence[Document]) -> Reading:
    """Read the new version of one article. Metadata fields that it omits keep their stored own values.

    Args:
        article: The stored article.
        data: A file in the format of `article.file`, with one record or with many that include this article's.
        fields: The fields that were chosen for `article.file`, if any.
        stored: All the stored articles in `article.file`.

    Raises:
        DocumentError: `data` cannot be read, or has no record for this article.
    """
    contents = formats.read_file(article.file, data, fields)
    if contents.fields is None:
        # One short record is not detected as an article, although its file was.
        contents = formats.read_file(article.file, data, _infer_fields(article, data, stored))
    readings = {build_source(article.file, key): reading for key, reading in contents.documents.items()}
    reading = readings.get(article.source)
    if contents.fields and article.file in readings:
        record_source = build_source(article.file, contents.single_record_key)
        if record_source != article.source and any(sibling.source == record_source for sibling in stored):
            raise DocumentError(f'Its record is "{record_source}", not "{article.source}". Replace that article.')
        reading = readings[article.file]
    if reading is None:
        raise DocumentError(
            f'It has no record for "{article.source}". '
            "Give a file with only that article's record, or one in which the record has the same id or title."
        )
    return replace(reading, metadata={**article.own_metadata, **reading.metadata})


def _infer_fields(article: Document, data: bytes, stored: Sequence[Document]) -> Fields:
    """Infer the fields from the stored articles, whose metadata holds every field except the text."""
    names = dict.fromkeys(name for record in formats.read_records(article.file, data) for name in record if name)
    title = next((name for name in names if article.own_metadata.get(name) == article.title), None)
    metadata_fields = {name for document in stored for name in document.metadata}
    return Fields(title=title, text=tuple(name for name in names if name not in metadata_fields))
