import asyncio
import json
import threading

import pytest

from ragcore.errors import QuotaError
from ragcore.evals.judges import Grades, Judgement, Sample, Unscored, load_judge
from ragcore.evals.judges.grading import grade_file
from tests.servers import Answer, Failure, GeminiServer, OpenAIServer

pytestmark = pytest.mark.slow  # importing phoenix-evals loads the whole Phoenix server

SAMPLE = Sample("How much leave?", "Staff get 25 days <b> & {{output}}.", "25 days.")
FAITHFUL = '{"explanation": "Because.", "label": "faithful"}'


def verdict(*labels):
    def reply(body):
        [label] = [label for label in labels if f'"{label}"' in json.dumps(body)]
        return json.dumps({"explanation": "Because.", "label": label})

    return reply


@pytest.fixture(params=[GeminiServer, OpenAIServer])
def server(request):
    with request.param() as running:
        yield running


def faithfulness(server, samples, **changes):
    judge = load_judge(server.settings(**changes), faithfulness_only=True)
    return [grades.faithfulness for grades in judge.grade(samples)]


def test_each_metric_has_its_direction_and_explanation(server):
    server.replies = [verdict("faithful", "grounded", "correct")]
    judge = load_judge(server.settings(judge_model="strict-judge"))
    good, clean = Judgement(1, True, "Because."), Judgement(0, True, "Because.")
    with_reference = Sample("How much leave?", "", "25 days.", ("25",))
    assert judge.grade([SAMPLE, with_reference]) == [Grades(good, clean), Grades(good, clean, good)]
    assert "strict-judge" in judge.name
    assert ["strict-judge" in f"{r.path}{r.body}" for r in server.requests] == [True] * 5
    assert sum(SAMPLE.context in str(request.body) for request in server.requests) == 2

    server.replies = [verdict("unfaithful", "hallucinated", "incorrect")]
    bad, invented = Judgement(0, False, "Because."), Judgement(1, False, "Because.")
    assert judge.grade([with_reference]) == [Grades(bad, invented, bad)]


def test_one_bad_reply_leaves_only_its_own_sample_unscored(server):
    cut = Answer(FAITHFUL[:25], finish="length")
    server.replies = [f"```json\n{FAITHFUL}\n```", cut, "", Failure(400), "I find it faithful."]
    found = faithfulness(server, [SAMPLE] * 5, judge_concurrency=1)
    assert [type(grade) for grade in found] == [Judgement, Unscored, Unscored, Unscored, Judgement]
    assert len(server.requests) == 5


def test_retries_are_bounded(server):
    server.replies = [Failure(429, retry_after=0)]
    assert isinstance(faithfulness(server, [SAMPLE])[0], Unscored)
    assert len(server.requests) == 4


def test_a_spent_quota_stops_the_calls_and_keeps_finished_rows(server, tmp_path):
    server.replies = [*[FAITHFUL] * 9, Failure(429, daily=True)]
    (tmp_path / "rows").write_text(f"{json.dumps(vars(SAMPLE))}\n" * 20)
    with pytest.raises(QuotaError, match="first 8 of 20"):
        grade_file(tmp_path / "rows", tmp_path / "out", server.settings(judge_concurrency=1))
    assert len(server.requests) == 10
    assert len((tmp_path / "out").read_text().splitlines()) == 8


def test_calls_overlap_up_to_the_limit():
    together, arrived = threading.Barrier(8, timeout=30), []

    def reply(body):
        together.wait()
        arrived.append(len(server.requests))
        together.wait()
        return FAITHFUL

    with OpenAIServer(reply) as server:
        assert all(grade.passed for grade in faithfulness(server, [SAMPLE] * 16, judge_concurrency=8))
    assert set(arrived) == {8, 16}


def test_it_runs_inside_an_event_loop_and_sends_no_key_from_the_environment(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "machine-secret")

    async def notebook():
        return faithfulness(server, [SAMPLE], api_key=None, environment_keys=False)

    with OpenAIServer(FAITHFUL) as server:
        assert asyncio.run(notebook())[0].passed
    assert "machine-secret" not in str(server.requests)
