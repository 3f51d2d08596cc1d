"""Read an e-mail message."""

from codecs import BOM_UTF8
from email import message_from_bytes, policy
from email.message import EmailMessage
from typing import Any

from ragcore.errors import DocumentError
from ragcore.knowledge.readers import markup
from ragcore.knowledge.readers.blocks import Block, Reading
from ragcore.knowledge.readers.encoding import decode, tidy
from ragcore.knowledge.readers.limits import MAX_HEADER_CHARS
from ragcore.knowledge.readers.text import text_blocks

_HEADERS = ("From", "To", "Cc", "Date")


def read(data: bytes) -> Reading:
    """A message under its subject, with its sender and date. Attachments are named in a warning."""
    message: Any = message_from_bytes(data.removeprefix(BOM_UTF8).lstrip(), policy=_BoundedHeaders())
    if not any(name in message for name in ("Subject", *_HEADERS)):
        raise ValueError("no headers")
    subject = tidy(message.get("Subject", ""))
    headers = "; ".join(f"{name}: {message[name]}" for name in _HEADERS if message[name])
    blocks = [Block(kind="heading", text=subject, level=1), Block(kind="row", text=tidy(headers))]
    if body := message.get_body(("html", "plain")):
        text = _text(body)
        blocks += markup.walk(markup.parse(text)) if body.get_content_subtype() == "html" else text_blocks(text)
    sent = getattr(message["Date"], "datetime", None)
    names = [tidy(part.get_filename() or part.get_content_type()) for part in _attachments(message)]
    warning = f"Attachments were not read: {', '.join(names)}. Save them and add them as files."
    edition = f"{sent:%Y-%m-%d}" if sent else ""
    return Reading(blocks, title=subject, edition=edition, warnings=(warning,) if names else ())


class _BoundedHeaders(policy.EmailPolicy):
    """Refuses a huge header, which the standard parser would read in quadratic time."""

    def header_fetch_parse(self, name: str, value: str) -> Any:
        if len(value) > MAX_HEADER_CHARS:
            raise DocumentError(f"Its {name} header is over the limit of {MAX_HEADER_CHARS:,} characters. Shorten it.")
        return super().header_fetch_parse(name, value)


def _text(part: EmailMessage) -> str:
    payload = part.get_payload(decode=True)
    assert isinstance(payload, bytes)
    return str(part.get_content()) if part.get_content_charset("us-ascii") != "us-ascii" else decode(payload)


def _attachments(message: EmailMessage) -> list[EmailMessage]:
    """Every part but the body, its other forms, and the pictures set in it, which are mostly logos."""
    bodies = [message.get_body((form,)) for form in ("html", "plain")]
    parts = (part for part in message.walk() if not part.is_multipart() and part not in bodies)
    return [part for part in parts if part.is_attachment() or part.get_content_maintype() != "image"]
