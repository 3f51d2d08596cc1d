"""Sweeping budgets over a suite: retrieve once for each case, then only plan."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from html import escape
from itertools import pairwise
from statistics import fmean
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from ragcore.agent.assistant import Assistant
from ragcore.agent.callbacks import apply_before_model, build_callback_chain
from ragcore.agent.turn import Turn
from ragcore.budget.limits import DEFAULT_SHARES, ZONES, Budget
from ragcore.errors import InvalidInputError
from ragcore.evals.blame import CAUSES, Fault, why_missing
from ragcore.evals.cases import Case
from ragcore.evals.evidence import Labels, Sent
from ragcore.evals.lab.answers import conditions
from ragcore.evals.lab.figures import curve
from ragcore.evals.lab.recommendation import recommend
from ragcore.evals.lab.rehearsal import rehearse_all, turn_sizes, validator_tokens
from ragcore.evals.lab.results import Curves, Point
from ragcore.evals.lab.trials import METHODS, NOT_SENT, STEP_TOKENS, Method, Planned, Trial
from ragcore.evals.suites import Suite, load_suite
from ragcore.knowledge.library import DEMO, Library
from ragcore.models.providers import get_provider_capabilities
from ragcore.network import without_credentials
from ragcore.progress import Progress, ignore_progress
from ragcore.settings import Settings
from ragcore.store.database import Database
from ragcore.store.evals import EvalStore

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

POINTS = 20
# Percentages for retrieval, memory and history; system keeps its default.
_SPLITS = ((65, 10, 15), (75, 5, 10), (55, 5, 30), (40, 10, 40), (25, 10, 55), (15, 5, 70), (35, 25, 30))
_SEARCH_CASES = 24
_ORIGINS = {
    "pasted": "pasted in",
    "chat": "from the chat's history",
    "traffic": "from a traffic log",
    None: "from a file or the editor",
}


class Sweep(Curves):
    """A sweep's curves, as a notebook shows them."""

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each method and each of `totals`."""
        import pandas as pd

        return pd.DataFrame(
            {"method": METHODS[method], "budget": total, "quality": q.mean, "low": q.low, "high": q.high}
            | {"mean_tokens": point.tokens}
            for method, line in self.lines.items()
            for total, point in zip(self.totals, line, strict=True)
            for q in [self.quality(total, method)]
        )

    def figure(self, target: float | None = None) -> Figure:
        """Draw quality against budget, marking the recommendation for a target."""
        return curve(self, recommend(self, target))

    def _repr_html_(self) -> str:
        advice = recommend(self)
        table = self.to_frame().pivot_table("quality", index="budget", columns="method", sort=False)
        return (
            f"<div><p><strong>{escape(advice.finding)}</strong></p><p>{escape(' '.join(advice.notes))}</p>"
            f"{table.to_html(float_format='{:.0%}'.format, border=0)}</div>"
        )


_SWEEP = TypeAdapter(Sweep)


def run_sweep(
    suite: Suite | str | None = None,
    settings: Settings | None = None,
    *,
    assistant: Assistant | None = None,
    progress: Progress = ignore_progress,
) -> Sweep:
    """Sweep a suite, by default the current collection's cases, with no call to a language model.

    An `assistant` lends its tools, callbacks and retriever. Without one, the sweep is stored for the page and report.
    """
    settings = settings or (assistant.settings if assistant else Settings())
    suite = suite if isinstance(suite, Suite) else load_suite(settings, suite)
    if not (cases := usable_cases(suite.cases)):
        drafts = " Those that were drafted by rule flatter too much to count." * any(c.measurable for c in suite.cases)
        raise InvalidInputError(
            f'No real case of "{suite.name}" has evidence, sources or answers, so there is no quality to measure.'
            f"{drafts} Paste your users' questions in Budget Lab, and tick what answers each."
        )
    ready = suite.assistant(settings, progress, like=assistant)
    turns = list(rehearse_all(cases, ready, progress))
    callbacks = build_callback_chain(ready.callbacks, settings.keep_tool_calls)
    # A case that was declined as out of scope has no request, and scores 0 at every budget.
    slots = [
        Trial(case, turn, apply_before_model("answer", turn.candidates, callbacks)) if turn.candidates else None
        for case, turn in zip(cases, turns, strict=True)
    ]
    trials = [trial for trial in slots if trial]
    if not trials:
        raise InvalidInputError(
            f'Every case of "{suite.name}" was declined as out of scope. Check that they are about these documents.'
        )
    totals = _totals(trials, settings)
    limits = _best_shares(trials, totals, settings.budget, progress)
    planned = []
    for done, total in enumerate(totals):
        progress(done, len(totals), f"Planning at {total:,} tokens")
        budget = replace(limits, total=total)
        planned.append({m: [trial.at(m, budget) if trial else NOT_SENT for trial in slots] for m in METHODS})
    lines = {method: tuple(_point(column[method]) for column in planned) for method in METHODS}
    sweep = Sweep(
        suite=suite.name,
        fingerprint=fingerprint(suite, ready),
        totals=totals,
        limits=limits,
        # Sentences can be joined into chunks, but chunks cannot be split, so our line is always that of sentences.
        settings=conditions(ready.settings) | _server(ready.settings) | {"packing": "sentences"},
        unmeasured_cases=len(suite.cases) - len(cases),
        generated_cases=sum(case.generated for case in cases),
        origins=dict(Counter(_origin(case, suite) for case in cases).most_common()),
        conversation_cases=sum(trial.has_history for trial in trials),
        lines=lines,
        changes={m: tuple(_changes(slots, m, limits, totals, lines[m], progress)) for m in METHODS},
        untrimmed={m: _point([trial.untrimmed[m] if trial else NOT_SENT for trial in slots]) for m in METHODS},
        losses=_losses(cases, turns),
        traffic=turn_sizes(
            trials, [turn for turn in turns if turn.candidates], validator_tokens(cases, ready, progress)
        ),
    )
    if assistant is None:
        collection = None if suite.documents else ready.settings.collection
        EvalStore(Database(settings.home)).save_sweep(
            _key(suite, settings), collection, _SWEEP.dump_json(sweep).decode()
        )
    return sweep


def last_sweep(suite: Suite, settings: Settings) -> Sweep | None:
    """Load the suite's newest sweep, which may be out of date."""
    stored = EvalStore(Database(settings.home)).sweep(_key(suite, settings))
    sweep = _SWEEP.validate_json(stored) if stored else None
    # An earlier version's sweep may rest on cases that were drafted by rule.
    return sweep if sweep and (sweep.origins or not sweep.generated_cases) else None


def usable_cases(cases: Sequence[Case]) -> list[Case]:
    """Return the cases on which advice may rest."""
    return [case for case in cases if case.measurable and not case.is_rule_draft]


def fingerprint(suite: Suite, assistant: Assistant) -> str:
    """Hash all that a sweep depends on, which leaves out the total and the shares."""
    settings, collection = assistant.settings, assistant.library.collection()
    parts = (
        [case.to_dict() for case in suite.cases],
        (collection.version, collection.profile().version),
        conditions(settings) | _server(settings),
        (settings.budget.caps, settings.budget.relevance_floor, settings.budget.answer_reserve),
    )
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _origin(case: Case, suite: Suite) -> str:
    if case.generated:
        return "drafted by a language model"
    if suite.name == DEMO and case.id.startswith(f"{DEMO}-"):
        return "that came with the demo"
    return _ORIGINS[case.came_from]


def _server(settings: Settings) -> dict[str, object]:
    """Return where the model is. Exported without it, a provider's name would mean that company's own service."""
    if not get_provider_capabilities(settings.provider).is_remote:
        return {}
    keys = {} if settings.environment_keys else {"environment_keys": False}
    return {"base_url": settings.base_url and without_credentials(settings.base_url), **keys}


def _key(suite: Suite, settings: Settings) -> str:
    return json.dumps([suite.name, str(suite.documents or Library(settings).collection().name)])


def _totals(trials: Sequence[Trial], settings: Settings) -> tuple[int, ...]:
    """Space budgets by equal ratios, from the least that fits a request to where no method trims."""
    low = math.ceil(min(trial.minimum_budget for trial in trials) / STEP_TOKENS)
    high = math.ceil(max(max(trial.trimmed_below.values()) for trial in trials) / STEP_TOKENS)
    steps = [low]
    for left in range(POINTS - 1, 0, -1):
        steps.append(max(steps[-1] + 1, round(steps[-1] * (high / steps[-1]) ** (1 / left))))
    room = settings.context_window - settings.budget.answer_reserve if settings.context_window else math.inf
    if not (totals := tuple(step * STEP_TOKENS for step in steps if step * STEP_TOKENS <= room)):
        raise InvalidInputError(
            f"The model's window leaves {room:,} tokens beside the answer reserve, and a request needs "
            f"{low * STEP_TOKENS:,}. Lower the reserve, or raise RAGCORE_CONTEXT_WINDOW."
        )
    return totals


def _best_shares(trials: Sequence[Trial], totals: Sequence[int], limits: Budget, progress: Progress) -> Budget:
    """Choose the shares that do best over the whole curve; a tie goes to the defaults."""
    # Shares decide between zones, so only a case with a conversation can tell them apart.
    contested = [trial for trial in trials if trial.has_history]
    contested = contested[:: math.ceil(len(contested) / _SEARCH_CASES) or 1]
    options = [DEFAULT_SHARES, *(dict(zip(ZONES, (100 - sum(split), *split), strict=True)) for split in _SPLITS)]
    merits = []
    for done, shares in enumerate(options):
        progress(done, len(options), "Trying zone shares")
        budgets = [replace(limits, total=total, shares=shares) for total in totals[1::3]]
        merits.append(round(sum(trial.at("ours", budget).score for trial in contested for budget in budgets), 6))
    return replace(limits, shares=options[merits.index(max(merits))])


def _changes(
    slots: Sequence[Trial | None],
    method: Method,
    limits: Budget,
    totals: Sequence[int],
    line: Sequence[Point],
    progress: Progress,
) -> Iterator[tuple[int, int, float]]:
    for at, trial in enumerate(slots):
        progress(at, len(slots), f"Finding where each case fits: {METHODS[method].lower()}")
        for low, high in pairwise(zip(totals, (point.scores[at] for point in line), strict=True)):
            for total, score in trial.changes(method, limits, low, high) if trial else ():
                yield total, at, score


def _losses(cases: Sequence[Case], turns: Sequence[Turn]) -> dict[Fault, int]:
    """Blame what no budget brings in, as an eval would."""
    labelled = ((Labels(case), turn) for case, turn in zip(cases, turns, strict=True))
    counts = Counter(why_missing(labels, turn).cause for labels, turn in labelled if not labels.held(Sent.of(turn)))
    return {cause: counts[cause] for cause in CAUSES if counts[cause]}


def _point(planned: Sequence[Planned]) -> Point:
    sent = [request.zones for request in planned if request.zones]
    zones = {zone: fmean(sizes[zone] for sizes in sent) if sent else 0.0 for zone in (*ZONES, "question")}
    return Point(scores=tuple(request.score for request in planned), zones=zones)
