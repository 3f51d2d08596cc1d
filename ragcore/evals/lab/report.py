"""The report: one HTML file that opens offline and prints well."""

from pathlib import Path

from ragcore import charts
from ragcore.agent.assistant import Assistant
from ragcore.agent.turn import Turn
from ragcore.evals.blame import CAUSES
from ragcore.evals.lab import cost, figures
from ragcore.evals.lab.answers import answers_at, as_swept, finished_run
from ragcore.evals.lab.headline import headline
from ragcore.evals.lab.recommendation import QUALITY, RESAMPLES, Recommendation, check_target, recommend
from ragcore.evals.lab.results import Curves
from ragcore.evals.lab.sweep import fingerprint, last_sweep, run_sweep
from ragcore.evals.lab.trials import NAIVE_CHUNKS
from ragcore.evals.runs import Run
from ragcore.evals.suites import Suite
from ragcore.models.pricing import Prices
from ragcore.progress import Progress, ignore_progress
from ragcore.settings import Settings

METHOD = (
    QUALITY,
    "Each case is searched once and routed by local rules. Its request is then planned at every budget, with no "
    "language model. A request whose instructions and question do not fit scores 0.",
    "Best sentences is ragcore's pipeline. Whole chunks has the same search, floor, memory and shares, but keeps or "
    f"drops each chunk whole. The plain app has the same search and instructions too. It sends the best "
    f"{NAIVE_CHUNKS} chunks and all history, and to fit it loses the oldest turns and then the ends of the chunks.",
    "The headline gives the plain app the first budget at which it measures the same quality, on the same cases and "
    "history. Each mean request is read between the two nearest budgets at which every case was planned.",
    "Measured quality rises in steps, a case at a time. Each line slopes across those steps from below, so it keeps "
    "up to one case to spare for new questions, and never shows more than was measured.",
    "The recommended budget is where ragcore's line crosses the target. The shaded range holds the middle 90% of the "
    f"crossings when the cases are drawn again at random, {RESAMPLES:,} times.",
)
# Of the eval's many measures, those that a stakeholder asks about.
_METRICS = (
    *("passed", "correct", "correctness", "answer_precision", "faithfulness", "hallucination", "router"),
    *("trap_declined", "out_of_scope_declined", "answerable_declined", "overflow", "request_tokens"),
)


def build_report(
    suite: Suite,
    settings: Settings,
    *,
    target: float | None = None,
    prices: Prices,
    turns: int = cost.DEFAULT_TURNS,
    progress: Progress = ignore_progress,
) -> str:
    """Write the report, running the sweep and a `local` eval unless matching ones are stored."""
    check_target(target)
    cost.check_turns(turns)
    assistant = suite.assistant(settings, progress)
    sweep = last_sweep(suite, settings)
    if sweep is None or sweep.fingerprint != fingerprint(suite, assistant):
        sweep = run_sweep(suite, settings, progress=progress)
    advice = recommend(sweep, target)
    run = stored_answers(suite, settings, advice, assistant) or answer_locally(
        suite, settings, advice, progress=progress
    )
    return render_report(sweep, advice, cost.estimate_costs(sweep, headline(sweep, advice), prices, turns, run), run)


def stored_answers(suite: Suite, settings: Settings, advice: Recommendation, assistant: Assistant) -> Run | None:
    """Return a run at the recommended budget: the model's if it was already paid for, or else a `local` one."""
    chosen = as_swept(settings, advice.budget)
    return finished_run(suite, chosen, assistant) or finished_run(suite, chosen.replace(provider="local"), assistant)


def answer_locally(
    suite: Suite, settings: Settings, advice: Recommendation, *, progress: Progress = ignore_progress
) -> Run:
    """Make the run that a report lacks. A report never calls a language model."""
    return answers_at(suite, as_swept(settings, advice.budget).replace(provider="local"), progress=progress)


def render_report(sweep: Curves, advice: Recommendation, costs: cost.Costs, run: Run) -> str:
    """Write the report of figures that are already worked out."""
    example = _example(run)
    drawn = {
        "curve": figures.curve(sweep, advice, [run], height=360),
        "growth": figures.growth(costs, height=260),
        "bills": figures.bills(costs, height=260),
    }
    if example:
        drawn["pie"] = charts.pie(example.receipt, title="Where one request's tokens go", height=260)
    return charts.render_page(
        Path(__file__).with_name("report.html.jinja"),
        drawn,
        sweep=sweep,
        advice=advice,
        headline=headline(sweep, advice),
        costs=costs,
        cost_columns=cost.COST_COLUMNS,
        run=run,
        example=example,
        measures=[measure for name in _METRICS if (measure := run.metrics.get(name)) and not measure.moot],
        causes={CAUSES[cause]: count for cause, count in run.causes.items()},
        method=METHOD,
    )


def _example(run: Run) -> Turn | None:
    """Return the turn whose request uses the most zones, and of those the one that lost the most."""
    turns = (turn for case_id in run.results if (turn := run.turn(case_id)) and turn.receipt.total)
    return max(turns, key=lambda t: (sum(map(bool, t.receipt.zones.values())), t.receipt.untrimmed), default=None)
