import os
import subprocess
import sys

import pytest

from ragcore import Assistant
from tests.cli.test_command_line import ragcore  # noqa: F401
from tests.library.test_library_articles import EXPORT, RECORDS, build_record, encode_records


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "docs").mkdir()
    (folder / "refunds.md").write_text("# Refunds\n\nRefunds take 30 days.")
    return folder


@pytest.fixture
def run(request):
    return request.getfixturevalue("ragcore")


def test_strict_fails_on_a_warning_or_a_refusal_every_time(run, folder):
    assert run("ingest", folder, "--strict").code == 0
    (folder / "log.jsonl").write_text('{"a": "b"}\n{oops')
    lenient, strict = run("ingest", folder), run("ingest", folder, "--strict")
    assert (lenient.code, strict.code) == (0, 1) and "warning   log.jsonl: " in strict.out
    assert "line 2" in run("documents", "list").out
    (folder / "log.jsonl").rename(folder / "log.doc")
    assert run("ingest", folder, "--strict").code == 1


def test_a_file_that_left_its_folder_is_named_and_sync_removes_it(run, folder):
    run("ingest", folder)
    (folder / "refunds.md").rename(folder / "returns.md")
    assert "still searched: refunds.md" in run("ingest", folder).out
    assert "removed   refunds.md" in run("ingest", folder, "--sync").out
    assert [document.source for document in Assistant().library.collection().documents()] == ["returns.md"]


def test_documents_and_collections_are_listed_shown_and_deleted(run, folder):
    run("ingest", folder, "--collection", "shop")
    assert "shop: 1 document in 1 chunk" in run("collections", "list").out
    assert "Language: English" in run("collections", "show", "shop").out
    assert "30 days" in run("documents", "show", "refunds.md", "--collection", "shop").out
    assert run("documents", "delete", "refunds.md", "typo.md", "--collection", "shop").code == 1
    assert "Deleted refunds.md" in run("documents", "delete", "refunds.md", "--collection", "shop").out
    assert run("collections", "delete", "shop").code == 1
    assert run("collections", "delete", "shop", typed="y\n").code == 0
    assert Assistant().library.names() == ["demo"]


def test_an_override_is_reported_with_the_command_that_undoes_it(run, folder):
    (folder / "help.json").write_bytes(EXPORT)
    result = run("ingest", folder, "--metadata", "audience=public", "--strict")
    assert result.code == 0 and "overrides audience=internal in 1 document: help.json#2" in result.out
    assert "`ragcore documents restore-metadata help.json`" in run("ingest", folder).out
    assert "overrides its own audience=internal" in run("documents", "list", "--where", "audience=public").out
    assert "1 document" in run("documents", "restore-metadata", "help.json").out
    run("ingest", folder)
    assert "help.json#2" not in run("documents", "list", "--where", "audience=public").out


def test_one_article_is_replaced_or_deleted_without_its_siblings(run, folder, tmp_path):
    (folder / "help.json").write_bytes(EXPORT)
    run("ingest", folder)
    (record_file := tmp_path / "record.json").write_bytes(encode_records([build_record(2, code="new")]))
    assert run("documents", "replace", "help.json#1", record_file).code == 1
    assert run("documents", "replace", "help.json#2", folder / "refunds.md").code == 1
    assert "replaced  help.json#2" in run("documents", "replace", "help.json#2", record_file).out
    assert "is new" in run("documents", "show", "help.json#2").out
    run("documents", "delete", "help.json#3")
    assert list_sources() == ["help.json#1", "help.json#2", "refunds.md"]
    assert run("documents", "delete", "help.json", "help.json#1").code == 0
    assert list_sources() == ["refunds.md"]


def test_an_ingest_names_the_articles_that_it_removes_and_asks_in_a_terminal(run, folder):
    (folder / "help.json").write_bytes(EXPORT)
    run("ingest", folder)
    (folder / "help.json").write_bytes(encode_records(RECORDS[:2]))
    controller, terminal = os.openpty()
    os.write(controller, b"n\n")
    command = [sys.executable, "-m", "ragcore", "ingest", folder]
    declined = subprocess.run(command, stdin=terminal, capture_output=True, text=True, timeout=120, check=False)
    os.close(controller)
    os.close(terminal)
    assert declined.returncode == 1 and "removes 1 article that the new files lack: help.json#3" in declined.stderr
    assert "help.json#3" in list_sources()
    assert "removes 1 stored article: help.json#3" in run("ingest", folder).out
    assert "help.json#3" not in list_sources()


def list_sources():
    return [document.source for document in Assistant().library.collection().documents()]
