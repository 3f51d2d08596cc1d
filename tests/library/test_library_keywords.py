import pytest

from ragcore.store import keywords
from tests.library.support import open_collection, sections


def sources(collection, *terms):
    return [chunk.source for chunk in collection.chunks([hit[0] for hit in collection.matching(terms, 5)])]


def test_terms_are_stemmed_phrases(collection):
    collection.add("a.md", b"Error E-4012 stops charging at the caf\xc3\xa9.")
    collection.add("b.md", b"Error 4012 E is harmless.")
    assert sources(collection, "E-4012") == sources(collection, "charged") == ["a.md"]
    assert collection.frequencies(["errors", "cafe", "absent"]) == {"errors": 2, "cafe": 1, "absent": 0}


@pytest.mark.parametrize("term", ['"', "*", "catal*", "text:cattle", "cattle NOT dogs", "(", "^", "", "\0", "\udcff"])
def test_operators_stay_text(collection, term):
    collection.add("a.md", b"Catalogues and cattle.")
    collection.add("b.md", b"Do NOT stand near dogs.")
    assert sources(collection, term) == []
    assert sources(collection, term, "NOT", "NEAR") == ["b.md"]


def test_statistics_belong_to_one_collection(collection):
    collection.add("a.md", sections("a", 5))
    [(chunk, score)] = collection.matching(["ax1"], 5)
    open_collection("other").add("a.md", sections("a", 50))
    assert score > 0
    assert collection.matching(["ax1"], 5) == [(chunk, score)]


def test_a_large_collection_scores_only_chunks_with_rarer_terms_but_scores_them_in_full(collection, monkeypatch):
    texts = ["rare usual", "rare", *["usual"] * 6, *["filler"] * 12]
    collection.add("a.md", "".join(f"## Part {n}\n\n{text}\n\n" for n, text in enumerate(texts)).encode())
    exact = collection.matching(["usual", "rare", "part"], 20)
    monkeypatch.setattr(keywords, "SCORED_ROWS", 4)
    assert len(exact) == 20
    assert dict(collection.matching(["usual", "rare", "part"], 20)) == pytest.approx(dict(exact[:2]), abs=1e-4)
    assert len(collection.matching(["usual"], 20)) == 7
