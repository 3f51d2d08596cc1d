"""Helper calls are made only under uncertainty, and a turn can be stopped."""

import threading

import pytest

from ragcore.agent.claims import Evidence
from ragcore.agent.steps import understand
from ragcore.errors import Stopped
from tests.agent.support import MEALS, build_router_reply, list_purposes
from tests.servers import Answer

LEAVE_EVIDENCE = [
    "Berlin Staff in Berlin get 30 days of annual leave a year.",
    "Austin Staff in Austin get 18 days of leave.",
]


def find_unconfirmed_claim(answer, units, language="en"):
    return next(
        (claim.text for claim in Evidence(units, language=language).check_answer(answer) if not claim.is_confirmed),
        None,
    )


def get_decisions(turn):
    return {decision.purpose: decision.made for decision in turn.decisions}


def test_ordinary_question_makes_one_call_without_tools_and_records_decisions(remote):
    turn = remote.create_assistant().ask(MEALS)
    assert list_purposes(turn) == ["answer"]
    assert len(remote.get_request_bodies()) == 1
    assert not remote.get_request_bodies()[0].get("tools")
    assert get_decisions(turn) == {"router": False, "validator": False, "tools": False}
    assert all(decision.reason for decision in turn.decisions)
    assert turn.verdict.ok
    assert turn.tokens > turn.receipt.total


def test_helper_calls_always_makes_every_call(remote):
    turn = remote.create_assistant(helper_calls="always").ask(MEALS)
    assert list_purposes(turn) == ["router", "answer", "validator"]
    assert all(get_decisions(turn).values())
    assert turn.tokens > sum(call.receipt.total for call in turn.calls)


def test_uncertain_search_calls_router_once_and_is_not_repeated(openai, monkeypatch):
    monkeypatch.setattr(understand, "_MIN_RELATEDNESS", 0)
    monkeypatch.setattr(understand, "_CONFIDENT_RELATEDNESS", 1.1)
    queries = []
    assistant = openai.create_assistant(
        retriever=lambda query: queries.append(query) or [{"text": "The meal allowance is $45.", "source": "meals"}]
    )
    turn = assistant.ask(MEALS)
    assert list_purposes(turn) == ["router", "answer"]
    assert queries == [MEALS]
    assert turn.route.by == "model"
    openai.model.script(router=build_router_reply("out_of_scope"))
    assert list_purposes(turn := assistant.ask(MEALS)) == ["router"]
    assert turn.declined


def test_router_call_extracts_facts_in_any_language(openai):
    openai.model.script(router=build_router_reply("clarification", add=["Ich arbeite in Berlin."]), answer="Gut.")
    turn = openai.create_assistant().ask("Ich arbeite in Berlin")
    assert list_purposes(turn) == ["router", "answer"]
    assert turn.remembered == ("Ich arbeite in Berlin.",)


def test_user_tools_are_always_sent_and_listed_in_router_prompt(openai):
    def weather(city: str) -> str:
        """Give today's weather."""
        return "Rain."

    assistant = openai.create_assistant(functions=[weather])
    assert [tool.name for tool in assistant.ask(MEALS).calls[-1].request.tools] == ["weather"]
    openai.model.script(
        router=build_router_reply("clarification"), answer=[Answer(calls=[("weather", {"city": "Rome"})]), "Rain."]
    )
    assert assistant.ask("Is it raining in Rome?").tool_runs
    assert "weather" in openai.get_request_bodies("router")[0]["messages"][0]["content"]


def test_helper_calls_use_helper_model(openai):
    openai.create_assistant(helper_calls="always", model="large", helper_model="small").ask(MEALS)
    assert [body["model"] for body in openai.get_request_bodies()] == ["small", "large", "small"]


@pytest.mark.parametrize(
    ("answer", "is_confirmed"),
    [
        ("Staff in Berlin get 30 days of annual leave a year.", True),
        ("You get 30 days of annual leave in Berlin.", True),
        ("Staff in Berlin get 18 days of annual leave a year.", False),
        ("Staff in Paris get 30 days of annual leave a year.", False),
        ("Staff in Berlin do not get 30 days of annual leave.", False),
        ("You get 30 days of annual leave in Berlin. Unused days are paid out.", False),
    ],
)
def test_rules_confirm_only_quotes_and_close_paraphrases(answer, is_confirmed):
    assert (find_unconfirmed_claim(answer, LEAVE_EVIDENCE) is None) == is_confirmed


@pytest.mark.parametrize(
    ("answer", "source", "language"),
    [
        ("Share your password with IT.", "Never share your password with IT.", "en"),
        ("Berlin gets 25 days and London 30 days.", "Berlin gets 30 days and London 25 days.", "en"),
        ("Berlin gets 25 days and London 30.", "Berlin gets 30 days and London 25.", "en"),
        ("Das Passwort weitergeben.", "Niemals das Passwort weitergeben.", "de"),
    ],
)
def test_substring_or_reordered_sentence_is_not_confirmed(answer, source, language):
    assert find_unconfirmed_claim(answer, [source], language) == answer
    assert find_unconfirmed_claim(source, [f"Rules\n{source}"], language) is None


def test_table_row_and_reordered_numbers_are_confirmed():
    units = ["Plan: Team; Seats: 10; Notes: No trial", "After six years you may take a sabbatical of four weeks."]
    assert find_unconfirmed_claim("| Plan | Seats | Notes |\n|---|---|---|\n| Team | 10 | No trial |", units) is None
    assert find_unconfirmed_claim("You may take a four-week sabbatical after six years.", units) is None
    assert find_unconfirmed_claim("You may take a six-week sabbatical after four years.", units)


def test_unconfirmed_claim_or_persona_calls_validator(openai):
    assert "validator" in list_purposes(openai.create_assistant().ask(MEALS, persona=True))
    openai.model.script(answer="Wine is on the house [1].")
    turn = openai.create_assistant().ask(MEALS)
    assert turn.verdict.by == "model"
    assert "Wine" in turn.decisions[-1].reason


def test_stopping_a_stalled_call_stores_nothing(openai):
    stop = threading.Event()
    openai.model.script(answer=lambda body: stop.set() or Answer("Late.", stall=5))
    with pytest.raises(Stopped):
        openai.create_assistant().ask(MEALS, stop=stop)
    assert not openai.create_assistant().conversations().newest()


def test_stopping_a_stream_stores_partial_answer(openai):
    stop = threading.Event()
    with pytest.raises(Stopped):
        openai.create_assistant().ask(MEALS, conversation="c", stop=stop, listener=lambda event: stop.set())
    (turn,) = openai.create_assistant().turns("c")
    assert turn.interrupted
    assert len(turn.answer.split()) == 1
    call = turn.calls[-1]
    assert call.input_tokens == turn.receipt.total
    assert call.output_tokens > 0
