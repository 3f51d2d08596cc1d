"""Policies, their risk, the advice, and the command."""

import json
import tomllib

import pytest

import ragcore
from ragcore import Settings, fit_request
from ragcore.errors import InvalidInputError
from ragcore.traffic.bill import Rates
from ragcore.traffic.logs.files import SAMPLE, add_sample, read_log
from ragcore.traffic.summary import summary
from tests.traffic.support import (
    MODEL,
    RULE,
    agent,
    assistant,
    chat,
    exchange,
    jsonl,
    report_on,
    run,
    stored_logs,
    user,
)

RUN = {"model": MODEL, "messages": agent()}


def test_the_sums_are_those_of_the_exported_line_of_python():
    for only in ("default", "mask", "window"):
        option = report_on(RUN, budgets=[6000], only=only, pinned_tools=["read_rules"]).chosen
        total = 0
        for end in range(2, len(RUN["messages"]), 2):
            names = {"ragcore": ragcore, "request": {"model": MODEL, "messages": RUN["messages"][:end]}}
            exec(option.python, names)
            total += fit_request(names["request"], 10**6).receipt.total
        assert total == option.tokens


def test_the_exported_settings_give_the_proxy_the_same_policy(tmp_path):
    for only in ("default", "recall", "mask", "window"):
        option = report_on(chat(2), budgets=[500], only=only, pinned_text=['a "b"\n😀']).chosen
        (tmp_path / "ragcore.toml").write_text(option.settings, "utf-8")
        table = Settings(**tomllib.loads(option.settings)).proxy
        assert vars(table) == vars(option.outcome.policy) | {"budget": 500}


def test_the_best_policy_is_found_where_a_sliding_window_would_cost_more():
    advice = report_on(RUN, budgets=[8000]).advice
    savings = {option.name: option.saving for option in advice.options}
    assert savings["window"] < 0 and savings["default"] > 0.3 and advice.recommended.name == "default"
    assert advice.finding == f"ragcore's default at 8,000 tokens would cut the input bill by {savings['default']:.0%}."
    assert "would raise the input bill" in report_on(RUN, budgets=[16000], only="window").advice.finding
    assert report_on(RUN, budgets=[16000], only="window", rates=Rates(caching=False)).chosen.saving > 0.3


def test_a_reply_that_quotes_a_dropped_result_is_at_risk_until_that_tool_is_kept():
    assert report_on(RUN, budgets=[8000], only="default", max_risk=0).advice.recommended
    run_log = {"model": MODEL, "messages": agent(padding_lines=300)}
    strict = report_on(run_log, budgets=[8000], only="default", max_risk=0)
    (loss,) = strict.chosen.outcome.losses
    assert (loss.counted.number, loss.used, loss.missing[0].position) == (62, [f"“{RULE}”"], 3)
    assert not strict.advice.recommended and "more risk than you accept" in strict.advice.finding
    for pin in ({"pinned_tools": ["read_rules"]}, {"pinned_text": ["ninety euros"]}):
        assert report_on(run_log, budgets=[8000], only="default", max_risk=0, **pin).advice.recommended


def test_what_the_instructions_the_digest_or_the_model_itself_has_is_no_loss():
    said = "I will now look at the next page of the book"
    messages = agent(padding_lines=300)
    messages[0]["content"] += f" Remember: {RULE}."
    messages[4]["content"] = said
    messages[-1]["content"] += f" {said}, after FC-7001."
    option = report_on(messages, budgets=[8000], only="default").chosen
    assert option.outcome.trimmed and not option.outcome.losses


def test_a_chat_whose_losses_cannot_be_seen_is_never_called_safe():
    messages = [user("I have a peanut allergy."), assistant("Noted."), *chat(40)[1:]]
    for budgets in ([150], [150, 300]):
        report = report_on(messages, budgets=budgets)
        figures = summary(report)
        assert figures["saving"] > 0.5 and figures["risk"] is figures["recommended_budget"] is None
        assert "cannot show what that would lose" in figures["finding"] and "0.0%" not in repr(report.policies().rows)


def test_one_oversized_request_is_named_and_blocks_no_advice():
    oversized = [{"role": "system", "content": "word " * 20_000}, user("Hi."), assistant("Hello.")]
    report = report_on(RUN, oversized)
    figures = summary(report)
    assert figures["recommended_budget"] and figures["refused"] == 1 and "run 2, request 1" in figures["cautions"][0]
    assert figures["tokens_before"] - figures["tokens_after"] - figures["tokens_saved"] > 20_000
    assert "too many" in report_on(RUN, *[oversized] * 9, budgets=[8000]).advice.finding


def test_a_very_long_chat_is_not_tried_with_recall_or_huge_budgets_unasked():
    shorter, longer = (report_on(chat(turns), budgets=[]).advice for turns in (500, 1000))
    assert longer.replay.budgets() == shorter.replay.budgets() and "recall" not in longer.replay.policies()
    assert "Recall was not tried" in longer.cautions(None)[0] and longer.replay.policies(only="recall")


def test_small_requests_are_left_alone():
    assert report_on([user("Hi."), assistant("Hello.")]).advice.finding.startswith("Leave this traffic as it is")


def test_a_result_that_the_apps_own_trimming_parted_from_its_call_is_replayed():
    assert summary(report_on([*exchange("f", "1")[1:], *chat(9)[1:]], budgets=[300]))["requests"] == 9


def test_recall_is_tried_where_a_person_goes_on_talking(tmp_path):
    ticket = [user("The gate opens when you say blue herons fly at dawn over lakes."), assistant("Noted.")]
    asked = [user("What opens the gate?"), assistant("Say blue herons fly at dawn over lakes.")]
    (tmp_path / "log").write_bytes(jsonl([*chat(1), *ticket, *chat(12)[1:], *asked]))
    figures = json.loads(run("replay", tmp_path / "log", "--budget", 400, "--json").stdout)
    assert {one["policy"]: one["at_risk"] for one in figures["policies"]} == {"default": 1, "recall": 0, "window": 1}


def test_the_text_the_json_and_the_report_give_the_same_figures(tmp_path):
    log, report, settings = tmp_path / "log.jsonl", tmp_path / "report.html", tmp_path / "ragcore.toml"
    log.write_bytes(SAMPLE.read_bytes().splitlines(keepends=True)[0] + b"oops\n")
    result = run("replay", log, "--budget", 10000, "--json", "--report", report, "--export", settings)
    figures, text, html = (
        json.loads(result.stdout),
        run("replay", log, "--budget", 10000).stdout,
        report.read_text("utf-8"),
    )
    assert figures["tokens_after"] <= 10000 * figures["requests"] < figures["tokens_before"] == figures["billed_tokens"]
    assert figures["skipped_lines"] == [2] and "Line 2 was skipped" in result.stderr
    for shown in (text, html):
        for figure in (f"${figures['input_cost']:.2f}", f"by {figures['saving']:.0%}", "Line 2 was skipped"):
            assert figure in shown
    assert "pay_" in text and "pay_" not in html and "Reconcile" not in html
    assert "budget = 10000" in settings.read_text("utf-8") and not stored_logs().all()
    assert json.loads(run("replay", log, "--sample", 7, "--json").stdout)["requests"] == 7


def test_with_no_recommendation_the_json_shows_the_log_as_it_is(tmp_path):
    (tmp_path / "log").write_bytes(jsonl(chat(20)))
    figures = json.loads(run("replay", tmp_path / "log", "--no-recall", "--json").stdout)
    assert figures["risk"] is figures["budget"] is None and figures["tokens_after"] == figures["tokens_before"]


def test_the_command_refuses_what_it_cannot_do_and_overwrites_nothing(tmp_path):
    (log := tmp_path / "log").write_bytes(jsonl(chat(1)))
    (failed := tmp_path / "failed").write_bytes(jsonl({"messages": chat(1), "status_code": 500}))
    for arguments in (
        [],
        [tmp_path / "absent"],
        [tmp_path],
        [failed],
        [log, "--report", log],
        [log, "--export", log],
        [log, "--prices-of", "gtp-4o"],
    ):
        assert isinstance(run("replay", *arguments).exception, InvalidInputError)


def test_the_sample_has_a_current_model_and_a_long_run():
    report = report_on(*map(json.loads, SAMPLE.read_bytes().splitlines()))
    assert not report.advice.bill.unpriced and report.advice.recommended
    assert next(iter(report.spending.by_run)).size > 50 and report.breaks


@pytest.mark.parametrize("answer", ["n", "y"])
def test_stored_logs_are_listed_exported_and_deleted_only_on_a_yes(answer):
    log = add_sample(stored_logs())
    assert f"{log}: Sample" in run("traffic", "list").stdout
    exported = read_log({"a": run("traffic", "export", log).stdout_bytes})
    assert exported.lines == read_log({"b": SAMPLE.read_bytes()}).lines
    run("traffic", "delete", log, answer=f"{answer}\n")
    assert len(stored_logs().all()) == (answer == "n")
