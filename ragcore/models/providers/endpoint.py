"""The URL, key and limits of a remote model."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ragcore.errors import InvalidInputError, ModelError
from ragcore.settings import Settings, uses_vertex

OPENAI_URL = "https://api.openai.com/v1"
GEMINI_URL = "https://generativelanguage.googleapis.com"
# With this URL, the SDK selects the endpoint of the project's region.
VERTEX_URL = "https://aiplatform.googleapis.com"

_MAX_QUOTED_CHARS = 300
# A server that rejects a key often echoes its first and last characters around asterisks.
_MASKED_KEY = re.compile(r"[\w-]{0,20}\*{4,}[\w-]*")


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """One model on one server, with a validated URL and key."""

    url: str
    model: str
    key: str | None = field(repr=False)
    timeout_seconds: float
    requests_per_minute: int | None
    # For Gemini on Vertex AI: the Google Cloud project and location, where the environment names them.
    vertex: tuple[str | None, str | None] | None = None
    # For error messages: the key's environment variable, and remedies for a missing model, a quota and a rate limit.
    key_variable: str
    model_remedy: str = "Set RAGCORE_MODEL to a current one."
    quota_remedy: str = "switch to the local provider (RAGCORE_PROVIDER=local), which needs no key"
    rate_remedy: str = "Set RAGCORE_REQUESTS_PER_MINUTE to your limit, or RAGCORE_ONE_CALL=true to make fewer calls."

    def __post_init__(self) -> None:
        object.__setattr__(self, "url", self.url.strip().rstrip("/"))
        object.__setattr__(self, "model", self.model.strip())
        object.__setattr__(self, "key", (self.key or "").strip() or None)
        if not _is_valid_base_url(self.url):
            raise InvalidInputError(
                "The server address must look like http://127.0.0.1:8080/v1, with no password or query. "
                "Correct RAGCORE_BASE_URL, and give any key as RAGCORE_API_KEY."
            )
        if self.key and not (self.key.isascii() and self.key.isprintable()):
            raise InvalidInputError("The API key holds a line break or a non-ASCII character. Copy it again.")

    @property
    def host(self) -> str:
        """The server's host and port, for error messages."""
        return urlsplit(self.url).netloc

    @property
    def is_openai(self) -> bool:
        """Whether this is OpenAI's own service."""
        return self.url == OPENAI_URL

    def sanitize_text(self, text: object) -> str:
        """Return text from a server as one short line, with the key redacted."""
        line = str(text).replace(self.key, "[key]") if self.key else str(text)
        line = _MASKED_KEY.sub("[key]", " ".join(line.split())[: 2 * _MAX_QUOTED_CHARS])
        return line.rstrip(".") if len(line) <= _MAX_QUOTED_CHARS else line[:_MAX_QUOTED_CHARS] + "…"


def get_openai_endpoint(settings: Settings) -> Endpoint:
    """Return the endpoint of OpenAI, or of the compatible server that `settings` name.

    Raises:
        ModelError: The server is OpenAI's, and there is no key.
    """
    endpoint = Endpoint(
        url=settings.base_url or OPENAI_URL,
        model=settings.model or "",
        key=settings.key("openai"),
        key_variable="OPENAI_API_KEY",
        timeout_seconds=settings.timeout_seconds,
        requests_per_minute=settings.requests_per_minute,
    )
    if endpoint.is_openai and not endpoint.key:
        raise ModelError(
            "OpenAI needs an API key. Set OPENAI_API_KEY, or set RAGCORE_BASE_URL to a server of your own."
        )
    return endpoint


def get_gemini_endpoint(settings: Settings, model: str) -> Endpoint:
    """Return the endpoint of a Gemini model. Gemini's key is never sent to another provider's URL.

    Raises:
        ModelError: There is no key, and Vertex AI is not selected.
    """
    key = settings.key("gemini")
    vertex = None
    if settings.environment_keys and uses_vertex():
        project = os.environ.get("GOOGLE_CLOUD_PROJECT")
        # The SDK's order of precedence: an explicit key, then a project, then a key in the environment.
        if project and not (settings.provider == "gemini" and settings.api_key):
            key = None
        vertex = (None, None) if key else (project, os.environ.get("GOOGLE_CLOUD_LOCATION") or "global")
    endpoint = Endpoint(
        url=(settings.provider == "gemini" and settings.base_url) or (VERTEX_URL if vertex else GEMINI_URL),
        model=model,
        key=key,
        vertex=vertex,
        key_variable="GOOGLE_API_KEY",
        timeout_seconds=settings.timeout_seconds,
        requests_per_minute=settings.requests_per_minute,
    )
    if not (endpoint.key or vertex):
        raise ModelError(
            "Gemini needs an API key. Set GOOGLE_API_KEY; the local provider and the local embedders need none."
        )
    return endpoint


def _is_valid_base_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not re.search(r"[\s@?#]", url)
        )
    except ValueError:
        return False
