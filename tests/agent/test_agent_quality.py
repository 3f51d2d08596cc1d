"""The persona, few-shot examples and the validator."""

import json
from dataclasses import replace

import pytest

from ragcore import Assistant, Callback, Settings
from ragcore.agent import prompts
from ragcore.agent.prompts import find_missing_sections
from ragcore.agent.turn import Restart
from ragcore.knowledge.profile import CuratedExample, Profile
from ragcore.models.local import similarity
from tests.agent.support import (
    MEALS,
    add_documents,
    assert_within_budget,
    extract_messages,
    get_request_text,
    list_purposes,
)
from tests.servers import Failure

FAILING_VERDICT = json.dumps({"ok": False, "missing": ["support for free wine"], "notes": "Invented."})
EXAMPLES = (
    CuratedExample(id="lunch", user="Is lunch on a business trip paid?", assistant="Meals are covered. [1]"),
    CuratedExample(id="hotel", user="What can a hotel cost on a trip?", assistant="See the nightly allowance. [1]"),
    CuratedExample(id="printer", user="The printer jams.", assistant="Open tray two. [1]"),
    CuratedExample(id="badge", user="I lost my badge.", assistant="Tell reception. [1]"),
)


def save_examples(harness):
    harness.create_assistant().library.collection().save_profile(Profile(examples=EXAMPLES))
    return harness


def get_example_ids(turn):
    return [example.id for example in turn.candidates.examples]


def test_persona_adds_sections_and_system_tokens(every_provider, monkeypatch):
    plain_turn, persona_turn = (
        every_provider.create_assistant().ask(MEALS, persona=enabled) for enabled in (False, True)
    )
    assert find_missing_sections(plain_turn.answer)
    assert not find_missing_sections(persona_turn.answer)
    assert persona_turn.verdict.ok
    assert persona_turn.receipt.zones["system"] > plain_turn.receipt.zones["system"]
    assert "senior" in get_request_text(persona_turn)
    monkeypatch.setenv("SUPPORT_PERSONA", "1")
    assert Assistant(Settings()).ask(MEALS).persona


def test_local_persona_quotes_steps_and_marks_uncovered_sections(local):
    assistant = local.create_assistant(persona=True)
    assert "Steps:\nThe documents sent are silent" in assistant.ask(MEALS).answer
    answer = assistant.ask("How do I reset the VPN certificate?").answer
    assert "Choose Reset certificate" in answer.partition("Steps:")[2].partition("Validation:")[0]
    assert "open the intranet" in answer.partition("Validation:")[2].partition("Rollback:")[0]
    assert "Rollback:\nThe documents sent are silent" in answer


def test_local_persona_excludes_rollback_of_other_procedure(local):
    manual = (
        "# Modem\n\n## Restart the modem\n\n1. Unplug the modem.\n2. Plug the modem in again.\n\n"
        "## Update the modem\n\nInstall the modem firmware. To roll back, restart the modem with the old firmware.\n"
    )
    answer = (
        add_documents(local.create_assistant(persona=True), {"modem.md": manual})
        .ask("How do I restart the modem?")
        .answer
    )
    assert "Unplug the modem" in answer
    assert "Rollback:\nThe documents sent are silent" in answer


def test_similar_examples_are_sent_with_or_without_persona(every_provider):
    for persona in (False, True):
        turn = save_examples(every_provider).create_assistant().ask(MEALS, persona=persona)
        assert get_example_ids(turn) == ["lunch", "hotel"]
        assert "Meals are covered" in get_request_text(turn)
        assert_within_budget(turn, 1200)


def test_examples_fall_back_to_top_k_within_token_limit_and_are_cached(local, home, monkeypatch):
    save_examples(local)
    assert len(get_example_ids(local.create_assistant(few_shot_min_similarity=0.99).ask(MEALS))) == 3
    assert get_example_ids(local.create_assistant(few_shot_tokens=25).ask(MEALS)) == ["lunch"]
    assert len(list((home / "cache" / "examples").glob("*.npy"))) == 1
    similarity._embed_with_disk_cache.cache_clear()
    monkeypatch.setattr(similarity.np, "save", None)
    assert get_example_ids(local.create_assistant(few_shot_k=1).ask(MEALS)) == ["lunch"]
    assert not get_example_ids(local.create_assistant(few_shot_k=0).ask(MEALS))


def test_failed_draft_is_revised_exactly_once(remote):
    remote.model.script(answer="Wine is free [1].", validator=FAILING_VERDICT, revision="Wine is still free [1].")
    events = []
    turn = remote.create_assistant().ask(MEALS, listener=events.append)
    assert list_purposes(turn) == ["answer", "validator", "revision"]
    assert len(remote.get_request_bodies()) == 3
    assert (turn.draft, turn.answer, turn.revised) == ("Wine is free [1].", "Wine is still free [1].", True)
    assert not turn.verdict.ok
    assert turn.verdict.by == "model"
    assert "support for free wine" in extract_messages(remote.get_request_bodies("revision")[0])[-1][1]
    assert sum(isinstance(event, Restart) for event in events) == 1
    assert_within_budget(turn, 1200)


def test_failed_local_draft_is_revised_exactly_once(local):
    class FabricatingCallback(Callback):
        def after_model(self, reply, purpose):
            return replace(reply, text="It is $99 [1].") if purpose == "answer" else None

    turn = local.create_assistant(callbacks=[FabricatingCallback()]).ask(MEALS)
    assert list_purposes(turn) == ["answer", "revision"]
    assert "$45" in turn.answer
    assert turn.verdict.missing[0] == "support for the number 99"


@pytest.mark.parametrize(
    ("draft", "persona", "expected_problem"),
    [
        ("The meal allowance is $45.", False, "a citation"),
        ("The meal allowance is $45 [88].", False, "a real source"),
        ("Summary: The meal allowance is $45 [1].", True, "the Steps section"),
    ],
)
def test_format_problems_fail_regardless_of_model_verdict(openai, draft, persona, expected_problem):
    openai.model.script(answer=draft)
    turn = openai.create_assistant().ask(MEALS, persona=persona)
    assert turn.revised
    assert turn.verdict.missing[0].startswith(expected_problem)


def test_unparsable_verdict_falls_back_to_rule_checks(remote):
    for verdict in ("Looks fine!", '{"ok": tr', '{"ok": true}'):
        remote.model.script(answer="The meal allowance is $99 [1].", validator=verdict)
        turn = remote.create_assistant().ask(MEALS)
        assert (turn.verdict.ok, turn.verdict.by, turn.revised) == (False, "checks", True)
        assert "not the JSON" in turn.notices[0]
    remote.model.script(answer="Wine is free [1].", validator=f"Here you go:\n```json\n{FAILING_VERDICT}\n```")
    assert remote.create_assistant().ask(MEALS).verdict.by == "model"


def test_failed_revision_keeps_draft(remote):
    remote.model.script(validator=FAILING_VERDICT, revision=Failure(500))
    turn = remote.create_assistant(helper_calls="always").ask(MEALS)
    assert "$45" in turn.answer
    assert not turn.revised
    assert "could not be revised" in turn.notices[0]


def test_declining_revision_does_not_replace_supported_draft(openai):
    openai.model.script(answer="The meal allowance is $45 a day.", revision=prompts.NO_ANSWER)
    assert "$45" in openai.create_assistant().ask(MEALS).answer
    openai.model.script(answer="The meal allowance is $99 a day.", revision=prompts.NO_ANSWER)
    assert openai.create_assistant().ask(MEALS).declined


def test_validator_can_be_disabled(every_provider):
    turn = every_provider.create_assistant(validator=False).ask(MEALS)
    assert turn.verdict is None
    assert "validator" not in list_purposes(turn)
