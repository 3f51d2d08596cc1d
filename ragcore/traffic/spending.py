"""Where a bill's money went: by kind, by run, by tool and by single output. The parts add up to the bill."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ragcore.budget.history.actions import get_written_command
from ragcore.budget.policy import Policy
from ragcore.errors import BudgetError
from ragcore.messages import Message, ToolCall
from ragcore.traffic.bill import Bill, Charge
from ragcore.traffic.counting import Counted, History
from ragcore.traffic.logs.entries import decoded
from ragcore.traffic.logs.lines import opening
from ragcore.traffic.runs import Run

# In the order in which a request holds them.
KINDS = {
    "unseen": "Not in the log",
    "schemas": "Tool schemas",
    "instructions": "Instructions",
    "user": "User messages",
    "notes": "Digest and recall",
    "replies": "Earlier replies and calls",
    "tools": "Tool output",
    "output": "The model's output",
}
_PROGRAM = re.compile(r"(?:\s*(?:#.*\n|cd \S+\s*(?:&&|;|\n)|\w+=\S*\s))*\s*([\w./-]+)")


@dataclass(kw_only=True)
class Output:
    """One result of a tool. Every later request of its run sends it again, and pays for it again."""

    run: Run
    tool: str
    # What the tool was asked.
    asked: str
    # The first request that held it.
    first: Counted
    tokens: int
    requests: int = 0
    cost: float = 0.0


class Spending:
    """A bill's dollars, shared out."""

    def __init__(self, bill: Bill) -> None:
        self.by_kind: dict[str, float] = dict.fromkeys(KINDS, 0.0) | {"output": bill.output_cost}
        self.by_run: dict[Run, list[Charge]] = {}
        self._outputs: dict[Hashable, Output] = {}
        for history, group in groupby(bill.charges, key=lambda charge: charge.counted.history):
            charges = list(group)
            self.by_run.setdefault(history.run, []).extend(charges)
            self._add(history, charges)
        self.by_kind = {kind: cost for kind, cost in self.by_kind.items() if cost > 0}
        self.by_run = dict(sorted(self.by_run.items(), key=lambda item: -cost_of(item[1])))
        self.outputs = sorted(self._outputs.values(), key=lambda output: -output.cost)

    @property
    def by_tool(self) -> dict[str, list[Output]]:
        """Each tool's outputs, the costliest tool first."""
        tools: dict[str, list[Output]] = {}
        for output in self.outputs:
            tools.setdefault(output.tool, []).append(output)
        return dict(sorted(tools.items(), key=lambda item: -sum(output.cost for output in item[1])))

    def _add(self, history: History, charges: Sequence[Charge]) -> None:
        fixed = fixed_parts(history)
        sizes = np.array([*fixed.values(), *history.conversation.message_tokens], dtype=float)
        starts, paid = np.cumsum(sizes) - sizes, np.zeros(len(sizes))
        for charge in charges:
            one, usage, prices = charge.counted, charge.usage, charge.prices
            held = len(fixed) + one.request.end
            # The cache serves a request's start, so its newest messages bear most of the price.
            cached = np.clip(
                one.tokens * usage.cache_read_tokens / max(usage.input_tokens, 1) - starts[:held], 0, sizes[:held]
            )
            fresh_price = (
                prices.cache_write_price
                if usage.cache_write_tokens and prices.cache_write_price
                else prices.input_price
            )
            weights = (sizes[:held] - cached) * fresh_price + cached * prices.cache_read_price
            unseen = charge.input_cost * one.extra / max(usage.input_tokens, 1)
            self.by_kind["unseen"] += unseen
            paid[:held] += (charge.input_cost - unseen) * (weights if weights.any() else 1) / (weights.sum() or held)
        for kind, cost in zip([*fixed, *kinds(history)], paid, strict=True):
            self.by_kind[kind] += float(cost)
        ends = [one.request.end for one in history.requests]
        for at, call, share in outputs_in(history):
            if (first := int(np.searchsorted(ends, at, side="right"))) < len(ends):
                one = history.requests[first]
                tokens = round(share * history.conversation.message_tokens[at] * one.scale)
                new = Output(run=history.run, tool=call.name, asked=_asked(call), first=one, tokens=tokens)
                output = self._outputs.setdefault((history.run, call, history.blocks[at + 1]), new)
                output.requests += len(ends) - first
                output.cost += share * float(paid[len(fixed) + at])


def cost_of(charges: Sequence[Charge]) -> float:
    """Return the dollars for some requests' input and output."""
    return sum(charge.input_cost + charge.output_cost for charge in charges)


def fixed_parts(history: History) -> dict[str, int]:
    """Return the tokens that every request of a history starts with, by kind."""
    conversation = history.conversation
    parts = {"unseen": conversation.unseen_tokens, "schemas": conversation.schema_tokens}
    parts["instructions"] = conversation.instruction_tokens
    # The rest is the few tokens that open the reply.
    return parts | {"replies": conversation.fixed_tokens - sum(parts.values())}


def kinds(history: History) -> list[str]:
    """Return the kind of each message. A user message that carries a tool's output is tool output."""
    named = {"system": "instructions", "assistant": "replies"}
    return [
        named.get(message.role, "user" if step.kind == "question" else "tools")
        for step in history.conversation.steps
        for message in step.messages
    ]


def outputs_in(history: History) -> Iterator[tuple[int, ToolCall, float]]:
    """Yield the position of each tool output, the call that asked for it, and its share of that message."""
    for step in (step for step in history.conversation.steps if step.kind == "exchange"):
        calls = {key: call for message in step.messages for call in message.tool_calls for key in (call.name, call.id)}
        for at, message in enumerate(step.messages, step.start):
            length = sum(len(result.text) + 1 for result in message.tool_results)
            for result in message.tool_results:
                unknown = ToolCall(id=result.call_id, name=result.name or "unnamed", arguments="")
                yield at, calls.get(result.call_id) or calls.get(result.name, unknown), (len(result.text) + 1) / length
            if message.role == "user":
                yield at, written_call(step.messages[0]) or ToolCall(id="", name="unnamed", arguments=""), 1


def written_call(reply: Message) -> ToolCall | None:
    """Return the command that an agent with no tools wrote in its reply, named after its program."""
    command = get_written_command(reply)
    program = _PROGRAM.match(command) if "```" in reply.content else None
    return program and ToolCall(id="", name=program[1].rpartition("/")[2][:40], arguments=command)


def keeping(history: History, position: int) -> tuple[str, str, str] | None:
    """Return the tool whose output a message is, with the field and value of a policy that keeps all its outputs."""
    for at, call, _ in outputs_in(history):
        if at == position and history.messages[at].role == "tool":
            return call.name, "pinned_tools", call.name
        # A command that was only written in a reply is known by how it opens.
        if at == position and (
            start := re.search(rf"```\w*\n{re.escape(call.name)} ", history.messages[at - 1].content)
        ):
            return call.name, "pinned_text", start[0]
    return None


def timeline(histories: Sequence[History], policy: Policy | None = None, budget: int = 0) -> list[dict[str, float]]:
    """Return each request's tokens by kind: as logged, or fitted under a policy."""
    rows = []
    for history in histories:
        kind_at, sizes = kinds(history), history.conversation.message_tokens
        whole, counted = Counter(fixed_parts(history)), 0
        fits = history.fits(policy, budget) if policy else ((one, None) for one in history.requests)
        for one, fit in fits:
            for at in range(counted, counted := one.request.end):
                whole[kind_at[at]] += sizes[at]
            parts = whole
            if fit and not isinstance(fit, BudgetError) and fit.is_changed:
                parts = Counter(fixed_parts(history))
                for sent in fit.output:
                    parts["notes"] += sent.added_tokens
                    parts["notes" if sent.index is None else kind_at[sent.index]] += sent.tokens - sent.added_tokens
            row = {kind: tokens * one.scale for kind, tokens in parts.items()}
            rows.append(row | {"unseen": row["unseen"] + one.extra})
    return rows


def _asked(call: ToolCall) -> str:
    arguments = decoded(call.arguments[:5000])
    return opening(" ".join(map(str, arguments.values())) if isinstance(arguments, dict) else call.arguments, 70)
