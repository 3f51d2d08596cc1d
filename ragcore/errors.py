"""Errors that front ends show as a message, without a traceback."""

_NEVER_CUT = {
    "rules": ("the rules in the system prompt", "shorten the rules"),
    "question": ("the question", "shorten the question"),
    "tools": ("the tools' schemas", "offer fewer tools"),
    "calls": ("the tool call under way", "pass the tool shorter arguments"),
    "unseen": ("the input that the provider adds from earlier requests", "send the conversation itself"),
    "pinned": ("the messages that must stay", "pin fewer or shorter messages"),
}


class RagcoreError(Exception):
    """A failure that the user can act on; the message names the cause and the remedy."""


class BudgetError(RagcoreError):
    """The part of a request that is never cut does not fit in the budget."""

    def __init__(self, needed: int, allowed: int, largest: str = "", largest_tokens: int = 0) -> None:
        """`largest` is what needs the most: rules, question, tools, calls, unseen or pinned."""
        super().__init__(needed, allowed, largest, largest_tokens)
        self.needed = needed
        self.allowed = allowed
        self.largest = largest
        self.largest_tokens = largest_tokens

    def __str__(self) -> str:
        problem = f"The request needs at least {self.needed:,} tokens, but the budget allows {self.allowed:,}."
        if not self.largest:
            return f"{problem} Raise the budget."
        name, remedy = _NEVER_CUT[self.largest]
        return f"{problem} Its largest part is {name}, at {self.largest_tokens:,}. Raise the budget or {remedy}."


class InvalidInputError(RagcoreError, ValueError):
    """An argument or setting is outside what ragcore accepts."""


class DownloadError(RagcoreError):
    """A model file is neither on disk nor downloadable."""


class StoreError(RagcoreError):
    """The database or the vector index cannot be read or written."""


class EmbedderMismatchError(RagcoreError):
    """A collection was embedded by another model than the one selected, and needs a rebuild."""


class DocumentError(RagcoreError):
    """One file cannot be read."""


class ModelError(RagcoreError):
    """A call to a model failed."""


class Stopped(ModelError):
    """The caller stopped the turn."""


class QuotaError(ModelError):
    """The provider's quota is spent, so waiting a moment will not help."""


class ContextOverflowError(ModelError):
    """The server refused a request as too long, giving its own sizes where it knows them."""

    def __init__(self, message: str, *, prompt_tokens: int | None = None, window_tokens: int | None = None) -> None:
        super().__init__(message)
        self.prompt_tokens = prompt_tokens
        self.window_tokens = window_tokens
