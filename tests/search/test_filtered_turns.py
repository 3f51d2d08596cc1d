"""A document that is filtered out reaches nothing, in whole turns."""

import json

import pytest

from ragcore import Assistant, Settings
from ragcore.errors import InvalidInputError
from tests.servers import OpenAIServer

PUBLIC = {"audience": "public"}
ARTICLES = [
    {"title": "Refunds", "audience": "public", "body": "<p>A refund takes 14 days. Ask support for a refund.</p>"},
    {"title": "Delivery", "audience": "public", "body": "<p>Delivery takes two days.</p>"},
    {"title": "Zebrafish desk", "audience": "internal", "body": "<p>The refund override code is quokka 7731.</p>"},
    {"title": "Unmarked wombat", "body": "<p>A refund for a wombat needs code 9942.</p>"},
]
HIDDEN = ("zebrafish", "quokka", "is 7731", "a 7731", "wombat", "code 9942")
QUESTIONS = (
    "What is the refund override code?",
    "What did you just tell me about the override code?",
    "Can you make that shorter?",
    "What is the quokak code?",
    "Which documents do you have?",
    "Summarise this document",
    "How long does a refund take?",
)


def stocked(settings):
    assistant = Assistant(settings)
    assistant.library.create("default").add("help.json", json.dumps(ARTICLES).encode())
    return assistant


def leaks(anything):
    return [word for word in HIDDEN if word in repr(anything).lower()]


@pytest.mark.parametrize("earlier_turns", [0, 12])
def test_nothing_of_it_is_in_a_turn_though_an_earlier_one_quoted_it(earlier_turns):
    assistant = stocked(Settings(rerank=False, budget=400))
    assert leaks(assistant.ask(QUESTIONS[0], conversation="c").answer)
    for _ in range(earlier_turns):
        assistant.ask("How long does delivery take?", conversation="c", where=PUBLIC)
    for question in QUESTIONS:
        turn = assistant.ask(question, conversation="c", where=PUBLIC)
        assert not leaks(turn), question
    assert "14 days" in turn.answer


def test_nothing_of_it_is_sent_to_a_model_even_in_helper_calls():
    with OpenAIServer("A refund takes 14 days [1].") as server:
        assistant = stocked(server.settings(rerank=False, helper_calls="always"))
        for question in QUESTIONS:
            assistant.ask(question, conversation="c", where=PUBLIC)
    assert "14 days" in repr(server.requests[-1].body) and not leaks([request.body for request in server.requests])


def test_a_misspelt_field_is_an_error_and_not_an_answer():
    with pytest.raises(InvalidInputError, match='has the field "audeince"'):
        stocked(Settings(rerank=False)).ask(QUESTIONS[0], where={"audeince": "public"})
