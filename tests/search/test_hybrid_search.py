import pytest

from ragcore.agent.local.quotes import select_quotes
from ragcore.budget.candidates import Candidates, PastTurn
from ragcore.budget.enforcer import enforce_budget
from ragcore.budget.limits import Budget
from ragcore.errors import DownloadError
from ragcore.knowledge.library import Library
from ragcore.knowledge.search import scoring, search, whole_chunks
from ragcore.models.counters import load_counter
from ragcore.models.local.reranker import Reranker
from ragcore.settings import Settings

NOTICE = "Parking permits are issued by the front desk."
DOCUMENTS = {
    "acorn.md": "# Acorn plan\n\n## Price\n\nIt costs $10 a month.\n\n## Support\n\nSupport is by email only.",
    "birch.md": "# Birch plan\n\n## Price\n\nIt costs $90 a month.\n\n## Support\n\nSupport is by phone, all day.",
    "parking.md": f"# Parking\n\nVisitors park in the north lot. {NOTICE}",
    "arrival.md": f"# First day\n\nArrive at nine. {NOTICE}",
    "refunds.md": "# Refunds\n\nOrders are refunded within 30 days. However, engraved goods are final. "
    "Our warehouse is painted green.",
    "leave.md": "# Leave\n\nStaff in Lisbon get 22 vacation days. Staff in Oslo get 25 vacation days. "
    "Staff in Tokyo get 20 vacation days.",
    "9f3a61c07be2.txt": "The canteen serves lunch from noon.",
    "printer.md": "# Printer\n\nTo clear a paper jam:\n\n1. Switch off.\n2. Open the tray.\n3. Pull gently.",
    "badge.md": "# Replacing a badge\n\n1. Report the lost badge.\n2. Pay at the kiosk.\n3. Wait a week.",
    **{f"e{n}.md": f"# Faults\n\nError E-40{n} means that sensor {n} has failed." for n in range(10, 22)},
}


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")
    for name, text in DOCUMENTS.items():
        (folder / name).write_text(text)
    made = Library(Settings(home=tmp_path_factory.mktemp("home"))).create("search")
    assert not any(result.reason for result in made.ingest([folder]))
    return made


def talk(*questions):
    return [PastTurn(id=str(at), user=text, assistant="Here it is.") for at, text in enumerate(questions)]


def pack(passages, cap=1000):
    offered = Candidates(rules="", question="?", passages=passages)
    return enforce_budget(offered, Budget(10_000, caps={"retrieval": cap}), load_counter())


def best(retrieval):
    return max(retrieval.passages[0].sentences, key=lambda sentence: sentence.score).text


def quote(collection, question, **options):
    quotes = select_quotes(question, pack(search(collection, question, **options).passages).kept.passages)
    return [s.text for passage in quotes.passages for s in passage.sentences], quotes.strength


def test_passages_are_numbered_best_first_with_their_signals(collection):
    passages = search(collection, "Where can a guest put a car?").passages
    assert passages[0].source == "parking.md"
    assert set(passages[0].signals) == {"semantic", "keyword", "boost", "rerank"}
    assert [p.number for p in passages] == list(range(1, len(passages) + 1))
    assert [p.score for p in passages] == sorted((p.score for p in passages), reverse=True)
    assert all(0 <= s.confidence <= s.score <= 1 for p in passages for s in p.sentences)


@pytest.mark.parametrize("rerank", [True, False])
@pytest.mark.parametrize("code", ["E-4012", "e-4021"])
def test_an_exact_code_beats_its_lookalikes(collection, code, rerank):
    assert code.upper() in best(search(collection, f"my sensor shows {code}", rerank=rerank))


@pytest.mark.parametrize("plan", ["Acorn", "Birch"])
def test_the_subject_is_carried_then_released(collection, plan):
    opening = f"What is the price of the {plan} plan?"
    carried = search(collection, "and support?", history=talk(opening))
    assert carried.passages[0].headings == (f"{plan} plan", "Support")
    assert carried.analysis.follow_up
    assert plan.lower() in carried.analysis.topic

    released = search(collection, "Where do visitors park?", history=talk(opening, "and support?"))
    assert released.passages == search(collection, "Where do visitors park?").passages
    assert (released.analysis.follow_up, released.analysis.topic) == (False, ())


def test_a_rewritten_follow_up_is_searched_instead(collection):
    found = search(collection, "and that?", history=talk("Parking?"), rewritten="What does Birch cost?")
    assert (found.analysis.query, best(found)) == ("What does Birch cost?", "It costs $90 a month.")


def test_a_question_equal_to_a_chunk_scores_highest_and_is_trimmed_last(collection):
    [chunk] = collection.document("refunds.md")
    passages = search(collection, chunk.text).passages
    assert (passages[0].source, passages[0].score) == ("refunds.md", 1)
    assert pack(passages, 30).context == f"[1] Refunds: {chunk.text}"


@pytest.mark.parametrize("city", ["Lisbon", "Oslo", "Tokyo"])
def test_a_fact_picks_the_rule_for_the_user_but_moves_nothing_else(collection, city):
    facts = [f"I am based in {city}."]
    assert city in best(search(collection, "How many vacation days do I get?", facts=facts))
    assert "Oslo" in best(search(collection, "How many vacation days are there in Oslo?", facts=facts))
    assert "north lot" in best(search(collection, "Where do visitors park?", facts=facts))


def test_a_rule_brings_its_exception(collection):
    context = pack(search(collection, "How long do I have to get a refund?").passages, 24).context
    assert context.endswith("within 30 days. However, engraved goods are final.")


def test_a_sentence_in_two_documents_is_offered_once(collection):
    passages = search(collection, "Who issues parking permits?").passages
    assert [s.text for p in passages for s in p.sentences].count(NOTICE) == 1


def test_a_meaningless_file_name_spends_no_tokens(collection):
    assert pack(search(collection, "When is lunch?").passages).context.startswith("[1] The canteen")


def test_whole_chunks_are_all_or_nothing(collection):
    passages = whole_chunks(search(collection, "How long do I have to get a refund?").passages)
    assert [s.text for s in passages[0].sentences] == [collection.document("refunds.md")[0].text]


def test_search_carries_on_when_the_reranker_cannot_load(collection, monkeypatch):
    def fail():
        raise DownloadError("The hub is down.")

    monkeypatch.setattr("ragcore.knowledge.search.load_reranker", fail)
    found = search(collection, "Where do visitors park?")
    assert "north lot" in best(found)
    assert "rerank" not in found.passages[0].signals
    assert "The hub is down." in found.notices[0]
    assert found.in_scope
    assert not search(collection, "Who painted the Mona Lisa?").in_scope
    assert not search(collection, "Where do visitors park?", rerank=False).notices


def test_the_reranker_keeps_to_its_allowance(collection, monkeypatch):
    read, score = [], Reranker.score

    def counting(model, query, texts):
        read.extend(model.count(query) + model.count(text) + 3 for text in texts)
        return score(model, query, texts)

    monkeypatch.setattr(Reranker, "score", counting)
    search(collection, "the error on the failed sensor " * 200)
    assert 0 < sum(read) <= scoring.ALLOWANCE["rerank"] + max(read)


@pytest.mark.parametrize("question", ["", "???", 'NEAR("a" OR *) -x:', "停车场在哪里", "what is it", "\x00"])
def test_odd_questions_are_not_answered(collection, question):
    found = search(collection, question)
    assert not found.in_scope or select_quotes(question, found.passages).strength != "strong"


def test_an_empty_collection_finds_nothing(settings):
    found = search(Library(settings).create("empty"), "Where do visitors park?")
    assert (found.passages, found.in_scope, select_quotes("?", found.passages).strength) == ((), False, "none")


def test_a_fact_is_quoted_briefly(collection):
    assert quote(collection, "Where do visitors park?") == (["Visitors park in the north lot."], "strong")


def test_a_procedure_is_quoted_whole_and_in_order(collection):
    steps = ["To clear a paper jam:", "1. Switch off.", "2. Open the tray.", "3. Pull gently."]
    assert quote(collection, "How do I fix a paper jam?")[0] == steps


def test_steps_with_no_lead_in_are_quoted_whole(collection):
    steps = ["1. Report the lost badge.", "2. Pay at the kiosk.", "3. Wait a week."]
    assert quote(collection, "How do I report a lost badge?")[0] == steps


def test_a_message_that_only_echoes_the_last_question_continues_it(collection):
    history = talk("How do I get support on the Birch plan?")
    assert search(collection, "Birch plan", history=history).passages[0].headings == ("Birch plan", "Support")


def test_both_parts_of_a_double_question_are_quoted(collection):
    said, _ = quote(collection, "Where do visitors park, and what does the Birch plan cost?")
    assert {"Visitors park in the north lot.", "It costs $90 a month."} <= set(said)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    handbook = Library(Settings(home=tmp_path_factory.mktemp("demo"))).collection("demo")
    handbook.prepare()
    return handbook


def test_a_follow_up_does_not_repeat_the_last_answer(demo):
    opening = "When must expense claims be submitted?"
    before, _ = quote(demo, opening)
    history = [PastTurn(id="1", user=opening, assistant=" ".join(before))]
    said, _ = quote(demo, "And do I need a receipt?", history=history)
    assert "receipt" in said[0]
    assert before[0] not in said


def test_nothing_at_all_answers_a_question_about_an_amount(demo):
    said, _ = quote(demo, "im a contractor, how many days of leave do i get")
    assert said[0].startswith("Contractors do not receive paid vacation")


@pytest.mark.parametrize("rerank", [True, False])
@pytest.mark.parametrize("question", ["What is the policy on adopting a giraffe?", "What does error VPN-998 mean?"])
def test_a_subject_that_the_documents_lack_is_declined_with_the_closest_kept(demo, question, rerank):
    said, strength = quote(demo, question, rerank=rerank)
    assert said
    assert strength == "none"
