"""A line of a log, in the one form that the proxy records, the readers give, the store keeps and an export prints.

Its record is a request's body in any of the four formats, with two more fields:
- `response`, the provider's own or null. A record without this field is a whole conversation.
- `ragcore`, with notes such as `time`, `status` and `cost`. A conversation may list its `requests` there.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ragcore import formats
from ragcore.budget.request import Request
from ragcore.errors import InvalidInputError
from ragcore.formats import anthropic, chat, gemini, langchain, responses
from ragcore.formats.base import MALFORMED, Format, Response, Usage, count_at, dig, model_of
from ragcore.messages import Json, Message
from ragcore.text.encoding import replace_surrogates
from ragcore.traffic.logs.entries import amount, first

_TITLE_CHARS = 100
_ABSURD_DOLLARS = 1e6


@dataclass(frozen=True, kw_only=True, slots=True, eq=False)
class LoggedRequest:
    """One call to a model. It sent the messages before position `end`."""

    end: int
    line: int
    model: str = ""
    # Empty if the log does not have it.
    reply: Sequence[Message] = ()
    usage: Usage | None = None
    # Dollars in all and for the output, where the log itself says.
    cost: float | None = None
    output_cost: float | None = None
    time: float | None = None
    # Why it has no answer and no bill, such as "status 500".
    failure: str = ""
    # The budget that the proxy held it to. If that trimmed it, its usage is that of the trimmed request.
    budget: int = 0
    trimmed: bool | None = None
    batch: bool = False


@dataclass(frozen=True)
class LogLine:
    """A record and its number. Reading a malformed one raises InvalidInputError."""

    number: int
    record: Json

    @property
    def whole(self) -> bool:
        """Whether this is a whole conversation."""
        return "response" not in self.record

    @cached_property
    def format(self) -> Format:
        """The format of its request."""
        return formats.FORMATS.get(str(self.note("format"))) or formats.detect(self.record)

    @cached_property
    def body(self) -> Json:
        """The fields that a model reads."""
        return formats.stored(self.record, self.format)

    @cached_property
    def prompt(self) -> Request:
        """Its request. Some logs have only the bill, and so no messages."""
        if not first(self.body, "messages", "input", "contents"):
            return Request(messages=(), model=model_of(self.record))
        return formats.read(self.body, self.format)

    @cached_property
    def requests(self) -> list[LoggedRequest]:
        """The calls that it stands for."""
        messages = self.prompt.messages
        try:
            if not self.whole:
                return [
                    self._request(len(messages), read_response(self.record["response"]), self.record.get("ragcore"))
                ]
            listed = self.note("requests") or [{"end": end} for end in reply_starts(messages)]
            return [self._request_within(about) for about in listed]
        except MALFORMED as error:
            raise InvalidInputError(f"Its response cannot be read ({repr(error)[:80]}).") from error

    def note(self, name: str) -> Any:
        """Return one of the record's notes, or None."""
        return dig(self.record, "ragcore", name)

    def _request_within(self, about: Json) -> LoggedRequest:
        messages, end = self.prompt.messages, min(count_at(about, "end"), len(self.prompt.messages))
        reply = () if about.get("failed") else reply_at(messages, end)
        fields = reply[-1].original if reply else {}
        # A logged reply may carry its usage, or the whole response that it came in.
        stated = about.get("usage") or first(fields, "usage", "usage_metadata", "usageMetadata")
        response = Response.from_messages(reply, usage=read_usage(stated), model=str(about.get("model") or ""))
        return self._request(end, response, about)

    def _request(self, end: int, response: Response, about: Any) -> LoggedRequest:
        usage, status = response.usage, count_at(about, "status")
        usage = usage if usage and (usage.input_tokens or usage.output_tokens) else None
        failure = f"status {status}" if status >= 400 else "an error" if dig(about, "failed") else ""
        ours, sent = count_at(about, "tokens"), count_at(about, "sent_tokens")
        stated = amount(dig(about, "cost")) or amount(dig(self.record, "response", "usage", "cost"))
        return LoggedRequest(
            end=end,
            line=self.number,
            model=replace_surrogates(response.model or model_of(self.record)),
            # What broke off is no reply that the next request would follow.
            reply=() if dig(about, "broken") else response.messages,
            usage=usage and _sane(usage),
            cost=stated if stated and stated < _ABSURD_DOLLARS else None,
            output_cost=amount(dig(about, "output_cost")),
            time=amount(dig(about, "time")),
            failure="" if usage else failure,
            budget=count_at(about, "budget"),
            trimmed=sent < ours if ours and sent else None,
            batch=bool(dig(about, "batch")),
        )


def read_response(response: Any) -> Response:
    """Read a response in whichever format it is. A gateway may answer in another than it was asked in."""
    if not isinstance(response, dict):
        return Response()
    fields = ("choices", chat), ("candidates", gemini), ("output", responses), ("content", anthropic)
    read = next((format.read_response(response) for name, format in fields if name in response), Response())
    return replace(read, usage=read_usage(first(response, "usage", "usageMetadata")))


def read_usage(stated: Any) -> Usage | None:
    """Read any provider's usage, or LangChain's."""
    if not isinstance(stated, dict):
        return None
    if "prompt_tokens" in stated:
        return chat.read_usage(stated)
    if stated.get("input_token_details"):
        return langchain.read_usage(stated)
    signs: dict[str, Format] = {"input_tokens_details": responses, "input_tokens": anthropic}
    format = next((format for sign, format in signs.items() if sign in stated), formats.named("gemini"))
    return format.read_response({"usage": stated, "usageMetadata": stated}).usage


def reply_starts(messages: Sequence[Message]) -> list[int]:
    """Return where each reply starts. An opening greeting answers nothing."""
    asked = next((at for at, message in enumerate(messages) if message.role in ("user", "tool")), len(messages))
    return [at for at in range(asked, len(messages)) if messages[at].role == "assistant" and not messages[at].continues]


def reply_at(messages: Sequence[Message], start: int) -> Sequence[Message]:
    """Return the reply that starts at a position. In the Responses format it is several messages."""
    end = start + 1
    while end < len(messages) and messages[end].role == "assistant" and messages[end].continues:
        end += 1
    return messages[start:end]


def opening(text: str, chars: int = _TITLE_CHARS) -> str:
    """Return the start of a text, on one line."""
    line = " ".join(text[: 10 * chars].split())
    return replace_surrogates(line if len(line) <= chars else f"{line[: chars - 1]}…")


def _sane(usage: Usage) -> Usage:
    return replace(usage, input_tokens=max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens))
