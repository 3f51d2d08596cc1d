"""A log's requests, counted with our tokenizer and scaled to what the provider billed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

from ragcore.budget.grouping import Conversation
from ragcore.budget.pipeline import FittedContext
from ragcore.budget.policy import Policy
from ragcore.errors import BudgetError, InvalidInputError
from ragcore.fitting.fitter import Fitter, estimate_margin, get_size, group_request
from ragcore.messages import Message
from ragcore.models.calibration import Observation
from ragcore.models.cost import Block, PromptCache
from ragcore.progress import Progress, ignore_progress
from ragcore.traffic.logs.lines import LoggedRequest
from ragcore.traffic.runs import Log, Run, Stretch

# No tokenizer counts more than this many times what ours does. The rest of such a bill is input that the log lacks.
_MAX_SCALE = 2.0
# A smaller difference may be the provider's chat template, or its tokenizer.
_UNSEEN_SHARE, _UNSEEN_TOKENS = 0.25, 30
# Two requests that differ by fewer tokens say nothing of how the tokenizers compare.
_LEAST_GROWTH = 200


@dataclass(kw_only=True, eq=False, slots=True)
class Counted:
    """One request, with its size."""

    request: LoggedRequest
    history: History
    # Its place in its run, from 1.
    number: int
    # By our count: all of it, and the start that an earlier request had too.
    tokens: int
    repeated: int
    # The provider counts `scale` times as many, and `extra` more that the log does not show.
    scale: float = 1.0
    extra: int = 0

    @property
    def was_trimmed(self) -> bool:
        """Whether the proxy had trimmed it already, so that its bill is not that of these messages."""
        request = self.request
        return 0 < request.budget < self.tokens if request.trimmed is None else request.trimmed

    @property
    def place(self) -> str:
        """Where it is, in words."""
        return f"run {self.history.run.number}, request {self.number}"

    def scaled(self, tokens: float) -> float:
        """Return what the provider would count for this request, were it trimmed to so many of our tokens."""
        return tokens * self.scale + self.extra


@dataclass(eq=False)
class History:
    """The messages of one stretch of a run, counted once for all of its requests."""

    run: Run
    stretch: Stretch
    conversation: Conversation
    requests: list[Counted] = field(default_factory=list)

    @property
    def messages(self) -> Sequence[Message]:
        """Its messages, as the newest request had them."""
        return self.conversation.request.messages

    @cached_property
    def blocks(self) -> list[Block]:
        """What a prompt cache sees: all that stands before the messages, and then each of them."""
        prompt, conversation = self.conversation.request, self.conversation
        head = hash((prompt.model, tuple(prompt.schemas), prompt.instructions)), conversation.fixed_tokens
        return [head, *zip(map(hash, prompt.messages), conversation.message_tokens, strict=True)]

    @cached_property
    def questions(self) -> int:
        """How many of its messages a person wrote."""
        return sum(step.kind == "question" for step in self.conversation.steps)

    def fits(
        self, policy: Policy, budget: int, only: Sequence[Counted] = ()
    ) -> Iterator[tuple[Counted, FittedContext | BudgetError]]:
        """Fit each request as the proxy would, with the margin that it would learn from these bills."""
        conversation = group_request(self.conversation.request, policy, unseen_tokens=self.conversation.unseen_tokens)
        observations = [(size, billed) for size, billed in _observations(self.requests) if size.tokens <= budget]
        fitter = Fitter(conversation, budget, estimate_margin(conversation, observations))
        for counted in only or self.requests:
            try:
                yield counted, fitter.fit(counted.request.end)
            except BudgetError as error:
                yield counted, error


def count(log: Log, tokenizer: str | None, progress: Progress = ignore_progress) -> list[History]:
    """Count a log's requests."""
    histories, cache, policy = list[History](), PromptCache(), Policy(tokenizer=tokenizer)
    for done, run in enumerate(log.runs):
        progress(done, len(log.runs), "Counting tokens")
        conversations = [_conversation(stretch, policy) for stretch in run.stretches]
        unseen, number = _unseen_tokens(run, conversations), 0
        for stretch, seen in zip(run.stretches, conversations, strict=True):
            whole = group_request(seen.request, policy, unseen_tokens=unseen) if unseen else seen
            histories.append(history := History(run, stretch, whole))
            ends = [0, *(request.end + 1 for request in stretch.requests)]
            sizes = cache.add_growing_requests(history.blocks[start:end] for start, end in pairwise(ends))
            for request, (tokens, repeated) in zip(stretch.requests, sizes, strict=True):
                number += 1
                history.requests.append(
                    Counted(request=request, history=history, number=number, tokens=tokens, repeated=repeated)
                )
    _scale([one for history in histories for one in history.requests])
    return histories


def _conversation(stretch: Stretch, policy: Policy) -> Conversation:
    try:
        return group_request(stretch.prompt, policy)
    except InvalidInputError:  # the app's own trimming parted a result from its call
        return group_request(replace(stretch.prompt, unseen=("earlier messages",)), policy)


def _unseen_tokens(run: Run, conversations: Sequence[Conversation]) -> int:
    """Estimate, in our tokens, what every request of a run had and the log lacks, such as instructions or tools."""
    pairs = [
        (conversation.cumulative_tokens[request.end], request.usage.input_tokens)
        for stretch, conversation in zip(run.stretches, conversations, strict=True)
        for request in stretch.requests
        if request.usage and request.usage.input_tokens and request.end and not request.budget
    ]
    if not pairs:
        return 0
    (ours, billed), (most, most_billed) = min(pairs), max(pairs)
    usual = 1 + estimate_margin(conversations[0]).text_ratio
    scale = min(max((most_billed - billed) / (most - ours), 1), _MAX_SCALE) if most - ours >= _LEAST_GROWTH else usual
    unseen = round(billed / scale - ours)
    return unseen if unseen > _UNSEEN_SHARE * ours + _UNSEEN_TOKENS else 0


def _observations(requests: Sequence[Counted]) -> Iterator[Observation]:
    for one in requests:
        if one.request.usage and one.request.usage.input_tokens and one.request.end and not one.was_trimmed:
            yield get_size(one.history.conversation, one.tokens, one.request.end), one.request.usage.input_tokens


def _scale(requests: Sequence[Counted]) -> None:
    """Scale each request to its own bill, or else as the log's other requests are."""
    pairs = list(_observations(requests))
    usual = (
        min(sum(billed for _, billed in pairs) / sum(size.tokens for size, _ in pairs), _MAX_SCALE) if pairs else 1.0
    )
    for one in requests:
        usage = one.request.usage
        if usage and usage.input_tokens and not one.was_trimmed:
            one.scale = min(usage.input_tokens / one.tokens, _MAX_SCALE) if one.request.end else 0
            one.extra = round(usage.input_tokens - one.scale * one.tokens)
        else:
            one.scale = usual if one.request.end else 0
