"""`ragcore sweep` and `ragcore report`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import update_wrapper
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ragcore.cli.common import (
    CachedPriceOption,
    CollectionOption,
    InputPriceOption,
    PricesOfOption,
    aside,
    check_priced,
    download_models,
    load_settings,
    note,
    progress_bar,
    say,
    write_file,
)
from ragcore.cli.evals import ColumnOption, read_suite
from ragcore.errors import InvalidInputError

if TYPE_CHECKING:
    from ragcore.evals.lab.sweep import Sweep
    from ragcore.evals.suites import Suite
    from ragcore.models.pricing import Prices
    from ragcore.settings import Settings


@dataclass(frozen=True, kw_only=True)
class _Study:
    """The options that both commands take, so that the same ones give the same figures."""

    suite: Annotated[
        Path | None,
        typer.Argument(
            metavar="[SUITE]", help="A suite's folder or a file of cases; by default the collection's cases."
        ),
    ] = None
    target: Annotated[
        float | None, typer.Option(metavar="X", help="The quality to keep, such as 0.9; by default, near the best.")
    ] = None
    limit: Annotated[int | None, typer.Option(metavar="N", help="Only the first N cases.")] = None
    prices_of: PricesOfOption = None
    input_price: InputPriceOption = None
    cached_price: CachedPriceOption = None
    output_price: Annotated[float | None, typer.Option(metavar="X", help="The same for output tokens.")] = None
    turns: Annotated[int | None, typer.Option(metavar="N", help="Turns in a conversation, for the cost.")] = None
    column: ColumnOption = None
    collection: CollectionOption = None

    def pricing(self, settings: Settings) -> tuple[Prices, int]:
        """Return the prices and a conversation's turns."""
        from ragcore.evals.lab import cost
        from ragcore.models.pricing import choose_prices

        check_priced(self.prices_of)
        cost.check_turns(turns := cost.DEFAULT_TURNS if self.turns is None else self.turns)
        model = self.prices_of or cost.priced_model(settings)
        return choose_prices(model, self.input_price, self.cached_price, self.output_price), turns

    def cases(self, settings: Settings) -> Suite:
        """Read the cases, and fetch the models that they will need."""
        from ragcore.evals.suites import collection_cases

        if self.suite is None and not collection_cases(settings):
            raise InvalidInputError(
                "This collection has no eval cases to measure quality on. Paste your users' questions in Budget Lab "
                "and tick what answers each, or name a file of cases."
            )
        suite = read_suite(settings, self.suite, self.column).first(self.limit)
        download_models(settings)
        return suite


def _studying(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a command's first parameter as options, since it has no groups of them."""
    shared, (_, *own) = signature(_Study).parameters, signature(command).parameters.values()

    def run(**given: Any) -> None:
        command(_Study(**{name: given.pop(name) for name in shared}), **given)

    parameters = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in (*own, *shared.values())]
    vars(run)["__signature__"] = Signature(parameters)
    return update_wrapper(run, command)


@_studying
def sweep(
    study: _Study,
    export: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the budget as a settings file.")] = None,
    answers_at: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Also answer every case at this budget. Can be repeated.")
    ] = None,
    draft: Annotated[int | None, typer.Option(metavar="N", help="First have the language model draft N cases.")] = None,
) -> None:
    """Find the smallest budget that keeps quality."""
    from ragcore.evals.lab.cost import estimate_costs
    from ragcore.evals.lab.headline import headline
    from ragcore.evals.lab.recommendation import check_target, recommend
    from ragcore.evals.lab.report import stored_answers
    from ragcore.evals.lab.sweep import run_sweep

    settings = load_settings(collection=study.collection)
    check_target(study.target)
    prices, turns = study.pricing(settings)
    _check_output(export, ".toml")
    if draft is not None:
        if study.suite:
            raise InvalidInputError("--draft adds to the collection's own cases. Leave out the suite.")
        _draft(settings, draft)
    cases = study.cases(settings)
    with progress_bar("Sweeping") as progress:
        result = run_sweep(cases, settings, progress=progress)
    advice = recommend(result, study.target)
    _show(result, advice.budget.total)
    say("\n".join(["", advice.finding, f"Shares: {advice.shares_text}.", *advice.notes]))
    if export:
        _write(export, advice.settings_file)
    _answer(cases, settings, result, answers_at or [])
    run = stored_answers(cases, settings, advice, cases.assistant(settings))
    compared = headline(result, advice)
    costs = estimate_costs(result, compared, prices, turns, run)
    say(f"\n{compared.text} {compared.detail}\n\n{costs.finding} {costs.detail}")
    aside(costs.method)


@_studying
def report(study: _Study, out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file to write.")]) -> None:
    """Write the sweep, its recommendation and an eval as one HTML file that opens offline."""
    from ragcore.evals.lab.report import build_report

    settings = load_settings(collection=study.collection)
    prices, turns = study.pricing(settings)
    _check_output(out, ".html")
    cases = study.cases(settings)
    with progress_bar("Measuring") as progress:
        page = build_report(cases, settings, target=study.target, prices=prices, turns=turns, progress=progress)
    _write(out, page)


def _draft(settings: Settings, count: int) -> None:
    from ragcore.evals.lab.drafting import draft_cases
    from ragcore.models.providers import get_provider_capabilities

    if get_provider_capabilities(settings.provider).can_generate:
        download_models(settings)
        note(f"Drafting makes up to {count:,} model calls.")
    with progress_bar("Drafting") as progress:
        drafts = draft_cases(settings, count, progress=progress)
    say(f"{drafts.add_to(settings)} Edit them on the Evals page.")


def _show(result: Sweep, chosen: int) -> None:
    from ragcore.evals.lab.recommendation import QUALITY
    from ragcore.evals.lab.trials import METHODS

    aside(f"{result.title}, {result.cases} cases. {QUALITY}\n")
    aside("Budget" + "".join(f"{name:>18}" for name in METHODS.values()))
    for total in sorted({*result.totals, chosen}):
        cells = "".join(f"{result.quality(total, method).mean:>18.1%}" for method in METHODS)
        say(f"{total:>6,}{cells}{'  <' * (total == chosen)}")
    aside("These are as measured. The budget marked < keeps up to one case to spare, as the chart's line does.")


def _answer(suite: Suite, settings: Settings, result: Sweep, totals: list[int]) -> None:
    from ragcore.evals.lab.answers import answers_at, answers_text, as_swept
    from ragcore.evals.runner import estimate_calls

    if calls := len(totals) * estimate_calls(len(suite.cases), settings):
        note(f"Answering makes about {calls:,} model calls.")
    for total in totals:
        with progress_bar(f"Answering at {total:,} tokens") as progress:
            run = answers_at(suite, as_swept(settings, result.budget(total)), progress=progress)
        say(answers_text(run))


def _check_output(path: Path | None, suffix: str) -> None:
    """Find a bad path before the work, and never write over a file of cases."""
    from ragcore.evals.case_files import SUFFIXES

    if path and (path.is_dir() or (path.exists() and path.suffix.lower() in SUFFIXES)):
        raise InvalidInputError(f"{path} is a folder or a data file. Name a {suffix} file to write.")


def _write(path: Path, text: str) -> None:
    write_file(path, text.encode(errors="replace"))
    say(f"Wrote {path}.")
