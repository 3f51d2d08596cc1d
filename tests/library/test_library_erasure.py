"""What is deleted leaves the indexes, and nothing strays into them."""

import pytest

from ragcore.knowledge.library import Library
from ragcore.settings import Settings
from tests.library.support import assert_consistent, finish, open_collection, sections, spawn


def graph_files():
    return [path for name in ("data_level0.bin", "length.bin") for path in Settings().home.rglob(name)]


@pytest.mark.parametrize("replaced", [False, True])
def test_removed_words_leave_the_keyword_index(collection, replaced):
    collection.add("kept.md", sections("kept", 5))
    collection.add("gone.md", b"The code is zzqhunter.")
    collection.add("gone.md", b"The code is new.") if replaced else collection.delete("gone.md")

    database = Library(Settings()).database
    tables = [row[0] for row in database.query("SELECT name FROM sqlite_master WHERE name LIKE 'keywords%'")]
    cells = [cell for table in tables for row in database.query(f"SELECT * FROM {table}") for cell in row]
    assert "keptx1" in repr(cells) and "zzqhunt" not in repr(cells)


def test_freed_memory_does_not_reach_the_vector_files(monkeypatch):
    # This makes glibc fill all that it hands out with the letter Z, as if with an earlier owner's text.
    monkeypatch.setenv("MALLOC_PERTURB_", str(0xFF ^ ord("Z")))
    for step in ("open_collection().add('a.md', sections('a', 3))", "closest(open_collection(), 'code')"):
        finish(spawn(step))
        assert graph_files() and not any(b"ZZZZ" in path.read_bytes() for path in graph_files())


def test_an_older_index_is_scrubbed_and_still_works():
    finish(spawn("open_collection().add('a.md', sections('a', 3))"))
    for path in graph_files():
        path.write_bytes(b"I live in Leeds.".ljust(path.stat().st_size))
    Library(Settings()).database.scrub()
    assert not any(b"Leeds" in path.read_bytes() for path in graph_files())
    assert_consistent(open_collection())
