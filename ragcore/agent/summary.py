"""The running summary. A model merges the turns that were dropped from the request into it, one batch at a time."""

from collections.abc import Sequence

from pydantic import BaseModel

from ragcore.agent import prompts
from ragcore.agent.model_client import BudgetedModelClient
from ragcore.budget.candidates import Candidates
from ragcore.budget.tokens import TokenCounter
from ragcore.store.conversations import Conversations
from ragcore.text.words import extract_stems

BATCH_TURNS = 6
MAX_SUMMARY_TOKENS = 160

# The maximum fraction of the budget for the summary.
_SUMMARY_BUDGET_RATIO = 0.12
# The maximum fraction of the budget for the batch of turns in a summary request.
_BATCH_BUDGET_RATIO = 0.55


class _SummaryReply(BaseModel):
    summary: str


def update_summary(client: BudgetedModelClient, conversations: Conversations, name: str, *, before: int) -> None:
    """Merge the oldest unsummarized batch of turns into the summary of the conversation `name`.

    Args:
        before: The position of the first turn that is still in the request. Only a full batch before it is merged.
    """
    old_summary, summarized_count = conversations.summary(name)
    if before - summarized_count < BATCH_TURNS:
        return
    counter = client.counter
    max_summary_tokens = min(MAX_SUMMARY_TOKENS, int(_SUMMARY_BUDGET_RATIO * client.budget.total))
    batch = conversations.dialogue(name, summarized_count, summarized_count + BATCH_TURNS)
    # A small model copies the start of its request, so the turns come first and the task last.
    prompt = _format_batch(batch, int(_BATCH_BUDGET_RATIO * client.budget.total), counter)
    if old_summary:
        prompt += f"\n\nBefore those turns: {counter.truncate(old_summary, max_summary_tokens)}"
    prompt += f"\n\nSummarise all of this in at most {max_summary_tokens * 2 // 3} words."
    reply = client.request_json("summary", Candidates(rules=prompts.SUMMARY, question=prompt), _SummaryReply)
    batch_text = " ".join(f"{question} {answer}" for _, question, answer in batch)
    if not reply or not extract_stems(reply.summary) & extract_stems(batch_text):
        return  # the next turn retries this batch

    # Forgetting during the call clears the summary, and the forgotten text must not be written back.
    def is_unchanged() -> bool:
        current_batch = conversations.dialogue(name, summarized_count, summarized_count + BATCH_TURNS)
        return current_batch == batch and conversations.summary(name) == (old_summary, summarized_count)

    new_summary = counter.truncate(" ".join(reply.summary.split()), max_summary_tokens)
    conversations.save_summary(name, new_summary, summarized_count + len(batch), only_if=is_unchanged)


def _format_batch(batch: Sequence[tuple[str, str, str]], max_tokens: int, counter: TokenCounter) -> str:
    """Render one message a line. Short messages stay whole, and long ones share the remaining tokens equally."""
    lines = [
        " ".join(line.split())
        for _, question, answer in batch
        for line in (f"User: {question}", f"Assistant: {answer}")
    ]
    available_tokens = max_tokens - len(lines)
    indexes_by_length = sorted(range(len(lines)), key=lambda index: len(lines[index]))
    for processed_count, index in enumerate(indexes_by_length):
        line_tokens = max(available_tokens // (len(lines) - processed_count), 0)
        lines[index] = counter.truncate(lines[index], line_tokens)
        available_tokens -= counter.count(lines[index])
    return "\n".join(lines)
