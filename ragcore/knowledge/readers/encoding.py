"""Turn bytes into text, and text into one clean line."""

import re
import unicodedata

import chardet

from ragcore.errors import DocumentError

_CONTROLS = re.compile("[\x00-\x08\x0e-\x1f\x7f]")
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f\u00ad\u200b\u2060\ufeff\ud800-\udfff]")


def decode(data: bytes) -> str:
    """The text in `data`, with plain newlines and no byte-order mark; binary data is refused."""
    # The older code pages only take short Western files away from Windows-1252.
    found = chardet.detect(
        data, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True, max_bytes=len(data) + 1
    )
    # chardet names no encoding for text that opens like a binary format, as "BMW" does.
    text = data.decode(found["encoding"] or "utf-8", errors="replace").rstrip("\x00\x1a")
    text, controls = _CONTROLS.subn("", text)
    if controls > max(2, len(text) // 20):
        raise DocumentError(
            "The file holds binary data, not text. Give it its real extension, or save it as UTF-8 text."
        )
    return re.sub("\r\r\n|\r\n?", "\n", text).lstrip("\ufeff")


def tidy(text: str) -> str:
    """`text` on one line, with single spaces, composed accents and no invisible characters."""
    return unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub("", text).split()))
