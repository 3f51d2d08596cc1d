"""Metadata, and the view of a collection that a filter gives."""

import json

import pytest

from ragcore.errors import InvalidInputError
from ragcore.knowledge.filters import parse
from ragcore.knowledge.readers.blocks import Fields
from tests.library.support import closest, open_collection, sections

PAGES = {
    "a.md": "audience: public\nyear: 2023\ntags: [billing, cards]\ndraft: false",
    "b.md": "audience: internal  # staff only\nyear: 2025\ntags:\n- billing\nupdated: 2025-03-01",
    "c.md": "audience: partner\nyear: unknown\ndraft: true\nowner:\n  team: Legal",
    "d.md": "title: No audience",
}


@pytest.fixture
def pages(collection):
    for name, fields in PAGES.items():
        collection.add(name, f"---\n{fields}\n---\nThe code of {name[0]}page is here.".encode())
    return collection


def shown(view):
    return "".join(document.source[0] for document in view.documents())


def export(**audiences):
    body = "<p>The code of {} is kept in the safe.</p>"
    return json.dumps(
        [{"id": n, "title": n, "body": body.format(n), "for": who} for n, who in audiences.items()]
    ).encode()


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"audience": "public"}, "a"),
        ({"audience": "Public"}, ""),
        ({"audience": {"$ne": "internal"}}, "ac"),
        ({"audience": {"$in": ["public", "internal"]}}, "ab"),
        ({"audience": {"$nin": ["public", "internal"]}}, "c"),
        ({"year": 2023}, "a"),
        ({"year": "2023"}, "a"),
        ({"year": {"$gt": 2023}}, "b"),
        ({"year": {"$gte": 2000, "$lt": 2024.5}}, "a"),
        ({"updated": {"$gte": "2025-01-01"}}, "b"),
        ({"draft": False}, "a"),
        ({"draft": 0}, ""),
        ({"tags": {"$contains": "billing"}}, "ab"),
        ({"tags": {"$not_contains": "cards"}}, "b"),
        ({"owner.team": "Legal"}, "c"),
        ({"tags": "billing", "year": 2025}, "b"),
        ({"$or": [{"draft": True}, {"$and": [{"tags": "billing"}, {"audience": "public"}]}]}, "ac"),
    ],
)
def test_a_filter_matches_only_documents_that_have_its_field(pages, where, expected):
    assert shown(pages.filtered(where)) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"audeince": "public"}, 'has the field "audeince". Filter on one of: audience, '),
        ({"$or": [{"audience": "public"}, {"team": "x"}]}, 'has the field "team"'),
        ({}, "at least one field"),
        ("audience=public", "at least one field"),
        ({"audience": {"$like": "p"}}, "no operator"),
        ({"audience": ["public"]}, "for several values"),
        ({"audience": None}, "cannot compare"),
        ({"audience": {}}, "cannot compare"),
        ({"audience": {"$in": []}}, "one or more"),
        ({"$not": {"audience": "public"}}, "cannot start"),
    ],
)
def test_a_faulty_filter_is_refused(pages, where, message):
    with pytest.raises(InvalidInputError, match=message):
        pages.filtered(where)


def test_filters_can_be_typed(pages):
    assert shown(pages.filtered(parse(["tags=billing", '{"year": {"$lt": 2024}}']))) == "a"
    assert parse([]) is None
    for text in ("public", "audience=", "{audience}"):
        with pytest.raises(InvalidInputError, match="FIELD=VALUE"):
            parse([text])


def test_both_indexes_filter_before_they_rank(collection):
    collection.add("secret.md", sections("secret", 300), metadata={"audience": "internal"})
    collection.add(
        "open.md", b"A code among very many other words that make it rank last.", metadata={"audience": "all"}
    )
    view = collection.filtered({"audience": "all"})
    [hidden, *_], [own] = collection.document("secret.md"), view.document("open.md")

    assert closest(view, hidden.search_text, k=5) == view.sample(9) == [own]
    assert [chunk for chunk, _ in view.matching(["code", "secretx1"], 1)] == [own.id]
    assert view.frequencies(["code", "secretx1"]) == {"code": 1, "secretx1": 0}
    assert (view.size, view.summary(), view.chunks([hidden.id])) == (1, ["open"], [])
    assert not view.shows("secret.md") and view.version != collection.version
    with pytest.raises(InvalidInputError, match="has no document"):
        view.document("secret.md")


def test_a_view_follows_changes_that_another_handle_makes(collection):
    collection.add("a.md", b"The code is one.", metadata={"audience": "public"})
    view = collection.filtered({"audience": "public"})
    assert closest(view, "code")

    assert open_collection().add("a.md", b"The code is one.", metadata={"audience": "internal"}).status == "replaced"
    assert (view.size, closest(view, "code"), view.matching(["code"], 5)) == (0, [], [])


def test_a_view_of_a_view_is_no_wider(pages):
    assert shown(pages.filtered({"tags": "billing"}).filtered({"audience": {"$ne": "public"}})) == "b"


def test_given_metadata_wins_and_stays_until_it_is_given_again(collection):
    page = b"---\naudience: public\n---\nThe code is %d."
    collection.add("a.md", page % 1, metadata={"audience": "internal", "year": 2024})
    collection.add("a.md", page % 2)
    assert collection.documents()[0].metadata == {"audience": "internal", "year": "2024"}
    collection.add("a.md", page % 2, metadata={})
    assert collection.documents()[0].metadata == {"audience": "public"}
    with pytest.raises(InvalidInputError, match="cannot be stored"):
        collection.add("a.md", page % 3, metadata={"owner": {"team": "x"}})


def test_each_record_is_a_document_that_comes_and_goes_with_its_file(collection):
    assert "2 articles" in collection.add("help.json", export(alpha="all", beta="staff")).detail
    assert [d.source for d in collection.filtered({"for": "all"}).documents()] == ["help.json#alpha"]
    assert collection.add("help.json", export(alpha="all", beta="staff")).status == "unchanged"

    collection.delete("help.json#beta")
    assert collection.add("help.json", export(alpha="all", beta="staff")).status == "replaced"
    collection.embedder.texts.clear()
    collection.add("help.json", export(beta="all", gamma="all"))
    assert [document.title for document in collection.documents()] == ["beta", "gamma"]
    assert len(collection.embedder.texts) == 1

    assert collection.add("help.json", export(beta="all"), fields=Fields(text=("txt",))).status == "refused"
    assert collection.size == 2
    collection.delete("help.json")
    assert collection.documents() == []


def test_an_upload_replaces_a_file_only_when_told_to(collection):
    collection.add("a.md", b"The code is one.")
    assert collection.would_replace("a.md", b"Another.") and not collection.would_replace("a.md", b"The code is one.")
    assert [result.source for result in collection.add_all([("a.md", b"Another.")])] == ["a (2).md"]
