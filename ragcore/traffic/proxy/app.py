"""The proxy's ASGI app: who may call it, and the relay of each request and its reply."""

import logging
import secrets
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from urllib.parse import quote, urlsplit

import anyio
import httpx
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from ragcore.network import is_loopback
from ragcore.serving import only_this_machine
from ragcore.settings import ProxySettings
from ragcore.traffic.proxy.exchange import MAX_REQUEST_BYTES, Exchange, Refusal
from ragcore.traffic.proxy.fitting import ProxyFitter
from ragcore.traffic.proxy.recording import Recorder
from ragcore.traffic.proxy.routes import Route, base_url, find_route

log = logging.getLogger("ragcore.proxy")

# The Authorization header is taken: it carries the caller's key to the upstream.
TOKEN_HEADER = "X-Ragcore-Token"
_TIMEOUT = httpx.Timeout(600, connect=30)
# Headers that describe one connection, not the message.
_HOP_BY_HOP = "connection keep-alive proxy-authenticate proxy-authorization te trailer transfer-encoding upgrade"
_NOT_SENT_ON = f"{_HOP_BY_HOP} host content-length expect accept-encoding {TOKEN_HEADER.lower()}"
_NOT_SENT_BACK = f"{_HOP_BY_HOP} date server"


class Proxy:
    """An ASGI app that stands in for `upstream`. With no budget it changes nothing."""

    def __init__(
        self, upstream: str, settings: ProxySettings, *, recorder: Recorder | None = None, token: str | None = None
    ) -> None:
        self._upstream = base_url(upstream)
        self._budget = settings.budget
        self._fitter = ProxyFitter(settings.budget, settings) if settings.budget else None
        self._recorder = recorder
        self._token = token
        self._client = httpx.AsyncClient(
            timeout=_TIMEOUT,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            # HTTP_PROXY is the way out of a network, never the way to this machine.
            trust_env=not is_loopback(self._upstream),
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await Starlette(lifespan=self._lifespan)(scope, receive, send)
        if scope["path"] == "/health":
            return await self._health()(scope, receive, send)
        request, exchange = Request(scope, receive), None
        route = find_route(self._upstream, request.method, scope["path"], request.headers)
        try:
            self._admit(request, route)
            body = await _read(request)
            if route.prompts:
                encoding = request.headers.get("content-encoding", "")
                exchange = Exchange(
                    format=route.format, body=body, encoding=encoding, model=route.model, budget=self._budget
                )
            await self._serve_while_wanted(request, route, body, send, exchange)
        except Refusal as refusal:
            if exchange:
                exchange.status = refusal.status
            log.warning("Refused a request with %d: %s", refusal.status, refusal)
            error = route.format.error(refusal.status, refusal.code, f"ragcore proxy: {refusal}")
            retry = {"Retry-After": "1"} if refusal.code == "proxy_overloaded" else None
            await JSONResponse(error, refusal.status, retry)(scope, receive, send)
        except ClientDisconnect:
            pass
        finally:
            if exchange and self._recorder:
                self._recorder.add(exchange)

    @asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        async with self._client:
            yield
        if self._recorder:
            self._recorder.close()

    def _health(self) -> JSONResponse:
        waiting, unrecorded = self._fitter.waiting if self._fitter else 0, self._recorder.lost if self._recorder else 0
        return JSONResponse({"status": "ok", "waiting": waiting, "unrecorded": unrecorded})

    def _admit(self, request: Request, route: Route) -> None:
        if self._token:
            given = request.headers.get(TOKEN_HEADER, "").encode("latin-1")
            if not secrets.compare_digest(given, self._token.encode()):
                raise Refusal(401, "invalid_proxy_token", f"Send the proxy's token as `{TOKEN_HEADER}: TOKEN`.")
        # A web page can post to loopback, or point a name of its own at it.
        elif not (
            _is_local(f"//{request.headers.get('host')}") and _is_local(request.headers.get("origin", "//[::1]"))
        ):
            advice = "Only this machine is served. Address it as 127.0.0.1, or start it with RAGCORE_API_TOKEN."
            raise Refusal(403, "not_local", advice)
        if route.url is None:
            raise Refusal(404, "unknown_url", "This is no route of an API. For OpenAI's, end the base URL with /v1.")
        if route.unfittable and self._fitter:
            advice = (
                "This route prompts a model in a form that cannot be held to a budget. Use Chat Completions, "
                "Responses, Messages or generateContent, or leave out --budget."
            )
            raise Refusal(400, "unsupported_route", advice)

    async def _serve_while_wanted(
        self, request: Request, route: Route, body: bytes, send: Send, exchange: Exchange | None
    ) -> None:
        """Stop fitting, and hang up on the upstream, when the caller does. Nobody should pay for an unread reply."""
        refusal = None

        async def watch() -> None:
            await request.receive()
            tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            try:
                fitted = await self._fitter.fit(exchange) if self._fitter and exchange else None
                if exchange and fitted:
                    _log_trimming(exchange)
                await self._relay(_outgoing(request, route, body, fitted), send, exchange)
            except Refusal as error:
                refusal = error
            except httpx.HTTPError as error:
                message = f"{self._upstream} did not answer ({type(error).__name__}). Check it, and --upstream."
                refusal = Refusal(
                    504 if isinstance(error, httpx.TimeoutException) else 502, "upstream_unreachable", message
                )
            tasks.cancel_scope.cancel()
        if refusal:
            raise refusal

    async def _relay(self, outgoing: httpx.Request, send: Send, exchange: Exchange | None) -> None:
        response = await self._client.send(outgoing, stream=True)
        try:
            headers = _without(response.headers.raw, _NOT_SENT_BACK)
            if exchange:
                exchange.answered(response.status_code, response.headers.get("content-type", ""))
                headers += _trimming_headers(exchange)
            await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
            async for chunk in response.aiter_raw():
                if exchange:
                    exchange.hear(chunk)
                    # The caller may go on from this reply as soon as it has it.
                    if exchange.has_usage or str(exchange.reply_bytes) == response.headers.get("content-length"):
                        self._finish(exchange)
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            if exchange:
                self._finish(exchange)
            await send({"type": "http.response.body"})
        except httpx.HTTPError as error:
            # Left unfinished, the response breaks for the caller too, who might otherwise take half a reply for all.
            log.warning("The upstream broke off a reply (%s).", type(error).__name__)
        finally:
            with anyio.CancelScope(shield=True):
                await response.aclose()

    def _finish(self, exchange: Exchange) -> None:
        if not exchange.whole and self._fitter:
            self._fitter.learn(exchange)
        exchange.whole = True


def _outgoing(request: Request, route: Route, body: bytes, fitted: bytes | None) -> httpx.Request:
    # Built by hand, since the client would add headers of its own, and one caller's cookies to another's request.
    query = quote(request.scope["query_string"], safe="%&=+,:/@;$")
    unwanted = f"{_NOT_SENT_ON} content-encoding" if fitted else _NOT_SENT_ON
    headers = [*_without(request.headers.raw, unwanted), (b"accept-encoding", b"identity")]
    url = f"{route.url}?{query}" if query else str(route.url)
    return httpx.Request(request.method, url, headers=headers, content=fitted or body)


def _trimming_headers(exchange: Exchange) -> list[tuple[bytes, bytes]]:
    if not (trimming := exchange.trimming):
        return []
    figures = {
        "budget": exchange.budget,
        "tokens-before": trimming.tokens,
        "tokens-after": trimming.sent_size.tokens,
        "margin-percent": trimming.margin,
        "messages-dropped": trimming.dropped,
        "messages-cut": trimming.cut,
        "messages-recalled": trimming.recalled,
    }
    return [(f"x-ragcore-{name}".encode(), str(figure).encode()) for name, figure in figures.items()]


def _log_trimming(exchange: Exchange) -> None:
    trimming = exchange.trimming
    assert trimming
    log.info(
        f"Trimmed a {exchange.format.NAME} request from {trimming.tokens:,} to {trimming.sent_size.tokens:,} tokens. "
        f"Of {trimming.messages:,} messages, {trimming.dropped:,} were dropped, {trimming.cut:,} cut and "
        f"{trimming.recalled:,} recalled."
    )


async def _read(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise Refusal(413, "request_too_large", f"The body is over the limit of {MAX_REQUEST_BYTES:,} bytes.")
    return bytes(body)


def _is_local(url: str) -> bool:
    try:
        return only_this_machine(urlsplit(url).hostname)
    except ValueError:
        return False


def _without(headers: Iterable[tuple[bytes, bytes]], names: str) -> list[tuple[bytes, bytes]]:
    unwanted = names.encode().split()
    return [(name, value) for name, value in headers if name.lower() not in unwanted]
