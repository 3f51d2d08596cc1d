"""Ingest and search, against embedded Chroma and a Chroma server alike."""

import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ragcore.errors import EmbedderMismatchError, StoreError
from ragcore.knowledge.library import Library
from ragcore.settings import Settings
from tests.library.support import (
    assert_consistent,
    closest,
    finish,
    open_collection,
    sections,
    spawn,
    write_folder,
)


def test_replaced_and_deleted_text_leaves_vectors_and_keywords(indexed):
    indexed.add("other.md", b"# Parking\n\nPark behind the building.")
    indexed.add("refunds.md", b"# Refunds\n\nRefunds take 30 days.\n\n## Cards\n\nCards take 30 days too.")
    old = {chunk.id for chunk in indexed.document("refunds.md")}

    assert indexed.add("refunds.md", b"# Refunds\n\nRefunds take 14 days.").status == "replaced"
    hits = indexed.nearest(indexed.embedder.embed(["Refunds take 30 days"])[0], 2)
    assert not old & {chunk for chunk, _ in hits}
    assert [chunk.text for chunk in closest(indexed, "Refunds take 30 days")] == ["Refunds take 14 days."]
    assert indexed.frequencies(["30", "14"]) == {"30": 0, "14": 1}

    indexed.delete("refunds.md")
    assert [chunk.source for chunk in closest(indexed, "Refunds take 14 days")] == ["other.md"]
    assert indexed.matching(["refunds", "14"], 5) == []
    indexed.delete("other.md")
    assert closest(indexed, "Parking") == []


def test_a_file_of_5462_chunks_goes_in_whole(indexed):
    assert indexed.add("big.md", sections("big", 5462)).chunks == 5462
    assert_consistent(indexed)


def test_nearest_agrees_with_an_exact_search_after_many_replacements(indexed):
    for version in range(4):
        indexed.add("a.md", sections(f"a{version}", 300))
    ids = [chunk.id for chunk in indexed.document("a.md")]
    for query in indexed.embedder.embed([f"a3x{n} something else" for n in range(10)]):
        cosines = indexed.vectors(ids) @ query
        best = np.argsort(-cosines)[:20]
        hits = indexed.nearest(query, 20)
        assert {chunk for chunk, _ in hits} == {ids[n] for n in best}
        assert [cosine for _, cosine in hits] == pytest.approx(cosines[best], abs=1e-4)


def test_a_small_replacement_updates_the_index_in_place(indexed, tmp_path):
    folder = write_folder(tmp_path / "docs", files=30, chunks=2)
    list(indexed.ingest([folder]))
    (folder / "doc000.md").write_bytes(sections("new", 1))
    steps = set()
    list(indexed.ingest([folder], lambda done, total, label: steps.add((total, label))))
    assert (1, "Indexing vectors") in steps
    assert len(closest(indexed, "doc000 doc000x1", 5)) == 5
    assert_consistent(indexed)


def test_another_embedder_of_the_same_size_is_refused_until_a_rebuild(indexed):
    indexed.add("a.md", sections("a", 3))
    other = open_collection(embedder="other")
    for use in (other.prepare, lambda: closest(other, "code"), lambda: other.add("b.md", b"Text.")):
        with pytest.raises(EmbedderMismatchError, match="ragcore ingest --rebuild"):
            use()
    other.rebuild()
    assert other.embedded_with == "other"
    assert_consistent(other)
    with pytest.raises(EmbedderMismatchError):
        closest(indexed, "code")


def test_an_emptied_collection_takes_any_embedder(indexed):
    indexed.add("a.md", sections("a", 3))
    indexed.delete("a.md")
    other = open_collection(embedder="other")
    other.add("b.md", sections("b", 3))
    assert_consistent(other)


def test_a_deleted_index_is_rebuilt_without_embedding(indexed, home):
    indexed.add("a.md", sections("a", 5))
    shutil.rmtree(home / "chroma")
    reopened = open_collection()
    assert not reopened.ready
    reopened.prepare()
    assert reopened.embedder.texts == []
    assert_consistent(reopened)


def test_twenty_threads_search_while_another_process_ingests(indexed, tmp_path):
    indexed.add("first.md", sections("first", 5))
    [wanted, *_] = indexed.document("first.md")
    folder = write_folder(tmp_path / "docs", files=6, chunks=100)
    writer = spawn(f"list(open_collection().ingest([{str(folder)!r}]))")

    def search(_):
        found = []
        while writer.poll() is None or not found:
            found += closest(indexed, wanted.search_text)
            assert indexed.matching(["firstx0"], 1)[0][0] == wanted.id
            assert all(document.chunks in {5, 100} for document in indexed.documents())
            time.sleep(0.2)
        return set(found)

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(search, range(20))) == [{wanted}] * 20
    finish(writer)
    assert indexed.size == 605
    assert_consistent(indexed)


def test_an_open_index_sees_what_another_process_indexed(indexed):
    indexed.add("old.md", sections("old", 3))
    assert closest(indexed, "oldx1")
    finish(spawn("c = open_collection(); c.add('new.md', sections('new', 3)); c.delete('old.md')"))
    assert indexed.ready
    assert [chunk.source for chunk in closest(indexed, "oldx1", 3)] == ["new.md"] * 3


def test_homes_and_collections_do_not_mix(indexed, home, tmp_path):
    indexed.add("a.md", sections("a", 3))
    shutil.copytree(home, tmp_path / "copy")
    copy = open_collection(home=tmp_path / "copy")
    copy.add("a.md", sections("copy", 3))
    others = [open_collection(home=tmp_path / "other"), *(open_collection(f"c{n}") for n in range(3))]
    for n, other in enumerate(others):
        other.add("a.md", sections(f"other{n}", 3))
    for each in (indexed, copy, *others):
        assert_consistent(each)


@pytest.mark.slow
def test_a_server_that_lost_its_data_is_filled_again_and_a_deleted_collection_leaves_it(chroma_server):
    import chromadb

    server = chromadb.HttpClient(host=chroma_server)
    before = {each.name for each in server.list_collections()}
    collection = open_collection(chroma_url=chroma_server)
    collection.add("a.md", sections("a", 3))
    [name] = {each.name for each in server.list_collections()} - before
    server.delete_collection(name)
    assert_consistent(collection)
    Library(Settings(chroma_url=chroma_server)).delete("default")
    assert {each.name for each in server.list_collections()} == before


def test_a_server_that_is_down_is_named_and_loses_nothing():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        remote = open_collection(chroma_url=f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(StoreError, match="RAGCORE_CHROMA_URL"):
            remote.add("a.md", sections("a", 3))
    assert_consistent(open_collection())
