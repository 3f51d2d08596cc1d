"""A replay's figures, once, for the page, the command and the HTML report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ragcore.charts import render_page
from ragcore.formatting import counted
from ragcore.traffic import charts
from ragcore.traffic.advice import Advice
from ragcore.traffic.bill import dollars
from ragcore.traffic.breaks import Break, breaks
from ragcore.traffic.logs.lines import opening
from ragcore.traffic.options import Option
from ragcore.traffic.replay import POLICY_NAMES
from ragcore.traffic.runs import Run
from ragcore.traffic.spending import KINDS, Spending, cost_of

TOP = 5


@dataclass(frozen=True)
class Table:
    """Rows of text under a title."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Report:
    """Advice, with the option that is shown as "after" if there is one."""

    advice: Advice
    chosen: Option | None
    spending: Spending

    @cached_property
    def breaks(self) -> list[Break]:
        """The cache's breaks."""
        return breaks(self.advice.bill)

    @property
    def cards(self) -> list[tuple[str, str]]:
        """The bill's figures, each with what it is."""
        bill, log = self.advice.bill, self.advice.replay.log
        usage, cost = bill.usage, bill.input_cost + bill.output_cost
        how, cached = ("billed", "was cached") if bill.billed else ("estimated", "can be cached")
        return [
            (dollars(cost), f"{how} for {counted(log.size, 'request')} in {counted(len(log.runs), 'run')}"),
            (dollars(bill.input_cost), f"for {_tokens(usage.input_tokens)} input tokens"),
            (f"{usage.cache_read_tokens / max(usage.input_tokens, 1):.0%}", f"of the input {cached}"),
            (dollars(bill.output_cost), f"for {_tokens(usage.output_tokens)} output tokens"),
        ]

    def kinds(self) -> Table:
        """Return the cost of each kind of content."""
        ranked = sorted(self.spending.by_kind.items(), key=lambda item: -item[1])
        return Table("By kind", ("Kind", "Cost", "Share"), [(KINDS[kind], *self._money(cost)) for kind, cost in ranked])

    def runs(self, top: int = TOP, *, text: bool = True) -> Table:
        """Return the costliest runs. Without `text`, a table holds no words from any message."""
        rows = [
            (
                f"{run.number}. {run.name}" if text else f"Run {run.number}",
                f"{len(charges):,}",
                f"{max(charge.usage.input_tokens for charge in charges):,}",
                *self._money(cost_of(charges)),
            )
            for run, charges in list(self.spending.by_run.items())[:top]
        ]
        return Table("The costliest runs", ("Run", "Requests", "Largest", "Cost", "Share"), rows)

    def tools(self, top: int = TOP) -> Table:
        """Return the tools whose output cost most."""
        rows = [
            (
                tool,
                f"{len(outputs):,}",
                f"{sum(one.tokens for one in outputs):,}",
                *self._money(sum(one.cost for one in outputs)),
            )
            for tool, outputs in list(self.spending.by_tool.items())[:top]
        ]
        return Table("The costliest tools", ("Tool", "Outputs", "Tokens", "Cost", "Share"), rows)

    def outputs(self, top: int = TOP, *, text: bool = True) -> Table:
        """Return the single outputs that cost most over their life in a run."""
        rows = [
            (
                (one.asked if one.asked.startswith(one.tool) else f"{one.tool} {one.asked}") if text else one.tool,
                one.first.place,
                f"{one.tokens:,}",
                f"{one.requests:,}",
                dollars(one.cost),
            )
            for one in self.spending.outputs[:top]
        ]
        return Table(
            "The costliest single outputs", ("Output of", "First sent in", "Tokens", "Times sent", "Cost"), rows
        )

    def cache(self, top: int = TOP, *, text: bool = True) -> Table:
        """Return the costliest breaks of the cache."""
        rows = [
            (
                f"{one.cause}: {one.change}" if text and one.change else one.cause,
                one.counted.place,
                f"{one.tokens:,}",
                dollars(one.cost),
            )
            for one in self.breaks[:top]
        ]
        cost = dollars(sum(one.cost for one in self.breaks))
        title = f"The cache broke {counted(len(self.breaks), 'time')}, which cost {cost}"
        return Table(title, ("What happened", "At", "Tokens paid again", "Extra cost"), rows)

    def policies(self) -> Table:
        """Return no trimming, and then each option."""
        bill, count = self.advice.bill, len(self.advice.replay.requests)
        rows = [
            ("No trimming", "", f"{self.advice.replay.tokens / count:,.0f}", dollars(bill.untrimmed_cost), "", "", "")
        ]
        rows += [
            (
                POLICY_NAMES[one.name] + " (recommended)" * (one is self.advice.recommended),
                f"{one.budget:,}",
                f"{one.tokens / count:,.0f}",
                dollars(one.cost),
                f"{-one.saving:+z.0%}".replace("-", "−"),
                _risk(one),
                f"{len(one.outcome.refused):,}" if one.outcome.refused else "",
            )
            for one in self.advice.options
        ]
        header = ("Policy", "Budget", "Mean request", "Input cost", "Change", "Replies at risk", "Cannot fit")
        shown = len(header) - (not any(row[-1] for row in rows))
        return Table("Policies", header[:shown], [row[:shown] for row in rows])

    def losses(self, top: int = TOP) -> Table:
        """Return the first of the chosen option's replies at risk."""
        losses = self.chosen.outcome.losses if self.chosen else []
        rows = [(opening(", ".join(one.used), 80), one.counted.place) for one in losses[:top]]
        return Table(f"Replies at risk: the first {len(rows)} of {len(losses):,}", ("What it used", "At"), rows)

    def run(self, number: int) -> Run:
        """Return the run with this number, or else the costliest."""
        runs = self.spending.by_run
        return next((run for run in runs if run.number == number), next(iter(runs)))

    def html(self, run: int = 0) -> str:
        """Return the report, one file that opens offline. Of the messages' text, it holds only what was pinned."""
        timeline = charts.timeline(self.advice.replay, self.run(run), self.chosen)
        drawn = {"timeline": timeline, "kinds": charts.kinds(self.spending)}
        if self.advice.options:
            drawn["policies"] = charts.policies(self.advice, self.advice.options, self.chosen)
        tables = [self.runs(text=False), self.tools(), self.outputs(text=False), self.cache(text=False)]
        return render_page(
            Path(__file__).parent / "traffic.html.jinja", drawn, report=self, advice=self.advice, tables=tables
        )

    def _money(self, cost: float) -> tuple[str, str]:
        whole = self.advice.bill.input_cost + self.advice.bill.output_cost
        return dollars(cost), f"{cost / whole if whole else 0:.0%}"


def _risk(option: Option) -> str:
    """Format an option's risk."""
    if not option.risk:
        return "too few replies to tell" if option.outcome.trimmed else "none trimmed"
    return f"{'' if option.is_measured else 'over '}{option.risk.mean:.1%} ({len(option.outcome.losses):,})"


def _tokens(count: int) -> str:
    """Format a large number of tokens briefly."""
    return f"{count / 1e6:,.1f}M" if count >= 1e6 else f"{count:,}"
