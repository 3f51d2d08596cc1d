"""Stage 1: count a request's messages, and group them into steps that are kept or dropped together."""

import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from operator import attrgetter
from typing import Literal

from ragcore.budget.limits import require_integer
from ragcore.budget.policy import APPLICATION, CallerProfile, Policy
from ragcore.budget.request import (
    NO_MARGIN,
    REPLY_FRAMING_TOKENS,
    Margin,
    Request,
    count_message,
    count_schemas,
)
from ragcore.budget.tokens import CUT_MARK, TokenCounter
from ragcore.errors import InvalidInputError
from ragcore.messages import Message, Reasoning, Text, ToolCall

type StepKind = Literal["system", "question", "reply", "exchange"]

# How a program opens its output: with a tag or a bracket, with a label and a colon, or with a short first line.
_OUTPUT_PREFIX = re.compile(r"""\s*(?:[<\[{`$#>]+["' ]?[\w-]{0,30}|[^\n:.?!]{1,40}[:\n])""")
# A chat client may put the time or date in front of everything that a person types.
_TIMESTAMP_PREFIX = re.compile(r"(?:<\w+>)?[^\n:>\])]{0,30}?(?:\d:\d\d|\d{4}-\d\d-\d\d|\d/\d\d?/\d\d|\d{10})")
_DIGITS = re.compile(r"\d+")
# Notices from a program repeat at least this many leading characters.
_REPEATED_PREFIX_CHARS = 40
# User messages before the first reply are all part of the task, if that reply comes within this many messages.
_MAX_OPENING_MESSAGES = 8


@dataclass(slots=True, eq=False)
class Step:
    """A system message, a person's question, a reply, or an exchange: a reply with the output that it asked for."""

    kind: StepKind
    # The index of its first message in the request.
    start: int
    messages: list[Message]
    # Its size in the request, plus the equivalent of any margin that its messages and their thinking add.
    tokens: int
    # The question that it answers.
    question: Step | None = None
    is_pinned: bool = False
    # Its index among the conversation's steps, and the number of its turn, from 1.
    index: int = 0
    turn: int = 1
    # The step before it, ignoring system messages.
    previous: Step | None = field(default=None, repr=False)

    @property
    def end(self) -> int:
        """The index of the first message after it."""
        return self.start + len(self.messages)

    @property
    def text(self) -> str:
        """The text of its messages."""
        return "\n".join(message.content for message in self.messages)

    def repeats_role_of(self, earlier: Step) -> bool:
        """Return whether one side would speak twice if this step came directly after `earlier`."""
        return (earlier.messages[-1].role == "assistant") == (self.messages[0].role == "assistant")


@dataclass(frozen=True, kw_only=True, eq=False)
class Conversation:
    """A request that is counted and grouped once, so that it can be fitted to many budgets."""

    request: Request
    counter: TokenCounter
    policy: Policy
    profile: CallerProfile
    steps: Sequence[Step]
    # The steps of the first task.
    task: Sequence[Step]
    message_tokens: Sequence[int]
    cache_mark_indexes: Sequence[int]
    # By message index: the size of the request that ends before that message.
    cumulative_tokens: Sequence[int]
    instruction_tokens: int
    schema_tokens: int
    # Input that the provider adds, and that the request does not show.
    unseen_tokens: int

    @property
    def fixed_tokens(self) -> int:
        """The size of everything but the messages."""
        return self.cumulative_tokens[0]

    @property
    def tokens(self) -> int:
        """The size of the whole request."""
        return self.cumulative_tokens[-1]

    def count_steps(self, end: int) -> int:
        """Return the number of steps that lie wholly before the message at index `end`."""
        return bisect_right(self.steps, end, key=attrgetter("end"))


def group_messages(
    request: Request,
    counter: TokenCounter,
    policy: Policy,
    *,
    profile: CallerProfile = APPLICATION,
    pinned: Iterable[int] = (),
    unseen_tokens: int = 0,
    margin: Margin = NO_MARGIN,
    first_turn: int = 1,
) -> Conversation:
    """Count and group the messages of `request`.

    Args:
        pinned: The indexes of messages that must stay whole. Negative ones count from the end.
        margin: Its terms for each message and for replayed thinking are added to the steps' sizes.
        first_turn: The number of the first turn, if earlier ones were not loaded.

    Raises:
        InvalidInputError: A tool result has no call, or an index in `pinned` is out of range.
    """
    message_tokens = [count_message(message, counter) for message in request.messages]
    instruction_tokens = count_message(request.instructions, counter) if request.instructions else 0
    schema_tokens = count_schemas(request, counter)
    fixed_tokens = REPLY_FRAMING_TOKENS + instruction_tokens + schema_tokens + unseen_tokens

    messages, sizes = list(request.messages), message_tokens.copy()
    for index, message in enumerate(messages):
        if message.role == "assistant" and any(type(part) is Reasoning and part.bound for part in message.parts):
            messages[index] = _strip_bound_thinking(message)
            sizes[index] = count_message(messages[index], counter)
    if margin.tokens_per_message or margin.thinking_ratio:
        sizes = [size + _count_surcharge(message, margin) for message, size in zip(messages, sizes, strict=True)]

    tool_output = find_tool_output_messages(messages) if profile.infers_tool_output else set()
    steps = _build_steps(messages, sizes, tool_output, is_partial=bool(request.unseen))
    _link_steps(steps, first_turn)
    _pin_steps(steps, pinned, policy)
    return Conversation(
        request=request,
        counter=counter,
        policy=policy,
        profile=profile,
        steps=steps,
        task=_find_task(steps) if profile.keeps_task else (),
        message_tokens=message_tokens,
        cache_mark_indexes=[index for index, message in enumerate(messages) if message.cache_mark],
        cumulative_tokens=list(accumulate(message_tokens, initial=fixed_tokens)),
        instruction_tokens=instruction_tokens,
        schema_tokens=schema_tokens,
        unseen_tokens=unseen_tokens,
    )


def find_tool_output_messages(messages: Sequence[Message]) -> set[int]:
    """Return the indexes at which an agent sent a tool's output as a user message.

    Most of its user messages then share one prefix, which the task lacks. Its other notices repeat their beginnings.
    """
    if any(message.role == "tool" for message in messages):
        return set()
    first_index, *later_indexes = [index for index, message in enumerate(messages) if message.role == "user"] or [0]
    texts = {index: messages[index].content for index in later_indexes if messages[index - 1].role == "assistant"}
    prefixes = {index: _get_output_prefix(text) for index, text in texts.items() if not text.endswith(("?", "？"))}
    prefix_counts = Counter(filter(None, prefixes.values()))
    common_prefix, count = max(prefix_counts.items(), key=lambda entry: entry[1], default=("", 0))
    if count < 2 or count <= len(later_indexes) / 2:
        return set()
    if common_prefix == _get_output_prefix(messages[first_index].content):
        return set()
    repeats = Counter(text[:_REPEATED_PREFIX_CHARS] for text in texts.values() if len(text) > _REPEATED_PREFIX_CHARS)
    return {
        index
        for index, text in texts.items()
        if prefixes.get(index) == common_prefix or repeats[text[:_REPEATED_PREFIX_CHARS]] > 1
    }


def _get_output_prefix(text: str) -> str:
    match = _OUTPUT_PREFIX.match(text, 0, 60)
    if not match or _TIMESTAMP_PREFIX.match(text, 0, 60):
        return ""
    return _DIGITS.sub("0", match[0])


def _strip_bound_thinking(message: Message) -> Message:
    """Remove thinking whose signature covers the preceding messages, which trimming would invalidate."""
    parts = [part for part in message.parts if not (isinstance(part, Reasoning) and part.bound)]
    return message.with_parts(parts or [Text(CUT_MARK.strip())])


def _count_surcharge(message: Message, margin: Margin) -> int:
    """Return the tokens of text that would add as much to the margin as the message's framing and thinking do."""
    surcharge = margin.tokens_per_message + margin.thinking_ratio * message.thinking_tokens
    return math.ceil(surcharge / (1 + margin.text_ratio))


def _build_steps(
    messages: Sequence[Message], sizes: Sequence[int], tool_output: set[int], *, is_partial: bool
) -> list[Step]:
    """Group the messages. If `is_partial`, a result may answer a call that the request does not show."""
    steps: list[Step] = []
    question = None
    # The index of each call by its id and by its name. Real agents reuse ids, so the newest wins.
    call_indexes: dict[str, int] = {}
    for index, message in enumerate(messages):
        if message.role == "system":
            steps.append(Step("system", index, [message], sizes[index]))
        elif message.role == "user" and index not in tool_output:
            question = Step("question", index, [message], sizes[index])
            steps.append(question)
        else:
            kind: StepKind = "reply" if message.role == "assistant" else "exchange"
            steps.append(Step(kind, index, [message], sizes[index], question))
            if message.role != "assistant" or message.continues:
                _merge_steps(steps, _find_call_index(message, index, call_indexes, is_partial=is_partial))
                question = steps[-1].question
            for part in message.parts:
                if type(part) is ToolCall:
                    call_indexes[part.id or part.name] = call_indexes[part.name] = index
                    steps[-1].kind = "exchange"
    return steps


def _find_call_index(message: Message, index: int, call_indexes: dict[str, int], *, is_partial: bool) -> int:
    """Return the index of the earliest message that `message` must stay with."""
    indexes = [
        call_indexes.get(result.call_id or result.name, call_indexes.get(result.name))
        for result in message.tool_results
    ]
    if None in indexes and not is_partial:
        raise InvalidInputError(f"Message {index} is a tool result with no call just before it. Remove it.")
    return min([index - 1, *(call_index for call_index in indexes if call_index is not None)])


def _merge_steps(steps: list[Step], first_index: int) -> None:
    """Merge the newest step into those before it, back to the one that holds message `first_index`."""
    while len(steps) > 1 and steps[-1].start > first_index:
        last = steps.pop()
        step = steps[-1]
        step.messages += last.messages
        step.tokens += last.tokens
        if step.kind == "reply" and last.kind != "reply":
            step.kind = "exchange"


def _link_steps(steps: Sequence[Step], first_turn: int) -> None:
    previous, turn = None, first_turn - 1
    for index, step in enumerate(steps):
        if step.kind == "question":
            turn += 1
        step.index, step.turn, step.previous = index, turn or 1, previous
        if step.kind != "system":
            previous = step


def _find_task(steps: Sequence[Step]) -> list[Step]:
    """Return the first question, and any others before the first reply, such as an agent's environment."""
    first_question = next((step for step in steps if step.kind == "question"), None)
    if first_question is None:
        return []
    opening = steps[first_question.index : first_question.index + _MAX_OPENING_MESSAGES]
    first_reply = next((step for step in opening if step.kind in ("reply", "exchange")), None)
    if first_reply is None:
        return [first_question]
    return [step for step in opening if step.kind == "question" and step.index < first_reply.index]


def _pin_steps(steps: Sequence[Step], indexes: Iterable[int], policy: Policy) -> None:
    """Mark the steps that must stay, and the questions that they answer."""
    message_count = steps[-1].end if steps else 0
    indexes = {require_integer(index, "An index in pinned") for index in indexes}
    if invalid := [index for index in indexes if not -message_count <= index < message_count]:
        raise InvalidInputError(
            f"Index {invalid[0]} cannot be pinned: there are {message_count} messages, counted from 0."
        )
    indexes = {index % message_count for index in indexes}
    phrases = [text.casefold() for text in policy.pinned_text]

    def matches_policy(message: Message) -> bool:
        text = "\n".join(message.texts()).casefold() if phrases else ""
        has_phrase = any(phrase in text for phrase in phrases)
        return has_phrase or any(call.name in policy.pinned_tools for call in message.tool_calls)

    has_rules = bool(phrases or policy.pinned_tools)
    for step in steps:
        for index, message in enumerate(step.messages, step.start):
            if message.pinned or index in indexes or (has_rules and matches_policy(message)):
                step.is_pinned = (step.question or step).is_pinned = True
