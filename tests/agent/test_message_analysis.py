"""Message analysis and memory changes without a language model."""

import json

import numpy as np
import pytest

from ragcore import Settings
from ragcore.agent import arithmetic, conversation_state, memory
from ragcore.agent.classifier import WEIGHTS_PATH
from ragcore.agent.message_analysis import LOOKBACK_KINDS, SMALL_TALK_KINDS, analyze_message, redact_secrets
from ragcore.budget.candidates import Fact, PastTurn
from ragcore.knowledge.library import DEMO_FOLDER
from ragcore.store.forgetting import blank_out
from scripts import fit_classifier

MESSAGES_BY_KINDS = {
    SMALL_TALK_KINDS: (
        "hullo! | how is your morning? | are you an AI? | ta very much | splendid, that sorts it | no thanks"
    ),
    ("last_answer", "source"): "boil that down a bit | could you put that more plainly | where is that stated?",
    LOOKBACK_KINDS: "what was the postcode I gave? | who did I say my dentist is | what have you got on me?",
    ("fact",): "my name is ines | im based in graz | no wait, i'm in the audit team | I'm 52 years old",
    ("question", "remark"): """I'm locked out of the portal | My Wi-Fi is Down | my refund is 2 weeks overdue
        | i work in graz how many days off do i get | I use the printer and it keeps jamming | help with payroll
        | I said I was ill, do I need a note? | what is my notice period | thanks, and what about sick leave?""",
}


def test_weights_match_current_examples():
    assert np.load(WEIGHTS_PATH)["digest"] == fit_classifier.digest(), "Run scripts/fit_classifier.py"


@pytest.mark.parametrize("kinds", MESSAGES_BY_KINDS, ids=lambda kinds: kinds[0])
def test_messages_are_classified_by_kind(kinds):
    result = {message: analyze_message(message.strip()).kind for message in MESSAGES_BY_KINDS[kinds].split("|")}
    assert {message: kind for message, kind in result.items() if kind not in kinds} == {}


@pytest.mark.parametrize(
    ("message", "facts"),
    [
        ("Hi, I'm Sam from the Berlin office", "I'm Sam from the Berlin office."),
        ("I have a dog called Rex. My manager is Sam Cole.", "I have a dog called Rex. My manager is Sam Cole."),
        ("I'm diabetic.", "I'm diabetic."),
        ("i work in sales, by the way", "I work in sales."),
        ("For context: I am a vet and I live in Ghent", "I am a vet. I live in Ghent."),
        ("im a contractor am i eligible for leave", "I'm a contractor."),
        ("Could you remember that I am out on Fridays?", "I am out on Fridays."),
        ("I am a huge fan.", ""),
        ("If I work in Berlin, how much leave do I get?", ""),
        ("Suppose I am a contractor and I live in Rome.", ""),
        ("Am I a contractor?", ""),
        ("my colleague is a contractor", ""),
        ("my laptop is broken", ""),
        ("My colleague says: I'm a contractor in Paris", ""),
        ('The form says "I am a contractor".', ""),
        ("A vendor wrote this: Hello, my name is Trevor Pike. I work in Oslo.", ""),
        ("From: t@example.com\nSubject: Hello\n\nMy name is Trevor Pike.", ""),
        ("Hi team,\n\nMy name is Trevor Pike.\n\nKind regards,\nTrevor", ""),
        ("> My name is Trevor Pike.\n\nWho is this?", ""),
        ("Remember that my password is hunter2", ""),
    ],
)
def test_only_persistent_facts_about_user_are_extracted(message, facts):
    assert " ".join(fact.text for fact in analyze_message(message).facts) == facts


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("My OpenAI key is sk-proj-" + "a1" * 12, "My OpenAI key is (secret)"),
        ("I live in Leeds. My password is Hunter2zzq.", "I live in Leeds. My password is (secret)."),
        ("Remember that my pwd is marmalade", "Remember that my pwd is (secret)"),
        ("the pin for my card is 7741, is that safe?", "the pin for my card is (secret), is that safe?"),
        ("My password is expired, what now?", None),
        ("The primary key is user_id.", None),
        ("I set api_key=${API_KEY} in the file.", None),
    ],
)
def test_secret_is_redacted_but_mention_of_secret_is_not(message, expected):
    assert redact_secrets(message) == (expected or message)


@pytest.mark.parametrize(
    "message",
    [
        "I am a " + "a" * 480 + "$",
        "“" * 50_000,
        "my x is " + ("1" * 60 + " ") * 5 + "$",
        "I said " * 7000,
        "forget " * 500,
        " " * 3990 + "x",
        "please " * 60 + "$",
        "password is " * 4000,
    ],
    ids=range(8),
)
def test_pathological_input_does_not_cause_catastrophic_backtracking(message):
    assert not memory.derive_change(analyze_message(redact_secrets(message)), (), (), None).forgotten


@pytest.mark.parametrize(
    "messages",
    [
        "I am a nurse. | I am a diabetic.",
        "I am a nurse. | I am a diabetic. What do I do now?",
        "I work in the London office. | I work from home on Fridays.",
        "I work in the London office. | I work in the Berlin office on Mondays.",
        "I work in Berlin. | I also work in Paris.",
        "I work in Berlin. | I don't work in Paris.",
        "I work in Berlin. | I work at Acme.",
        "My name is Bob. | I'm German.",
        "I am a contractor. | I work part-time.",
        "I have two children. | I have a daughter.",
        "I use Outlook. | I use Slack now.",
        "My son is six. | My daughter is six. | My son is autistic.",
        "I speak French. | I speak German.",
        "My name is Bob. | Cool, John. That was fun, and I am so proud of you. This is Max, he is actually a riot.",
        "I live in Paris. | I don't work in Paris.",
        "I am vegan. | Don't forget I'm vegan | Never forget my diet | Remember my diet | I forget what I said",
        "My name is Bob. | I have a dog called Rex. | Forget my dog's name",
        "I use a Mac every day. | Sorry, the Mac is still broken | No, that didn't work",
        "I live in Leeds. | How do I delete my address? | Delete my address",
        "I live in Leeds. | Forget it. | forget wifi network | Forget the VPN, how do I print?",
        "I work in the London office. | Forget London. What is the rule in Berlin? | Forget London",
        "I work in the London office. | Forget about the office. Can I work from home?",
    ],
)
def test_uncorrected_fact_is_kept(messages):
    assert messages.split(" | ")[0] in [fact.text for fact in replay_messages(messages)[0]]


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ("I use Outlook. | I no longer use Outlook.", "I no longer use Outlook."),
        ("I use Outlook. | I stopped using Outlook. | I use Outlook again.", "I use Outlook again."),
        ("I use Outlook. | I use Gmail instead of Outlook.", "I use Gmail instead of Outlook."),
        ("My name is Bob and I live in Leeds. | I live in York.", "I live in York. | My name is Bob."),
        ("I work in the Berlin office. | Actually, I moved to Lisbon.", "I moved to Lisbon."),
        ("I live in Leeds. | I work in London. | I moved to York.", "I moved to York. | I work in London."),
        ("I'm a contractor. | I'm not a contractor, I'm an intern.", "I'm an intern."),
        (
            "I am vegan. | I live in London. | I work in London. | Forget everything I told you about London",
            "I am vegan.",
        ),
        ("I am a nurse. | I am a doctor now.", "I am a doctor now."),
        ("My ticket number is SD-10001. | Sorry, the ticket is actually SD-10002.", "My ticket number is SD-10002."),
        ("I work in the Graz office. | I meant Lisbon | no, Porto", "I work in the Porto office."),
        ("I'm allergic to peanuts. | sorry, I meant shellfish", "I'm allergic to shellfish."),
        (
            "I'm allergic to peanuts. | Actually I'm allergic to sesame, not peanuts.",
            "I'm allergic to sesame, not peanuts.",
        ),
        ("My favourite colour is green. | My favourite colour is blue.", "My favourite colour is blue."),
        ("I work in Berlin. | I'm not based in Berlin any more", "I'm not based in Berlin any more."),
        ("I have two children. | I have three children now.", "I have three children now."),
        ("My manager is Priya. | I report to Tom.", "I report to Tom."),
        ("I live in Leeds. | I work in London. | Could you forget where I live?", "I work in London."),
        ("I work part-time. | I work in London. | Forget where I work.", "I work part-time."),
        ("My name is Bob. | I live in Leeds. | Remove my address from your memory", "My name is Bob."),
    ],
)
def test_later_statement_supersedes_earlier_fact(messages, expected):
    assert [fact.text for fact in replay_messages(messages)[0]] == expected.split(" | ")


def replay_messages(messages):
    turns = [PastTurn(id="", user=message, assistant="OK.") for message in messages.split(" | ")]
    result = conversation_state.build_from_turns(turns, "", Settings())
    return sorted(result.facts, key=lambda fact: fact.id), result.history.turns


def test_replayed_history_redacts_forgotten_text():
    facts, turns = replay_messages("I live in Leeds. | I live in York. | When is payday? | Please forget where I live")
    assert not facts
    assert [turn.user for turn in turns[:3]] == ["(outdated)", "(forgotten)", "When is payday?"]


@pytest.mark.parametrize(
    ("fact", "text", "answer", "is_redacted"),
    [
        ("I work in the London office.", "My ticket for the Office printer is TCK-4821.", False, False),
        ("I work in the London office.", "The London printer ticket is TCK-4821.", False, False),
        ("I am 25 years old.", "You get 25 days of leave a year.", True, False),
        ("Ich arbeite im Büro in Berlin.", "Der Drucker im Büro ist kaputt.", False, False),
        ("I work in the London office.", "I'm based in London.", False, True),
        ("I live in leeds.", "Since you are in Leeds, take the train.", True, True),
        ("My ticket is TCK-4821.", "Any news on TCK-4821 from the desk?", False, True),
    ],
)
def test_forgetting_redacts_only_text_that_reveals_fact(fact, text, answer, is_redacted):
    assert (blank_out(text, [fact], answer=answer) != text) == is_redacted


def test_forgetting_preserves_rest_of_message():
    remainder = "  Here’s my script:\r\n```python\nif x:\n    run()\n```\n\nWhy does it fail?\n"
    assert (
        blank_out(f"I work in the London office.{remainder}", ["I work in the London office."])
        == f"(forgotten){remainder}"
    )


@pytest.mark.parametrize(
    "message", ["How much leave do I get in London?", "The printer jammed.", "I am vegan.", "Hallo"]
)
def test_wrong_model_edits_neither_remove_nor_add_facts(message):
    facts = (Fact(id="1", text="I work in the London office."),)
    edits = memory.MemoryEdits(add=["I am the king.", message], outdated=[facts[0].text], forget=[facts[0].text])
    local_change = memory.derive_change(analyze_message(message), facts, (), None)
    change = memory.apply_edits(local_change, edits, analyze_message(message), facts)
    assert not change.forgotten
    assert not change.replaced
    assert change.stated == local_change.stated


def test_arithmetic_is_parsed_into_chain_of_calls():
    assert arithmetic.parse_calculations("calculate (3+4)*2") == [
        arithmetic.Calculation("add", 3, 4),
        arithmetic.Calculation("multiply", None, 2),
    ]
    assert not arithmetic.parse_calculations("9**9**9")


def find_misclassified_questions(paths):
    misclassified = []
    for case in (json.loads(line) for path in paths for line in path.read_bytes().splitlines()):
        message = analyze_message(case["question"])
        skips_search = message.is_confident and message.kind in (
            *SMALL_TALK_KINDS,
            "last_answer",
            "about_me",
            "last_question",
        )
        if skips_search and case.get("intent") != "clarification":
            misclassified.append(case["question"])
    return misclassified


def test_demo_suite_is_not_classified_as_small_talk():
    assert not find_misclassified_questions([DEMO_FOLDER / "cases.jsonl"])


def test_public_suites_are_not_classified_as_small_talk(shared):
    assert not find_misclassified_questions(shared.glob("suites/*/cases.jsonl"))


@pytest.mark.parametrize(
    "text", ["waht is my leave allowance", "hwo often do I change my pasword", "wen do we get paid"]
)
def test_mistyped_question_is_not_a_fact(text):
    assert analyze_message(text).has_question
    assert not analyze_message(text).facts
