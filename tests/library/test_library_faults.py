"""Crashes, damage and full disks."""

import random
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from ragcore.errors import ModelError, StoreError
from ragcore.knowledge.library import DEMO, DEMO_FOLDER, Library
from tests.library.support import (
    WordEmbedder,
    assert_consistent,
    finish,
    open_collection,
    sections,
    spawn,
    write_folder,
)

DIE_ON_CALL = """
from {module} import {owner} as owner
real, calls = owner.{method}, []
def dying(*arguments):
    result = real(*arguments)
    calls.append(1)
    if len(calls) == {call}:
        os.kill(os.getpid(), signal.SIGKILL)
    return result
owner.{method} = dying
"""


def die_after(path, call):
    module, owner, method = path.rsplit(".", 2)
    return DIE_ON_CALL.format(module=module, owner=owner, method=method, call=call)


class FailingEmbedder(WordEmbedder):
    def embed(self, texts, *, query=False):
        if self.calls == 1:
            raise ModelError("The quota is spent.")
        return super().embed(texts)


@pytest.mark.parametrize(
    ("step", "call", "finished"),
    [
        ("tests.library.support.WordEmbedder.embed", 3, 3),
        ("ragcore.store.documents.DocumentStore._insert", 5, 3),
        ("ragcore.knowledge.indexing.chroma.Chroma.add", 1, 12),
    ],
    ids=["embedding", "writing", "indexing"],
)
def test_kill_during_ingest_keeps_finished_documents_and_no_halves(collection, tmp_path, step, call, finished):
    folder = write_folder(tmp_path / "docs", files=12, chunks=100)
    edited = folder / "doc004.md"
    new = edited.read_bytes()
    edited.write_bytes(sections("old", 100))
    list(collection.ingest([edited]))
    edited.write_bytes(new)
    code = f"for result in open_collection().ingest([{str(folder)!r}]): print(result.source, flush=True)"
    reported = finish(spawn(die_after(step, call) + code), status=-signal.SIGKILL).split()

    assert len(reported) == finished
    assert {(d.source, d.chunks) for d in collection.documents()} == {(s, 100) for s in [*reported, "doc004.md"]}
    assert_consistent(collection)
    assert [result.source for result in collection.ingest([folder]) if result.status == "unchanged"] == reported
    assert collection.size == 1200


def test_a_large_file_that_fails_part_way_leaves_its_old_version(collection, settings):
    collection.add("big.md", sections("old", 3))
    with pytest.raises(ModelError):
        Library(settings, embedder=FailingEmbedder()).collection().add("big.md", sections("big", 5462))
    assert collection.size == 3
    assert_consistent(collection)


def test_an_interrupted_rebuild_keeps_the_old_embedder_and_resumes(collection, settings):
    collection.add("a.md", sections("a", 300))
    with pytest.raises(ModelError):
        Library(settings, embedder=FailingEmbedder("other")).collection().rebuild()
    assert_consistent(collection)

    other = open_collection(embedder="other")
    other.rebuild()
    assert len(other.embedder.texts) == 300 - 256
    assert_consistent(other)


def test_indexing_stopped_from_its_progress_callback_resumes(collection, tmp_path):
    def stop(done, total, label):
        if label == "Indexing vectors" and done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(collection.ingest([write_folder(tmp_path / "docs", files=1, chunks=1100)], stop))
    assert not collection.ready
    totals = set()
    collection.prepare(lambda done, total, label: totals.add(total))
    assert totals == {100}
    assert_consistent(collection)


def test_two_processes_complete_an_interrupted_first_use_of_the_demo():
    prepare = f"c = open_collection({DEMO!r}); c.prepare(); print(c.version, c.size, len(c.embedder.texts))"
    small_batches = "import ragcore.knowledge.indexing.ingest as ingest; ingest.BATCH_CHUNKS = 20\n"
    dying = small_batches + die_after("ragcore.store.documents.DocumentStore.put", 1)
    finish(spawn(dying + prepare), status=-signal.SIGKILL)
    demo = open_collection(DEMO)
    stored = demo.size
    assert stored and not demo.ready

    first, second = (finish(process).split() for process in [spawn(prepare), spawn(prepare)])
    assert first[:2] == second[:2] == [demo.version, str(demo.size)]
    assert int(first[2]) + int(second[2]) == demo.size - stored
    assert demo.ready
    assert len(demo.documents()) == len(list(DEMO_FOLDER.glob("documents/**/*.md")))


@pytest.mark.parametrize(
    ("chunks", "name"),
    [
        (1100, "data_level0.bin"),
        (1100, "index_metadata.pickle"),
        (5, "header.bin"),
        (5, "chroma.sqlite3"),
        (5, "stamp.json"),
    ],
)
def test_a_corrupt_index_is_rebuilt(collection, home, tmp_path, chunks, name):
    collection.add("a.md", sections("a", chunks))
    copy = shutil.copytree(home, tmp_path / "copy")
    [path] = copy.rglob(name)
    path.write_bytes(random.Random(0).randbytes(path.stat().st_size))
    assert_consistent(open_collection(home=copy))


def test_a_sound_index_is_not_rebuilt_when_reopened(home, tmp_path):
    for n in range(3):
        open_collection(home=home).add(f"{n}.md", sections(f"a{n}", 600))
        builds = [path.name for path in home.rglob("build-*")]
        for _ in range(2):
            home = shutil.copytree(home, home.with_name(home.name + "x"))
            assert_consistent(open_collection(home=home))
        assert [path.name for path in home.rglob("build-*")] == builds


@pytest.mark.parametrize(("chunks", "stored"), [(3000, 0), (3, 3)], ids=["store", "index"])
def test_a_full_disk_is_explained_and_loses_nothing(collection, settings, chunks, stored):
    collection.add("old.md", sections("old", 3))
    # Emptying the log lets a small write to SQLite succeed, so that the disk fills under Chroma.
    Library(settings).database.query("PRAGMA wal_checkpoint(TRUNCATE)")
    child = spawn(f"""
        import resource
        from ragcore.errors import StoreError
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            open_collection().add("new.md", sections("new", {chunks}))
        except StoreError as error:
            print(error)
    """)
    assert "free space" in finish(child)
    assert collection.size == 3 + stored
    assert_consistent(collection)


def test_a_store_from_a_newer_version_is_refused_untouched(home, settings):
    home.mkdir()
    with closing(sqlite3.connect(home / "ragcore.db")) as connection:
        connection.executescript("CREATE TABLE future (x); PRAGMA user_version = 999")
    before = {path: path.read_bytes() for path in home.iterdir()}
    with pytest.raises(StoreError, match="newer ragcore"):
        Library(settings).collection()
    assert {path: path.read_bytes() for path in home.iterdir()} == before
