"""A RAG support assistant whose requests never exceed their token budget."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ragcore.agent.assistant import Assistant
    from ragcore.agent.callbacks import Callback
    from ragcore.agent.caller import Caller
    from ragcore.agent.turn import Turn
    from ragcore.budget.limits import Budget
    from ragcore.budget.receipt import Receipt
    from ragcore.errors import BudgetError, RagcoreError
    from ragcore.fitting.history_reader import read_history
    from ragcore.fitting.history_tool import READ_HISTORY_TOOL
    from ragcore.fitting.library import fit_messages, fit_request
    from ragcore.settings import Settings

# Names load on first use, so that `import ragcore` and `ragcore --help` stay instant.
_MODULES = {
    "READ_HISTORY_TOOL": "fitting.history_tool",
    "Assistant": "agent.assistant",
    "Budget": "budget.limits",
    "BudgetError": "errors",
    "Callback": "agent.callbacks",
    "Caller": "agent.caller",
    "RagcoreError": "errors",
    "Receipt": "budget.receipt",
    "Settings": "settings",
    "Turn": "agent.turn",
    "fit_messages": "fitting.library",
    "fit_request": "fitting.library",
    "read_history": "fitting.history_reader",
}
__all__ = [
    "READ_HISTORY_TOOL",
    "Assistant",
    "Budget",
    "BudgetError",
    "Callback",
    "Caller",
    "RagcoreError",
    "Receipt",
    "Settings",
    "Turn",
    "fit_messages",
    "fit_request",
    "read_history",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ragcore' has no attribute {name!r}")
    return getattr(import_module(f"ragcore.{_MODULES[name]}"), name)
