"""Where a request goes, and in which format it prompts a model."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

import httpx

from ragcore.errors import InvalidInputError
from ragcore.formats import anthropic, chat, gemini, responses
from ragcore.formats.base import Format

_VERSION = re.compile(r"v\d+(?:(?:alpha|beta)\d*)?")
# Routes are known by their ends, since Azure, Vertex AI and gateways put a deployment or a project before them.
_PROMPTS: tuple[tuple[re.Pattern[str], Format], ...] = (
    (re.compile(r"/chat/completions$"), chat),
    (re.compile(r"/responses(?:/compact)?$"), responses),
    (re.compile(r"^(?!.*/threads/).*/messages$|/anthropic/models/[^/]*:(?:stream)?rawpredict$"), anthropic),
    (re.compile(r":(?:stream)?generatecontent$"), gemini),
)
# These prompt a model too, in forms that cannot be fitted.
_UNFITTABLE = re.compile(
    r"/(?:completions?|complete|interactions|batches|runs|submit_tool_outputs|cachedcontents|invoke|converse)$"
    r"|:(?:batchgeneratecontent|generatetext|generateanswer)$"
)
_MODEL = re.compile(r".*/(?:models|deployments)/([^/:]+)")


@dataclass(frozen=True, kw_only=True)
class Route:
    """A request's address upstream, and what kind of request it is."""

    # None for a path that is no part of any API.
    url: str | None
    # Errors are worded in this format, whether or not the request prompts a model.
    format: Format
    prompts: bool = False
    unfittable: bool = False
    # Gemini and Azure name the model in the path.
    model: str = ""


def find_route(upstream: str, method: str, path: str, headers: Mapping[str, str]) -> Route:
    """Read a request's path, spelt one way so that no other spelling escapes the budget or the base URL."""
    parts = [part for part in path.split("/") if part]
    plain = "/" + "/".join(parts).lower()
    prompted = next((format for pattern, format in _PROMPTS if method == "POST" and pattern.search(plain)), None)
    is_gemini = "x-goog-api-client" in headers or "x-goog-api-key" in headers or "beta" in "".join(parts[:1])
    format = prompted or (anthropic if "anthropic-version" in headers else gemini if is_gemini else chat)
    if not parts or not _is_root(parts[0]) or {".", ".."} & set(parts):
        return Route(url=None, format=format)
    # The app's base URL may end in /v1 though its SDK adds a root of its own.
    if (parts[0] == "v1" and len(parts) > 1 and _is_root(parts[1])) or (
        parts[0] == "v1" and format in (chat, responses)
    ):
        parts = parts[1:]
    # The SDK's own root takes the place of the upstream's.
    if parts and _is_root(parts[0]):
        upstream = re.sub(rf"(?<!/)/{_VERSION.pattern}$", "", upstream).removesuffix(f"/{parts[0]}")
    model = _MODEL.match(path)
    return Route(
        url=f"{upstream}/{quote('/'.join(parts), safe=':/@')}",
        format=format,
        prompts=prompted is not None,
        unfittable=method == "POST" and not prompted and bool(_UNFITTABLE.search(plain)),
        model=model[1] if model else "",
    )


def base_url(upstream: str) -> str:
    """Check an upstream's address, and add /v1 to a bare host."""
    url = upstream.strip().rstrip("/").removesuffix("/chat/completions")
    with suppress(ValueError, httpx.InvalidURL):
        parts = urlsplit(url)
        plain = not (parts.port == 0 or any(mark in "@?#" or mark.isspace() for mark in url))
        if plain and parts.scheme in ("http", "https") and httpx.URL(url).host:
            return url if parts.path else f"{url}/v1"
    raise InvalidInputError(
        "--upstream must be the base URL that the app uses now, such as https://api.openai.com/v1, "
        "with no password or query. The app goes on sending its own key."
    )


def _is_root(part: str) -> bool:
    return part in ("openai", "upload") or bool(_VERSION.fullmatch(part))
