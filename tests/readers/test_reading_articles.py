"""Records that are articles, and the tables and configuration that are not."""

import csv
import json
from io import StringIO

import pytest
import yaml

from ragcore.errors import DocumentError
from ragcore.knowledge.readers.blocks import Fields
from ragcore.knowledge.readers.formats import read_file

MARKDOWN = "## Fees\n\nA card costs **€5** a year.\n\n- Gold is free."
HTML = '<h2>Fees</h2><p class="intro">A card costs <b>&euro;5</b>&nbsp;a year.</p><ul><li>Gold is free.</li></ul>'
PROSE = "A parcel can be sent back within three weeks. Print the label first, and hand it in at any post office. " * 2
RECORDS = [
    {"nr": "a1", "Überschrift": "Card fees", "für": "public", "Inhalt": MARKDOWN},
    {"nr": "a2", "Überschrift": "Staff codes", "für": "internal", "Inhalt": MARKDOWN},
]


def read(name, source, **fields):
    text = source if isinstance(source, str) else json.dumps(source)
    return read_file(name, text.encode(), Fields(**fields))


def as_csv(records):
    writer = csv.DictWriter(out := StringIO(), list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return out.getvalue()


def texts(document):
    return [block.text for block in document.blocks]


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.json", RECORDS),
        ("a.json", {"count": 2, "next_page": None, "articles": RECORDS}),
        ("a.json", {"data": {"items": RECORDS}}),
        ("a.json", {record["nr"]: record for record in RECORDS}),
        ("a.json", "\n".join(map(json.dumps, RECORDS))),
        ("a.jsonl", "\n".join(map(json.dumps, RECORDS))),
        ("a.yaml", "# Exported nightly\n" + yaml.safe_dump(RECORDS)),
        ("a.yaml", yaml.safe_dump_all(RECORDS)),
        ("a.csv", as_csv(RECORDS)),
    ],
)
def test_each_record_is_an_article_whatever_its_fields_are_called(name, source):
    contents = read(name, source)
    documents = list(contents.documents.values())
    assert contents.read_as == '2 articles, with the title from "Überschrift" and the text from "Inhalt"'
    assert [(d.title, d.metadata["für"]) for d in documents] == [("Card fees", "public"), ("Staff codes", "internal")]
    assert texts(documents[0]) == ["Fees", "A card costs €5 a year.", "- Gold is free."]


@pytest.mark.parametrize(
    "record",
    [
        {"id": "doc_001", "title": "Card fees", "content": MARKDOWN},
        {"article": {"id": 1, "name": "Card fees", "author_id": 7, "body": HTML}},
        {"id": 1, "title": {"rendered": "Card&#32;fees"}, "content": {"rendered": HTML, "protected": False}},
        {"title": "Card fees", "body": {"storage": {"value": HTML * 9, "representation": "storage"}}},
        {"title": "Card fees", "body_text": "Fees\nA card costs €5 a year. Gold is free.", "body_html": HTML},
    ],
)
def test_a_file_of_one_record_is_one_article(record):
    [(key, document)] = read("doc_001.json", record).documents.items()
    assert (key, document.title) == ("", "Card fees")
    assert texts(document)[:3] == ["Fees", "A card costs €5 a year.", "- Gold is free."]


def test_a_short_article_is_still_an_article():
    [document] = read(
        "a.json", {"title": "Gifts", "body": "A gift card lasts two years.", "tags": ["a"]}
    ).documents.values()
    assert (texts(document), document.metadata["tags"]) == (["A gift card lasts two years."], ["a"])


@pytest.mark.parametrize(
    "text", ["A gift card is valid for two years in any shop.", "| A | B |\n|---|---|\n| `-x` | 2 |"]
)
def test_a_lone_record_needs_no_long_or_flowing_text(text):
    assert read("a.json", {"ref": 1, "headline": "Gifts", "payload": text}).read_as.startswith("1 article")


def test_a_record_inherits_the_fields_of_its_group():
    groups = [{"audience": who, "articles": [{"id": who, "title": who.title(), "body": HTML}]} for who in ("all", "hr")]
    assert {key: d.metadata["audience"] for key, d in read("a.json", groups).documents.items()} == {
        "all": "all",
        "hr": "hr",
    }


def test_several_long_fields_are_all_read_and_an_empty_record_is_named():
    records = [{"title": f"Fault {n}", "problem": f"It hums. {PROSE}", "fix": f"Kick it. {PROSE}"} for n in (1, 1, 2)]
    contents = read("a.json", [*records, {"title": "Draft"}])
    assert len(contents.documents) == 3 and "record 4" in contents.warnings[0]
    assert texts(contents.documents["Fault 2"])[::2] == ["Problem", "Fix"]


@pytest.mark.parametrize(
    ("name", "source", "kind"),
    [
        ("a.csv", as_csv([{"sku": f"L{n}", "price": n, "description": PROSE} for n in (5, 6)]), "a table of 2 rows"),
        ("a.csv", "Tag,Note\n" + "".join(f"L{n},spare\n" for n in range(9)) + f'L9,"{PROSE * 3}"', "a table of 10"),
        ("a.json", [{"question": "Is it free?", "answer": "Yes, it is."}] * 2, "a table of 2 rows"),
        ("package.json", {"name": "shop", "version": "1.0.0", "description": PROSE}, "code"),
        ("a.json", {"model": "small", "temperature": 0.2, "system_prompt": PROSE}, "code"),
        ("a.json", {"name": "Deploy key", "key": "QUJD" * 200}, "code"),
        ("ci.yml", yaml.safe_dump({"name": "Build", "run": "# Set up\nexport A=$(pwd) && make -j 4\n" * 9}), "code"),
        ("a.json", {"info": {"title": "Shop", "description": MARKDOWN}, "paths": dict.fromkeys(range(99), 1)}, "code"),
        ("a.json", '[{"title": "Fees",\n"body": "<p>Free.</p>",}]', "code, since line 2 is not valid JSON"),
    ],
)
def test_tables_and_configuration_stay_as_they_are(name, source, kind):
    assert read(name, source).read_as.startswith(kind)


def test_other_fields_can_be_chosen():
    source = as_csv([{"q": "Is it free?", "a": "Yes.", "notes": PROSE}, {"q": "When?", "a": "Now.", "notes": PROSE}])
    chosen = read("a.csv", source, title="q", text=("a",)).documents
    assert {key: texts(document) for key, document in chosen.items()} == {"Is it free?": ["Yes."], "When?": ["Now."]}
    assert read("a.csv", source, text=()).read_as == "a table of 2 rows"
    with pytest.raises(DocumentError, match=r'no field "body"\. Choose among its fields: q, a, notes'):
        read("a.csv", source, text=("body",))


@pytest.mark.parametrize(
    "front",
    ["---\nAudience: staff # only\ntags:\n  - a\n  - b\n---", '+++\nAudience = "staff"\ntags = ["a", "b"]\n+++'],
)
def test_front_matter_is_metadata(front):
    [document] = read("a.md", f"{front}\nText.").documents.values()
    assert document.metadata == {"Audience": "staff", "tags": ["a", "b"]}


@pytest.mark.parametrize("field", ["internal_notes", "agentNote", "Private", "comments"])
@pytest.mark.parametrize("annotated_count", [1, 4])
def test_remarks_beside_an_article_are_read_only_if_chosen(field, annotated_count):
    records = [{"title": f"Returns {index}", "answer": PROSE} for index in range(4)]
    for record in records[:annotated_count]:
        record[field] = "Staff may waive the fee with the code that is in the safe. " * 9
    contents = read("a.json", records)
    assert "waive" not in repr(contents.documents) and field in contents.warnings[0]
    assert "waive" in repr(read("a.json", records, text=("answer", field)).documents)


def test_notes_that_are_the_only_text_are_read():
    records = [{"title": f"Release {index}", "release_notes": PROSE} for index in range(2)]
    assert read("a.json", records).read_as.endswith('the text from "release_notes"')
