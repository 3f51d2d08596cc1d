"""`fit_messages` and `fit_request`: the budget's guarantee for anyone's own app."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from ragcore import formats
from ragcore.budget.candidates import Passage
from ragcore.budget.grouping import Conversation
from ragcore.budget.limits import require_integer
from ragcore.budget.pipeline import FittedContext, MessageFate
from ragcore.budget.policy import Policy
from ragcore.budget.receipt import Receipt
from ragcore.budget.request import Request
from ragcore.errors import InvalidInputError
from ragcore.fitting.fitter import Fitter, estimate_margin, get_size, group_request, resolve_unseen_tokens
from ragcore.formats import chat, langchain
from ragcore.formats.base import MALFORMED, count_at, read_each
from ragcore.messages import Json, Message, Other
from ragcore.models.calibration import Observation


class Options(TypedDict, total=False):
    """The fields of a `Policy`, which both functions take as keywords."""

    tokenizer: str | None
    recall: bool
    stable: bool
    keep_tool_calls: int | None
    keep_results: int | None
    pinned_tools: Sequence[str]
    pinned_text: Sequence[str]


@dataclass(frozen=True)
class FittedMessages:
    """The messages that fit, the account of their tokens, and what became of each message that was given."""

    messages: list[Any]
    receipt: Receipt
    fates: tuple[MessageFate, ...]


@dataclass(frozen=True)
class FittedRequest:
    """The request that fits, the account of its tokens, and what became of each entry of its list of messages."""

    request: Json
    receipt: Receipt
    fates: tuple[MessageFate, ...]


def fit_messages(
    messages: Sequence[Any],
    max_tokens: int,
    *,
    model: str | None = None,
    tools: Iterable[Any] | None = None,
    passages: Iterable[Any] | None = None,
    pinned: Iterable[int] = (),
    **options: Unpack[Options],
) -> FittedMessages:
    """Trim a conversation to `max_tokens`, and return copies of the messages to send.

    Instructions, the task, the current request and the newest messages stay, truncated if need be. Older messages leave
    in rare, large steps. The user's own stay, and a log of the tool calls stands for the rest.

    Args:
        messages: Chat Completions dicts, the OpenAI SDK's messages, or LangChain's.
        model: Selects the tokenizer, the margin and the shortest prefix that the provider caches.
        tools: JSON schemas or LangChain tools, which count against the budget.
        passages: Strings, dicts or LangChain Documents, which are packed in front of the question by relevance.
        pinned: The indexes of messages that must stay whole.

    Raises:
        BudgetError: What is never truncated does not fit.
        InvalidInputError: An argument cannot be read.
    """
    with _translate_recursion_error():
        model_name, entries = _validate_model(model), _to_list(messages, "messages")
        request = Request(messages=read_messages(entries, model_name), schemas=_read_tools(tools), model=model_name)
        conversation = group_request(request, Policy(**options), pinned=_to_list(pinned, "pinned"), use_hub=True)
        fitted = _fit_conversation(conversation, max_tokens, passages)
        if any(map(langchain.is_message, entries)):
            written = [(chat if type(m.original) is dict else langchain).write_message(m) for m in fitted.messages]
        else:
            written = chat.write_messages(fitted.messages)
        return FittedMessages(copy.deepcopy(written), fitted.receipt, fitted.fates)


def fit_request(
    request: Mapping[str, Any],
    max_tokens: int,
    *,
    format: str | None = None,
    model: str | None = None,
    passages: Iterable[Any] | None = None,
    pinned: Iterable[int] = (),
    unseen_tokens: int | None = None,
    **options: Unpack[Options],
) -> FittedRequest:
    """Trim a whole request to `max_tokens` as `fit_messages` does, and return a copy to send.

    Args:
        format: "chat", "responses", "anthropic" or "gemini". None detects it.
        model: Stands in for the request's own.
        unseen_tokens: The size of the input that a field such as `previous_response_id` adds.

    Raises:
        BudgetError: What is never truncated does not fit.
        InvalidInputError: The request cannot be read, or it adds input of unknown size.
    """
    if not isinstance(request, Mapping):
        raise InvalidInputError(f"request must be a dict, as its body would be sent, not {type(request).__name__}.")
    with _translate_recursion_error():
        body = dict(request)
        request_format = formats.detect(body) if format is None else formats.named(format)
        parsed = formats.read(body | ({"model": _validate_model(model)} if model else {}), request_format)
        policy = Policy(**options)
        unseen_tokens = resolve_unseen_tokens(parsed, require_integer(max_tokens, "max_tokens"), unseen_tokens)
        if unseen_tokens is None:
            raise InvalidInputError(
                f"`{parsed.unseen[0]}` adds input that this request does not show, so it cannot be held to a budget. "
                "Send the whole conversation, or give the tokens that it adds as unseen_tokens."
            )
        pinned = _to_list(pinned, "pinned")
        conversation = group_request(parsed, policy, pinned=pinned, unseen_tokens=unseen_tokens, use_hub=True)
        fitted = _fit_conversation(conversation, max_tokens, passages)
        written = request_format.write(body, fitted.messages) if fitted.is_changed else body
        return FittedRequest(copy.deepcopy(written), fitted.receipt, fitted.fates)


def read_messages(entries: Iterable[Any], model: str = "") -> tuple[Message, ...]:
    """Read Chat Completions dicts, the OpenAI SDK's messages or LangChain's.

    Raises:
        InvalidInputError: An entry is none of these.
    """

    def read_entry(entry: Any) -> Message:
        return langchain.read_message(entry, model) if langchain.is_message(entry) else chat.read_message(entry, model)

    return read_each(entries, "messages", read_entry, f"a LangChain message, or {chat.FORM}")


def _fit_conversation(conversation: Conversation, max_tokens: int, passages: Iterable[Any] | None) -> FittedContext:
    scored_passages: Sequence[Passage] = ()
    observations: list[Observation] = []
    if passages := _to_list(passages, "passages"):
        from ragcore.knowledge.search.supplied import score_supplied  # it loads the search's models

        question = next((step.text for step in reversed(conversation.steps) if step.kind == "question"), "")
        scored_passages = score_supplied(question, passages).passages
    else:  # with passages, earlier bills include the passages of their own time, which cannot be counted
        observations = list(_iter_observations(conversation, require_integer(max_tokens, "max_tokens")))
    margin = estimate_margin(conversation, observations)
    return Fitter(conversation, max_tokens, margin, passages=scored_passages, rerank=True).fit()


def _iter_observations(conversation: Conversation, max_tokens: int) -> Iterator[Observation]:
    """Yield the billed tokens that replies carry, as LangChain's do, up to the first request that was trimmed."""
    for index, message in enumerate(conversation.request.messages):
        if (tokens := conversation.cumulative_tokens[index]) > max_tokens:
            return
        original = message.original
        usage = original.get("usage") if type(original) is dict else getattr(original, "usage_metadata", None)
        if usage and (billed_tokens := count_at(usage, "prompt_tokens") or count_at(usage, "input_tokens")):
            yield get_size(conversation, tokens, index), billed_tokens


@contextmanager
def _translate_recursion_error() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise InvalidInputError(
            "A message or a tool is nested too deeply to be read or copied. Flatten it, or pass it as a JSON string."
        ) from None


def _read_tools(tools: Iterable[Any] | None) -> tuple[Other, ...]:
    try:
        return tuple(map(langchain.read_tool, _to_list(tools, "tools")))
    except InvalidInputError:
        raise
    except MALFORMED as error:
        raise InvalidInputError(
            f"The tools cannot be read ({repr(error)[:120]}). Give a list of JSON schemas or LangChain tools."
        ) from error


def _validate_model(model: object) -> str:
    if not isinstance(model, str | None):
        raise InvalidInputError(f"model must be a model's name, not {type(model).__name__}.")
    return model or ""


def _to_list(values: Any, name: str) -> list[Any]:
    if values is None and name != "messages":
        return []
    if isinstance(values, str | bytes | dict) or not isinstance(values, Iterable):
        raise InvalidInputError(f"{name} must be a list, not {type(values).__name__}.")
    return list(values)
