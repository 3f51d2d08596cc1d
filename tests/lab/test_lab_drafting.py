import json
from dataclasses import replace

import pytest

from ragcore import Assistant
from ragcore.errors import InvalidInputError, ModelError
from ragcore.evals.cases import Case
from ragcore.evals.lab.drafting import draft_cases
from ragcore.evals.lab.recommendation import recommend
from ragcore.evals.lab.sweep import run_sweep
from ragcore.evals.suites import Suite
from ragcore.models.counters import load_counter
from tests.agent.support import MEALS, extract_messages
from tests.servers import Failure, OpenAIServer

QUOTE = "The meal allowance on a business trip is $45 a day."
DRAFT = json.dumps({"question": MEALS, "quote": QUOTE, "answer": "$45"})


def test_drafting_takes_a_language_model(small):
    with pytest.raises(InvalidInputError, match="paste your users' questions"):
        draft_cases(small, 4)


def test_no_advice_rests_on_cases_that_were_drafted_by_rule(small):
    draft = Case(question="Expenses: what is said about meal, trip?", evidence=(QUOTE,), generated=True)
    with pytest.raises(InvalidInputError, match="drafted by rule"):
        run_sweep(Suite(name="old", cases=(draft,)), small)
    real = Case(question=MEALS, evidence=(QUOTE,), came_from="pasted")
    sweep = run_sweep(Suite(name="old", cases=(draft, real, replace(real, generated=True))), small)
    assert "Measured on 2 cases: 1 pasted in, 1 drafted by a language model." in recommend(sweep).details


def test_a_models_draft_is_kept_only_if_its_quote_is_in_the_passage(small):
    with OpenAIServer(DRAFT) as server:
        drafts = draft_cases(server.settings(), 10)
    [case] = drafts.cases
    assert (case.evidence, case.answers, case.sources, case.generated) == ((QUOTE,), ("$45",), ("expenses.md",), True)
    assert set(drafts.failures) == {"The model's quote was not in the passage."}
    assert len(server.requests) == 1 + len(drafts.failures)


def test_drafting_requests_stay_within_the_budget(small):
    collection = Assistant(small).library.create("long")
    filler = " ".join(f"Rule {n} covers receipts for travel." for n in range(20))
    collection.add("long.md", f"# Meals\n\n{QUOTE} {filler}".encode())
    with OpenAIServer(DRAFT) as server:
        sizes = []
        for total in (2000, 260):
            draft_cases(server.settings(collection="long", budget=total), 5)
            sizes.append(max(load_counter().count(extract_messages(r.body)[-1][1]) for r in server.requests))
            server.requests.clear()
        assert sizes[1] < sizes[0] < 2000 and sizes[1] < 260
        with pytest.raises(ModelError, match="budget allows 40"):
            draft_cases(server.settings(budget=40), 5)
        assert server.requests == []


def test_a_refused_key_stops_the_drafting_early(small):
    with OpenAIServer(Failure(401)) as server, pytest.raises(ModelError, match="No case could be drafted"):
        draft_cases(server.settings(), 10)
    assert len(server.requests) == 3


def test_an_empty_collection_says_to_add_documents(settings):
    Assistant(settings).library.create("empty")
    with OpenAIServer() as server, pytest.raises(InvalidInputError, match="Add documents"):
        draft_cases(server.settings(collection="empty"), 5)
