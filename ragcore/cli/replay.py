"""`ragcore replay`: a log's bill, and what each policy would save and lose."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ragcore.budget.limits import MAX_TOKENS
from ragcore.cli.common import (
    CachedPriceOption,
    InputPriceOption,
    PricesOfOption,
    aside,
    check_priced,
    download_models,
    load_settings,
    note,
    print_table,
    progress_bar,
    say,
    write_file,
)
from ragcore.errors import InvalidInputError

if TYPE_CHECKING:
    from ragcore.traffic.check import Check
    from ragcore.traffic.options import Option
    from ragcore.traffic.replay import Replay
    from ragcore.traffic.report import Report


def replay(
    logs: Annotated[
        list[Path] | None, typer.Argument(metavar="[LOG]...", help="JSON files, which together make one log.")
    ] = None,
    phoenix: Annotated[str | None, typer.Option(metavar="URL", help="Read from a Phoenix server instead.")] = None,
    project: Annotated[str, typer.Option(metavar="NAME", help="The Phoenix project.")] = "default",
    lines: Annotated[
        Literal["auto", "requests", "conversations"], typer.Option(help="What a bare list of messages is.")
    ] = "auto",
    sample: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Only N requests, from runs evenly spread.")
    ] = None,
    budget: Annotated[
        list[int] | None,
        typer.Option(metavar="N", min=1, max=MAX_TOKENS, help="Can be repeated; by default, a range of budgets."),
    ] = None,
    policy: Annotated[
        Literal["default", "recall", "mask", "window"] | None, typer.Option(help="Try only this policy.")
    ] = None,
    recall: Annotated[bool, typer.Option(help="Try recall too, which needs an embedding model.")] = True,
    stable: Annotated[bool, typer.Option(help="--no-stable is --policy window.")] = True,
    pin_tool: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Keep every result of this tool.")] = None,
    pin_text: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="Keep messages that hold this.")] = None,
    max_risk: Annotated[
        float, typer.Option(metavar="X", min=0, max=1, help="The share of replies that may be at risk.")
    ] = 0.02,
    caching: Annotated[
        bool, typer.Option(help="Whether the provider caches prompts, if the log does not show it.")
    ] = True,
    prices_of: PricesOfOption = None,
    input_price: InputPriceOption = None,
    cached_price: CachedPriceOption = None,
    output_price: Annotated[float | None, typer.Option(metavar="X", help="The same for output tokens.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the report, as HTML.")] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the policy as a new settings file.")
    ] = None,
    check: Annotated[
        str | None, typer.Option(metavar="URL", help="Try a sample on this model server, with RAGCORE_CHECK_KEY.")
    ] = None,
    check_model: Annotated[str, typer.Option(metavar="NAME", help="The model to ask; by default the log's.")] = "",
    check_size: Annotated[int, typer.Option(metavar="N", min=1, help="How many requests to try.")] = 20,
    yes: Annotated[bool, typer.Option("--yes", help="Send the check without asking.")] = False,
) -> None:
    """Explain a log's bill, and find the policy that cuts it."""
    from ragcore.traffic import runs
    from ragcore.traffic.advice import Advice
    from ragcore.traffic.bill import Bill, Rates
    from ragcore.traffic.logs.files import load_log
    from ragcore.traffic.logs.phoenix import read_project
    from ragcore.traffic.options import compare
    from ragcore.traffic.replay import Replay
    from ragcore.traffic.report import Report
    from ragcore.traffic.spending import Spending
    from ragcore.traffic.summary import summary

    settings = load_settings()
    check_priced(prices_of)
    if bool(logs) == bool(phoenix):
        raise InvalidInputError("Give a log's files, or else --phoenix with a server's address.")
    if report and report.resolve() in (log.resolve() for log in logs or ()):
        raise InvalidInputError("The report would overwrite the log. Choose another file.")
    if export and export.exists():
        raise InvalidInputError(f"{export} exists, and may hold other settings. Choose another file.")
    rates = Rates(model=prices_of, input=input_price, cached=cached_price, output=output_price, caching=caching)

    with progress_bar("Reading") as progress:
        file = read_project(phoenix, project, progress=progress) if phoenix else load_log(logs or (), lines)
        log = runs.from_file(file)
        replayed = Replay(log.sample(sample) if sample else log, settings.tokenizer, progress)
    for remark in (file.summary, *log.notes):
        note(remark)
    policies = replayed.policies(pin_tool or (), pin_text or (), only=policy or (None if stable else "window"))
    if not recall and not policy:
        policies.pop("recall", None)
    if "recall" in policies:
        download_models(settings.replace(embedder="minilm", rerank=False))
    bill, budgets = Bill(replayed.requests, rates), budget or replayed.budgets()
    with progress_bar("Replaying") as progress:
        advice = Advice(replayed, bill, compare(replayed, bill, policies, budgets, progress), max_risk)

    asked = advice.best or advice.options[0] if budget and len(set(budget)) == 1 else None
    result = Report(advice, asked or advice.best, Spending(bill))
    if not as_json:
        _print(result)
    if report:
        write_file(report, result.html().encode(errors="replace"))
        note(f"Wrote {report}.")
    if export:
        write_file(export, _chosen(result).settings.encode())
        note(f"Wrote {export}. Use it with `ragcore --settings {export} proxy --upstream URL`.")
    checked = _check(replayed, _chosen(result), check, check_model, check_size, yes=yes) if check else None
    if as_json:
        figures = summary(Report(advice, asked or advice.recommended, result.spending))
        skipped = {"skipped_lines": sorted({skip.number for skip in file.skipped})}
        say(json.dumps(figures | skipped | ({"check": checked.summary()} if checked else {}), indent=2))
    elif checked:
        say("\n" + "\n".join(checked.findings))


def _chosen(result: Report) -> Option:
    if not result.chosen:
        raise InvalidInputError("No policy would save anything here. To use one anyway, give one --budget.")
    return result.chosen


def _check(replayed: Replay, option: Option, url: str, model: str, size: int, *, yes: bool) -> Check:
    from ragcore.traffic.check import Check, Endpoint

    endpoint = Endpoint(url=url, model=model, key=os.environ.get("RAGCORE_CHECK_KEY", "").strip())
    check = Check.plan(replayed, option.outcome, endpoint, size)
    note(f"Checking {option.title}. {check.quote}")
    if not yes:
        typer.confirm("Send them?", abort=True, err=True)
    with progress_bar("Checking") as progress:
        check.run(progress)
    return check


def _print(result: Report) -> None:
    advice = result.advice
    say(advice.finding)
    say(" ".join(advice.details))
    for caution in advice.cautions(result.chosen):
        say(f"Caution: {caution}")
    say("\n" + "\n".join(f"{figure:>9} {meaning}" for figure, meaning in result.cards))
    aside(advice.basis)
    for table in (
        result.kinds(),
        result.runs(),
        result.tools(),
        result.outputs(),
        result.cache(),
        result.policies(),
        result.losses(),
    ):
        if table.rows:
            say(f"\n{table.title}", end="")
            print_table(table.header, table.rows)
    if option := result.chosen:
        say(f"\nTo use {option.title}, give the proxy these settings, or call the library:\n")
        say(f"{option.settings}\n{option.python}")
    for paragraph in advice.method:
        aside(f"\n{paragraph}")
