"""Collections, their profiles, and what ingest does with each file."""

import io
import os
from dataclasses import replace

import pytest
from PIL import Image

from ragcore.errors import InvalidInputError
from ragcore.knowledge.indexing import chunking
from ragcore.knowledge.library import DEFAULT, DEMO, Library
from ragcore.knowledge.profile import CuratedExample, Profile
from ragcore.knowledge.readers import formats
from ragcore.knowledge.readers.limits import MAX_FILE_BYTES
from tests.library.support import (
    WordEmbedder,
    closest,
    finish,
    open_collection,
    sections,
    spawn,
    write_folder,
)


@pytest.fixture
def library(settings):
    return Library(settings, embedder=WordEmbedder())


def test_the_demo_is_used_until_the_user_has_documents(library, settings):
    assert library.names() == [DEMO]
    own = library.collection(DEFAULT)
    assert library.collection().name == DEMO
    own.add("a.md", b"Some text.")
    assert library.collection().name == DEFAULT
    assert Library(settings.replace(collection=DEMO)).collection().name == DEMO
    with pytest.raises(InvalidInputError, match=r'no collection "typo". Choose one of: demo, default'):
        library.collection("typo")


@pytest.mark.parametrize("name", ["Équipe RH 2026", "社内規程", "a", "../up", 'x"; DROP TABLE chunks; --'])
def test_any_name_makes_a_collection(library, name):
    library.create(name).add("a.md", b"Some text.")
    assert library.names() == [DEMO, name]
    assert closest(library.collection(name), "text")


def test_a_blank_name_is_refused(library):
    for use in (lambda: library.create("  "), lambda: library.delete("")):
        with pytest.raises(InvalidInputError, match=r"[Nn]ame"):
            use()


def test_deleting_a_collection_removes_all_that_it_owns(library, home):
    doomed = library.create("doomed")
    doomed.add("a.md", sections("a", 3))
    with library.database.transaction() as db:
        db.execute("CREATE TABLE notes (collection REFERENCES collections (name) ON DELETE CASCADE)")
        db.execute("INSERT INTO notes VALUES ('doomed')")
    library.delete("doomed")
    for table in ("documents", "chunks", "embeddings", "notes"):
        assert library.database.query(f"SELECT * FROM {table}") == []
    assert list(home.rglob("chroma.sqlite3")) == []
    with pytest.raises(InvalidInputError, match="has been deleted"):
        doomed.add("a.md", b"Text.")
    assert library.create("doomed").size == 0


def test_the_demo_keeps_edits_until_it_is_deleted(library):
    demo = library.collection(DEMO)
    shipped = demo.profile()
    assert shipped.rules and shipped.suggestions and shipped.examples[0].tags
    demo.prepare()
    version = demo.version
    demo.delete(demo.documents()[0].source)
    demo.save_profile(replace(shipped, rules="Be brief."))
    demo.prepare()
    assert (demo.profile().rules, demo.version == version) == ("Be brief.", False)

    library.delete(DEMO)
    demo = library.collection(DEMO)
    demo.prepare()
    assert (demo.profile(), demo.version) == (shipped, version)


def test_a_new_collection_has_an_empty_profile_that_can_be_saved(collection):
    assert collection.profile() == Profile()
    profile = Profile(rules="Sé breve.", examples=(CuratedExample(id="a", user="Q", assistant="A", tags=("t",)),))
    collection.save_profile(profile)
    with pytest.raises(InvalidInputError, match="rules"):
        collection.save_profile(Profile(rules=None))
    assert open_collection().profile() == profile


def test_browsing_loads_neither_chroma_nor_a_model(collection):
    collection.add("a.md", sections("a", 3))
    child = spawn("""
        for c in map(Library(Settings()).collection, ["demo", "default"]):
            c.documents(), c.profile(), c.ready, c.version, c.summary(), c.sample(2, 0), c.embedded_with
        print(sorted({"chromadb", "onnxruntime"} & set(sys.modules)))
    """)
    assert finish(child).strip() == "[]"


def test_each_file_of_a_folder_gets_a_result(collection, tmp_path):
    scan = io.BytesIO()
    Image.new("RGB", (200, 200), "grey").save(scan, "PDF")
    files = {
        "hr/Congés payés.MD": b"# Leave\n\nThirty days.",
        "scan.pdf": scan.getvalue(),
        "empty.txt": b"",
        "old.doc": b"x",
        "huge.txt": b"",
        ".git/notes.md": b"Hidden.",
        ".hidden.md": b"Hidden.",
        "~$open.docx": b"lock",
    }
    folder = tmp_path / "docs"
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    os.truncate(folder / "huge.txt", MAX_FILE_BYTES + 1)
    (folder / "hr" / "loop").symlink_to(folder)
    (folder / "self.md").symlink_to(folder / "self.md")
    os.mkfifo(folder / "pipe.txt")

    results = {result.source: result for result in collection.ingest([folder, tmp_path / "missing.md"])}
    assert results.pop("hr/Congés payés.MD").status == "added"
    reasons = {
        "scan.pdf": "OCR",
        "empty.txt": "empty",
        "old.doc": ".docx",
        "huge.txt": "limit",
        "self.md": "cannot be opened",
        "pipe.txt": "not a file",
        "missing.md": "cannot be opened",
    }
    assert results.keys() == reasons.keys()
    for source, words in reasons.items():
        assert results[source].status == "refused" and words in results[source].reason
    assert [chunk.text for chunk in closest(collection, "leave", 5)] == ["Thirty days."]


def test_two_files_of_one_name_do_not_overwrite_each_other(collection, tmp_path):
    one, two = (write_folder(tmp_path / name, files=1, chunks=n) for n, name in enumerate("ab", start=1))
    assert [result.status for result in collection.ingest([one, one, two])] == ["added", "added"]
    assert collection.size == 3


def test_ingesting_the_folder_above_the_home_leaves_the_home_out(collection, tmp_path):
    (tmp_path / "a.md").write_text("Some text.")
    assert [result.source for result in collection.ingest([tmp_path])] == ["a.md"]


def test_an_upload_name_is_only_text(collection, tmp_path):
    assert collection.add("../../escape.md", b"Some text.").source == "../../escape.md"
    assert collection.add("two\nlines\udcff.md", b"More text.").source == "two lines?.md"
    assert collection.document("../../escape.md")[0].text == "Some text."
    assert [*tmp_path.rglob("escape.md"), *tmp_path.parent.glob("escape.md")] == []


def test_only_new_text_is_embedded_and_small_files_share_a_call(collection, tmp_path):
    folder = write_folder(tmp_path / "docs", files=20, chunks=3)
    steps = []
    list(collection.ingest([folder], lambda done, total, label: steps.append((done, total))))
    assert (collection.embedder.calls, len(collection.embedder.texts)) == (1, 60)
    assert (20, 20) in steps and all(0 <= done <= total for done, total in steps)

    (folder / "doc000.md").write_bytes(sections("doc000", 4))
    assert [result.status for result in collection.ingest([folder])] == ["replaced"] + ["unchanged"] * 19
    assert len(collection.embedder.texts) == 61


def test_a_refused_replacement_keeps_the_old_document(collection):
    collection.add("a.md", b"Some text.")
    assert collection.add("a.md", b"").status == "refused"
    assert collection.document("a.md")[0].text == "Some text."


def test_chunks_come_back_as_they_were_cut_and_ids_are_not_reused(collection):
    data = b"# Kit\n\n## Laptops\n\nYou get:\n\n- a laptop\n- a dock\n\n## Phones\n\nAsk first."
    collection.add("kit.md", data)
    stored = collection.document("kit.md")
    cut = chunking.chunk(formats.read("kit.md", data), name="kit.md")
    assert [(c.text, c.headings, c.spans) for c in stored] == [(c.text, c.headings, c.spans) for c in cut]
    assert collection.summary() == ["Kit: Laptops; Phones"]
    assert [(d.title, d.chunks, d.size_bytes) for d in collection.documents()] == [("Kit", 2, len(data))]

    collection.delete("kit.md")
    collection.add("kit.md", data)
    new = collection.document("kit.md")
    assert collection.chunks([new[1].id, stored[0].id, new[0].id]) == new[::-1]
    assert collection.vectors([stored[0].id, new[0].id]).any(axis=1).tolist() == [False, True]
    with pytest.raises(InvalidInputError, match="no document"):
        collection.delete("other.md")


def test_version_and_sample_depend_on_content_alone():
    one, two = open_collection("one"), open_collection("two")
    for each, names in ((one, "ab"), (two, "ba")):
        for name in names:
            each.add(f"{name}.md", sections(name, 5))
    assert one.version == two.version
    assert [chunk.text for chunk in one.sample(4, 7)] == [chunk.text for chunk in two.sample(4, 7)]
    assert len(one.sample(99, 7)) == 10
    one.add("a.md", sections("a", 6))
    assert one.version != two.version


def test_the_summary_is_bounded_and_spans_the_collection(collection, tmp_path):
    list(collection.ingest([write_folder(tmp_path / "docs", files=150, chunks=1)]))
    summary = collection.summary()
    assert len(summary) == 100 and summary[-1].startswith("doc148")
