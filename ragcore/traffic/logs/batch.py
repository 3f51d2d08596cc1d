"""Batch files: OpenAI's input and output, and Anthropic's. A result finds its request by `custom_id`."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any

from ragcore.errors import InvalidInputError
from ragcore.formats.base import dig
from ragcore.messages import Json
from ragcore.traffic.logs import bodies
from ragcore.traffic.logs.entries import Entry, Skip, Source, each, first, notes

_ROUTES = {"/chat/completions": "chat", "/responses": "responses"}


def read(entries: Sequence[Entry]) -> Iterator[Entry | Skip]:
    """Read requests with their results. A result with no request still shows what was billed."""
    # Several batches may use the same ids.
    results: dict[str, deque[Entry]] = defaultdict(deque)
    for entry in entries:
        if not _body(entry.value):
            results[str(entry.value["custom_id"])].append(entry)

    def with_result(request: Json) -> Json:
        waiting = results[str(request["custom_id"])]
        return _record(request, waiting.popleft().value if waiting else {})

    yield from each((entry for entry in entries if _body(entry.value)), with_result)
    yield from each((entry for left in results.values() for entry in left), lambda result: _record({}, result))


def _record(request: Json, result: Json) -> Json:
    response, url = dig(result, "response", "body") or dig(result, "result", "message"), str(request.get("url") or "")
    format = next((name for route, name in _ROUTES.items() if url.endswith(route)), None)
    if (url and not format) or first(response, "object") == "list":
        raise InvalidInputError(f"It is a request to {url[:60] or 'an embedding model'}, which has no conversation.")
    failed = bool(result.get("error") or ("result" in result and not response))
    about = notes(
        batch=True,
        format="anthropic" if "params" in request else format,
        status=dig(result, "response", "status_code"),
        failed=failed or None,
    )
    return bodies.record((_body(request) or {"messages": []}) | {"response": response} | about)


def _body(line: Json) -> Any:
    return first(line, "body", "params")


def _recognises(value: Json) -> bool:
    is_result = first(value, "response", "result", "error") and not bodies.SOURCE.recognises(value)
    return "custom_id" in value and bool(is_result or (_body(value) and "response" not in value))


SOURCE = Source("OpenAI or Anthropic batch files", _recognises, read)
