from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ragcore.errors import DownloadError
from ragcore.models import downloads
from ragcore.models.embedding import EMBEDDER_NAMES, load_embedder
from ragcore.models.local import bert
from ragcore.models.local.minilm import load_minilm
from ragcore.models.local.reader import load_reader
from ragcore.models.local.reranker import Reranker, load_reranker

QUESTION = "How many days of leave do I get?"
TEXTS = ["Staff get 25 days of paid leave a year.", "Laptops are replaced every three years."]
ODD = ["", " ", "[SEP] [CLS]", "年假有多少天 🦒", "half a pair \ud800", "leave " * 50_000]


def test_embeddings_are_unit_vectors_that_rank_by_meaning():
    question, leave, laptops = load_minilm().embed([QUESTION, *TEXTS])
    assert question @ leave > 0.5 > question @ laptops
    assert np.linalg.norm(load_minilm().embed(ODD), axis=1) == pytest.approx(1, abs=1e-5)
    assert load_minilm().embed([]).shape == (0, 384)


def test_a_freshly_assembled_reranker_matches_the_logits_of_transformers(tmp_path, monkeypatch):
    monkeypatch.setattr(bert, "_GRAPH_DIRECTORY", tmp_path / "cache")
    assert Reranker(downloads.MESSAGE_RERANKER).score(QUESTION, TEXTS) == pytest.approx([6.1235, -8.2095], abs=0.15)
    [graph] = (tmp_path / "cache").iterdir()
    graph.write_bytes(b"not a model")
    with pytest.raises(DownloadError, match=f"{graph.name}.*Delete"):
        Reranker(downloads.MESSAGE_RERANKER)


def test_deberta_and_roberta_match_the_logits_of_transformers():
    question = "How many days of leave do staff get?"
    # Relative positions are bucketed only beyond 128 pieces.
    far = " ".join([TEXTS[1]] * 40 + TEXTS[:1])
    assert load_reranker().score(question, [*TEXTS, far]) == pytest.approx([4.348, -3.471, -0.058], abs=0.4)
    [[answer], [other]] = load_reader().read(question, [TEXTS[:1], TEXTS[1:]])
    assert [answer, other] == pytest.approx([11.17, 0.66], abs=1.2)


def test_the_reader_points_at_a_sentence_and_takes_any_text():
    logits, odd, none = load_reader().read(QUESTION, [TEXTS[::-1], ODD * 4, []])
    assert logits[1] > logits[0] + 5
    assert np.isfinite(odd).all()
    assert (odd.shape, none.shape) == ((4 * len(ODD),), (0,))


def test_the_reranker_takes_any_text():
    assert np.isfinite(load_reranker().score("leave " * 1000, ODD)).all()
    assert load_reranker().score(QUESTION, []).shape == (0,)
    assert load_reranker().count("Staff get paid leave.") == 5


def test_results_depend_on_neither_neighbours_nor_threads():
    def results(texts):
        return load_minilm().embed(texts)[0].tolist(), load_reranker().score(QUESTION, texts)[0]

    with ThreadPoolExecutor(4) as pool:
        crowded = list(pool.map(results, [[TEXTS[0], TEXTS[1] * size] for size in range(1, 9)]))
    assert crowded == [results(TEXTS[:1])] * 8


@pytest.mark.slow
def test_the_multilingual_embedder_matches_its_float_weights_across_languages():
    translations = ["Mitarbeiter erhalten 25 Tage bezahlten Urlaub im Jahr.", "员工每年有25天带薪年假。"]
    question, *texts = load_minilm("multilingual").embed([QUESTION, *TEXTS, *translations])
    assert texts @ question == pytest.approx([0.574, 0.189, 0.461, 0.498], abs=0.03)
    assert np.isfinite(load_minilm("multilingual").embed(ODD)).all()


def test_a_stored_name_wins_over_the_setting(settings):
    gemini = settings.replace(provider="gemini", api_key="key", embedder="gemini")
    assert load_embedder(gemini).name == EMBEDDER_NAMES["gemini"]
    assert load_embedder(gemini, "all-MiniLM-L6-v2") is load_minilm()
    assert load_embedder(settings, "someone else's") is load_minilm("e5")


def test_a_failed_download_is_not_retried_until_the_files_appear(monkeypatch):
    attempts = []

    def offline(download):
        attempts.append(1)
        raise DownloadError("offline")

    load = downloads.LazyModel(downloads.MESSAGE_RERANKER, Reranker)
    with monkeypatch.context() as patch:
        patch.setattr(downloads.Download, "fetch", offline)
        patch.setattr(downloads.Download, "list_missing_files", lambda download: download.files)
        for _ in range(3):
            with pytest.raises(DownloadError, match="offline"):
                load()
    assert len(attempts) == 1
    downloads.MESSAGE_RERANKER.fetch()
    assert load().count("leave") == 1


@pytest.mark.parametrize(("choice", "reads_on"), [("minilm", False), ("e5", True)])
def test_each_embedder_reads_to_its_own_limit(choice, reads_on):
    plain, longer = load_minilm(choice).embed(["word " * 300, "word " * 300 + "refund " * 100])
    assert (not np.array_equal(plain, longer)) == reads_on
