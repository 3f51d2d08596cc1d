"""Merging a document's own metadata with the metadata that its file was given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from textwrap import shorten

from ragcore.formatting import counted
from ragcore.knowledge.filters import values_of
from ragcore.store.documents import Document, Metadata

_MAX_LISTED_ITEMS = 5
_MAX_VALUE_CHARS = 80


@dataclass(frozen=True, kw_only=True)
class MetadataConflict:
    """A field whose given value differs from the value in a document's front matter or record."""

    source: str
    field: str
    own_value: str | list[str]
    given_value: str | list[str]
    # False if the document keeps `own_value`.
    is_overridden: bool


def find_conflicts(
    source: str, own_records: Iterable[Metadata], given_metadata: Metadata, overridable: Metadata | None
) -> list[MetadataConflict]:
    """Compare given metadata with a document's own. Field names are compared without regard to case.

    Args:
        source: The document's source.
        own_records: The document's own metadata, or each row's if it is a table.
        given_metadata: The metadata that its file was given.
        overridable: The own values that `given_metadata` may override, by field. None allows any.
    """
    conflicts = []
    own_fields = [item for record in own_records for item in record.items()] if given_metadata else []
    for field, given_value in given_metadata.items():
        own_values = sorted(
            {text for name, value in own_fields if name.casefold() == field.casefold() for text in values_of(value)}
        )
        if not own_values or set(own_values) == set(values_of(given_value)):
            continue
        own_value = own_values[0] if len(own_values) == 1 else own_values
        is_overridden = overridable is None or overridable.get(field) == own_value
        conflicts.append(
            MetadataConflict(
                source=source, field=field, own_value=own_value, given_value=given_value, is_overridden=is_overridden
            )
        )
    return conflicts


def merge_metadata(own_metadata: Metadata, given_metadata: Metadata, conflicts: Sequence[MetadataConflict]) -> Metadata:
    """Apply `given_metadata` to `own_metadata`, except for the fields of conflicts that are not overridden."""
    kept_fields = {conflict.field for conflict in conflicts if not conflict.is_overridden}
    return {**own_metadata, **{field: value for field, value in given_metadata.items() if field not in kept_fields}}


def list_overrides(document: Document) -> list[MetadataConflict]:
    """Return the own values of a stored document that given metadata overrides."""
    return [
        MetadataConflict(
            source=document.source,
            field=field,
            own_value=own_value,
            given_value=document.metadata[field],
            is_overridden=True,
        )
        for field, own_value in (document.overridden_metadata or {}).items()
    ]


def describe_overrides(document: Document) -> str:
    """Return a sentence that names a stored document's overridden values."""
    own_fields = [_format_field(field, value) for field, value in (document.overridden_metadata or {}).items()]
    return f"Given metadata overrides its own {format_list(own_fields)}."


def describe_conflicts(conflicts: Iterable[MetadataConflict]) -> list[str]:
    """Return one sentence for each given field and outcome, with the own values and the documents."""
    groups: dict[tuple[str, bool], list[MetadataConflict]] = {}
    for conflict in conflicts:
        given_text = _format_field(conflict.field, conflict.given_value)
        groups.setdefault((given_text, conflict.is_overridden), []).append(conflict)
    sentences = []
    for (given_text, is_overridden), group in groups.items():
        own_text = format_list(list(dict.fromkeys(_format_field(item.field, item.own_value) for item in group)))
        documents = f"{counted(len(group), 'document')}: {format_list([item.source for item in group])}"
        verb = "overrides" if is_overridden else "does not override"
        sentences.append(f"{given_text} {verb} {own_text} in {documents}.")
    return sentences


def format_list(items: Sequence[str]) -> str:
    """Join the first few items with commas, and count the rest."""
    text = ", ".join(items[:_MAX_LISTED_ITEMS])
    if len(items) > _MAX_LISTED_ITEMS:
        return f"{text} and {len(items) - _MAX_LISTED_ITEMS:,} more"
    return text


def _format_field(field: str, value: str | list[str]) -> str:
    return f"{field}={shorten(' / '.join(values_of(value)), _MAX_VALUE_CHARS, placeholder='…')}"
