"""The margin estimator, as the assistant and the library call it."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.margin import load_observations, load_run_observations
from ragcore import fit_messages
from ragcore.budget.request import NO_MARGIN, Size
from ragcore.models.calibration import margin_for

GEMINI = "gemini-flash-latest"
for_each_provider = pytest.mark.parametrize("provider", ["gemini", "openai"])


def make_size(tokens):
    return Size(tokens=tokens, messages=2)


def get_total_tokens(provider, observations, size):
    return size.tokens + margin_for(provider, observations).tokens(size)


def test_the_initial_margin_covers_every_recording(shared):
    recorded = load_observations(shared)
    assert len(recorded) == 27
    margin = margin_for("gemini", [], GEMINI)
    assert [name for name, (size, billed) in recorded.items() if size.tokens + margin.tokens(size) < billed] == []


def test_the_margin_covers_recorded_agent_runs_and_changes_less_than_once_a_run(shared):
    runs = load_run_observations(shared)
    observations = [observation for run in runs for observation in run]
    margins = [margin_for("", observations[max(0, end - 100) : end], GEMINI) for end in range(len(observations))]
    pairs = zip(observations, margins, strict=True)
    uncovered_count = sum(size.tokens + margin.tokens(size) < billed for (size, billed), margin in pairs)
    change_count = sum(before != after for before, after in pairwise(margins))
    assert len(observations) > 1500
    assert uncovered_count < 0.01 * len(observations)
    assert change_count < len(runs)


def test_local_needs_no_margin():
    assert margin_for("local", []) == NO_MARGIN


@pytest.mark.parametrize("provider", ["gemini", "openai", "langchain"])
@pytest.mark.parametrize(("billed_tokens", "expected"), [(950, 30), (1000, 30), (1120, 200), (1240, 250), (1400, 500)])
def test_the_same_usage_gives_the_assistant_and_the_library_one_margin(provider, billed_tokens, expected):
    size = make_size(1000)
    observations = [(size, billed_tokens)] * 3
    assert margin_for(provider, observations, GEMINI).tokens(size) == expected
    assert margin_for("", observations, GEMINI).tokens(size) == expected


def test_fit_messages_lowers_its_margin_to_the_usage_on_earlier_replies():
    messages = []
    for index in range(3):
        messages.append({"role": "user", "content": json.dumps({"index": index, "words": ["word"] * 200})})
        usage = {"prompt_tokens": fit_messages(messages, 10_000).receipt.total}
        messages.append({"role": "assistant", "content": "Noted.", "usage": usage})
    receipt = fit_messages([*messages, {"role": "user", "content": "Next?"}], 10_000, model=GEMINI).receipt
    assert receipt.margin == pytest.approx(0.03 * receipt.total, abs=1)


def test_counts_around_a_step_do_not_make_the_margin_alternate():
    size = make_size(1000)
    observations = ([(size, 1190)] + [(size, 1170)] * 12) * 4
    assert {margin_for("", observations[:end]).text_ratio for end in range(1, len(observations))} == {0.3}


@for_each_provider
def test_the_initial_margin_leaves_most_of_the_budget_for_text(provider):
    assert 1000 < get_total_tokens(provider, [], make_size(1000)) <= 1110


@for_each_provider
@pytest.mark.parametrize("earlier", [[], [(make_size(4000), 3900)] * 49])
@pytest.mark.parametrize("tokens", [200, 1000, 20_000])
def test_one_high_count_raises_the_margin_immediately(provider, earlier, tokens):
    observations = [*earlier, (make_size(400), 460)]
    assert 1.15 * tokens <= get_total_tokens(provider, observations, make_size(tokens)) <= 1.3 * tokens


def test_a_small_schema_does_not_hide_a_high_count_on_text():
    observations = [(Size(tokens=690, messages=2, schema_tokens=90), 780)]
    assert get_total_tokens("gemini", observations, make_size(5000)) >= 5750


@for_each_provider
@pytest.mark.parametrize("field", ["schema_tokens", "thinking_tokens"])
def test_a_large_schema_or_signature_does_not_change_the_text_ratio(provider, field):
    size = Size(tokens=900, messages=4, **{field: 400})
    text_size = make_size(1000)
    assert get_total_tokens(provider, [(size, 2000)], size) >= 2000
    assert get_total_tokens(provider, [(size, 2000)], text_size) == get_total_tokens(provider, [], text_size)


@for_each_provider
def test_a_chat_templates_constant_does_not_become_a_ratio(provider):
    assert get_total_tokens(provider, [(make_size(20), 60), (make_size(1000), 1040)], make_size(4000)) < 4400


def test_geminis_schema_ratio_is_lowered_after_three_observations():
    size = Size(tokens=1000, messages=2, schema_tokens=100)
    assert get_total_tokens("gemini", [(size, 960)] * 3, size) <= get_total_tokens("gemini", [], size) - 100


@for_each_provider
def test_one_outlier_is_ignored_and_two_consecutive_ones_are_used(provider):
    size = make_size(500)
    outlier = (size, 4000)
    assert get_total_tokens(provider, [outlier], size) == get_total_tokens(provider, [], size)
    assert get_total_tokens(provider, [outlier] * 2, size) >= 4000
    assert get_total_tokens(provider, [outlier] * 2 + [(size, 500)], size) < 600


@for_each_provider
def test_the_margin_decreases_to_what_the_provider_bills(provider):
    with_tool = Size(tokens=900, messages=2, schema_tokens=90)
    observations = [(make_size(800), 1600), *[(make_size(800), 780), (with_tool, 880)] * 10]
    assert get_total_tokens(provider, observations, make_size(800)) <= 830
    assert get_total_tokens(provider, observations, with_tool) <= 965


@st.composite
def generate_observation(draw):
    text_tokens = draw(st.integers(7, 5000))
    schema_tokens = draw(st.integers(0, 900))
    thinking_tokens = draw(st.integers(0, 900))
    tokens = text_tokens + schema_tokens
    size = Size(tokens=tokens, messages=2, schema_tokens=schema_tokens, thinking_tokens=thinking_tokens)
    return size, draw(st.integers(1, 3 * tokens))


@given(st.sampled_from(["", "gemini", "openai"]), st.lists(generate_observation(), max_size=10))
def test_recent_observations_are_covered_and_no_term_is_negative(provider, observations):
    margin = margin_for(provider, observations)
    assert all(size.tokens + margin.tokens(size) >= billed for size, billed in observations)
    assert min(vars(margin).values()) >= 0


@given(st.lists(generate_observation(), max_size=30))
def test_the_librarys_margin_has_no_term_for_messages(observations):
    assert margin_for("", observations, GEMINI).tokens_per_message == 0


@pytest.mark.parametrize(("model", "has_allowance"), [("granite", True), ("gpt-5", False), ("", False)])
def test_another_app_s_margin_covers_a_chat_template_s_tool_instructions(model, has_allowance):
    # llama.cpp billed 959 tokens for a request of this size to Granite.
    size = Size(tokens=764, messages=6, schema_tokens=100)
    margin = margin_for("", [], model, is_exact_tokenizer=True)
    assert (size.tokens + margin.tokens(size) >= 959) == has_allowance
