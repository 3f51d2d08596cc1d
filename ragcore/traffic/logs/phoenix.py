"""A project's spans, read from a Phoenix server's REST API."""

import os
from collections.abc import Iterator
from urllib.parse import quote

import httpx

from ragcore.errors import InvalidInputError
from ragcore.formats.base import dig
from ragcore.network import is_loopback, without_credentials
from ragcore.progress import Progress, ignore_progress
from ragcore.traffic.logs.entries import Entry, Skip, decoded
from ragcore.traffic.logs.files import MAX_LOG_BYTES, LogFile, read_entries

_PAGE_SPANS = 200
_TIMEOUT_SECONDS = 60


def read_project(url: str, project: str, *, key: str | None = None, progress: Progress = ignore_progress) -> LogFile:
    """Read a project's calls, newest first, up to the size of a log. The key is PHOENIX_API_KEY unless one is given."""
    key = os.environ.get("PHOENIX_API_KEY") if key is None else key
    shown = without_credentials(url)
    try:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        with httpx.Client(headers=headers, timeout=_TIMEOUT_SECONDS, trust_env=not is_loopback(url)) as client:
            address = f"{url.strip().rstrip('/')}/v1/projects/{quote(project, safe='')}/spans"
            return read_entries(f"Phoenix project {project}", _spans(client, address, progress))
    except httpx.HTTPStatusError as error:
        remedies = {
            404: f"It has no project “{project}”, or the address is not a Phoenix server's.",
            **dict.fromkeys((401, 403), "Give its API key, or set PHOENIX_API_KEY."),
        }
        status = error.response.status_code
        remedy = remedies.get(status, "Check the address.")
        raise InvalidInputError(f"{shown} answered with status {status}. {remedy}") from None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise InvalidInputError(
            f"{shown} cannot be read ({type(error).__name__}). Check the address, and that Phoenix is running."
        ) from None


def _spans(client: httpx.Client, address: str, progress: Progress) -> Iterator[Entry | Skip]:
    cursor, count, size = dict[str, str](), 0, 0
    while size < MAX_LOG_BYTES:
        progress(0, 1, f"{count:,} spans so far")
        response = client.get(address, params={"limit": _PAGE_SPANS, **cursor}).raise_for_status()
        page = decoded(response.text)
        if not isinstance(dig(page, "data"), list):
            raise httpx.DecodingError("no list of spans")
        for span in page["data"]:
            yield Entry(count := count + 1, f"Span {count:,}", span)
        if not page.get("next_cursor"):
            return
        cursor, size = {"cursor": page["next_cursor"]}, size + len(response.content)
    yield Skip(count, f"Everything older than the newest {count:,} spans", "A log is at most 200 MiB.")
