"""The router, memory, validator and summary prompts, on a real and very small language model."""

from dataclasses import replace

import pytest

from ragcore import Assistant, Budget, Callback
from ragcore.agent import summary
from tests.agent.support import MEALS, add_documents, list_purposes
from tests.providers.test_real_server import serve_model

pytestmark = pytest.mark.slow


class FixedDraftCallback(Callback):
    """Replaces the model's answer, which is too unreliable to guarantee a validator call."""

    def after_model(self, reply, purpose):
        return replace(reply, text="You may spend $45 a day on meals [1].") if purpose == "answer" else None


def test_helper_replies_are_parsed_and_lose_no_turn_or_fact(home):
    with serve_model("granite") as settings:
        settings = settings.replace(home=home, rerank=False, validator=True, tools=False)
        assistant = add_documents(
            Assistant(settings.replace(budget=Budget(600, answer_reserve=150), helper_calls="always"))
        )
        assistant.facts().add("I am vegan.")

        fact_turn = assistant.ask("Ich arbeite in Berlin.")
        question_turn = Assistant(assistant.settings, callbacks=[FixedDraftCallback()]).ask(MEALS, user="ana")
        assert fact_turn.remembered == ("Ich arbeite in Berlin.",)
        assert "I am vegan." in [fact.text for fact in assistant.facts().all()]
        assert question_turn.route.by == question_turn.verdict.by == "model"
        assert question_turn.verdict.ok
        assert "$45" in question_turn.context

        local_assistant = assistant.with_settings(settings.replace(provider="local"))
        for message in ("My VPN ticket is INC-48213.", *[MEALS] * summary.BATCH_TURNS * 2):
            local_assistant.ask(message, conversation="long")
        summary_settings = settings.replace(budget=Budget(400, answer_reserve=150, caps={"history": 60}), summary=True)
        summary_turn = assistant.with_settings(summary_settings).ask("Thanks", conversation="long")
        assert list_purposes(summary_turn)[-1] == "summary"
        assert "INC-48213" in assistant.conversations().summary("long")[0]

    calls = [call for turn in (fact_turn, question_turn, summary_turn) for call in turn.calls]
    assert [call.failure for call in calls if call.failure or call.over_budget] == []
