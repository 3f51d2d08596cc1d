from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from ragcore import Assistant, Budget, BudgetError, Callback, Settings
from ragcore.budget.limits import DEFAULT_SHARES
from ragcore.errors import InvalidInputError
from ragcore.evals.evidence import Labels, Sent
from ragcore.evals.judges.local import LocalJudge
from ragcore.evals.lab.answers import answers_at
from ragcore.evals.lab.cost import estimate_costs
from ragcore.evals.lab.headline import Headline, headline
from ragcore.evals.lab.recommendation import line as drawn
from ragcore.evals.lab.recommendation import recommend
from ragcore.evals.lab.results import TurnSizes
from ragcore.evals.lab.sweep import fingerprint, last_sweep, run_sweep
from ragcore.evals.suites import Suite
from ragcore.knowledge.profile import CuratedExample, Profile
from ragcore.models.pricing import Prices
from ragcore.store.database import Database
from ragcore.store.presets import Presets, settings_file
from tests.lab.support import FOLLOW_UP, MEMORY, SINGLE, SUITE, TRAP, scored
from tests.servers import GeminiServer, OpenAIServer


def rehearsed(settings, case):
    assistant = Assistant(settings)
    return assistant, assistant.rehearse(case.question, history=case.history)


def test_twenty_budgets_run_from_nothing_kept_to_everything(swept):
    sweep, settings = swept
    assert len(set(sweep.totals)) == 20 and list(sweep.totals) == sorted(sweep.totals)
    assert sweep.unmeasured_cases == 1
    for line in sweep.lines.values():
        assert (line[0].scores, line[-1].scores) == ((0, 0, 0), (1, 1, 1))
        assert all(point.tokens <= total for point, total in zip(line, sweep.totals, strict=True))
    assert last_sweep(SUITE, settings) == sweep
    assert len(sweep.to_frame()) == 60


@pytest.mark.parametrize(("at", "case"), list(enumerate([SINGLE, FOLLOW_UP, MEMORY])))
def test_the_curve_is_what_the_assistant_would_send_at_each_budget_and_either_side_of_a_change(swept, at, case):
    sweep, settings = swept
    assistant, turn = rehearsed(settings, case)
    steps = sweep.steps["ours"]
    changes = [total for total, position, _ in sweep.changes["ours"] if position == at]
    assert changes
    for total in {*sweep.totals, *changes, *(total - 10 for total in changes)}:
        score = 0
        with suppress(BudgetError):
            score = Labels(case, turn).needs_kept(Sent.of(assistant.replan(turn, sweep.budget(total))))
        assert steps[max(step for step in steps if step <= total)][at] == score, total


def test_evidence_is_not_enough_without_the_turn_or_the_fact(swept):
    def met(case, **caps):
        assistant, turn = rehearsed(swept[1], case)
        plan = assistant.replan(turn, Budget(3000, caps=caps))
        assert case.evidence[0] in plan.context
        return Labels(case, turn).needs_kept(Sent.of(plan))

    assert (met(FOLLOW_UP), met(FOLLOW_UP, history=0), met(replace(FOLLOW_UP, kind=""), history=0)) == (1, 0, 0)
    assert (met(MEMORY, history=0), met(MEMORY, memory=0), met(MEMORY, history=0, memory=0)) == (1, 1, 0)


def test_naive_truncation_loses_an_old_fact_that_memory_keeps(swept):
    sweep, _ = swept
    total = next(total for total in sweep.totals if total >= 400)
    assert (sweep.steps["ours"][total][2], sweep.steps["naive"][total][2]) == (1, 0)


def test_a_sweep_measures_your_own_assistant_and_replaces_no_stored_one(small):
    class Wordy(Callback):
        def before_model(self, candidates, purpose):
            return replace(candidates, rules=candidates.rules + " Be kind." * 100)

    suite = SUITE.first(1)
    stored = run_sweep(suite, small)
    own = run_sweep(
        suite, assistant=Assistant(small, callbacks=[Wordy()], retriever=lambda query: list(SINGLE.evidence))
    )
    assert own.totals[0] == stored.totals[0] + 300
    assert own.untrimmed["naive"].zones["retrieval"] < stored.untrimmed["naive"].zones["retrieval"]
    assert last_sweep(suite, small) == stored


def test_long_follow_ups_win_history_a_larger_share(small):
    assert run_sweep(Suite(name="a", cases=(SINGLE,)), small).limits.shares == DEFAULT_SHARES
    # With no floor, retrieval always has more sentences to set against the turn.
    sweep = run_sweep(Suite(name="b", cases=(FOLLOW_UP,)), small.replace(budget=Budget(relevance_floor=0)))
    assert sweep.limits.shares["history"] > DEFAULT_SHARES["history"]


def test_a_remote_provider_gets_no_call_and_keeps_its_margin(small, swept):
    with GeminiServer() as server:
        sweep, always, one = (
            run_sweep(SUITE, server.settings(**options))
            for options in ({}, {"helper_calls": "always"}, {"one_call": True})
        )
    assert server.requests == []
    assert sweep.totals[-1] > swept[0].totals[-1]
    assert 0 == one.traffic.helper_calls < sweep.traffic.helper_calls < always.traffic.helper_calls == 2
    assert sweep.traffic.check_tokens > 100 and always.traffic.check_tokens == one.traffic.check_tokens == 0


def test_a_stored_run_is_reused_until_something_changes(small, monkeypatch):
    run, sweep = answers_at(SUITE, small), run_sweep(SUITE, small)
    with monkeypatch.context() as patch:
        patch.delattr(Assistant, "rehearse")
        assert answers_at(SUITE, small).id == run.id
    assert fingerprint(SUITE, SUITE.assistant(small.replace(budget=300))) == sweep.fingerprint
    assert fingerprint(SUITE, SUITE.assistant(small.replace(memory=False))) != sweep.fingerprint
    Assistant(small).library.collection().add("new.md", b"Lunch is free on Fridays.")
    assert fingerprint(SUITE, SUITE.assistant(small)) != sweep.fingerprint
    assert answers_at(SUITE, small).id != run.id


def test_a_stored_run_is_not_reused_once_the_rules_or_examples_change(small):
    suite, collection = SUITE.first(1), Assistant(small).library.collection()
    example = CuratedExample(id="e", user="What is the meal allowance?", assistant="It is generous.")
    profiles = (Profile(rules="Be brief."), Profile(), Profile(examples=(example,)))
    runs, sizes = [], []
    for profile in profiles:
        collection.save_profile(profile)
        sizes.append(run_sweep(suite, small).untrimmed["ours"].zones["system"])
        runs.append(answers_at(suite, small).id)
    assert runs == [1, 2, 3] and sizes[0] > sizes[1] < sizes[2]
    before = fingerprint(suite, suite.assistant(small))
    collection.save_profile(replace(profiles[-1], suggestions=("Anything else?",)))
    assert (answers_at(suite, small).id, fingerprint(suite, suite.assistant(small))) == (3, before)


def test_cases_with_nothing_to_keep_are_refused(settings):
    with pytest.raises(InvalidInputError, match="Paste your users"):
        run_sweep(Suite(name="traps", cases=(TRAP,)), settings)


@pytest.mark.parametrize("target", [0.3, 0.6, 0.9, 1])
def test_the_recommendation_is_where_the_drawn_line_crosses_the_target(swept, target):
    advice = recommend(swept[0], target)
    [line] = [trace for trace in swept[0].figure(target).data if "ragcore" in (trace.name or "")]
    total = advice.budget.total
    before, at = np.interp(np.log([total - 10, total + 1e-6]), np.log(line.x), line.y)
    assert before < target <= at + 1e-6 and advice.quality.mean >= target


def test_a_method_that_never_measures_higher_is_never_drawn_higher(swept):
    ours, naive = scored(swept[0], [0, 39, 39, 39, 39, 40]), scored(swept[0], [0, 30, 39, 39, 39, 39])
    sweep = replace(ours, lines=ours.lines | {"naive": naive.lines["naive"]})
    budgets = np.log(range(100, 601, 10))
    heights = [np.interp(budgets, np.log(x), y) for x, y in (drawn(sweep), drawn(sweep, "naive"))]
    assert (heights[0] >= heights[1] - 1e-9).all()


def test_the_budget_moves_gradually_across_a_long_step_and_never_promises_more_than_was_measured(swept):
    sweep = scored(swept[0], [0, 16, 17, 18, 18, 18, 18, 18, 19, 20], 20)
    advised = [recommend(sweep, percent / 100) for percent in range(75, 101)]
    totals = [advice.budget.total for advice in advised]
    assert (totals[0], totals[10], totals[15], totals[-1]) == (200, 400, 900, 1000)
    assert all(1 <= larger / smaller < 1.21 for smaller, larger in pairwise(totals))
    assert all(advice.quality.mean >= advice.target for advice in advised)


def test_a_point_of_quality_that_costs_much_is_pointed_out(swept):
    sweep = scored(swept[0], [0, 96, *[97] * 7, 98], 100)
    assert recommend(sweep, 0.97).cautions == (
        "The curve is almost flat here, and rests on very few cases: 96% needs only 300 tokens.",
    )
    assert recommend(sweep, 0.95).cautions == ()
    assert "reaches 99%. Quality levels off at 98.6%" in recommend(scored(swept[0], [0, 73], 74), 0.99).finding


def test_the_range_holds_the_budget_and_narrows_with_more_cases(swept):
    few, many = (recommend(scored(swept[0], [n * k for n in range(21)], 20 * k), 0.7) for k in (1, 50))
    assert few.low < many.low <= many.budget.total <= many.high < few.high
    assert (few.budget.total, many.budget.total) == (1600, 1600)
    assert few == recommend(scored(swept[0], range(21), 20), 0.7)


def test_the_recommendation_skips_a_dip_and_says_when_the_range_has_no_end(swept):
    advice = recommend(scored(swept[0], [5, 36, 35, 36, 37]), 0.9)
    assert (advice.reached, advice.budget.total, advice.quality.mean, advice.high) == (True, 500, 0.925, None)
    assert "no budget would give them 90%" in advice.details[1]
    assert 400 < recommend(scored(swept[0], [5, 36, 35, 36, 37]), 0.88).budget.total < 500


def test_a_target_out_of_reach_gives_the_limit_and_the_causes_that_an_eval_gives(small):
    misrouted = replace(SINGLE, question="Good morning!")
    absent = replace(SINGLE, evidence=("Giraffes eat for free in the canteen.",), answers=())
    suite = Suite(name="hard", cases=(SINGLE, FOLLOW_UP, misrouted, absent))
    sweep = run_sweep(suite, small)
    advice = recommend(sweep, 1)
    assert advice.finding.startswith("No budget reaches 100%. Quality levels off at 50%")
    assert sweep.losses == answers_at(suite, small).causes == {"misrouted": 1, "never_retrieved": 1}
    assert "misrouted (1), never retrieved (1)" in advice.cautions[1]
    assert recommend(sweep).target == 0.5


def test_the_exported_settings_reproduce_the_figures(small, tmp_path):
    sweep = run_sweep(SUITE, small.replace(persona=True, one_call=True, packing="chunks", rerank=False))
    advice = recommend(sweep, 0.3)
    (file := tmp_path / "lean.toml").write_text(advice.settings_file)
    loaded = Settings.load(file)
    assert "provider" not in advice.settings_file
    assert answers_at(SUITE, loaded).metrics["needs_kept"].mean == advice.quality.mean < 1
    again = run_sweep(SUITE, loaded)
    assert estimate_costs(again, headline(again, advice), Prices()) == estimate_costs(
        sweep, headline(sweep, advice), Prices()
    )


@pytest.mark.parametrize("address", ["http://127.0.0.1:8739/v1", "http://me:secret@127.0.0.1:8739/v1?key=secret"])
def test_a_provider_is_exported_only_with_its_address(small, tmp_path, address):
    sweep = run_sweep(SUITE, small.replace(provider="openai", model="llama3", base_url=address, environment_keys=False))
    (file := tmp_path / "lean.toml").write_text(recommend(sweep).settings_file)
    loaded = Settings.load(file)
    assert (loaded.provider, loaded.base_url, loaded.environment_keys) == ("openai", "http://127.0.0.1:8739/v1", False)
    del sweep.settings["base_url"]
    assert "provider" not in recommend(sweep).settings_file


def test_too_few_cases_and_bad_targets_are_named(swept):
    assert "Too few cases" in recommend(swept[0]).cautions[0]
    for target in (0, 90, float("nan")):
        with pytest.raises(InvalidInputError, match="quality target"):
            recommend(swept[0], target)


def sized(sweep, **sizes):
    """Return a sweep whose plain app sends 1,000 tokens before any history, 100 of them instructions."""
    usual = {
        "opening_tokens": (300,),
        "exchange_tokens": 100,
        "answer_tokens": 40,
        "helper_calls": 0,
        "helper_tokens": 0,
    }
    naive = replace(sweep.untrimmed["naive"], zones={"system": 100, "retrieval": 900, "history": 77})
    return replace(sweep, traffic=TurnSizes(**usual | sizes), untrimmed=sweep.untrimmed | {"naive": naive})


def budgets(ours, plain):
    return Headline(quality=0.9, is_plain_limit=False, budget=ours, plain_budget=plain, tokens=1, plain_tokens=1)


def rivals(sweep, ours, plain, **sizes):
    """Return the headline at 90% when so many of 40 cases pass at 100, 200, ... tokens, and requests fill them."""
    lines = {
        method: tuple(
            replace(p, zones={"retrieval": 100 * n}) for n, p in enumerate(scored(sweep, own).lines["ours"], 1)
        )
        for method, own in (("ours", ours), ("chunks", ours), ("naive", plain))
    }
    sweep = replace(sized(scored(sweep, ours), **sizes), lines=lines)
    return headline(sweep, recommend(sweep, 0.9))


def test_the_headline_compares_at_the_smallest_budgets_of_equal_quality(swept):
    found = rivals(swept[0], [0, 38, 38, 38, 38], [0, 10, 30, 36, 40])
    assert (found.budget, found.plain_budget) == (200, 400)
    assert found.text == "At the same quality, ragcore sends 50% fewer tokens than a plain app."


def test_the_headline_says_when_the_plain_app_wins_if_only_by_helper_calls(swept):
    assert rivals(swept[0], [0, 0, 38, 38], [0, 38, 38, 38]).text.startswith("The plain app wins")
    helped = rivals(swept[0], [0, 38, 38, 38], [0, 0, 38, 38], helper_calls=1, helper_tokens=190)
    assert helped.text == "The plain app wins: at the same quality, ragcore sends 30% more tokens."


def test_a_plain_app_that_falls_short_is_compared_at_its_own_best(swept):
    found = rivals(swept[0], [0, 30, 30, 38], [0, 10, 20, 20])
    assert (found.quality, found.budget, found.plain_budget) == (0.5, 200, 300)
    assert "the most that the plain app keeps" in found.detail


def test_longer_chats_are_modelled_at_the_budgets_compared(swept):
    prices = Prices(input_price=2, cache_read_price=0.2, output_price=10)
    costs = estimate_costs(sized(swept[0], helper_calls=2, helper_tokens=800), budgets(450, 1100), prices, 3)
    assert (costs.ours.request_tokens, costs.plain.request_tokens) == ((300, 400, 450), (1000, 1100, 1100))
    assert [bill.cost for bill in costs.scenarios] == pytest.approx([2.3 + 1.2, 2.3 + 4.8 + 3, 6.4 + 1.2, 6.6 + 1.2])
    assert costs.finding == "Modelled for chats of 3 turns, a turn costs 33% more than in the plain app."
    lean = estimate_costs(sized(swept[0], check_tokens=400), budgets(450, 1100), prices, 3)
    assert "54% less" in lean.finding and "$6.80 if a second call checks every answer" in lean.detail
    with pytest.raises(InvalidInputError, match="0 turns"):
        estimate_costs(swept[0], budgets(450, 1100), prices, 0)


def test_a_plain_apps_long_history_gets_the_cached_rate_until_it_is_trimmed(swept):
    short, long = (estimate_costs(sized(swept[0]), budgets(450, 2100), Prices(), turns) for turns in (11, 13))
    assert (short.unlimited.cache_read_tokens, long.ours.cache_read_tokens) == (0, 0)
    assert (long.unlimited.cache_read_tokens, long.plain.cache_read_tokens) == ((1100 + 1200) / 13, 1100 / 13)


def test_a_models_run_replaces_the_estimate_of_its_calls(small, swept, monkeypatch):
    monkeypatch.setattr("ragcore.evals.runner.load_judge", lambda settings: LocalJudge())
    with OpenAIServer("Put loosely, lunches get refunded up to a point [1].") as server:
        run = answers_at(SUITE.first(1), server.settings())
    costs = estimate_costs(swept[0], budgets(900, 900), Prices(), run=run)
    helpers = [call for call in run.turn("case-001").calls if call.purpose != "answer"]
    assert costs.ours.helper_tokens == sum(call.receipt.total for call in helpers) > 0
    assert costs.all_checked is None and "in run 1" in costs.method


@pytest.mark.parametrize("caps", [{}, {"retrieval": 200, "history": 0}])
def test_a_preset_survives_the_store_and_the_settings_file(home, tmp_path, monkeypatch, caps):
    shares = {"system": 5, "retrieval": 40, "memory": 10, "history": 45}
    budget = Budget(470, shares=shares, caps=caps, relevance_floor=0.25, answer_reserve=300)
    presets, name = Presets(Database(home)), "lean'; DROP TABLE presets"
    presets.save(name, Budget())
    presets.save(f" {name} ", budget)
    assert presets.all() == {name: budget}
    path = tmp_path / "lean.toml"
    path.write_text(settings_file(presets.all()[name]))
    assert Settings.load(path).budget == budget
    monkeypatch.setenv("RAGCORE_SETTINGS", str(path))
    assert Settings().budget == budget
    presets.delete(name)
    with pytest.raises(InvalidInputError, match="name"):
        presets.save(" ", budget)
    assert presets.all() == {}
