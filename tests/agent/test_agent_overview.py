"""Questions about the collection, and its contact."""

import pytest

from ragcore.knowledge.profile import Profile
from tests.agent.support import MEALS, add_documents, assert_within_budget, build_router_reply, get_request_text


@pytest.mark.parametrize("question", ["Which documents do you have?", "list all files", "What docs are loaded"])
def test_documents_are_listed(every_provider, question):
    turn = every_provider.create_assistant().ask(question)
    assert all(name in get_request_text(turn) for name in ("3 documents", "leave.md", "expenses.md", "vpn.md"))
    assert not turn.declined
    assert every_provider.model or "- VPN (vpn.md)" in turn.answer


@pytest.mark.parametrize("question", ["Summarise the expenses policy", "Give me an outline of expenses.md"])
def test_named_document_is_outlined_within_budget(every_provider, question):
    turn = every_provider.create_assistant().ask(question)
    assert turn.context_sources == ("expenses.md",)
    assert "$45" in turn.context
    assert "21 days" in turn.context
    assert every_provider.model or ("Meals: The meal allowance" in turn.answer and turn.citations == (1, 2))
    assert_within_budget(turn, 1200)


def test_this_document_resolves_to_source_of_last_question(local):
    assistant = local.create_assistant()
    assert "3 documents" in assistant.ask("Summarise this document", conversation="c").answer
    assistant.ask(MEALS, conversation="c")
    assert assistant.ask("What is this document about?", conversation="c").context_sources == ("expenses.md",)


@pytest.mark.parametrize("question", ["Which documents does an expense claim need?", "Summarise the meal allowance"])
def test_topic_question_is_searched_instead_of_outlined(local, question):
    assert local.create_assistant().ask(question).analysis is not None


def test_router_can_request_overview_in_any_wording(openai):
    openai.model.script(router=build_router_reply("overview", "Annual leave"))
    turn = openai.create_assistant(helper_calls="always").ask("Worum geht es im Urlaubsdokument?")
    assert turn.context_sources == ("leave.md",)


def test_contact_is_appended_to_decline_or_request_for_person(every_provider):
    assistant = every_provider.create_assistant()
    assert "can't pass you to a person" in assistant.ask("I want to talk to a human").answer
    assistant.library.collection().save_profile(Profile(contact="help@example.com"))
    for message in ("Can I speak to someone?", "Who scored in the 1998 football final?"):
        *chunks, turn = assistant.stream(message)
        assert turn.declined
        assert turn.answer.endswith("help@example.com")
        assert "".join(chunks) == turn.answer
    assert "help@" not in assistant.ask(MEALS).answer


def test_outline_keeps_list_with_lead_in_and_code_on_separate_lines(local):
    manual = "# Boiler\n\n## Safety\n\nNever do these:\n\n- Open the case\n\n## Setup\n\n```yaml\na: 1\n```\n"
    answer = add_documents(local.create_assistant(), {"boiler.md": manual}).ask("Summarise the boiler document").answer
    assert "Never do these:\n- Open the case [1]" in answer
    assert "Setup:\n```yaml\na: 1\n```\n[2]" in answer
