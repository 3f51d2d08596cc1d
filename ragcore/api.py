"""The HTTP API, to be served by itself or mounted in the caller's own FastAPI app."""

import json
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, Header, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints
from pydantic_core import to_jsonable_python
from starlette import exceptions
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ragcore.agent import inputs
from ragcore.agent.assistant import Assistant
from ragcore.agent.caller import Caller
from ragcore.agent.records import Summary, summarize_turn
from ragcore.agent.turn import Event, Restart, ToolRun, Turn
from ragcore.budget.limits import MAX_TOKENS
from ragcore.errors import BudgetError, InvalidInputError, ModelError, QuotaError, RagcoreError
from ragcore.knowledge import filters
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.indexing.ingest import Ingested
from ragcore.knowledge.library import DEFAULT
from ragcore.knowledge.readers.limits import MAX_FILE_BYTES
from ragcore.models.chat import Wait
from ragcore.store.conversations import Conversation
from ragcore.store.users import Erasure

log = logging.getLogger("ragcore.api")

MAX_BODY_BYTES = 2**20
_EVENT_STREAM = "text/event-stream"
_EVENT_NAMES = {ToolRun: "tool", Wait: "wait", Restart: "restart"}
_STATUSES = ((BudgetError, 422), (InvalidInputError, 422), (QuotaError, 429), (ModelError, 502), (RagcoreError, 503))

Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=inputs.MAX_NAME_CHARS),
    AfterValidator(lambda name: inputs.validate_name(name, "name")),
]
User = Annotated[Name, AfterValidator(inputs.validate_user)]


class EarlierMessage(BaseModel):
    """A message of a conversation that the caller keeps."""

    model_config = ConfigDict(extra="forbid", strict=True)

    role: Literal["user", "assistant"]
    content: Annotated[str, AfterValidator(inputs.replace_surrogates)]


class Question(BaseModel):
    """One message to the assistant."""

    model_config = ConfigDict(
        extra="forbid", strict=True, json_schema_extra={"examples": [{"question": "How do I reset my password?"}]}
    )

    question: Annotated[
        str,
        StringConstraints(strip_whitespace=True, min_length=1, max_length=inputs.MAX_QUESTION_CHARS),
        AfterValidator(inputs.validate_question),
    ]
    conversation: Name | None = Field(None, description="The conversation to continue or start; by default a new one.")
    user: User | None = Field(None, description="Whose conversations and memory to use; by default `default`.")
    where: dict[str, Any] | None = Field(None, description="Use only the documents whose metadata matches.")
    collection: Name | None = Field(None, description="The documents to answer from; by default the server's.")
    history: list[EarlierMessage] | None = Field(
        None, description="Earlier messages, in place of `conversation`. No memory is used and nothing is stored."
    )
    budget: int | None = Field(None, ge=1, le=MAX_TOKENS, description="The most tokens in a model request.")
    persona: bool | None = Field(None, description="Answer as a senior support engineer.")
    stream: bool = Field(False, description=f"Reply with server-sent events, as `Accept: {_EVENT_STREAM}` does.")


class ListedCollection(BaseModel):
    """A collection, and whether it answers questions that name none."""

    name: str
    documents: int
    default: bool


class ListedDocument(BaseModel):
    """A document of a collection."""

    model_config = ConfigDict(from_attributes=True)

    source: str
    title: str
    chunks: int
    metadata: dict[str, str | list[str]]


class Problem(BaseModel):
    """Why a request failed, and the field at fault if there is one."""

    error: str
    field: str | None = None


@dataclass(frozen=True)
class _Access:
    """Whom a request may speak for: anyone, or only the caller whom the mounting app has signed in."""

    caller: Caller | None = None

    def user(self, named: str | None) -> str:
        if self.caller and named not in (None, self.caller.user):
            raise HTTPException(403, "You can use only your own conversations and memory. Leave out `user`.")
        return self.caller.user if self.caller else named or inputs.DEFAULT_USER

    def where(self, asked: filters.Where | None = None) -> filters.Where | None:
        """A request can narrow its caller's filter, and never widen it."""
        own = self.caller.where if self.caller else None
        return {"$and": [own, asked]} if own is not None and asked is not None else asked if own is None else own

    def collection(self, assistant: Assistant, named: str | None) -> Collection:
        if self.caller and named not in (None, assistant.library.collection().name):
            raise HTTPException(403, "You can use only the service's own collection. Leave out `collection`.")
        with _blaming("collection"):
            return assistant.library.collection(named)


def _access(request: Request) -> _Access:
    access: _Access = getattr(request.state, "ragcore_access", _Access())
    return access


_Allowed = Annotated[_Access, Depends(_access)]


def create_app(
    assistant: Assistant,
    *,
    token: str | None = None,
    host: str = "localhost",
    caller: Callable[..., Any] | None = None,
) -> FastAPI:
    """Build the API. With neither a token nor a caller, it answers only requests addressed to loopback or to `host`.

    `caller` is a FastAPI dependency that returns a `Caller` or refuses. It then decides the user and the filter of
    every request, and the token is needed only to change documents.
    """
    app = FastAPI(title="ragcore", version="1", redoc_url=None)
    app.add_middleware(_limit_body)
    if not token and not caller:
        # Otherwise a web page could point a name of its own at loopback and read the answers.
        names = ["localhost", "127.0.0.1", "[::1]", host]
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=names, www_redirect=False)
    for kind in (RagcoreError, RequestValidationError, exceptions.HTTPException):
        app.add_exception_handler(kind, _refuse)

    def has_token(given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]) -> None:
        if not token:
            raise HTTPException(403, "Documents can be changed only with a token. Give `create_app` one.")
        if not (given and secrets.compare_digest(given.credentials.encode(), token.encode())):
            message = "Send the server's token as `Authorization: Bearer TOKEN`."
            raise HTTPException(401, message, headers={"WWW-Authenticate": "Bearer"})

    async def sign_in(request: Request, signed_in: Annotated[Any, Depends(caller)]) -> None:
        if not isinstance(signed_in, Caller):  # one that returns None for a stranger must not let them in
            raise HTTPException(401, "Sign in first.")
        request.state.ragcore_access = _Access(signed_in)

    @app.get("/api/health")
    async def health() -> dict[str, str]:
        """Say that the server is up. It needs no token."""
        return {"status": "ok"}

    owners = [Depends(has_token)] if token or caller else []
    users = [Depends(sign_in)] if caller else owners
    problems: dict[int | str, dict[str, Any]] = {"4XX": {"model": Problem}, "5XX": {"model": Problem}}
    for routes, guards in ((_chat, users), (_user_data, users), (_lists, users), (_document_changes, owners)):
        app.include_router(routes(assistant), prefix="/api", dependencies=guards, responses=problems)
    return app


def _chat(assistant: Assistant) -> APIRouter:
    router = APIRouter()

    @router.post("/chat", response_model=Summary, responses={200: {"content": {_EVENT_STREAM: {}}}})
    async def chat(
        body: Question, access: _Allowed, accept: Annotated[str, Header(include_in_schema=False)] = ""
    ) -> Response:
        """Answer one turn, and store it unless `history` is given.

        A stream has `token`, `tool`, `wait` and `restart` events, and ends with one `turn` or `error` event.
        """
        answerer, options = await run_in_threadpool(_prepared, assistant, body, access)
        if not body.stream and _EVENT_STREAM not in accept:
            return JSONResponse(summarize_turn(await answerer.aask(**options)))
        events = answerer.astream(**options)
        # Waiting for the first event lets a turn that cannot start fail with a real status.
        frames = _frames(await anext(events), events)
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingResponse(frames, media_type=_EVENT_STREAM, headers=headers)

    return router


def _user_data(assistant: Assistant) -> APIRouter:
    router = APIRouter()

    def known(conversation: str, user: str) -> str:
        if not assistant.conversations(user).exists(conversation):
            raise HTTPException(404, f'The user "{user}" has no conversation "{conversation}".')
        return conversation

    @router.get("/conversations")
    def conversations(
        access: _Allowed, user: User | None = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100
    ) -> list[Conversation]:
        """List a user's conversations, the most recently used first."""
        return assistant.conversations(access.user(user)).newest(limit)

    @router.get("/conversations/{id:path}", response_model=list[Summary])
    def transcript(
        id: Name, access: _Allowed, user: User | None = None, last: Annotated[int | None, Query(ge=1, le=10**6)] = None
    ) -> Response:
        """Return a conversation's turns, or its last few, oldest first."""
        turns = assistant.turns(known(id, access.user(user)), user=access.user(user), last=last)
        return JSONResponse(list(map(summarize_turn, turns)))

    @router.delete("/conversations/{id:path}", status_code=204)
    def delete_conversation(id: Name, access: _Allowed, user: User | None = None) -> None:
        """Delete a conversation for good. Facts that were learnt in it stay."""
        assistant.conversations(access.user(user)).delete(known(id, access.user(user)))

    @router.get("/users/{user:path}")
    def export_user(user: User, access: _Allowed) -> Response:
        """Return everything that is stored about a user."""
        return Response(assistant.export_user(access.user(user)), media_type="application/json")

    @router.delete("/users/{user:path}", response_model_exclude_defaults=True)
    def erase_user(user: User, access: _Allowed) -> Erasure:
        """Delete a user's conversations, facts, saved cases and traces for good, and say how many went."""
        return assistant.erase_user(access.user(user))

    return router


def _lists(assistant: Assistant) -> APIRouter:
    router, library = APIRouter(), assistant.library

    @router.get("/collections")
    def collections(access: _Allowed) -> list[ListedCollection]:
        """List the collections."""
        default = library.collection().name
        views = (
            library.collection(name).filtered(access.where())
            for name in ([default] if access.caller else library.names())
        )
        return [ListedCollection(name=v.name, documents=len(v.documents()), default=v.name == default) for v in views]

    @router.get("/documents")
    def documents(access: _Allowed, collection: Name | None = None) -> list[ListedDocument]:
        """List a collection's documents."""
        view = access.collection(assistant, collection).filtered(access.where())
        return list(map(ListedDocument.model_validate, view.documents()))

    return router


def _document_changes(assistant: Assistant) -> APIRouter:
    router, library = APIRouter(), assistant.library
    upload = {"requestBody": {"required": True, "content": {"application/octet-stream": {}}}}

    @router.put("/documents/{source:path}", openapi_extra=upload)
    async def add_document(
        source: str,
        request: Request,
        collection: Name | None = None,
        metadata: Annotated[list[str] | None, Query(description="FIELD=VALUE, as often as needed.")] = None,
    ) -> Ingested:
        """Add a file, or replace the one of that name. The body is its bytes, and the name's ending its format."""
        with _blaming("metadata"):
            fields = filters.parse_metadata(metadata) if metadata else None
        data = await request.body()
        target = await run_in_threadpool(library.create, collection or assistant.settings.collection or DEFAULT)
        result = await run_in_threadpool(target.add, source, data, metadata=fields)
        if result.status == "refused":
            raise HTTPException(422, result.reason)
        return result

    @router.delete("/metadata-overrides/{source:path}")
    def restore_metadata(source: str, collection: Name | None = None) -> list[str]:
        """Give a file or an article its own metadata values again, and list the documents that changed."""
        return library.collection(collection or assistant.settings.collection or DEFAULT).restore_metadata(source)

    @router.delete("/documents/{source:path}", status_code=204)
    def delete_document(source: str, collection: Name | None = None) -> None:
        """Delete a document for good."""
        try:
            library.collection(collection or assistant.settings.collection or DEFAULT).delete(source)
        except InvalidInputError as error:
            raise HTTPException(404, str(error)) from None

    return router


def _prepared(assistant: Assistant, body: Question, access: _Access) -> tuple[Assistant, dict[str, Any]]:
    """Check what the fields' types cannot, and return the assistant to ask with the arguments for it."""
    with _blaming("budget"):
        if (
            inputs.validate_budget(body.budget, assistant.settings).total > assistant.settings.budget.total
            and access.caller
        ):
            raise InvalidInputError(
                f"The service's budget is {assistant.settings.budget.total:,} tokens. Ask for no more."
            )
    with _blaming("history"):
        if body.conversation and body.history is not None:
            raise InvalidInputError("Give `history` or `conversation`, not both.")
    collection = access.collection(assistant, body.collection)
    with _blaming("where"):
        if body.where is not None and assistant.retriever is None:
            collection.filtered(body.where)
    if changes := body.model_dump(include={"collection", "persona"}, exclude_none=True):
        assistant = assistant.with_settings(assistant.settings.model_copy(update=changes))
    options = body.model_dump(include={"question", "budget", "conversation" if body.history is None else "history"})
    return assistant, options | {"user": access.user(body.user), "where": access.where(body.where)}


@contextmanager
def _blaming(field: str) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise RequestValidationError([{"loc": ("body", field), "msg": str(error)}]) from None


def _limit_body(app: ASGIApp) -> ASGIApp:
    """Stop reading a body at the limit. Starlette's own limiter would not tell the client what the limit is."""

    async def limited(scope: Scope, receive: Receive, send: Send) -> None:
        size, limit = 0, MAX_FILE_BYTES if scope.get("method") == "PUT" else MAX_BODY_BYTES

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > limit:
                raise HTTPException(413, f"The body is over the limit of {limit:,} bytes. Shorten it.")
            return message

        await app(scope, counted, send)

    return limited


async def _frames(first: Event | Turn, rest: AsyncIterator[Event | Turn]) -> AsyncIterator[str]:
    def frame(name: str, data: Any) -> str:
        return f"event: {name}\ndata: {json.dumps(to_jsonable_python(data))}\n\n"

    def framed(event: Event | Turn) -> str:
        if isinstance(event, str):
            return frame("token", {"text": event})
        return (
            frame("turn", summarize_turn(event)) if isinstance(event, Turn) else frame(_EVENT_NAMES[type(event)], event)
        )

    try:
        yield framed(first)
        async for event in rest:
            yield framed(event)
    except RagcoreError as error:
        yield frame("error", _problem(error)[1])
    except Exception:  # the status has gone out, so this event is the client's only sign
        log.exception("A streamed turn failed")
        yield frame("error", Problem(error="The turn failed unexpectedly. See the server's log."))


def _refuse(request: Request, error: Exception) -> JSONResponse:
    status, problem = _problem(error)
    return JSONResponse(problem.model_dump(), status, headers=getattr(error, "headers", None))


def _problem(error: Exception) -> tuple[int, Problem]:
    if isinstance(error, exceptions.HTTPException):
        return error.status_code, Problem(error=error.detail)
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        name, *within = fault["loc"][1:] or [None]
        if not isinstance(name, str):
            return 422, Problem(error="The body must be a JSON object, sent as application/json.", field="body")
        place = ".".join(map(str, [name, *within]))
        return 422, Problem(error=f"{place}: {fault['msg'].removeprefix('Value error, ')}", field=name)
    status = next(status for kind, status in _STATUSES if isinstance(error, kind))
    return status, Problem(error=str(error), field="budget" if isinstance(error, BudgetError) else None)
