"""From real questions to cases, and the faults that users met in scoring and editing them."""

import json
from dataclasses import replace

import pytest

from ragcore import Assistant
from ragcore.errors import InvalidInputError
from ragcore.evals import questions
from ragcore.evals.case_files import cases_csv, dump_cases, open_cases
from ragcore.evals.cases import Case, checked
from ragcore.evals.comparison import comparable
from ragcore.evals.evidence import is_correct
from ragcore.evals.runner import evaluate
from ragcore.evals.suites import Suite, add_cases, collection_cases, merge_cases, remove_case
from ragcore.settings import Settings
from ragcore.traffic.logs.files import read_log
from ragcore.traffic.runs import from_file
from tests.agent.support import MEALS, add_documents

QUOTE = "The meal allowance on a business trip is $45 a day."
STORED = checked([Case(question="How long?", answers=("30 days",)), Case(question="Who?", answers=("Ann",), kind="x")])


@pytest.fixture
def assistant():
    add_documents(made := Assistant(Settings(rerank=False)))
    return made


def test_a_pasted_question_is_labelled_by_ticking_what_the_search_offers(assistant):
    settings, collection = assistant.settings, assistant.library.collection()
    assert (
        questions.add_questions(settings, questions.pasted(f"1. {MEALS}\n\n- Is there a pool?\n{MEALS.lower()}")) == 2
    )
    meals, pool = collection_cases(settings)
    assert not meals.is_labelled and (meals.question, pool.question) == (MEALS, "Is there a pool?")

    [quote] = [q for q in questions.offers(collection, meals, rerank=False)[0].quotes if q.text == QUOTE]
    assert quote in questions.offers(collection, pool, "meal allowance", rerank=False)[0].quotes
    add_cases(settings, [questions.labelled(meals, [quote]), questions.labelled(pool, [])])
    meals, pool = collection_cases(settings)
    assert (meals.evidence, meals.sources, meals.came_from) == ((QUOTE,), ("expenses.md",), "pasted")
    assert pool.is_labelled and pool.answerable is False

    remove_case(settings, pool)
    assert collection_cases(settings) == (meals,)
    with pytest.raises(InvalidInputError, match="no question"):
        questions.pasted(" \n")


def test_questions_from_the_chat_bring_their_history_and_come_a_few_at_a_time(assistant):
    for message in ("Hello!", MEALS, "and how much annual leave in Austin?"):
        assistant.ask(message, conversation="one")
    taken = [
        questions.add_questions(assistant.settings, questions.from_chats(assistant, "default"), 1) for _ in range(3)
    ]
    first, second = collection_cases(assistant.settings)
    assert taken == [1, 1, 0] and (first.question, first.came_from) == (MEALS, "chat")
    assert second.history[-2] == {"role": "user", "content": MEALS}


def test_questions_from_a_log_bring_their_history_and_leave_out_whole_files(assistant):
    said = [
        ("user", MEALS),
        ("assistant", "$45."),
        ("user", "And abroad?"),
        ("assistant", "$60."),
        ("user", "x " * 900),
    ]
    messages = [{"role": role, "content": text} for role, text in said]
    log = from_file(read_log({"a.jsonl": json.dumps({"model": "m", "messages": messages}).encode()}))
    assert questions.add_questions(assistant.settings, questions.from_log(log.questions())) == 2
    assert collection_cases(assistant.settings)[1].history == tuple(messages[:2])


@pytest.mark.parametrize(
    ("name", "write"), [("a.csv", cases_csv), ("a.jsonl", lambda cases: dump_cases(cases).encode())]
)
def test_an_edited_download_rewords_cases_and_clears_labels(name, write):
    edited = (replace(STORED[0], question="For how long?"), replace(STORED[1], answers=()))
    opened = open_cases(name, write(edited))
    merge = merge_cases(STORED, opened.cases(), opened.stated())
    assert (merge.summary, merge.cases) == ("0 new, 2 altered, 0 already the same", edited)


@pytest.mark.parametrize("text", ["id,question,answers\ncase-001,Where?,Leeds", "question,answers\nWhere?,30 days"])
def test_another_suites_ids_overwrite_nothing(text):
    opened = open_cases("a.csv", text.encode())
    assert merge_cases(STORED, opened.cases(), opened.stated()).cases[:2] == STORED


@pytest.mark.parametrize(
    ("accepted", "answer", "expected"),
    [
        ("Wednesday", "Lunch is on Wednesdays.", True),
        ("two policies", "It takes two policy owners.", True),
        ("box", "Use the boxes.", True),
        ("licenses", "Ask for a license.", True),
        ("manager", "They manage it.", False),
        ("15 days", "It takes 150 days.", False),
    ],
)
def test_an_accepted_answer_may_be_singular_or_plural(accepted, answer, expected):
    assert is_correct(Case(question="?", answers=(accepted,)), answer) is expected


def test_a_run_blames_only_what_is_missing_and_reads_consistently(assistant):
    both = Case(question=MEALS, kind="multi", answers=("$45", "by cheque"), evidence=(QUOTE,))
    suite = Suite(name="default", cases=(both, Case(question="Write a poem about zebras.", answerable=False)))
    first, second = (evaluate(suite, assistant.settings) for _ in range(2))
    other = evaluate(Suite(name="other", cases=(Case(question="Who approves claims?"),)), assistant.settings)

    assert first.results["case-001"].blame.detail.endswith("the answer lacks “by cheque”.")
    assert first.metrics["turn_tokens"].mean >= first.metrics["request_tokens"].mean
    assert "My documents" in first.title
    assert comparable([other, second, first]) == (first, second) and comparable([other, first]) is None
