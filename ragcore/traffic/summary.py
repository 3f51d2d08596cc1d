"""A report's figures, as JSON."""

from typing import Any

from ragcore.traffic.advice import Advice
from ragcore.traffic.options import Option
from ragcore.traffic.report import Report
from ragcore.traffic.spending import cost_of

# `cost` and `cached_cost` are for so many requests.
_PER_REQUESTS = 1000
_LISTED_OUTPUTS = 20


def summary(report: Report) -> dict[str, Any]:
    """Return the figures for a program."""
    advice, spending, chosen = report.advice, report.spending, report.chosen
    replay, bill, billed, best = advice.replay, advice.bill, advice.bill.billed, advice.recommended
    before = _figures(advice, None)
    return {
        "requests": len(replay.requests),
        "failed_requests": replay.log.failures.total(),
        "replies": replay.replies,
        "billed_tokens": billed and billed.input_tokens,
        "billed_cached_tokens": billed and billed.cache_read_tokens,
        "billed_output_tokens": billed and billed.output_tokens,
        "logged_input_cost": bill.input_cost,
        "logged_output_cost": bill.output_cost,
        "cache_hit_rate": bill.hit_rate,
        "model_gap": bill.gap,
        "tokens_before": advice.replay.tokens,
        "input_cost_before": bill.untrimmed_cost,
        "cost_before": before["cost"],
        "cached_cost_before": before["cached_cost"],
        **_figures(advice, chosen),
        "recommended_policy": best and best.name,
        "recommended_budget": best and best.budget,
        "finding": advice.finding,
        "cautions": advice.cautions(chosen),
        "budgets": [_figures(advice, one) for one in advice.options if one.name == (chosen or advice.options[0]).name],
        "policies": [_figures(advice, one) for one in advice.options],
        "by_kind": spending.by_kind,
        "by_tool": {tool: sum(one.cost for one in outputs) for tool, outputs in spending.by_tool.items()},
        "by_run": [
            {"run": run.number, "name": run.name, "requests": len(charges), "cost": cost_of(charges)}
            | {"tokens": sum(charge.usage.input_tokens for charge in charges)}
            for run, charges in spending.by_run.items()
        ],
        "costliest_outputs": [
            {"run": one.run.number, "request": one.first.number, "tool": one.tool, "asked": one.asked}
            | {"tokens": one.tokens, "times_sent": one.requests, "cost": one.cost}
            for one in spending.outputs[:_LISTED_OUTPUTS]
        ],
        "cache_breaks": [
            {"run": one.counted.history.run.number, "request": one.counted.number}
            | {"tokens": one.tokens, "cost": one.cost, "cause": one.cause, "change": one.change}
            for one in report.breaks
        ],
        "replies_at_risk": [
            {"run": one.counted.history.run.number, "request": one.counted.number, "missing": one.used}
            for one in (chosen.outcome.losses if chosen else ())
        ],
    }


def _figures(advice: Advice, option: Option | None) -> dict[str, Any]:
    """A refused request sends nothing, and saves nothing."""
    bill, requests, outcome = advice.bill, advice.replay.requests, option and option.outcome
    sizes = outcome.sizes if outcome else [(one.tokens, one.repeated) for one in requests]
    after, cost = (option.tokens, option.cost) if option else (advice.replay.tokens, bill.untrimmed_cost)
    return {
        "policy": option and option.name,
        "budget": option and option.budget,
        "tokens_after": after - (option.refused_tokens if option else 0),
        "tokens_saved": advice.replay.tokens - after,
        "input_cost": cost,
        "saving": option.saving if option else 0.0,
        "trimmed": len(outcome.trimmed) if outcome else 0,
        "refused": len(outcome.refused) if outcome else 0,
        "at_risk": len(outcome.losses) if outcome else 0,
        "risk": option.risk.mean if option and option.risk else None,
        "cost": bill.cost(sizes, hit_rate=0) * _PER_REQUESTS / len(requests),
        "cached_cost": cost * _PER_REQUESTS / len(requests),
    }
