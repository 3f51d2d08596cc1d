"""Lookups over a conversation's steps, built once so that selecting from a prefix does not rescan it."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from operator import attrgetter

from ragcore.budget.grouping import Conversation, Step
from ragcore.budget.truncation import mask_step
from ragcore.messages import Text
from ragcore.text.caching import cache_by_hash

_TAGGED_BLOCK = re.compile(r"<([\w-]++)[^<>]*+>.*?</\1>", re.DOTALL)
# A longer text is taken at its first and last characters, since matching its tags could take quadratic time.
_MAX_MATCHED_CHARS = 5000


class StepList:
    """Some of a conversation's steps, in order."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps

    def count_before(self, index: int) -> int:
        """Return how many of them come before the step at `index`."""
        return bisect_left(self._steps, index, key=attrgetter("index"))

    def list_before(self, index: int) -> Sequence[Step]:
        """Return those that come before the step at `index`, oldest first."""
        return self._steps[: self.count_before(index)]

    def iter_before(self, index: int) -> Iterator[Step]:
        """Yield those that come before the step at `index`, newest first."""
        return (self._steps[position] for position in reversed(range(self.count_before(index))))

    def find_boundary(self, index: int, keep_count: int | None) -> int:
        """Return the index of the oldest of the newest `keep_count` before `index`, or 0 if that is all of them."""
        if keep_count is None or (count := self.count_before(index)) <= keep_count:
            return 0
        return self._steps[count - keep_count].index


class StepIndex:
    """A conversation's steps, by the part that each can play in a request."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.steps = steps = conversation.steps
        self.fixed = StepList([step for step in steps if step.kind == "system" or step.is_pinned])
        self.questions = StepList([step for step in steps if step.kind == "question"])
        exchanges = [step for step in steps if step.kind == "exchange"]
        # Exchanges with text beside their tool results, as Anthropic's and Gemini's formats allow.
        self.interruptions = StepList([step for step in exchanges if get_user_texts(step)])
        self.exchanges = StepList(exchanges)
        self.unpinned_exchanges = StepList([step for step in exchanges if not step.is_pinned])
        self.cumulative_tokens = list(accumulate((step.tokens for step in steps), initial=0))
        self._masked_steps: dict[Step, Step] = {}

    @cached_property
    def dialogue(self) -> StepList:
        """The questions and replies."""
        return StepList([step for step in self.steps if step.kind in ("question", "reply")])

    @cached_property
    def user_messages(self) -> StepList:
        """The steps that hold the user's words."""
        steps = [*self.questions.list_before(len(self.steps)), *self.interruptions.list_before(len(self.steps))]
        return StepList(sorted(steps, key=attrgetter("index")))

    @cached_property
    def calls_by_tool(self) -> list[StepList]:
        """For each tool, the exchanges that call it."""
        exchanges: defaultdict[str, list[Step]] = defaultdict(list)
        for step in self.exchanges.list_before(len(self.steps)):
            for name in {call.name for message in step.messages for call in message.tool_calls}:
                exchanges[name].append(step)
        return [StepList(exchanges[name]) for name in sorted(exchanges)]

    def get_call_boundary(self, step_count: int) -> int:
        """Return the index before which `keep_tool_calls` drops exchanges."""
        keep_count = self.conversation.policy.keep_tool_calls
        if keep_count is None or not self.calls_by_tool:
            return 0
        return self.unpinned_exchanges.find_boundary(step_count, keep_count)

    def get_result_boundary(self, step_count: int) -> int:
        """Return the index before which `keep_results` masks the results of exchanges."""
        return self.unpinned_exchanges.find_boundary(step_count, self.conversation.policy.keep_results)

    def get_masked(self, step: Step) -> Step:
        """Return `step` with a marker in place of its tool results or attachments, unless that is no smaller."""
        if step not in self._masked_steps:
            masked = mask_step(step, self.conversation.counter)
            self._masked_steps[step] = masked if masked.tokens < step.tokens else step
        return self._masked_steps[step]


def get_user_texts(step: Step) -> list[str]:
    """Return the texts in `step` that were sent in the user's role, apart from tool output."""
    last = step.messages[-1]
    if step.kind != "question" and last.role != "tool":
        return []
    return [part.text for part in last.parts if type(part) is Text]


def is_typed(step: Step) -> bool:
    """Return whether a person typed any of the user's text in `step`, which a program's reminders are not."""
    return not all(map(_is_wrapped_in_tags, get_user_texts(step)))


@cache_by_hash(1000)
def _is_wrapped_in_tags(text: str) -> bool:
    text = text.strip()
    if not (text.startswith("<") and text.endswith(">")):
        return False
    return len(text) > _MAX_MATCHED_CHARS or not _TAGGED_BLOCK.sub("", text).strip()
