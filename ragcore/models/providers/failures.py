"""Conversion of HTTP and transport failures into errors that name the cause and the remedy."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from ragcore.errors import ContextOverflowError, ModelError, QuotaError
from ragcore.models.providers.endpoint import Endpoint
from ragcore.network import is_proxied

_INVALID_KEY = re.compile(r"API_KEY_INVALID|API key (not valid|expired)", re.IGNORECASE)
_DAILY_QUOTA = re.compile(r"per[ _-]?day", re.IGNORECASE)
_ZERO_QUOTA = re.compile(r"limit: 0\b")
_FREE_TIER = re.compile(r"free_?tier", re.IGNORECASE)
_CONTEXT_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|input token count|prompt is too long|too many tokens", re.IGNORECASE
)
# The two sizes in an overflow error from llama.cpp, Gemini, OpenAI or vLLM.
_PROMPT_TOKENS = re.compile(
    r'(?:"n_prompt_tokens": |input token count \(|resulted in |request has )(\d{1,12})|\b(\d{1,12}) in the messages'
)
_WINDOW_TOKENS = re.compile(r'(?:"n_ctx": |tokens allowed \(?|maximum context length is )(\d{1,12})')
_RETRY_DELAY = re.compile(r'"retryDelay": "(\d+(?:\.\d+)?)s"')
# llama.cpp responds with 500 to a request that the model's chat template cannot render.
_AMBIGUOUS_STATUSES = (500, 501)


class RequestRejectedError(ModelError):
    """The server rejected a request, possibly because it does not support one of the request's features."""

    def __init__(self, message: str, server_message: str) -> None:
        super().__init__(message)
        self.server_message = server_message


class TransientError(ModelError):
    """A failure that a retry may resolve."""

    def __init__(
        self,
        cause: str,
        remedy: str,
        *,
        delay_seconds: float | None = None,
        is_rate_limit: bool = False,
        rejection_message: str | None = None,
    ) -> None:
        """`rejection_message` is the server's message, if a failure that persists may be a rejection."""
        super().__init__(f"{cause}. {remedy}")
        self.cause = cause
        self.remedy = remedy
        self.delay_seconds = delay_seconds
        self.is_rate_limit = is_rate_limit
        self.rejection_message = rejection_message


def convert_http_error(endpoint: Endpoint, status: int, body: Any, headers: Mapping[str, str]) -> ModelError:
    """Return the error for a response with an error status. Its message never contains the API key."""
    body_json = json.dumps(body, default=str)
    server_message = endpoint.sanitize_text(_extract_message(body))
    host = endpoint.host
    if status == 401 and endpoint.vertex and not endpoint.key:
        return _create_credentials_error(server_message)
    if status == 401 or _INVALID_KEY.search(body_json):
        cause = "rejected the API key" if endpoint.key else "needs an API key"
        return ModelError(f"{host} {cause}. Set {endpoint.key_variable} to a valid one.")
    if status == 403:
        return ModelError(f"{host} denied access ({server_message}). Check that the key may use {endpoint.model}.")
    if status in (404, 410):
        # A 404 can also mean an unknown route, or on OpenRouter that no provider of the model supports a feature.
        return RequestRejectedError(
            f"{host} has no model {endpoint.model!r}; it may be retired or misspelt ({server_message}). "
            f"{endpoint.model_remedy} If the name is right, check RAGCORE_BASE_URL.",
            server_message,
        )
    if status in (402, 429):
        return _create_limit_error(endpoint, status, body_json, headers)
    if _CONTEXT_OVERFLOW.search(body_json):
        return ContextOverflowError(
            f"The request is too long for {endpoint.model} ({server_message}). Lower the budget or the answer reserve.",
            prompt_tokens=_search_integer(_PROMPT_TOKENS, body_json),
            window_tokens=_search_integer(_WINDOW_TOKENS, body_json),
        )
    if status == 408 or status >= 500:
        return TransientError(
            f"{host} failed with HTTP {status} ({server_message})",
            "Try again later.",
            delay_seconds=_parse_retry_delay(body_json, headers),
            rejection_message=server_message if status in _AMBIGUOUS_STATUSES else None,
        )
    return RequestRejectedError(
        f"{host} refused the request with HTTP {status} ({server_message}). "
        f"Check RAGCORE_BASE_URL, and that {endpoint.model or 'the model'} is a chat model.",
        server_message,
    )


def convert_transport_error(endpoint: Endpoint, error: BaseException) -> ModelError:
    """Return the error for a call that got no valid HTTP response."""
    # Classes are matched by name, since the SDKs use either httpx or its fork httpx2, which share no base class.
    class_names = {base.__name__ for cause in (error, error.__cause__) for base in type(cause).__mro__}
    if "GoogleAuthError" in class_names:
        return _create_credentials_error(type(error).__name__)
    is_connection_error = bool(class_names & {"ConnectError", "ConnectTimeout", "ProxyError"})
    # An unsupported proxy URL raises when the client is constructed.
    is_invalid_proxy = isinstance(error, ImportError | ValueError) and "proxy" in str(error).lower()
    if is_invalid_proxy or (is_connection_error and is_proxied(endpoint.url)):
        return ModelError(
            f"{endpoint.url} cannot be reached through the proxy. Check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY, "
            "which take http:// and socks5:// addresses, or add the server to NO_PROXY."
        )
    if is_connection_error:
        return ModelError(
            f"{endpoint.url} cannot be reached. Check the network, that the server is running, and "
            "RAGCORE_BASE_URL; or switch to the local provider."
        )
    if "TimeoutException" in class_names:
        return ModelError(
            f"{endpoint.host} timed out, sending nothing for {endpoint.timeout_seconds:g} seconds. "
            "Ask again, or raise RAGCORE_TIMEOUT_SECONDS."
        )
    if "TransportError" in class_names:
        return TransientError(f"{endpoint.host} dropped the connection", "Check the server and ask again.")
    return ModelError(
        f"{endpoint.host} sent a response that cannot be read. Check that RAGCORE_BASE_URL matches RAGCORE_PROVIDER."
    )


def create_content_filter_error(endpoint: Endpoint, subject: str, reason: str) -> ModelError:
    """Return the error for a `subject`, "request" or "reply", that a content filter blocked."""
    return ModelError(
        f"{endpoint.model} blocked the {subject} ({endpoint.sanitize_text(reason)}). Rephrase the question."
    )


def _create_limit_error(endpoint: Endpoint, status: int, body_json: str, headers: Mapping[str, str]) -> ModelError:
    """Distinguish a rate limit, which is transient, from a quota that is exhausted or zero."""
    if status == 402 or "insufficient_quota" in body_json:
        return QuotaError(f"The credit for {endpoint.model} is spent. Add more, or {endpoint.quota_remedy}.")
    if _ZERO_QUOTA.search(body_json):
        return QuotaError(
            f"This key has no quota for {endpoint.model}, so waiting will not help. "
            f"Turn on billing, choose a model with a free tier, or {endpoint.quota_remedy}."
        )
    if _DAILY_QUOTA.search(body_json):
        model_hint = ""
        if _FREE_TIER.search(body_json) and not re.search("lite|embedding", endpoint.model):
            model_hint = " set RAGCORE_MODEL to gemini-flash-lite-latest, whose free quota is larger,"
        return QuotaError(
            f"The daily quota for {endpoint.model} is spent. "
            f"Wait until it is renewed,{model_hint} or {endpoint.quota_remedy}."
        )
    return TransientError(
        f"{endpoint.host} is limiting the rate of requests",
        endpoint.rate_remedy,
        delay_seconds=_parse_retry_delay(body_json, headers),
        is_rate_limit=True,
    )


def _create_credentials_error(cause: str) -> ModelError:
    return ModelError(
        f"Vertex AI has no valid Google Cloud credentials ({cause}). Run `gcloud auth application-default login` "
        "or set GOOGLE_APPLICATION_CREDENTIALS, and set GOOGLE_CLOUD_PROJECT."
    )


def _extract_message(body: Any) -> Any:
    if isinstance(body, list) and body:  # Gemini's OpenAI-compatible endpoint wraps its error in a list
        body = body[0]
    while isinstance(body, dict) and (nested := body.get("error") or body.get("message")):
        body = nested
    return body or "no reason given"


def _search_integer(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    return int(match[match.lastindex or 0]) if match else None


def _parse_retry_delay(body_json: str, headers: Mapping[str, str]) -> float | None:
    """Return the seconds in Gemini's `retryDelay` or the `Retry-After` header, or None."""
    if match := _RETRY_DELAY.search(body_json):
        return float(match[1])
    retry_after = headers.get("retry-after", "")
    if re.fullmatch(r"\d+(\.\d+)?", retry_after):
        return float(retry_after)
    try:
        return max(0.0, (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds())
    except TypeError, ValueError:
        return None
