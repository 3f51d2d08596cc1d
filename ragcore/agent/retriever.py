"""The adapter for a custom retriever, which replaces the collection's search."""

from collections.abc import Iterable
from typing import Any

from ragcore.agent.async_bridge import caller_event_loop, resolve_awaitable
from ragcore.agent.caller import Caller, find_caller_parameters
from ragcore.errors import InvalidInputError
from ragcore.knowledge.filters import Where, check


class Retriever:
    """Wraps a function from a query to passages, synchronous or async, or a LangChain retriever."""

    def __init__(self, retriever: Any) -> None:
        self._retriever = retriever
        self._function = getattr(retriever, "invoke", retriever)
        if not callable(self._function):
            raise InvalidInputError("The retriever must be a function from a query to passages, or have `invoke`.")
        self._caller_parameters = find_caller_parameters(self._function)

    def validate_filter(self, where: Where) -> None:
        """Raise InvalidInputError if `where` is malformed, or if the retriever cannot receive and so apply it."""
        check(where)
        if not self._caller_parameters:
            raise InvalidInputError(
                "Your retriever cannot see `where`, so it would not filter. "
                "Give it a parameter `caller: ragcore.Caller`, and apply `caller.where` in it."
            )

    def retrieve(self, query: str, caller: Caller) -> Iterable[Any]:
        """Return the passages for `query`. An awaited turn uses the retriever's `ainvoke` if it has one."""
        function = getattr(self._retriever, "ainvoke", self._function) if caller_event_loop.get() else self._function
        passages: Iterable[Any] = resolve_awaitable(function(query, **dict.fromkeys(self._caller_parameters, caller)))
        return passages
