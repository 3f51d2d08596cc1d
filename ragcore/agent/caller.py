"""The identity of a turn's caller, for retrievers and tools that request it."""

import inspect
from annotationlib import Format, ForwardRef
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

from ragcore.knowledge.filters import Where


@dataclass(frozen=True, kw_only=True)
class Caller:
    """Annotate a retriever's or tool's parameter with this to receive it. The model can neither see nor set it."""

    user: str
    # None for a turn that is not stored.
    conversation: str | None = None
    where: Where | None = None


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function`. A name that is imported only for type checking stays a `ForwardRef`."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def find_caller_parameters(function: Callable[..., Any]) -> list[str]:
    """Return the names of the parameters of `function` that are annotated as `Caller`."""
    return [name for name, parameter in get_signature(function).parameters.items() if _is_caller(parameter.annotation)]


def _is_caller(annotation: Any) -> bool:
    if isinstance(annotation, ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):  # its module may import the class only for type checking
        return any(part.strip(" '\"").rpartition(".")[2] == "Caller" for part in annotation.split("|"))
    return annotation is Caller or Caller in get_args(annotation)
