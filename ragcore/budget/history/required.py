"""The steps that every request holds, and the least that they can be truncated to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile
from operator import attrgetter

from ragcore.budget.grouping import Step
from ragcore.budget.history.index import StepIndex, is_typed
from ragcore.budget.templates import count_gap_note
from ragcore.budget.truncation import count_min_tokens

# A message of at most this size, such as "Please continue", may continue an earlier request.
_MAX_CONTINUATION_TOKENS = 36
# The request that it continues is larger than that, or this many times its size.
_REQUEST_SIZE_RATIO = 3
_MAX_CONTINUATIONS = 50


@dataclass(frozen=True, kw_only=True)
class RequiredSteps:
    """The steps that are never dropped from one request."""

    # System and pinned messages, which are never truncated either.
    fixed: Sequence[Step]
    # The latest question, and the user's latest interruption of the work on it. They are truncated last.
    requests: Sequence[Step]
    # The first task, and the request that the latest question only continues.
    tasks: Sequence[Step]
    newest: Step | None
    question: Step | None
    # The least size of each of them.
    min_tokens: Mapping[Step, int]
    # The size of a note that marks a gap, how many gaps lie between these steps, and how many of those need a note
    # for the roles to alternate.
    note_tokens: int
    gap_count: int
    min_note_count: int

    @property
    def min_total_tokens(self) -> int:
        """The size of the smallest valid history."""
        return sum(self.min_tokens.values()) + self.min_note_count * self.note_tokens


def find_required_steps(index: StepIndex, step_count: int) -> RequiredSteps:
    """Return the required steps of the request that consists of the first `step_count` steps."""
    conversation = index.conversation
    fixed = index.fixed.list_before(step_count)
    question = next(index.questions.iter_before(step_count), None)
    newest = index.steps[step_count - 1] if step_count else None
    if newest and newest.kind == "system":
        newest = newest.previous

    interruption = _find_interruption(index, step_count, question)
    requests = [step for step in (question, interruption) if step and not step.is_pinned]
    if interruption is newest:  # it is truncated as a tool result is, which leaves a short text whole
        requests = [step for step in requests if step is not interruption]
    tasks = [step for step in conversation.task if step.index < step_count]
    if conversation.profile.keeps_task and (continued := _find_continued_request(index, step_count)):
        tasks.append(continued)
    tasks = [step for step in dict.fromkeys(tasks) if not step.is_pinned and step is not question]

    min_tokens = {step: step.tokens for step in fixed}
    for step in filter(None, (*requests, *tasks, newest)):
        smallest = step if step in (question, newest) else index.get_masked(step)
        min_tokens.setdefault(step, count_min_tokens(smallest, conversation))
    gaps = [] if conversation.profile.inlines_digest else _find_gaps(min_tokens)
    return RequiredSteps(
        fixed=fixed,
        requests=requests,
        tasks=tasks,
        newest=newest,
        question=question,
        min_tokens=min_tokens,
        note_tokens=count_gap_note(newest.end, conversation) if newest else 0,
        gap_count=len(gaps),
        min_note_count=sum(1 for before, after in gaps if before and after.repeats_role_of(before)),
    )


def _find_interruption(index: StepIndex, step_count: int, question: Step | None) -> Step | None:
    since_question = takewhile(lambda step: step.question is question, index.interruptions.iter_before(step_count))
    return next(filter(is_typed, since_question), None)


def _find_continued_request(index: StepIndex, step_count: int) -> Step | None:
    """Return the last substantial request, if every later question is too short to replace it.

    In a chat without tools, a short question stands on its own.
    """
    later_tokens = 0
    for later, earlier in islice(pairwise(index.questions.iter_before(step_count)), _MAX_CONTINUATIONS):
        if is_typed(later):
            has_used_tools = index.exchanges.count_before(later.index) > index.exchanges.count_before(earlier.index)
            is_standalone = later.text.rstrip().endswith(("?", "？")) and not has_used_tools
            if is_standalone or later.tokens > _MAX_CONTINUATION_TOKENS:
                return None
            later_tokens = max(later_tokens, later.tokens)
        if is_typed(earlier) and earlier.tokens > min(_MAX_CONTINUATION_TOKENS, _REQUEST_SIZE_RATIO * later_tokens):
            return earlier
    return None


def _find_gaps(kept_steps: Collection[Step]) -> list[tuple[Step | None, Step]]:
    """Return the kept steps on either side of each run of dropped ones. None stands for the conversation's start."""
    steps = sorted((step for step in kept_steps if step.kind != "system"), key=attrgetter("index"))
    return [
        (before, after) for before, after in zip([None, *steps], steps, strict=False) if after.previous is not before
    ]
