"""Whole turns: routing, citations, budgets, replanning and rehearsal."""

import json
from dataclasses import replace

import pytest

from ragcore.agent import assistant as assistant_module
from ragcore.agent import state
from ragcore.agent.citations import extract_citations, keep_citations
from ragcore.agent.records import summarize_turn
from ragcore.agent.turn import Turn
from ragcore.errors import BudgetError, ContextOverflowError, InvalidInputError
from ragcore.models.counters import load_counter
from tests.agent.support import (
    MEALS,
    add_documents,
    assert_within_budget,
    build_router_reply,
    extract_messages,
    get_request_text,
    list_purposes,
)
from tests.servers import Answer, Failure, Raw


def get_stage_names(turn):
    return [stage.name for stage in turn.stages]


def test_answer_is_streamed_cited_and_stored(every_provider):
    *chunks, turn = every_provider.create_assistant().stream(MEALS, conversation="c")
    assert isinstance(turn, Turn)
    assert len(chunks) > 3
    assert "".join(chunks) == turn.answer
    assert "$45" in turn.answer
    assert turn.verdict.ok
    assert not turn.declined
    assert get_stage_names(turn) == ["understand", "gather", "fit", "answer", "check", "remember"]
    assert turn.cited_passages[0].source == turn.context_sources[0] == "expenses.md"
    assert turn.context in get_request_text(turn)
    assert_within_budget(turn, 1200)
    assert every_provider.create_assistant().turns("c") == [turn]
    assert json.loads(json.dumps(summarize_turn(turn)))["citations"][0]["source"] == "expenses.md"


def test_clarification_skips_retrieval_and_out_of_scope_skips_answer_call(every_provider):
    assistant = every_provider.create_assistant()
    assistant.ask(MEALS, conversation="c")
    for message in ("Say that more simply", "Hello there", "I work in Berlin."):
        turn = assistant.ask(message, conversation="c")
        assert turn.intent == "clarification"
        assert not turn.searches
        assert not turn.context
        assert turn.answer
        assert not turn.declined
    turn = assistant.ask("Who scored in the 1998 football final?")
    assert turn.intent == "out_of_scope"
    assert turn.declined
    assert "answer" not in list_purposes(turn)


def test_router_request_contains_collection_outline(remote):
    remote.model.script(router=build_router_reply("out_of_scope"))
    turn = remote.create_assistant(helper_calls="always").ask(MEALS)
    (body,) = remote.get_request_bodies()
    assert turn.route.by == "model"
    assert turn.declined
    assert all(title in extract_messages(body)[-1][1] for title in ("Annual leave", "Expenses", "VPN"))


def test_router_rewrite_of_follow_up_is_searched(remote):
    assistant = remote.create_assistant()
    assistant.ask(MEALS, conversation="c")
    remote.model.script(router=build_router_reply("policy_lookup", "deadline to submit an expense claim"))
    assert "21 days" in assistant.ask("And by when?", conversation="c").context


def test_rewrite_that_drops_question_topic_is_not_searched(openai):
    assistant = openai.create_assistant(helper_calls="always")
    assistant.ask(MEALS, conversation="c")
    openai.model.script(router=build_router_reply("policy_lookup", MEALS))
    assert "alcohol" in assistant.ask("And is alcohol included?", conversation="c").analysis.query


@pytest.mark.parametrize("intent", ["clarification", "overview", "person"])
def test_clear_question_uses_sources_regardless_of_router_intent(openai, intent):
    openai.model.script(router=build_router_reply(intent))
    assert openai.create_assistant(helper_calls="always").ask(MEALS).citations


def test_citation_of_unsent_source_is_removed(remote):
    remote.model.script(answer="It is $45 a day[1], or more [1, 77], or less[78].")
    turn = remote.create_assistant(validator=False).ask(MEALS)
    assert turn.answer == "It is $45 a day[1], or more [1], or less."
    assert turn.citations == (1,)
    assert "was removed" in turn.notices[0]


def test_code_and_links_are_not_citations():
    text = "Use `rows[2]`, args[0] or [3](https://example.com).\n```\nx[4]\n```"
    assert not extract_citations(text)
    assert keep_citations(text) == text


def test_brackets_copied_from_source_are_not_citations(local):
    text = "The hydrogen study [7] says that rows[1] holds the boiling point."
    assistant = add_documents(local.create_assistant(), {"study.md": text})
    turn = assistant.ask("What does the hydrogen study say holds the boiling point?")
    assert text in turn.answer
    assert turn.citations == (1,)
    assert not turn.revised
    assert turn.uncited_answer == text


def test_one_call_mode_routes_validates_and_remembers_with_one_call(remote):
    turn = remote.create_assistant(one_call=True).ask(f"I work in Berlin. {MEALS}")
    assert len(remote.get_request_bodies()) == 1
    assert "$45" in turn.answer
    assert (turn.route.by, turn.verdict.by, turn.remembered) == ("local", "checks", ("I work in Berlin.",))
    remote.model.script(answer="It is $99 [1].")
    turn = remote.create_assistant(one_call=True).ask(MEALS)
    assert len(remote.get_request_bodies()) == 2
    assert not turn.verdict.ok
    assert not turn.revised
    assert turn.notices


def test_question_over_budget_is_rejected_before_any_call(every_provider):
    with pytest.raises(BudgetError, match=r"2,\d\d\d tokens.*allows 500"):
        every_provider.create_assistant().ask("word " * 2000, budget=500)
    assert not every_provider.create_assistant().conversations().newest()
    assert not (every_provider.server and every_provider.get_request_bodies())


@pytest.mark.parametrize(
    ("arguments", "error_pattern"),
    [
        ({"question": "  "}, "question is empty"),
        ({"question": "x" * 50_001}, "limit is 50,000"),
        ({"question": MEALS, "user": ""}, "user name"),
        ({"question": MEALS, "budget": 0}, "at least 1"),
        ({"question": MEALS, "budget": 8000}, "window of 4,096"),
    ],
)
def test_invalid_argument_raises_descriptive_error(settings, arguments, error_pattern):
    with pytest.raises(InvalidInputError, match=error_pattern):
        assistant_module.Assistant(settings.replace(context_window=4096)).ask(**arguments)


def test_fifty_turns_fit_in_small_budget(every_provider):
    assistant = every_provider.create_assistant(one_call=True)
    budget = assistant.ask(MEALS).receipt.minimum_budget + 90
    for _ in range(50):
        turn = assistant.ask(MEALS, conversation="c", budget=budget)
        assert_within_budget(turn, budget)
        assert "$45" in turn.answer
    assert any(trim.zone == "history" for trim in turn.receipt.trims)
    assert len(assistant.conversations().turn_ids("c")) == 50


def test_special_tokens_are_plain_text_in_document_question_and_fact(local):
    assistant = add_documents(local.create_assistant(), {"t.md": "The marker <|endoftext|> ends each training text."})
    assistant.ask("Remember that my marker is <|endoftext|>")
    turn = assistant.ask("What does the marker <|endoftext|> end?")
    assert get_request_text(turn).count("<|endoftext|>") == 3
    assert_within_budget(turn, 1200)


def test_higher_provider_count_is_reported_and_raises_margin(remote):
    assistant = remote.create_assistant(one_call=True, tools=False, budget=1000)
    for _ in range(16):
        remote.create_assistant(provider="local").ask(f"{MEALS} 一二三四五六七八九十 1234567890", conversation="c")

    def reply_with_higher_count(body):
        # The initial margin already covers 15%.
        local_count = 3 + sum(4 + load_counter().count(text) for _, text in extract_messages(body))
        return Answer("It is $45 [1].", prompt_tokens=int(local_count * 1.25))

    remote.model.script(answer=reply_with_higher_count)
    first, second = (assistant.ask(MEALS, conversation="c") for _ in range(2))
    usage = summarize_turn(first)["calls"][0]
    assert usage["provider_tokens"] == int(usage["tokens"] * 1.25)
    assert usage["over_budget"] == any("over the budget" in notice for notice in first.notices)
    assert second.receipt.margin >= 0.25 * second.receipt.total
    assert second.receipt.margin > first.receipt.margin
    assert not second.calls[0].over_budget


def test_context_overflow_is_retried_once_with_smaller_budget(remote):
    assistant = remote.create_assistant(one_call=True)
    for _ in range(12):
        remote.create_assistant(provider="local").ask(MEALS, conversation="c")
    overflow = Failure(400, "The input token count (900) exceeds the maximum number of tokens allowed (800).")
    if remote.settings.provider == "openai":
        error = {"message": "This model's maximum context length is 800 tokens.", "code": "context_length_exceeded"}
        overflow = Raw({"error": error}, 400)
    remote.model.script(answer=[overflow, "It is $45 [1]."])
    turn = assistant.ask(MEALS, conversation="c")
    rejected_call, retried_call = turn.calls
    assert rejected_call.failure
    assert retried_call.receipt.total < rejected_call.receipt.total
    assert "too long" in turn.notices[0]
    remote.model.script(answer=overflow)
    with pytest.raises(ContextOverflowError):
        assistant.ask(MEALS, conversation="c")
    assert len(remote.get_request_bodies()) == 4


def test_replan_reproduces_request_without_search_or_call(every_provider, monkeypatch):
    assistant = every_provider.create_assistant(keep_tool_calls=1, budget=700)
    for message in ("I work in Berlin.", "Calculate 3 + 4", "Now add 1 to that", *[MEALS] * 6, "Calculate 2 * 2"):
        assistant.ask(message, conversation="c")
    monkeypatch.setattr(state, "search", None)
    monkeypatch.setattr(assistant_module, "connect_model", None)
    monkeypatch.setattr(assistant_module, "LocalModel", None)
    turns = assistant.turns("c")
    for turn in turns:
        plan = assistant.replan(turn, turn.budget)
        assert plan.receipt == turn.receipt
        assert replace(plan.request, kept=None) == [c.request for c in turn.calls if c.purpose == "answer"][-1]
    smaller_plan = assistant.replan(turns[-2], turns[-2].receipt.minimum_budget + 40)
    assert smaller_plan.receipt.total < turns[-2].receipt.total


def test_replan_of_revised_turn_reproduces_receipt(openai):
    openai.model.script(answer="No source.", revision="It is $45 [1].")
    turn = openai.create_assistant().ask(MEALS)
    assert turn.revised
    assert openai.create_assistant().replan(turn, turn.budget).receipt == turn.receipt


def test_answer_again_reuses_passages_and_adds_turn(every_provider, monkeypatch):
    assistant = every_provider.create_assistant()
    first = assistant.ask(MEALS, conversation="c")
    monkeypatch.setattr(state, "search", None)
    repeated_turn = assistant.answer_again(first, first.receipt.minimum_budget + 35)
    assert repeated_turn.candidates.passages == first.candidates.passages
    assert len(repeated_turn.context) < len(first.context)
    assert "$45" in repeated_turn.answer
    assert "router" not in list_purposes(repeated_turn)
    assert assistant.turns("c") == [first, repeated_turn]
    assert assistant.replan(repeated_turn, repeated_turn.budget).receipt == repeated_turn.receipt


def test_tool_turn_can_be_answered_again_by_another_provider(remote):
    first = remote.create_assistant().ask("Calculate 3 + 4", conversation="c")
    assistant = remote.create_assistant(provider="local", keep_tool_calls=2)
    assert "7" in assistant.answer_again(first, 900).answer
    turn = assistant.ask("Now add 1 to that", conversation="c")
    assert "8" in turn.answer
    assert [item.fate for item in turn.receipt.items if item.kind == "exchange"].count("dropped") == 1


def test_rehearse_stores_nothing_and_reads_no_stored_facts(local):
    assistant = local.create_assistant()
    assistant.ask("I work in Austin.", conversation="c")
    history = [{"role": "user", "content": "I work in Berlin."}, {"role": "assistant", "content": "Noted."}]
    turn = assistant.rehearse("Which office do I work in?", history=history)
    assert "Berlin" in turn.answer
    assert "Austin" not in get_request_text(turn)
    assert [c.turns for c in assistant.conversations().newest()] == [1]
    assert [fact.text for fact in assistant.facts().all()] == ["I work in Austin."]
