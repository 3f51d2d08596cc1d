"""Stage 5: shorten the steps and sentences that are too long to keep whole. Every truncation leaves a marker."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from ragcore.budget.candidates import Sentence
from ragcore.budget.grouping import Conversation, Step
from ragcore.budget.request import count_message
from ragcore.budget.text_truncation import count_marker_tokens, extract_keywords, get_marker, truncate_text
from ragcore.budget.tokens import CUT_MARK, TokenCounter
from ragcore.messages import Media, Message, Other, Text, ToolResult

# A question or a reply that is truncated to fewer tokens says nothing, and neither does a sentence.
_MIN_MESSAGE_TOKENS = 24
_MIN_SENTENCE_TOKENS = 12
# Masking leaves shorter tool output as it is.
_MIN_MASKED_CHARS = 40
_FENCE = re.compile(r"\s*+(?:`{3,}|~{3,})")


@dataclass(slots=True, eq=False)
class OutputMessage:
    """A message of a fitted request."""

    message: Message
    tokens: int
    # Its index in the conversation and its step, or None for a generated note.
    index: int | None = None
    step: Step | None = None
    is_truncated: bool = False
    # The part of `tokens` that the pipeline added.
    added_tokens: int = 0


def truncate_steps(
    conversation: Conversation, token_limits: Mapping[Step, int], masked_steps: Mapping[Step, Step]
) -> list[OutputMessage]:
    """Return the messages of the selected steps, in order, each step within its limit."""
    counter, originals = conversation.counter, conversation.request.messages
    output = []
    for step in sorted(token_limits, key=attrgetter("index")):
        source = masked_steps.get(step, step)
        messages: Sequence[Message] = source.messages
        if token_limits[step] < source.tokens:
            messages = _truncate_step(source, token_limits[step], conversation)
        for index, message in enumerate(messages, step.start):
            is_original = message is originals[index]
            tokens = conversation.message_tokens[index] if is_original else count_message(message, counter)
            output.append(OutputMessage(message, tokens, index, step, is_truncated=message.edited))
    return output


def count_min_tokens(step: Step, conversation: Conversation) -> int:
    """Return the least size to which `step` may be truncated."""
    if step.kind != "exchange":
        if not conversation.profile.truncates_dialogue:
            return step.tokens
        return min(step.tokens, _count_bare_tokens(step, conversation) + _MIN_MESSAGE_TOKENS)
    return _count_bare_tokens(step, conversation)


def mask_step(step: Step, counter: TokenCounter) -> Step:
    """Return a copy of `step` with a marker in place of an exchange's results, or of a question's attachments."""

    def mask_part(part: Any, role: str) -> Any:
        if step.kind == "question":
            is_attachment = isinstance(part, Media | Other) and part.original
            return Text(f"Attachment left out{CUT_MARK}") if is_attachment else part
        if isinstance(part, ToolResult):
            return replace(part, parts=tuple(mask_part(inner, "user") for inner in part.parts))
        is_output = role == "user" and isinstance(part, Text) and len(part.text) >= _MIN_MASKED_CHARS
        return replace(part, text=get_marker(part.text)) if is_output else part

    messages = [
        message.with_parts(mask_part(part, message.role) for part in message.parts) for message in step.messages
    ]
    saved_tokens = sum(
        count_message(before, counter) - count_message(after, counter)
        for before, after in zip(step.messages, messages, strict=True)
        if after is not before
    )
    return replace(step, messages=messages, tokens=step.tokens - saved_tokens)


def truncate_sentence(sentence: Sentence, max_tokens: int, counter: TokenCounter) -> Sentence | None:
    """Return the start of a sentence, or a code block's first lines; None if too little fits.

    `max_tokens` includes the character that separates it from the sentence before.
    """
    if max_tokens < _MIN_SENTENCE_TOKENS:
        return None
    if not sentence.code:
        separator = "\n" if sentence.own_line else " "
        return replace(sentence, text=counter.truncate(separator + sentence.text, max_tokens)[1:])
    lines = sentence.text.split("\n")
    fence = _FENCE.match(lines[0])

    def join_lines(line_count: int) -> str:
        return "\n".join([*lines[:line_count], CUT_MARK.strip(), fence[0] if fence else ""])

    line_counts = range(2, len(lines) - 1)
    fitting_count = bisect_right(line_counts, max_tokens, key=lambda count: counter.count("\n" + join_lines(count)))
    return replace(sentence, text=join_lines(line_counts[fitting_count - 1])) if fitting_count else None


def divide_evenly(demands: Sequence[int], tokens: int) -> list[int]:
    """Divide `tokens` evenly. A demand that is below its share is met, and leaves the rest to the others."""
    grants = [0] * len(demands)
    for granted_count, index in enumerate(sorted(range(len(demands)), key=demands.__getitem__)):
        grants[index] = max(0, min(demands[index], tokens // (len(demands) - granted_count)))
        tokens -= grants[index]
    return grants


def _is_truncatable(message: Message, conversation: Conversation) -> bool:
    return conversation.profile.truncates_dialogue or message.role == "tool"


def _list_truncatable_texts(step: Step, conversation: Conversation) -> list[str]:
    return [text for message in step.messages if _is_truncatable(message, conversation) for text in message.texts()]


def _count_bare_tokens(step: Step, conversation: Conversation) -> int:
    """Return the size of `step` with only a marker left of each text."""
    counter = conversation.counter
    texts = _list_truncatable_texts(step, conversation)
    return step.tokens - sum(counter.count(text) - count_marker_tokens(text, counter) for text in texts)


def _truncate_step(step: Step, max_tokens: int, conversation: Conversation) -> list[Message]:
    """Share the tokens among the step's texts. Tool output keeps the parts that match its call and its question."""
    counter = conversation.counter
    keywords: tuple[str, ...] = ()
    if step.kind == "exchange":
        arguments = [call.arguments for message in step.messages for call in message.tool_calls]
        keywords = extract_keywords([*arguments, step.question.text if step.question else ""])
    texts = _list_truncatable_texts(step, conversation)
    marker_sizes = [count_marker_tokens(text, counter) for text in texts]
    demands = [counter.count(text) - size for text, size in zip(texts, marker_sizes, strict=True)]
    grants = divide_evenly(demands, max_tokens - _count_bare_tokens(step, conversation))
    truncated_texts = (
        text if grant == demand else truncate_text(text, marker_size + grant, keywords, counter)
        for text, marker_size, demand, grant in zip(texts, marker_sizes, demands, grants, strict=True)
    )
    return [
        message.with_texts(truncated_texts) if _is_truncatable(message, conversation) else message
        for message in step.messages
    ]
