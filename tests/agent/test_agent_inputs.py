"""Invalid input is rejected or sanitized, and never loses a turn, leaks a key or exceeds the budget."""

import json
from dataclasses import replace

import pytest

from ragcore import Assistant, Budget, Callback, Settings
from ragcore.errors import InvalidInputError
from tests.agent.support import MEALS
from tests.servers import Answer


@pytest.mark.parametrize("budget", [450.5, "900", float("nan"), 10**30])
def test_invalid_budget_is_rejected(settings, budget):
    with pytest.raises(InvalidInputError, match="budget"):
        Assistant(settings).ask(MEALS, budget=budget)


def test_integral_float_budget_is_converted_to_int():
    assert repr(Budget(900 / 2).total) == "450"


@pytest.mark.parametrize(("name", "value"), [("RAGCORE_BUDGET", "1,200"), ("RAGCORE_HOME", "~no-such-user/x")])
def test_invalid_environment_variable_raises_descriptive_error(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InvalidInputError, match="Bad setting"):
        Settings()


def test_api_key_is_not_reused_for_another_provider():
    settings = Settings(provider="gemini", api_key="for-gemini")
    assert settings.replace(budget=500).key("gemini") == "for-gemini"
    assert settings.replace(provider="openai").key("openai") is None


@pytest.mark.parametrize("user", ["a\0b", "jos\udce9"])
def test_user_name_with_invalid_characters_is_rejected(settings, user):
    with pytest.raises(InvalidInputError, match="user name"):
        Assistant(settings).ask(MEALS, user=user)
    with pytest.raises(InvalidInputError, match="user name"):
        Assistant(settings).facts(user)


def test_lone_surrogate_in_reply_or_tool_result_is_replaced(openai):
    def newest_file() -> str:
        """Name the newest file."""
        return "caf\udce9.txt"

    openai.model.script(answer=[Answer(calls=[("newest_file", {})]), "Done \ud83d"])
    assistant = openai.create_assistant(functions=[newest_file], one_call=True)
    turn = assistant.ask("Hello", conversation="c")
    assert turn.answer == "Done \ufffd"
    assert "caf\ufffd" in turn.tool_runs[0].result
    assert assistant.turns("c") == [turn]


def test_text_removed_by_callback_from_tool_exchange_is_not_sent(remote):
    class RedactingCallback(Callback):
        def after_model(self, reply, purpose):
            return replace(reply, text="") if reply.tool_calls else None

        def after_tool(self, call, result):
            return ""

    addition_call = ("calculator", {"a": 31000, "b": 337, "operation": "add"})
    remote.model.script(answer=[Answer("A long preamble.", calls=[addition_call]), "Done."])
    remote.create_assistant(callbacks=[RedactingCallback()], one_call=True).ask("Calculate 31000 + 337")
    sent = json.dumps(remote.get_request_bodies("answer")[-1])
    assert "preamble" not in sent
    assert "31337" not in sent
