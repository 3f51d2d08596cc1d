"""How another app's conversation is fitted: the same in the library, the proxy and a replay."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ragcore.budget.limits import require_integer
from ragcore.budget.receipt import TrimReason
from ragcore.errors import InvalidInputError


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Everything about a fit but its budget."""

    # With None, the model decides.
    tokenizer: str | None = None
    # Bring back old messages that are relevant to a person's question.
    recall: bool = False
    # Move the start of history in rare, large steps, so that a provider's prompt cache keeps working.
    stable: bool = True
    # Even in a request that fits, keep only so many tool exchanges, and the results of only so many.
    keep_tool_calls: int | None = None
    keep_results: int | None = None
    # Exchanges with these tools always stay, and so do messages that hold any of these texts, in any case.
    pinned_tools: Sequence[str] = ()
    pinned_text: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.tokenizer, str | None):
            raise InvalidInputError(f'tokenizer must be a name such as "gpt2", not {type(self.tokenizer).__name__}.')
        for name in ("keep_tool_calls", "keep_results"):
            if (count := getattr(self, name)) is not None:
                object.__setattr__(self, name, require_integer(count, name))
                if count < 1:
                    raise InvalidInputError(f"{name} must be at least 1, or None, not {count}.")
        for name in ("pinned_tools", "pinned_text"):
            value = getattr(self, name)
            texts = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
            if not all(isinstance(text, str) and text.strip() for text in texts):
                raise InvalidInputError(f"{name} must be a list of strings that are not empty, not {value!r}.")
            object.__setattr__(self, name, texts)


@dataclass(frozen=True, kw_only=True)
class CallerProfile:
    """The options of the pipeline that follow from who calls it, and that users do not set."""

    # Whether user messages that all open alike are taken for tool output.
    infers_tool_output: bool
    # Whether the first task, and a request that a short message continues, always stay.
    keeps_task: bool
    # Whether questions, replies and tool arguments may be truncated. Tool results always may.
    truncates_dialogue: bool
    # Whether the tool exchanges of earlier turns are evicted before any turn is.
    evicts_tool_exchanges_first: bool
    # Whether the user's old messages, the latest small calls and the digest stand for the dropped steps.
    retains_old_steps: bool = True
    # Whether the digest and the user's old messages go in front of the question, instead of in messages of their own.
    inlines_digest: bool
    # The allocation that recall keeps beside a stable prefix, even where that is more than its usual share.
    min_stable_recall_tokens: int
    # What the receipt says of the exchanges that `keep_tool_calls` drops.
    call_limit_reason: TrimReason


# `fit_messages`, `fit_request`, the proxy and replay.
APPLICATION = CallerProfile(
    infers_tool_output=True,
    keeps_task=True,
    truncates_dialogue=True,
    evicts_tool_exchanges_first=False,
    inlines_digest=False,
    min_stable_recall_tokens=2000,
    call_limit_reason=TrimReason("cap", "beyond keep_tool_calls"),
)
# The assistant, and Budget Lab, which plans its requests.
ASSISTANT = CallerProfile(
    infers_tool_output=False,
    keeps_task=False,
    truncates_dialogue=False,
    evicts_tool_exchanges_first=True,
    inlines_digest=True,
    min_stable_recall_tokens=0,
    call_limit_reason=TrimReason("callback", "beyond keep_tool_calls"),
)
# Budget Lab's baseline, which drops its oldest turns and keeps nothing of them.
PLAIN_WINDOW = replace(ASSISTANT, retains_old_steps=False)
