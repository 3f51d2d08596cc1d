"""The digest that stands for dropped steps: a log of their tool calls, and their identifiers."""

from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate, islice

from ragcore.budget.grouping import Step
from ragcore.budget.history.actions import describe_actions
from ragcore.budget.history.index import StepIndex, StepList
from ragcore.budget.templates import IDENTIFIERS_HEADING, Digest, render_action, render_omitted_calls
from ragcore.text.identifiers import extract_identifiers

# Identifiers that the model or the user wrote come first for this share, so that one long listing cannot evict them.
_AUTHORED_IDENTIFIER_RATIO = 0.6
# Only this many of the newest calls are logged in full, since every later request pays for the log.
_FULL_LINE_COUNT = 10
# The search for identifiers goes back through at most this many steps that have any.
_MAX_SEARCHED_STEPS = 1000


class DigestBuilder:
    """Builds the digest for any set of a conversation's steps."""

    def __init__(self, index: StepIndex) -> None:
        self._index = index
        self._count = count = index.conversation.counter.count
        # By exchange: the brief and the full line of each call.
        self._lines = {step: self._render_lines(step) for step in index.exchanges.list_before(len(index.steps))}
        self._call_counts = list(accumulate((len(self._lines.get(step, ())) for step in index.steps), initial=0))
        # By step index: the tokens of its brief lines, and of the identifiers that no earlier step has.
        self.log_tokens = [0] * len(index.steps)
        self.identifier_tokens = [0] * len(index.steps)
        for step, lines in self._lines.items():
            self.log_tokens[step.index] = sum(count(brief) for brief, _ in lines)
        self._identifier_sizes: dict[str, int] = {}
        self._steps_with_identifiers = StepList(list(self._measure_identifiers()))

    def build(
        self, step_count: int, visible_steps: Collection[Step], *, log_tokens: int, identifier_tokens: int
    ) -> Digest:
        """Describe the first `step_count` steps, apart from `visible_steps`."""
        exchanges = (step for step in self._index.exchanges.iter_before(step_count) if step not in visible_steps)
        call_count = self._call_counts[step_count] - sum(len(self._lines.get(step, ())) for step in visible_steps)
        log_lines = self._select_lines(exchanges, call_count, log_tokens)
        logged_call_count = len(log_lines)
        if log_lines and logged_call_count < call_count:
            log_lines.insert(0, render_omitted_calls(call_count - logged_call_count))

        known = {identifier for step in visible_steps for identifier in _list_identifiers(step)}
        known.update(identifier for line in log_lines for identifier in extract_identifiers(line))
        dropped_steps = [
            step
            for step in islice(self._steps_with_identifiers.iter_before(step_count), _MAX_SEARCHED_STEPS)
            if step not in visible_steps
        ]
        identifiers = self._select_identifiers(dropped_steps, known, identifier_tokens)
        return Digest(log_lines=tuple(log_lines), logged_call_count=logged_call_count, identifiers=identifiers)

    def _render_lines(self, step: Step) -> list[tuple[str, str]]:
        turn = step.turn if self._index.conversation.profile.inlines_digest else None
        return [
            (
                render_action(action.brief, action.message_index, turn),
                render_action(action.full, action.message_index, turn),
            )
            for action in describe_actions(step)
        ]

    def _measure_identifiers(self) -> Iterator[Step]:
        """Record the size of each identifier at its first step, and yield the steps that have any."""
        sizes = self._identifier_sizes
        for step in self._index.steps:
            identifiers = _list_identifiers(step)
            if step.kind == "system" or not identifiers:
                continue
            for identifier in identifiers:
                if identifier not in sizes:
                    sizes[identifier] = self._count(f" {identifier}")
                    self.identifier_tokens[step.index] += sizes[identifier]
            yield step

    def _select_lines(self, exchanges: Iterable[Step], call_count: int, max_tokens: int) -> list[str]:
        """Take as many brief lines as fit, newest first, and then lengthen the newest. Return them oldest first."""
        count = self._count
        selected: list[tuple[str, str]] = []
        available_tokens = max_tokens
        for brief, full in (line for step in exchanges for line in reversed(self._lines[step])):
            is_last = len(selected) + 1 == call_count
            reserved_tokens = 0 if is_last else count(render_omitted_calls(call_count))
            if count(brief) + reserved_tokens > available_tokens:
                available_tokens -= count(render_omitted_calls(call_count))
                break
            selected.append((brief, full))
            available_tokens -= count(brief)
        lines = []
        for age, (brief, full) in enumerate(selected):
            extra_tokens = count(full) - count(brief)
            if age < _FULL_LINE_COUNT and extra_tokens <= available_tokens:
                available_tokens -= extra_tokens
                lines.append(full)
            else:
                lines.append(brief)
        return lines[::-1]

    def _select_identifiers(self, steps: Iterable[Step], known: set[str], max_tokens: int) -> tuple[str, ...]:
        """Take the identifiers that are not `known`, newest first. `steps` are newest first too."""
        max_tokens -= self._count(IDENTIFIERS_HEADING)
        selected: dict[str, None] = {}
        used_tokens = 0
        for is_authored, ratio in ((True, _AUTHORED_IDENTIFIER_RATIO), (False, 1)):
            candidates = (name for step in steps for name in _list_identifiers(step, is_authored=is_authored))
            for identifier in candidates:
                if identifier in known or identifier in selected:
                    continue
                if used_tokens + self._identifier_sizes[identifier] > max_tokens * ratio:
                    break
                selected[identifier] = None
                used_tokens += self._identifier_sizes[identifier]
        return tuple(selected)


def _list_identifiers(step: Step, *, is_authored: bool = False) -> list[str]:
    """Return the identifiers of `step`, from its last message to its first. `is_authored` leaves out tool output."""
    return [
        identifier
        for message in reversed(step.messages)
        if not is_authored or message.role == "assistant" or step.kind == "question"
        for text in message.texts()
        for identifier in extract_identifiers(text)
    ]
