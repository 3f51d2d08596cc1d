"""One request that prompts a model, and what became of it. It holds no header, and so no key."""

import json
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass, field

from ragcore.budget.request import Size
from ragcore.errors import InvalidInputError
from ragcore.formats.base import MALFORMED, Format, Stream
from ragcore.messages import Json

MAX_REQUEST_BYTES = 32 * 2**20
MAX_REPLY_BYTES = 8 * 2**20


class Refusal(Exception):
    """An answer of the proxy's own."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


@dataclass(frozen=True, kw_only=True)
class Trimming:
    """What a budget did to a request."""

    # By our count, as it came and as it was sent on.
    tokens: int
    sent_size: Size
    margin: int
    messages: int
    dropped: int = 0
    cut: int = 0
    recalled: int = 0
    # Whether the bill will be for the very text that we counted, and so can teach us the margin.
    is_all_text: bool = False


@dataclass(kw_only=True, eq=False)
class Exchange:
    """A request as the app sent it, and the reply as it arrives."""

    format: Format
    body: bytes
    # The body's Content-Encoding.
    encoding: str = ""
    model: str = ""
    budget: int | None = None
    time: float = field(default_factory=time.time)
    trimming: Trimming | None = None
    # None until there is an answer.
    status: int | None = None
    # Whether the whole reply has arrived.
    whole: bool = False
    reply_bytes: int = 0
    _stream: Stream | None = None
    _unread: bytearray = field(default_factory=bytearray)

    def request(self) -> Json:
        """Return the body's JSON, or raise InvalidInputError."""
        body = self.body
        try:
            if self.encoding not in ("", "identity"):
                # 47 takes gzip or deflate.
                body = zlib.decompressobj(47).decompress(body, MAX_REQUEST_BYTES)
            fields = json.loads(body)
        except ValueError, RecursionError, zlib.error:
            raise InvalidInputError(
                f"The body is not JSON of at most {MAX_REQUEST_BYTES:,} bytes, plain or in gzip."
            ) from None
        if not isinstance(fields, dict):
            raise InvalidInputError("The body is not a JSON object.")
        return fields

    def answered(self, status: int, content_type: str) -> None:
        """Note the start of the reply."""
        self.status = status
        self._stream = self.format.stream() if "text/event-stream" in content_type else None

    def hear(self, chunk: bytes) -> None:
        """Take in a piece of the reply. An error is not kept, since it may quote the key."""
        self.reply_bytes += len(chunk)
        if self.status != 200 or self.reply_bytes > MAX_REPLY_BYTES:
            return
        self._unread += chunk
        if self._stream and b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                with suppress(*MALFORMED):  # a blank line, a comment or [DONE]
                    self._stream.add(json.loads(line.removeprefix(b"data:")))

    @property
    def has_usage(self) -> bool:
        """Whether a stream has said how it ended and what it cost, though it may not have closed."""
        return self._stream is not None and self._stream.is_finished

    @property
    def is_broken(self) -> bool:
        """Whether a reply began and never said that it had ended."""
        if self.status != 200 or not self._stream or self.reply_bytes > MAX_REPLY_BYTES:
            return self.status == 200 and not self.whole
        return not self.format.read_response(self.response() or {}).finish_reason

    def response(self) -> Json | None:
        """Return as much of the reply as can be read, in the shape of an unstreamed one."""
        with suppress(*MALFORMED):
            if self.status != 200:
                return None
            if self._stream:
                return self._stream.response()
            if isinstance(response := json.loads(self._unread), dict):
                return response
            # Without `alt=sse`, Gemini streams one JSON array.
            stream = self.format.stream()
            for event in response:
                stream.add(event)
            return stream.response()
        return None
