import csv
import io
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from ragcore import Assistant, Budget, Callback
from ragcore.cli.main import app
from ragcore.errors import InvalidInputError, QuotaError, RagcoreError
from ragcore.evals import export, runner
from ragcore.evals.case_files import open_cases
from ragcore.evals.cases import Case
from ragcore.evals.comparison import compare
from ragcore.evals.judges import Grades, Judgement
from ragcore.evals.runner import evaluate, resume
from ragcore.evals.runs import Runs
from ragcore.evals.suites import Suite, merge_cases
from tests.servers import Failure, GeminiServer, OpenAIServer

ANSWER = "Staff get 25 days of paid leave a year [1]."
PROMISED = {"id", "intent", "answer", "declined", "context", "context_sources", "receipt", "retrieval", "verdict"}


class CountingJudge:
    """Stands in for the model judge, which has its own tests and is slow to import."""

    name, calls_per_sample = "Counting judge", 3

    def __init__(self):
        self.batches, self.spent = [], False

    def grade(self, samples):
        if self.spent:
            raise QuotaError("The quota is spent.")
        self.batches.append(len(samples))
        return [Grades(Judgement(1, True, "Supported.")) for _ in samples]


@pytest.fixture
def judge(monkeypatch):
    judge = CountingJudge()
    monkeypatch.setattr(runner, "load_judge", lambda settings: judge)
    return judge


def repeated(suite, times):
    return replace(suite, cases=[replace(suite.cases[0], id=str(n)) for n in range(times)])


def test_a_run_is_scored_stored_and_compared_with_its_baseline(settings, suite):
    run = evaluate(suite, settings)
    assert (run.status, run.metrics["passed"].mean, run.metrics["tag_coverage"].mean) == ("finished", 1, 0.5)
    assert Runs(settings).recent() == [run]
    assert "25 days" in run.turn("leave").context

    baseline = evaluate(suite, settings.replace(budget=40), guarded=False)
    comparison = compare(baseline, run)
    assert [pair.case.id for pair in comparison.fixed] == ["cup", "hello"]
    assert (comparison.broken, comparison.overflows) == ([], (4, 0))
    assert comparison.changes == [f"budget total: 40 → {Budget().total}", "guards: off → on"]
    assert len(compare(run, baseline).broken) == 2


def test_an_eval_changes_no_documents_conversations_or_memory(settings, collection, suite):
    Assistant(settings).ask("I work in the Berlin office.")

    def contents():
        with closing(sqlite3.connect(settings.home / "ragcore.db")) as db:
            return [line for line in db.iterdump() if "eval_" not in line]

    before = contents()
    case = Case(question="I moved to Lisbon.", history=({"role": "user", "content": "My name is Sam."},))
    for documents in (None, suite.documents):
        assert len(evaluate(Suite(name="s", cases=(case, *suite.cases), documents=documents), settings).results) == 5
    assert contents() == before


def test_the_model_sees_no_labels_and_no_key_is_stored(settings, suite, judge):
    labels = dict.fromkeys(("sources", "evidence", "answers", "tags"), ("zebra",))
    labelled = replace(suite, cases=[replace(suite.cases[0], id="zebra", kind="zebra", **labels)])
    with OpenAIServer(ANSWER) as server:
        run = evaluate(labelled, server.settings())
    assert len(server.requests) + 3 == runner.estimate_calls(1, server.settings())
    assert "zebra" not in json.dumps([request.body for request in server.requests])
    stored = b"".join(path.read_bytes() for path in settings.home.rglob("ragcore.db*")) + export.to_jsonl(run)
    assert b"fake-key" not in stored
    assert server.url.encode() not in stored


@pytest.mark.parametrize("provider", [GeminiServer, OpenAIServer])
def test_a_quota_error_on_case_7_keeps_the_rest_and_resumes(settings, suite, judge, provider):
    with provider(*[ANSWER] * 6, Failure(429, daily=True)) as server:
        remote = server.settings(one_call=True)
        run = evaluate(repeated(suite, 8), remote)
        assert (run.status, len(run.results), run.errors, len(server.requests)) == ("stopped", 6, 0, 7)
        assert "is spent" in run.reason
        with pytest.raises(InvalidInputError, match="Select it again"):
            resume(run.id, settings)

        server.replies = [ANSWER]
        run = resume(run.id, remote.replace(budget=500))
    assert (run.status, len(server.requests), sum(judge.batches)) == ("finished", 9, 8)
    assert (run.metrics["faithfulness"].cases, run.turn("7").receipt.budget) == (8, Budget().total)


def test_answers_are_not_paid_for_twice_when_the_judges_quota_ends(settings, suite, judge):
    with OpenAIServer(ANSWER) as server:
        judge.spent = True
        run = evaluate(repeated(suite, 2), server.settings(one_call=True))
        assert (run.status, run.metrics["faithfulness"].cases_text) == ("stopped", "0 cases, 2 unscored")
        judge.spent = False
        run = resume(run.id, server.settings())
    assert (run.status, run.metrics["faithfulness"].cases, len(server.requests)) == ("finished", 2, 2)


def test_a_bad_key_stops_the_run_early_and_its_errors_are_retried(settings, suite, judge):
    with OpenAIServer(Failure(401)) as server:
        run = evaluate(repeated(suite, 5), server.settings(one_call=True))
        assert (run.status, run.errors, run.metrics) == ("stopped", 3, {})
        server.replies = [ANSWER]
        assert resume(run.id, server.settings()).metrics["passed"].cases == 5


def test_a_cancelled_run_resumes_unless_its_documents_changed(settings, suite):
    runs = Runs(settings)

    def cancel_at_two(done, total, label):
        if (label, done) == ("Answering", 2):
            runs.cancel(1)

    run = evaluate(suite, settings, progress=cancel_at_two)
    assert (run.status, list(run.results)) == ("cancelled", ["leave", "laptop"])
    (suite.documents / "pay.md").write_text("Pay day is the 25th.")
    with pytest.raises(InvalidInputError, match="documents have changed"):
        resume(run.id, settings)
    (suite.documents / "pay.md").unlink()
    assert len(resume(run.id, settings).results) == 4


def test_a_run_does_not_resume_under_other_rules(settings, suite, folder):
    run = runner.create_run(suite, settings)
    (folder / "examples.jsonl").write_text("")
    (folder / "collection.toml").write_text("rules = Be brief.")
    with pytest.raises(InvalidInputError, match=r"collection\.toml .* cannot be read"):
        resume(run.id, settings)
    (folder / "collection.toml").write_text('rules = "Be brief."')
    with pytest.raises(InvalidInputError, match="rules or examples have changed"):
        resume(run.id, settings)


@pytest.mark.slow
def test_kill_9_keeps_finished_cases(settings, folder):
    script = (
        "import sys; from ragcore.evals.runner import evaluate\n"
        "evaluate(sys.argv[1], progress=lambda done, total, label: (done, label) == (2, 'Answering') and input('!'))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        try:
            assert child.stdout.read(1) == b"!"
            assert Runs(settings).get(1).status == "running"
            with pytest.raises(InvalidInputError, match="still running"):
                resume(1, settings)
        finally:
            child.kill()
    killed = Runs(settings).get(1)
    assert (killed.status, len(killed.results)) == ("interrupted", 2)
    run = resume(1, settings)
    assert (run.status, len(run.results), run.results["leave"]) == ("finished", 4, killed.results["leave"])


def test_text_stays_text_in_exports_and_notebooks(settings, suite):
    formula = '=HYPERLINK("x") <b>leave</b>'
    run = evaluate(replace(suite, name="<script>", cases=[Case(id="@id", question=formula)]), settings)
    [row] = csv.DictReader(io.StringIO(export.to_csv(run).decode("utf-8-sig")))
    assert (row["id"], row["question"], row["outcome"]) == ("'@id", f"'{formula}", "unchecked")
    assert "&lt;script&gt;" in run._repr_html_()
    assert list(run.to_frame()["question"]) == [formula]
    assert run.figure().layout.title.text.startswith("No labelled case")


def test_scores_and_causes_are_sent_to_each_cases_trace(settings, suite, monkeypatch):
    sent = {}
    monkeypatch.setattr("ragcore.tracing.send", lambda *arguments: None)
    monkeypatch.setattr("ragcore.evals.traces.attach_scores", lambda settings, scores: sent.update(scores))
    wrong = replace(suite, cases=[replace(suite.cases[0], answers=("30 days",))])
    result = evaluate(wrong, settings.replace(phoenix="auto")).results["leave"]
    scores = sent[result.turn_id]
    assert (scores["evidence"], scores["passed"].explanation) == (1, result.blame.detail)
    assert scores["faithfulness"].passed and scores["hallucination"].passed


def test_your_own_retriever_tools_and_callbacks_are_what_is_measured(settings, suite):
    class Redact(Callback):
        def before_model(self, candidates, purpose):
            return replace(candidates, passages=()) if "laptops" in candidates.question else None

    def holiday_balance(name: str) -> int:
        """Look up the days that someone has left."""
        return 3

    texts = ["Staff get 28 days of paid leave a year.", "Laptops are replaced every three years."]
    own = Assistant(settings, retriever=lambda query: texts, callbacks=[Redact()], tools=[holiday_balance])
    run = evaluate(suite.first(2), assistant=own)
    assert "28 days" in run.results["leave"].answer
    assert "holiday_balance" in [tool.name for tool in run.turn("leave").calls[0].request.tools]
    assert run.causes == {"never_retrieved": 1, "callback": 1}
    assert not (settings.home / "cache" / "suites").exists()
    with pytest.raises(InvalidInputError, match="your own assistant"):
        resume(run.id, settings)


@pytest.mark.parametrize(("is_repeated", "expected_without_recall"), [(True, 1), (False, 0)])
def test_an_old_message_counts_when_it_is_recalled_or_quoted(
    settings, collection, is_repeated, expected_without_recall
):
    # One repeated question is quoted once, which leaves tokens for the oldest message. Twenty different ones do not.
    said = "The Service Desk opened ticket SD-48213 for my monitor."
    texts = [said, "Noted."]
    for number in range(20):
        model = "" if is_repeated else f"model {number} "
        texts += [f"How often are {model}laptops replaced?", "Every three years, as a rule. " * 5]
    history = tuple({"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts))
    suite = Suite(
        name="long", cases=[Case(id="a", question="Which ticket did I mention?", history=history, evidence=(said,))]
    )
    with_recall, without = (
        evaluate(suite, settings.replace(budget=500, memory=False, recall=on)) for on in (True, False)
    )
    assert (with_recall.metrics["evidence"].mean, without.metrics["evidence"].mean) == (1, expected_without_recall)


def test_a_metric_that_cannot_fail_is_not_shown_as_a_result(settings, suite):
    metrics = evaluate(suite, settings).metrics
    assert [metrics[name].text for name in ("hallucination", "faithfulness", "overflow")] == ["n/a"] * 3
    assert metrics["answer_precision"].mean > 0


def test_our_own_results_load_as_the_cases_that_gave_them(settings, suite):
    run = evaluate(suite, settings)
    for name, data in (("out.csv", export.to_csv(run)), ("out.jsonl", export.to_jsonl(run))):
        assert merge_cases(suite.cases, open_cases(name, data).cases()).cases == suite.cases


def command(*arguments):
    return CliRunner().invoke(app, ["eval", *map(str, arguments)], catch_exceptions=False).output


def test_a_retrieval_cap_alone_is_the_only_limit(settings, folder, tmp_path):
    history = [{"role": role, "content": "Some words about the weather. " * 60} for role in ("user", "assistant")] * 3
    (folder / "cases.jsonl").write_text(
        json.dumps({"question": "How many days of paid leave do staff get?", "history": history})
    )
    command(folder, "--retrieval-cap", 24, "--k", 1, "--min-sim", 0.5, "--no-validate", "--out", tmp_path / "o.jsonl")
    row = json.loads((tmp_path / "o.jsonl").read_text())
    assert 0 < row["receipt"]["zones"]["retrieval"] <= 24
    assert {trim["cause"] for trim in row["receipt"]["trims"]} <= {"cap", "floor"}
    assert row["verdict"] is None
    stored = Runs(settings).get(1).setup.settings
    assert (stored["few_shot_k"], stored["few_shot_min_similarity"]) == (1, 0.5)


def test_an_errored_case_has_a_row_and_fails_a_threshold(settings, folder, tmp_path):
    with (folder / "cases.jsonl").open("a") as file:
        file.write("\n" + json.dumps({"id": "long", "question": "leave " * Budget().total}))
    with pytest.raises(RagcoreError, match="1 of 5 cases ended in an error"):
        command(folder, "--out", tmp_path / "o.jsonl", "--fail-under", "correct=0.5")
    rows = [json.loads(line) for line in (tmp_path / "o.jsonl").read_text().splitlines()]
    assert all(row.keys() >= PROMISED for row in rows)
    assert [row["id"] for row in rows if row["error"]] == ["long"]


def test_a_regression_fails_ci_and_an_error_counts_as_broken(settings, folder):
    command(folder)
    assert "0 fixed, 0 broken" in command(folder, "--compare", 1, "--fail-on-regression")
    assert "start a new run with at least" in command(
        folder, "--budget", Runs(settings).get(1).turn("laptop").receipt.minimum_budget, "--compare", 1
    )
    with pytest.raises(RagcoreError, match="4 cases broke since run 1"):
        command(folder, "--budget", 30, "--compare", 1, "--fail-on-regression")
    comparison = compare(Runs(settings).get(1), Runs(settings).get(4))
    assert [measure.mean for measure in comparison.metrics["passed"]] == [1, 0]


def test_the_command_names_and_maps_columns(settings, collection, tmp_path):
    (file := tmp_path / "theirs.csv").write_text("Ask,Gold,Owner\nHow often are laptops replaced?,ten years,Ann")
    printed = command(file, "--column", "Ask=question", "--column", "Gold=answers")
    assert "Columns used: Ask as question, Gold as answers. Ignored: Owner." in printed
    assert Runs(settings).get(1).metrics["correct"].mean == 0


def test_the_command_compares_lists_and_gates(settings, folder):
    printed = command(folder, "--baseline", "--persona", "--fail-under", "structure=1")
    assert "2 fixed, 0 broken" in printed
    assert "Run 2 (unguarded)" in command("--runs")
    with pytest.raises(RagcoreError, match=r"tag_coverage is 0\.500, under 0\.9"):
        command("--resume", 1, "--fail-under", "tag_coverage=0.9")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--limit", 0], "Give 1 or more"),
        (["--fail-on-regression"], "needs --compare"),
        (["--resume", 9], "no run 9"),
        (["--resume", 1, "--budget", 500], "own suite and settings"),
        (["tiny", "--out", "tiny/cases.jsonl"], "would destroy the cases"),
        (["tiny", "--out", "tiny"], "Choose another"),
        (["nowhere"], "cannot be read"),
        (["--from-traces"], "Tracing is off"),
    ],
)
def test_bad_options_are_refused_before_any_run(settings, folder, monkeypatch, arguments, message):
    monkeypatch.chdir(folder.parent)
    with pytest.raises(RagcoreError, match=message):
        command(*arguments)
    assert Runs(settings).recent() == []
