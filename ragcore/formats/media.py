"""What pictures, sound, film and files cost in tokens, by the rules that each provider publishes."""

import base64
import io
import math
import mimetypes
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote_to_bytes

from ragcore.messages import Media, Other
from ragcore.text.caching import cache_by_hash

SEALED_NAME = re.compile("signature|encrypted|redacted", re.IGNORECASE)
_KIND = re.compile(r"image|screenshot|audio|video|file|document|inline_?data", re.IGNORECASE)
_DATA_URL = re.compile(r"data:([^;,]{0,100})([^,]{0,100}),")
_BASE64 = re.compile(r"(?=.*[a-z])(?=.*[A-Z])[\w+/=-]{400}", re.ASCII)
_TEXT_TYPE = re.compile(r"text/.*|.*[/+-](?:json|jsonl|ndjson|xml|yaml|toml|javascript|sql|sh)", re.IGNORECASE)
_DATA_FIELDS = ("data", "filedata", "base64")
_ADDRESS_FIELDS = ("url", "imageurl", "fileurl", "fileuri", "fileid", "id")

# For what is given by its address, or cannot be opened.
_UNSEEN_SIZE, _UNSEEN_TOKENS, _BYTES_PER_TOKEN, _AUDIO_BYTES_PER_TOKEN = (2048, 2048), 1000, 50, 500
# The first pattern that a model's name matches gives the tokens of a second of sound, and of a PDF's page.
_SECOND = (("gemini", 32), ("", 10))
_PAGE = ((r"gemini-[12]\.", 258), ("gemini", 560), ("claude", 2300), ("", 1000))
_VIDEO_SECOND = 300
# OpenAI's older models read tiles, as we assume of a model that we don't know. Their small ones read few patches.
_PATCH_MODELS = re.compile(r"gpt-(?:5\.[2-9]|[6-9])")
_SMALL_PATCH_MODELS = re.compile(r"(?:gpt-4\.1|gpt-5|o4)-(mini|nano)")
_WHOLE_BY_DEFAULT = re.compile(r"gpt-(?:5\.[5-9]|[6-9])")
_SMALL_CLAUDE = re.compile(r"claude-(?:3|\w+-4(?:-[0-6]\b|-\d{8}|$))")


def read_media(block: Mapping[str, Any], model: str) -> Media | Other | None:
    """Read a block that holds or points to media, wherever its format puts the data. A text file counts as text."""
    fields = dict(_fields(block))
    label = " ".join(map(str, (block.get("type", ""), *block)))
    data = next((text for name, text in fields.items() if not SEALED_NAME.search(name) and is_encoded(text)), "")
    if "text" in fields or not (data or _KIND.search(label)):
        return None
    data = data or next(filter(None, map(fields.get, _DATA_FIELDS)), "")
    address = next(filter(None, map(fields.get, _ADDRESS_FIELDS)), "")
    if not data and not address:
        if block.get("type") in ("image_url", "input_image", "input_audio"):
            raise ValueError(f"{block['type']} is empty")
        return None
    kind = _media_type(fields, data, address, label)
    if data and _TEXT_TYPE.fullmatch(kind):
        return Other(readable=_decoded(data).decode(errors="replace"), original=block)
    return Media(source=data or address, tokens=_tokens(data, kind, fields.get("detail", ""), model), original=block)


def is_encoded(text: str) -> bool:
    """Return whether a string is a file's data, and not words."""
    return bool(_DATA_URL.match(text) or _BASE64.match(text, 0, 400))


def encoded_tokens(data: str) -> int:
    """Estimate a file of which only the data is known."""
    return _tokens(data, url[1] if (url := _DATA_URL.match(data)) else "", "", "")


def _fields(block: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a block's strings, and then those one level down, under names that ignore case and underscores."""
    for holder in (block, *(value for value in block.values() if isinstance(value, Mapping))):
        for name, value in holder.items():
            if isinstance(value, str | bytes):
                text = base64.b64encode(value).decode() if isinstance(value, bytes) else value
                yield str(name).replace("_", "").lower(), text


def _media_type(fields: Mapping[str, str], data: str, address: str, label: str) -> str:
    url = _DATA_URL.match(data)
    declared = url[1] if url else fields.get("mimetype") or fields.get("mediatype")
    if declared and declared != "application/octet-stream":
        return declared.partition(";")[0]
    said = re.search("image|audio|video", label.replace("screenshot", "image"))
    return said[0] if said else mimetypes.guess_type(fields.get("filename") or address[:1000])[0] or ""


def _decoded(data: str) -> bytes:
    url = _DATA_URL.match(data)
    if url and not url[2].endswith(";base64"):
        return unquote_to_bytes(data[url.end() :])
    try:
        return base64.urlsafe_b64decode(data[url.end() if url else 0 :] + "==")
    except ValueError:  # it was never encoded
        return data.encode(errors="replace")


@cache_by_hash(1000)
def _tokens(data: str, kind: str, detail: str, model: str) -> int:
    content, model = _decoded(data), model.lower()
    if kind.startswith("image"):
        return _picture(*_size(content), detail, model)
    # Each library has errors of its own for a file that it cannot open.
    with suppress(Exception):
        if kind.startswith(("audio", "video")):
            from tinytag import TinyTag

            seconds = TinyTag.get(file_obj=io.BytesIO(content), tags=False).duration
            if seconds:
                return math.ceil(seconds * (_VIDEO_SECOND if kind.startswith("video") else _rate(_SECOND, model)))
        elif content.startswith(b"%PDF"):
            from pdfminer.pdfpage import PDFPage

            return max(1, sum(1 for _ in PDFPage.get_pages(io.BytesIO(content)))) * _rate(_PAGE, model)
    if content and kind.startswith("audio"):
        return len(content) // _AUDIO_BYTES_PER_TOKEN + 1
    return max(_UNSEEN_TOKENS, len(content) // _BYTES_PER_TOKEN)


def _rate(rates: tuple[tuple[str, int], ...], model: str) -> int:
    return next(rate for pattern, rate in rates if re.search(pattern, model))


def _size(content: bytes) -> tuple[int, int]:
    from PIL import Image

    try:
        return Image.open(io.BytesIO(content)).size
    except OSError, ValueError, Image.DecompressionBombError:
        return _UNSEEN_SIZE


def _picture(width: int, height: int, detail: str, model: str) -> int:
    def squares(side: int, scale: float = 1) -> int:
        return math.ceil(round(width * scale, 3) / side) * math.ceil(round(height * scale, 3) / side)

    if "claude" in model:
        return min(squares(28), 1568 if _SMALL_CLAUDE.search(model) else 4784)
    if re.search(r"gemini-[12]\.", model):
        return 258 * squares(768)
    if "gemini" in model:
        return 1120
    if small := _SMALL_PATCH_MODELS.search(model):
        return math.ceil(min(squares(32), 1536) * (1.62 if small[1] == "mini" else 2.46))
    if detail == "original" or (detail not in ("low", "high") and _WHOLE_BY_DEFAULT.search(model)):
        return math.ceil(min(squares(32), 10_000) * 1.2)
    if _PATCH_MODELS.search(model):
        return math.ceil(min(squares(32), 256 if detail == "low" else 2500) * 1.2)
    return (
        85 if detail == "low" else 85 + 170 * squares(512, min(1, 2048 / max(width, height), 768 / min(width, height)))
    )
