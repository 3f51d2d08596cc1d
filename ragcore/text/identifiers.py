"""Extraction of identifiers, which a model cannot reconstruct: codes, addresses, paths and source code symbols."""

import re

from ragcore.text.caching import cache_by_hash

_TOKEN = re.compile(r"(?:#|(?<!<)/)?\w++(?:[-.:/@+]++\w++)*+", re.ASCII)
# In JSON, the letter of an escape such as \n is not part of the token that follows it.
_JSON_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[nrt])")
# Dates, times, amounts and ordinals contain digits, but are not identifiers.
_QUANTITY = re.compile(r"\d{4}-\d\d-\d\d.*|\d+[.:][\d.:+]*[a-z]{0,2}|\d{1,4}(?:[-/]\d{1,2})*(?:-?[a-z]{1,6})?")
# snake_case, a/path, camelCase, file.txt and CAPITALS.
_IDENTIFIER_MARKER = re.compile(r"[\d@_/]|[a-z][A-Z]|\w\w\.[a-z]|[A-Z]{5}")
_IDENTIFIER_LENGTHS = range(4, 200)


@cache_by_hash(10_000)
def extract_identifiers(text: str) -> tuple[str, ...]:
    """Return the unique identifiers in `text`, in order of first occurrence."""
    tokens = dict.fromkeys(_TOKEN.findall(_JSON_ESCAPE.sub(" ", text)))
    return tuple(
        token
        for token in tokens
        if len(token) in _IDENTIFIER_LENGTHS and _IDENTIFIER_MARKER.search(token) and not _QUANTITY.fullmatch(token)
    )
