"""Given metadata that conflicts with a document's own, and changes to one article of a file."""

import csv
import io
import json

import pytest
import yaml
from fastapi.testclient import TestClient

from ragcore import Assistant, api
from ragcore.errors import InvalidInputError
from ragcore.knowledge.readers.blocks import Fields
from tests.library.support import assert_consistent

PUBLIC = {"audience": "public"}


def build_record(record_id, audience=None, code="original"):
    record = {"id": record_id, "title": f"Topic {record_id}", "body": f"The code of door {record_id} is {code}. " * 8}
    return record | {"audience": audience} if audience else record


def encode_records(records, suffix=".json"):
    if suffix == ".csv":
        output = io.StringIO()
        writer = csv.DictWriter(output, list(records[0]))
        writer.writeheader()
        writer.writerows(records)
        return output.getvalue().encode()
    encoders = {".json": json.dumps, ".yaml": yaml.dump, ".jsonl": lambda rows: "\n".join(map(json.dumps, rows))}
    return encoders[suffix](records).encode()


RECORDS = [build_record(1, "public"), build_record(2, "internal"), build_record(3)]
EXPORT = encode_records(RECORDS)


def list_public_sources(collection):
    return [document.source for document in collection.filtered(PUBLIC).documents()]


def read_articles(collection):
    return {document.source: (document, collection.document(document.source)) for document in collection.documents()}


def test_an_override_is_reported_every_time_and_can_be_undone_and_redone(collection):
    expected_notes = ["audience=public overrides audience=internal in 1 document: help.json#2."]
    assert collection.add("help.json", EXPORT, metadata=PUBLIC).notes == expected_notes
    repeated = collection.add("help.json", EXPORT)
    assert (repeated.status, repeated.notes) == ("unchanged", expected_notes)
    assert list_public_sources(collection) == ["help.json#1", "help.json#2", "help.json#3"]
    overridden_version = collection.filtered(PUBLIC).version

    assert collection.restore_metadata("help.json") == ["help.json#2"]
    assert collection.filtered(PUBLIC).version != overridden_version
    assert collection.add("help.json", EXPORT).status == "unchanged"
    assert list_public_sources(collection) == ["help.json#1", "help.json#3"]
    assert_consistent(collection)

    assert collection.add("help.json", EXPORT, metadata=PUBLIC).status == "replaced"
    assert collection.filtered(PUBLIC).version == overridden_version
    (result,) = collection.add_all([("help.json", EXPORT)], keep_own_metadata=True)
    assert (result.status, list_public_sources(collection)) == ("replaced", ["help.json#1", "help.json#3"])
    with pytest.raises(InvalidInputError, match="has no document"):
        collection.restore_metadata("other.json")


def test_remembered_metadata_overrides_only_the_values_that_it_already_did(collection):
    collection.add("help.json", encode_records([*RECORDS, build_record(4, "internal")]), metadata=PUBLIC)
    later_records = [
        build_record(1, "internal"),
        build_record(2, "internal", code="edited"),
        build_record(3, "internal"),
        build_record(4, "secret"),
        build_record(5, "internal"),
        build_record(6),
    ]
    result = collection.add("help.json", encode_records(later_records))
    assert list_public_sources(collection) == ["help.json#2", "help.json#6"]
    assert {conflict.source[-1]: conflict.is_overridden for conflict in result.conflicts} == {
        "1": False,
        "2": True,
        "3": False,
        "4": False,
        "5": False,
    }


def test_front_matter_that_is_added_later_wins_over_remembered_metadata(collection):
    collection.add("a.md", b"The code is one.", metadata=PUBLIC)
    result = collection.add("a.md", b"---\naudience: internal\n---\nThe code is one.")
    assert result.notes == ["audience=public does not override audience=internal in 1 document: a.md."]
    assert list_public_sources(collection) == []


@pytest.mark.parametrize(
    ("name", "data", "expected_metadata"),
    [
        ("a.md", b"---\naudience: [staff, partner]\n---\nThe code.", {"audience": ["staff", "partner"]}),
        ("a.mdx", b"---\nid: a\nAudience: staff\n---\nThe code.", {"id": "a", "Audience": "staff"}),
        ("table.csv", b"door,code,audience\nFront,1,public\nVault,2,staff\n", {}),
    ],
)
def test_lists_capitalised_fields_and_table_rows_are_own_values(collection, name, data, expected_metadata):
    (preview,) = collection.preview_add_all([(name, data)], metadata=PUBLIC)
    assert preview.has_overrides and collection.documents() == []
    collection.add(name, data, metadata=PUBLIC)
    assert list_public_sources(collection) == [name]
    collection.restore_metadata(name)
    assert collection.documents()[0].metadata == expected_metadata


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".yaml", ".csv"])
@pytest.mark.parametrize(
    "new_records",
    [
        [build_record(2, "internal", code="new")],
        [build_record(1, "internal", code="new"), build_record(2, "internal", code="new"), build_record(9, "public")],
        [{"id": 2, "body": "Now new"}],
    ],
    ids=["one record", "whole export", "short record"],
)
def test_replacing_an_article_changes_only_that_article(collection, suffix, new_records):
    source = f"help{suffix}#2"
    collection.add(f"help{suffix}", encode_records(RECORDS, suffix))
    before = read_articles(collection)

    result = collection.add(source, encode_records(new_records, suffix))

    after = read_articles(collection)
    assert (result.source, result.status, result.reason) == (source, "replaced", None)
    assert after.keys() == before.keys() and [key for key in after if after[key] != before[key]] == [source]
    document, chunks = after[source]
    assert "new" in chunks[0].text and "original" not in chunks[0].text
    assert document.metadata["audience"] == "internal"


@pytest.mark.parametrize(
    ("data", "options", "expected_reason"),
    [
        (encode_records([build_record(1), build_record(3)]), {}, 'no record for "help.json#2"'),
        (encode_records([build_record(3)]), {}, 'Its record is "help.json#3"'),
        (b"[1, 2]", {}, 'no record for "help.json#2"'),
        (b"", {}, "empty"),
        (EXPORT, {"metadata": PUBLIC}, "not to one article"),
    ],
)
def test_a_wrong_replacement_for_an_article_is_refused(collection, data, options, expected_reason):
    collection.add("help.json", EXPORT)
    before = read_articles(collection)
    assert expected_reason in collection.add("help.json#2", data, **options).reason
    assert read_articles(collection) == before


def test_the_original_file_restores_a_replaced_article_and_delete_takes_only_one(collection):
    collection.add("help.json", EXPORT, metadata={"team": "doors"})
    collection.add("help.json#1", encode_records([build_record(1, code="new")]))
    assert {document.metadata["team"] for document in collection.documents()} == {"doors"}
    assert_consistent(collection)
    assert collection.would_replace("help.json", EXPORT)
    assert collection.add("help.json", EXPORT).status == "replaced"
    assert "original" in collection.document("help.json#1")[0].text
    collection.delete("help.json#1")
    assert [document.source for document in collection.documents()] == ["help.json#2", "help.json#3"]


def test_a_short_replacement_can_add_a_field_that_only_its_siblings_have(collection):
    collection.add("help.json", EXPORT)
    collection.add("help.json#3", encode_records([{"id": 3, "audience": "public", "body": "Now new"}]))
    assert list_public_sources(collection) == ["help.json#1", "help.json#3"]
    assert collection.document("help.json#3")[0].text == "Now new"


def test_a_file_that_is_named_like_an_article_does_not_replace_it(collection):
    collection.add("help.json", encode_records([build_record("a.md"), build_record("b.md")]))
    (result,) = collection.add_all([("help.json#a.md", b"Another code.")])
    assert result.source == "help.json#a (2).md" and len(collection.documents()) == 3


@pytest.mark.parametrize(("record_count", "expected"), [(2, ("help.json#3",)), (1, ("help.json#2", "help.json#3"))])
def test_a_file_with_fewer_records_names_those_that_it_removes(collection, record_count, expected):
    collection.add("help.json", EXPORT)
    assert collection.preview_add_all([("help.json", EXPORT)], replaces=True, fields=Fields(text=())) == []
    data = encode_records(RECORDS[:record_count])
    (preview,) = collection.preview_add_all([("help.json", data)], replaces=True)
    assert preview.removed_articles == expected and len(collection.documents()) == 3
    assert collection.add("help.json", data).removed_articles == expected


def test_the_api_reports_overrides_and_removals_and_changes_one_article():
    client = TestClient(api.create_app(Assistant()), base_url="http://localhost")
    (conflict,) = client.put("/api/documents/help.json?metadata=audience=public", content=EXPORT).json()["conflicts"]
    assert (conflict["source"], conflict["own_value"], conflict["is_overridden"]) == ("help.json#2", "internal", True)
    response = client.put("/api/documents/help.json%231", content=json.dumps(build_record(1, code="new")))
    assert (response.json()["source"], response.json()["status"]) == ("help.json#1", "replaced")
    assert client.delete("/api/documents/help.json%232").status_code == 204
    assert [document["source"] for document in client.get("/api/documents").json()] == ["help.json#1", "help.json#3"]
    response = client.put("/api/documents/help.json", content=encode_records(RECORDS[:2]))
    assert response.json()["removed_articles"] == ["help.json#3"]
