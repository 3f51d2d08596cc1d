"""The trimmers that fit_messages.py compares. LangChain's get the benchmark's own token counter.

Each takes a request and a budget, converts the request to the form that it needs, and returns a function that trims.
Only that function is timed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from agent_runs import ChatMessage, count_tokens, render_messages
from langchain.agents.middleware import ClearToolUsesEdit, ContextEditingMiddleware, ModelRequest
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages, trim_messages

from ragcore import fit_messages
from ragcore.models.local.similarity import embed_text, embed_texts

type TrimFunction = Callable[[], list[ChatMessage]]
type Trimmer = Callable[[list[ChatMessage], int], TrimFunction]


def prepare_no_trimming(messages: list[ChatMessage], budget: int) -> TrimFunction:
    """Send everything."""
    return lambda: messages


def prepare_fit_messages(messages: list[ChatMessage], budget: int, **options: Any) -> TrimFunction:
    """Use `fit_messages`."""
    return lambda: fit_messages(messages, budget, **options).messages


def prepare_trim_messages(messages: list[ChatMessage], budget: int) -> TrimFunction:
    """Keep the system message and the newest messages, starting anywhere but at a result whose call is gone.

    LangChain's usual `start_on="human"` would keep nothing once the work on one request exceeds the budget.
    """
    converted = convert_messages(messages)
    count = _create_counter(messages)

    def trim_request() -> list[ChatMessage]:
        kept = trim_messages(
            converted, max_tokens=budget, token_counter=count, include_system=True, start_on=("human", "ai")
        )
        return [messages[int(str(message.id))] for message in kept]

    return trim_request


def prepare_context_editing(messages: list[ChatMessage], budget: int) -> TrimFunction:
    """Clear all but the newest three tool results, as it does by default, once the request exceeds the budget."""
    edit = ClearToolUsesEdit(trigger=budget)
    middleware: Any = ContextEditingMiddleware(edits=[edit], token_counter=_create_counter(messages))
    unused_model: Any = None
    request: Any = ModelRequest(model=unused_model, messages=_convert_shell_output(convert_messages(messages)))

    def trim_request() -> list[ChatMessage]:
        edited = middleware.wrap_model_call(request, lambda edited_request: edited_request.messages)
        return [
            message | {"content": edit.placeholder} if edited_message.content == edit.placeholder else message
            for message, edited_message in zip(messages, edited, strict=True)
        ]

    return trim_request


def prepare_vector_memory(messages: list[ChatMessage], budget: int) -> TrimFunction:
    """Spend a quarter of the available tokens on the newest messages, and the rest on those most like the question."""
    system, *history, question = messages

    def trim_request() -> list[ChatMessage]:
        available_tokens = budget - count_tokens(render_messages([system, question]))
        similarities = embed_texts(message["content"] for message in history) @ embed_text(question["content"])
        newest_first = list(reversed(range(len(history))))
        most_similar_first = np.argsort(-similarities).tolist()
        selected: set[int] = set()
        used_tokens = 0
        for indexes, limit in ((newest_first, available_tokens // 4), (most_similar_first, available_tokens)):
            for index in (index for index in indexes if index not in selected):
                tokens = count_tokens(render_messages([history[index]]))
                if used_tokens + tokens > limit:
                    break
                selected.add(index)
                used_tokens += tokens
        return [system, *(history[index] for index in sorted(selected)), question]

    return trim_request


def convert_messages(messages: Sequence[ChatMessage]) -> list[Any]:
    """Return LangChain's messages, each with its index as its id."""
    return convert_to_messages([message | {"id": str(index)} for index, message in enumerate(messages)])


def _create_counter(messages: Sequence[ChatMessage]) -> Callable[[Sequence[BaseMessage]], int]:
    """Count each message in advance, so that counting adds almost nothing to a peer's time."""
    sizes = {str(index): count_tokens([text]) for index, text in enumerate(render_messages(messages))}
    return lambda converted: sum(sizes[str(message.id)] for message in converted)


def _convert_shell_output(messages: list[Any]) -> list[Any]:
    """Turn the output that an agent without native tools gets as user messages into results, which can be cleared."""
    if any(isinstance(message, ToolMessage) for message in messages):
        return messages
    converted = list(messages)
    for index in range(1, len(messages)):
        reply, output = messages[index - 1], messages[index]
        if isinstance(reply, AIMessage) and output.type == "human" and "```" in reply.text:
            call = {"id": reply.id, "name": "shell", "args": {}}
            converted[index - 1] = AIMessage(reply.content, id=reply.id, tool_calls=[call])
            converted[index] = ToolMessage(output.content, id=output.id, tool_call_id=reply.id)
    return converted
