"""Choose a file's reader by its name."""

from dataclasses import replace
from importlib import import_module
from pathlib import PurePath
from typing import Any

from ragcore.errors import DocumentError
from ragcore.formatting import counted
from ragcore.knowledge.readers import source
from ragcore.knowledge.readers.blocks import Block, Contents, Fields, Reading
from ragcore.knowledge.readers.fields import Record
from ragcore.knowledge.readers.limits import refusing

# Functions of this package from bytes to a `Reading`. They load on first use, as their libraries are slow to.
_READERS = {
    ".md": "markdown.read",
    ".markdown": "markdown.read",
    ".mdx": "markdown.read_mdx",
    ".rst": "restructured.read",
    ".txt": "text.read",
    ".pdf": "pdf.read",
    ".docx": "word.read",
    ".html": "webpage.read",
    ".htm": "webpage.read",
    ".pptx": "slides.read",
    ".xlsx": "sheets.read",
    ".xlsm": "sheets.read",
    ".csv": "delimited.read",
    ".tsv": "delimited.read",
    ".json": "records.read_json",
    ".jsonl": "records.read_json_lines",
    ".ndjson": "records.read_json_lines",
    ".yaml": "records.read_yaml",
    ".yml": "records.read_yaml",
    ".eml": "mail.read",
}
# The same from bytes to `Records`, for the formats whose records may be articles.
_RECORD_READERS = {
    **dict.fromkeys((".csv", ".tsv"), "delimited.records"),
    ".json": "records.json_records",
    **dict.fromkeys((".jsonl", ".ndjson"), "records.json_lines_records"),
    **dict.fromkeys((".yaml", ".yml"), "records.yaml_records"),
}
_SAVE_AS = {
    **dict.fromkeys((".doc", ".odt", ".rtf", ".pages"), ".docx"),
    **dict.fromkeys((".xls", ".ods", ".numbers"), ".xlsx"),
    **dict.fromkeys((".ppt", ".odp"), ".pptx"),
    ".msg": ".eml",
}
SUFFIXES = frozenset(_READERS)


def read(name: str, data: bytes) -> list[Block]:
    """The blocks of a file, in reading order."""
    return [block for reading in read_file(name, data).documents.values() for block in reading.blocks]


def read_file(name: str, data: bytes, fields: Fields | None = None) -> Contents:
    """Read a file; a `DocumentError` says why it cannot be read, and what to do."""
    check_supported(name)
    with refusing(data):
        contents = _articles(name, data, fields or Fields()) or _whole(name, data)
    blocks = [block for reading in contents.documents.values() for block in reading.blocks]
    if not blocks:
        reasons = contents.warnings or ["If its words are in a scan or a picture, run OCR on it first."]
        raise DocumentError(" ".join(["The file is empty of text.", *reasons]))
    if damaged := sum(block.text.count("\ufffd") for block in blocks):
        warning = f"{counted(damaged, 'character')} could not be decoded. Save the file again as UTF-8."
        return replace(contents, warnings=(*contents.warnings, warning))
    return contents


def read_records(name: str, data: bytes) -> list[Record]:
    """The records of a JSON, YAML or CSV file, whether or not they are articles; none for any other file."""
    with refusing(data):
        return list(_call(_RECORD_READERS[_suffix(name)], data).records) if may_hold_records(name) else []


def may_hold_records(name: str) -> bool:
    """Whether a file is of a kind whose records can be read as articles."""
    return _suffix(name) in _RECORD_READERS


def may_have_metadata(name: str) -> bool:
    """Whether a file is of a kind that has metadata of its own, in records or in front matter."""
    return may_hold_records(name) or _READERS.get(_suffix(name), "").startswith("markdown.")


def _articles(name: str, data: bytes, fields: Fields) -> Contents | None:
    if not may_hold_records(name) or fields.text == ():
        return None
    found = _call(_RECORD_READERS[_suffix(name)], data)
    contents: Contents | None = _call("articles.read", found.records, fields) if found.records else None
    return contents and replace(contents, warnings=found.warnings + contents.warnings)


def _whole(name: str, data: bytes) -> Contents:
    language = source.language_of(name)
    reading: Reading = source.read(data, language) if language else _call(_READERS[_suffix(name)], data)
    blocks = [block for block in reading.blocks if block.text.strip()]
    # Code is known by the name of its file.
    title = reading.title or (PurePath(name).name if reading.is_code else "")
    rows, lines = (sum(block.kind == kind for block in blocks) for kind in ("row", "paragraph"))
    table = f"a table of {counted(rows, 'row')}" + f" and {counted(lines, 'line')} of text" * bool(lines)
    kind = "code" if reading.is_code else table if 2 * rows >= len(blocks) else "text"
    return Contents(
        documents={"": replace(reading, blocks=blocks, title=title)},
        read_as=", ".join(filter(None, [kind, reading.remark])),
        warnings=reading.warnings,
    )


def _call(reader: str, *arguments: Any) -> Any:
    module, function = reader.split(".")
    return getattr(import_module(f"{__package__}.{module}"), function)(*arguments)


def _suffix(name: str) -> str:
    return PurePath(name).suffix.lower()


def check_supported(name: str) -> None:
    """Refuse a file of a kind that has no reader."""
    suffix = _suffix(name)
    if suffix in _SAVE_AS:
        raise DocumentError(f"{suffix} files are not supported. Open the file and save it as {_SAVE_AS[suffix]}.")
    if suffix not in _READERS and not source.language_of(name):
        kind = f"{suffix} files" if suffix else "Files without an extension"
        raise DocumentError(f"{kind} are not supported. Save the file as .pdf, .docx, .md, .txt or .csv.")
