"""Which file a document is: names, folders, and the reader that stored it."""

import shutil

import pytest

from ragcore.knowledge import collection as collections
from ragcore.knowledge import library
from ragcore.knowledge.library import Library
from ragcore.settings import Settings
from tests.library.support import WordEmbedder, open_collection


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def results(collection, *paths, **options):
    return {result.source: result.status for result in collection.ingest(paths, **options)}


def stored(collection):
    return {found.source: collection.document(found.source)[0].text for found in collection.documents()}


def test_files_of_one_name_are_both_kept_and_each_replaces_only_itself(collection, tmp_path):
    write(tmp_path, {"a/index.md": "One.", "b/index.md": "Two."})
    assert results(collection, tmp_path / "a") | results(collection, tmp_path / "b") == {
        "index.md": "added",
        "b/index.md": "added",
    }
    write(tmp_path, {"b/index.md": "Three."})
    assert results(collection, tmp_path / "b" / "index.md") == {"b/index.md": "replaced"}
    assert stored(collection) == {"index.md": "One.", "b/index.md": "Three."}


def test_uploads_of_one_name_are_both_kept_however_often_they_are_sent(collection):
    for _ in range(2):
        list(collection.add_all([("a.md", b"One."), ("a.md", b"Two.")]))
    assert stored(collection) == {"a.md": "One.", "a (2).md": "Two."}


def test_an_upload_and_a_file_of_one_name_replace_each_other_only_if_they_are_one_document(collection, tmp_path):
    write(tmp_path, {"a/index.md": "# A\nOne.", "b/faq.md": "# B\nTwo.", "b/help.md": "# Help\nNew."})
    results(collection, tmp_path / "a")
    list(collection.add_all([("index.md", b"Three."), ("faq.md", b"# C\nFour."), ("help.md", b"# Help\nOld.")]))
    assert results(collection, tmp_path / "b") == {"b/faq.md": "added", "help.md": "replaced"}
    assert sorted(stored(collection).values()) == ["Four.", "New.", "One.", "Three.", "Two."]


def test_a_moved_folder_is_the_same_folder(collection, tmp_path):
    results(collection, write(tmp_path / "old" / "docs", {"a.md": "One.", "b.md": "Two."}))
    moved = write((tmp_path / "old").rename(tmp_path / "new") / "docs", {"b.md": "Three."})
    assert results(collection, moved) == {"a.md": "unchanged", "b.md": "replaced"}
    (moved / "a.md").unlink()
    assert collection.missing([moved]) == ["a.md"]


def test_sync_removes_only_what_has_left_that_folder(collection, tmp_path):
    docs, other = (
        write(tmp_path / "docs", {"old.md": "One.", "kept.md": "Two."}),
        write(tmp_path / "docs2", {"c.md": "3"}),
    )
    results(collection, docs, other)
    collection.add("upload.md", b"Four.")
    (docs / "old.md").unlink()
    shutil.rmtree(other)
    write(docs, {"new.md": "One, edited.", "kept.md": ""})
    assert "old.md" not in results(collection, docs)
    assert results(collection, docs, other, sync=True)["old.md"] == "removed"
    assert list(stored(collection)) == ["c.md", "kept.md", "new.md", "upload.md"]


def test_warnings_stay_with_a_document(collection):
    first, again = (collection.add("a.jsonl", b'{"a": "b"}\n{oops') for _ in range(2))
    assert again.status == "unchanged" and "line 2" in first.warnings[0]
    assert first.warnings == again.warnings == collection.documents()[0].warnings


def test_a_document_from_an_older_reader_is_marked_and_read_again(collection, monkeypatch):
    with monkeypatch.context() as older:
        for module in ("store.documents", "knowledge.indexing.ingest"):
            older.setattr(f"ragcore.{module}.READER_VERSION", 1)
        collection.add("a.md", b"One.")
    assert collection.documents()[0].outdated
    assert [collection.add("a.md", b"One.").status for _ in range(2)] == ["replaced", "unchanged"]
    assert not collection.documents()[0].outdated


def test_the_demo_refreshes_itself(tmp_path, monkeypatch):
    for release, text in [("first", "One."), ("second", "Two.")]:
        bundle = write(tmp_path / release, {"documents/a.md": text, "collection.toml": "", "examples.jsonl": ""})
        monkeypatch.setattr(library, "DEMO_FOLDER", bundle)
        demo = open_collection("demo")
        assert not demo.ready
        demo.prepare()
        assert demo.ready and stored(demo) == {"a.md": text}


@pytest.mark.parametrize(
    ("selected", "used"), [("multilingual", "all-MiniLM-L6-v2"), ("gemini", "gemini-embedding-2@768")]
)
def test_a_collection_keeps_its_local_embedder_until_it_is_rebuilt(selected, used, monkeypatch):
    open_collection(embedder="all-MiniLM-L6-v2").add("a.md", b"One.")
    monkeypatch.setattr(
        collections,
        "load_embedder",
        lambda settings, name=None: WordEmbedder(name or collections.EMBEDDER_NAMES[selected]),
    )
    collection = Library(Settings(embedder=selected)).collection()
    assert collection.embedder.name == used
    collection.rebuild()
    assert collection.embedded_with == collection.embedder.name == collections.EMBEDDER_NAMES[selected]
