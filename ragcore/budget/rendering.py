"""Stage 6: assemble the request from its steps, its notes and its packed items."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

from ragcore.budget import templates
from ragcore.budget.grouping import Conversation, Step
from ragcore.budget.history.selector import NO_HISTORY, HistorySelection
from ragcore.budget.packing import NO_ITEMS, ScoredItems
from ragcore.budget.request import count_message
from ragcore.budget.tokens import CUT_MARK
from ragcore.budget.truncation import OutputMessage
from ragcore.messages import Message, Role, Text


@dataclass(frozen=True, kw_only=True)
class RenderedRequest:
    """The messages to send, and the sizes of what the pipeline added to them."""

    output: Sequence[OutputMessage]
    # The retrieval zone exactly as sent.
    context: str = ""
    retrieval_tokens: int = 0
    memory_tokens: int = 0
    # The block of earlier messages in front of the question.
    earlier_tokens: int = 0
    # The gap notes, and a digest that is a message of its own.
    note_tokens: int = 0


def render_request(
    conversation: Conversation, output: Sequence[OutputMessage], selection: HistorySelection, items: ScoredItems
) -> RenderedRequest:
    """Mark the gaps in `output`, and add `items`. Documents and facts never get the system role's authority."""
    counter = conversation.counter
    output = list(output)
    question = next((entry for entry in reversed(output) if entry.step and entry.step.kind == "question"), None)
    if not conversation.profile.inlines_digest:
        output = _mark_gaps(conversation, output, selection)
        _move_dropped_cache_mark(conversation, output)
    note_tokens = sum(entry.added_tokens for entry in output)

    inlined = selection if conversation.profile.inlines_digest else NO_HISTORY
    nonce = _choose_nonce(items, inlined)
    earlier_tokens = 0
    first_turn = next((entry for entry in output if entry.message.role == "user"), None)
    if inlined.is_stable and first_turn and first_turn is not question:
        # In front of the oldest kept turn, the digest is part of the prefix that a provider caches.
        if block := _render_earlier_block(NO_ITEMS, inlined, nonce):
            prefaced = _replace_message(first_turn, _prepend_text(first_turn.message, block), conversation)
            output[output.index(first_turn)] = prefaced
            earlier_tokens = prefaced.added_tokens
        inlined = NO_HISTORY
    context = templates.render_passages(items.passages, nonce)
    facts = templates.render_facts(items.facts)
    before = f"{facts}\n" if facts else ""
    earlier = _render_earlier_block(items, inlined, nonce)
    after = templates.wrap_in_tags(templates.SOURCES_TAG, context, nonce) if context else ""
    if items.examples:
        examples = templates.EXAMPLES_HEADING + "".join(map(templates.render_example, items.examples))
        # Examples are chosen by the question, so in front of the history they would change every prefix.
        if conversation.policy.stable:
            before = f"{examples.lstrip()}\n\n{before}"
        else:
            output[0] = _replace_message(
                output[0], Message.of("system", output[0].message.content + examples), conversation
            )

    if preface := before + earlier + after:
        if question is None:
            question = _create_note("user", "", conversation)
            output.insert(
                next((i for i, entry in enumerate(output) if entry.message.role != "system"), len(output)), question
            )
        position = output.index(question)
        output[position] = _replace_message(question, _prepend_text(question.message, preface), conversation)
        if earlier:
            without_earlier = _prepend_text(question.message, before + after) if before or after else question.message
            earlier_tokens += output[position].tokens - count_message(without_earlier, counter)
        _move_cache_mark_before(output, position)
    return RenderedRequest(
        output=output,
        context=context,
        retrieval_tokens=counter.count(context),
        memory_tokens=counter.count(facts),
        earlier_tokens=earlier_tokens,
        note_tokens=note_tokens,
    )


def _mark_gaps(
    conversation: Conversation, output: list[OutputMessage], selection: HistorySelection
) -> list[OutputMessage]:
    """Insert a note in each gap where one side would speak twice, and the digest in the last gap."""
    gaps: list[tuple[int, Step | None, Step]] = []
    previous = None
    for position, entry in enumerate(output):
        step = entry.step
        if step and step is not previous and step.kind != "system":
            if step.previous is not previous:
                gaps.append((position, previous, step))
            previous = step
    has_note = any(before and after.repeats_role_of(before) for _, before, after in gaps)
    for position, before, after in reversed(gaps):
        is_last = after is gaps[-1][2] and not selection.has_minimal_notes
        digest = templates.render_digest(selection.digest) if is_last and selection.digest else ""
        notes = _choose_notes(before, after, digest, must_mark=is_last and not has_note)
        output[position:position] = [_create_note(role, text, conversation) for role, text in notes]
    return output


def _choose_notes(before: Step | None, after: Step, digest: str, *, must_mark: bool) -> list[tuple[Role, str]]:
    """Return the messages for one gap, such that the roles alternate and the digest is in the user's."""
    note = templates.render_gap_note(before.end if before else 0, after.start - 1)
    follows_user = before is not None and before.messages[-1].role != "assistant"
    precedes_user = after.messages[0].role != "assistant"
    acknowledgement: list[tuple[Role, str]] = [("assistant", templates.ACKNOWLEDGEMENT)] if precedes_user else []
    if digest and follows_user:
        return [("assistant", note), ("user", digest), *acknowledgement]
    if digest:
        return [("user", digest), ("assistant", note)] if precedes_user else [("user", digest + CUT_MARK)]
    if before and after.repeats_role_of(before):
        return [("assistant" if precedes_user else "user", note)]
    if not must_mark or (before is None and precedes_user):  # at most a greeting came before the task
        return []
    if follows_user:
        return [("assistant", note), ("user", CUT_MARK.strip())]
    return [("user", note), *acknowledgement]


def _create_note(role: Role, text: str, conversation: Conversation) -> OutputMessage:
    message = Message.of(role, text)
    tokens = count_message(message, conversation.counter)
    return OutputMessage(message, tokens, added_tokens=tokens)


def _move_dropped_cache_mark(conversation: Conversation, output: list[OutputMessage]) -> None:
    """Give the task the cache mark of the newest dropped message that has one."""
    task_positions = [position for position, entry in enumerate(output) if entry.step in conversation.task]
    if not task_positions or not conversation.cache_mark_indexes:
        return
    kept_indexes = {entry.index for entry in output if entry.index is not None}
    end = max(kept_indexes)
    dropped_index = next(
        (i for i in reversed(conversation.cache_mark_indexes) if i < end and i not in kept_indexes), None
    )
    task = output[task_positions[-1]]
    if dropped_index is not None and not task.message.cache_mark:
        cache_mark = conversation.request.messages[dropped_index].cache_mark
        task.message = replace(task.message, cache_mark=cache_mark, edited=True)


def _move_cache_mark_before(output: list[OutputMessage], position: int) -> None:
    """Move the question's cache mark to an earlier message, since the next request will lack the preface."""
    question = output[position]
    earlier = next((entry for entry in reversed(output[:position]) if entry.message.role != "assistant"), None)
    if question.message.cache_mark and earlier and not earlier.message.cache_mark:
        earlier.message = replace(earlier.message, cache_mark=question.message.cache_mark, edited=True)
        question.message = replace(question.message, cache_mark=None)


def _choose_nonce(items: ScoredItems, inlined: HistorySelection) -> str:
    texts = [item.text for group in (items.facts, items.recalled, inlined.user_messages) for item in group]
    log_entries = (line.partition(": ")[2] for line in inlined.digest.log_lines)
    return templates.choose_nonce(items.passages, [*texts, *log_entries, items.summary])


def _render_earlier_block(items: ScoredItems, inlined: HistorySelection, nonce: str) -> str:
    """Render what stands for dropped turns: the summary, old messages in their order, and an inlined digest."""
    quotes = [
        ((step.turn, False), templates.render_quote(step.turn, "user", step.text, nonce))
        for step in inlined.user_messages
    ]
    quotes += [((m.turn, m.role != "user"), templates.render_recalled(m, nonce)) for m in items.recalled]
    lines = [templates.render_summary(items.summary, nonce)] if items.summary else []
    lines += [line for _, line in sorted(quotes, key=itemgetter(0))]
    digest_lines = (*inlined.digest.log_lines, templates.render_identifiers(inlined.digest.identifiers))
    lines += [f"\n{nonce}{line[1:]}" for line in digest_lines if line]
    return templates.wrap_in_tags(templates.EARLIER_TAG, "".join(lines)[1:], nonce) if lines else ""


def _replace_message(entry: OutputMessage, message: Message, conversation: Conversation) -> OutputMessage:
    tokens = count_message(message, conversation.counter)
    return replace(entry, message=message, tokens=tokens, added_tokens=entry.added_tokens + tokens - entry.tokens)


def _prepend_text(message: Message, text: str) -> Message:
    """Put `text` in front of a message's plain string if it has one, and otherwise in a part of its own."""
    parts = list(message.parts)
    for index, part in enumerate(parts):
        if isinstance(part, Text) and part.original is None:
            parts[index] = Text(text + part.text)
            return message.with_parts(parts)
    return message.with_parts([Text(text.rstrip("\n")), *parts])
