"""Nothing is parted from what gives it its meaning, whatever the format."""

import pytest
from markdown_it import MarkdownIt

from ragcore.errors import DocumentError
from ragcore.knowledge.indexing.units import MAX_CODE_CHARS
from tests.readers.support import chunks, links, reading, texts, units

CODE = 'for row in rows:\n\tif rows[0]["id"]:  # <b> &amp; {% x %}\n\n        send(row)  \n{\n}'
PAIR = "Can I bring a guest?", "No. The insurer does not allow it."


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.md", f"Use this:\n\n```python\n{CODE}\n```"),
        ("a.md", f"Use this:\n~~~python\n{CODE}\n~~~"),
        ("a.md", f"<div>Use this:\n```python\n{CODE}\n```\n</div>"),
        ("a.md", f"Use this:\n{{% highlight python %}}\n{CODE}\n{{% endhighlight %}}"),
        ("a.txt", f"Use this:\n```python\n{CODE}\n```"),
        ("a.html", f"Use this:<pre class=language-python>{CODE.replace('&', '&amp;').replace('<', '&lt;')}</pre>"),
    ],
)
def test_a_block_of_code_is_one_unit_to_the_letter_and_needs_its_lead_in(name, source):
    assert units(name, source) == {"Use this:": [], f"```python\n{CODE}\n```": ["Use this:"]}


def test_every_fenced_block_of_real_docs_is_stored_to_the_letter(shared):
    seen = 0
    for path in (shared / "suites" / "tech-docs" / "documents").rglob("*.md*"):
        stored = [c.text[s.start : s.end] for c in chunks(path.name, path.read_bytes()) for s in c.spans if s.code]
        for token in MarkdownIt().parse(path.read_text("utf-8")):
            if token.type == "fence":
                assert any(f"\n{token.content.strip(chr(10))}\n" in block for block in stored), path
                seen += 1
    assert seen > 100


def test_a_very_long_block_is_cut_at_lines_with_marks():
    lines = [f"    step({n})" for n in range(MAX_CODE_CHARS // 10)]
    parts = [text.split("\n") for text in units("a.md", "Run:\n```\n" + "\n".join(lines) + "\n```")][1:]
    assert all(part[-2] == "…" for part in parts[:-1]) and all(part[1] == "…" for part in parts[1:])
    assert [line for part in parts for line in part if line not in ("```", "…")] == lines


def test_inline_code_is_neither_tidied_nor_split():
    assert list(units("a.md", "Type `a.  B? [1]` now. Then ``x`y``.")) == ["Type `a.  B? [1]` now.", "Then ``x`y``."]


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("faq.txt", None),
        ("faq.csv", None),
        ("faq.html", None),
        ("a.md", "**Is there parking?**\n\nYes.\n\n**{}**\n\n{}".format(*PAIR)),
        ("a.md", "Q: Is there parking?\nA: Yes.\nQ: {}\nA: {}".format(*PAIR)),
        ("a.html", "<dl><dt>Is there parking?<dd>Yes.<dt>{}<dd>{}</dl>".format(*PAIR)),
        ("a.json", '[{{"q": "Is there parking?", "a": "Yes."}}, {{"q": "{}", "a": "{}"}}]'.format(*PAIR)),
        ("a.yaml", "faq:\n- q: Is there parking?\n  a: yes\n- q: {}\n  a: {}".format(*PAIR)),
    ],
)
def test_a_question_and_its_answer_are_one_unit(name, source):
    [pair] = [text for text in units(name, source) if PAIR[0] in text or PAIR[1] in text]
    assert PAIR[0] in pair and PAIR[1] in pair and "parking" not in pair


def test_the_rest_of_a_long_answer_needs_its_question():
    found = units("a.txt", "Can I cancel?\nYes. " + "We refund what is left of the month to your card. " * 9 + "Ask.")
    assert found["Ask."][0].startswith("Can I cancel? Yes.")


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("shop.docx", None),
        ("a.md", "Delivery is free on all orders.[^a] Next.\n\n[^a]: Except to the islands, where 15 euros is added."),
        (
            "a.rst",
            "Delivery is free on all orders. [1]_ Next.\n\n.. [1] Except to the islands, where 15 euros is added.",
        ),
    ],
)
def test_a_footnote_joins_its_sentence(name, source):
    assert [text for text in units(name, source) if "islands" in text or "free" in text] == [
        "Delivery is free on all orders. (Footnote: Except to the islands, where 15 euros is added.)"
    ]


@pytest.mark.parametrize("name", ["a.txt", "a.md"])
def test_a_clause_keeps_its_number(name):
    found = units(name, "2.1 Pay in 20 days.\n2.2 Late sums bear interest. It is 3 percent.")
    assert found["It is 3 percent."] == ["2.2 Late sums bear interest."]


def test_a_list_keeps_its_own_numbers():
    assert texts("a.html", "<ol type=a><li>Rent<li value=4>Rates</ol><ol type=I start=4><li>End</ol>") == [
        "a. Rent",
        "d. Rates",
        "IV. End",
    ]


def test_an_address_goes_beside_its_sentence_and_not_into_it():
    source = "Go there first. It is [here](https://a.example/f), or [mail](mailto:a@b.c). See [below](#x).\n\n"
    assert links("a.md", source + "| Form | Link |\n|-|-|\n| Leave | [open](/leave) |") == {
        "It is here, or mail.": [("here", "https://a.example/f"), ("mail", "mailto:a@b.c")],
        "Form: Leave; Link: open": [("open", "/leave")],
    }
    assert links("warranty.docx") == {
        "The warranty claim form is here.": [("here", "https://help.example.com/claim-form")]
    }


@pytest.mark.parametrize(
    ("name", "source", "path"),
    [
        ("a.md", "---\ntitle: 'Set-up: basics'\ntags:\n  - x\n---\n## A\nOne.\n## B\nTwo.", "Set-up: basics > B"),
        ("a.md", '+++\ntitle = "Set-up"\ndate = 2026-03-01T10:00\n+++\nTwo.', "2026-03-01 Set-up"),
        ("setup.md", "## A\nOne.\n## B\nTwo.", "setup > B"),
        ("travel-2026.md", "# Travel\n## Meals\nTwo.", "2026 Travel > Meals"),
        ("v2.1/travel.md", "# Travel\nTwo.", "v2.1 Travel"),
        ("travel.md", "# Travel\nEffective 1 May 2023.\n## Meals\nTwo.", "2023 Travel > Meals"),
        ("7f3a9c-2014-2290.md", "# Travel\nTwo.", "Travel"),
    ],
)
def test_titles_and_dates_are_searchable(name, source, path):
    assert chunks(name, source)[-1].search_text == f"{path}\nTwo."


@pytest.mark.parametrize("between", ["Keep this.", "Note: keep this.", "Note: keep this.\n\nAnd more of it"])
def test_text_between_two_rules_is_not_front_matter(between):
    assert " ".join(texts("a.md", f"---\n{between}\n\n---\n\nEnd.")) == " ".join(f"{between} End.".split())


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (":::tip Be quick\nSave it.\n:::", ["Be quick", "Save it."]),
        ("> [!NOTE]\n> Save it.", ["Save it."]),
        ('!!! note "Be quick"\n\n    Save it.\n\n    ```\n    a\n    ```\nEnd.', ["Be quick", "Save it.", "a", "End."]),
        (
            '{% alert %}Ask in {% channel "help" %} or [here]({% page "/a b/" %}).{% endalert %}',
            ["Ask in help or here."],
        ),
        ("{{< note >}}Use `{% raw %}` and {{ name }}.{{< /note >}}", ["Use `{% raw %}` and {{ name }}."]),
        ("## Set up {#set-up}\n{/* draft */}\nSet <TOKEN>.", ["Set up", "Set <TOKEN>."]),
        (
            "import Tabs from '@theme/Tabs'\n\n<Tabs values={[{a: '>'}]}>\n  <Tab label=\"Mac\">\n\n"
            "    Run it.\n\n    ```sh\n    go\n    ```\n  </Tab>\n</Tabs>",
            ["Mac", "Run it.", "go"],
        ),
    ],
)
@pytest.mark.parametrize("name", ["a.md", "a.mdx"])
def test_markers_spend_no_tokens(name, source, expected):
    assert texts(name, source) == expected


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.md", "Pay ~~500~~ 300."),
        ("a.html", "<p hidden>Old</p><p>Pay <span style='color: red; DISPLAY: none'>500</span> 300."),
        ("a.html", "<button aria-controls=a></button><div id=a hidden>Pay 300.</div>"),
    ],
)
def test_dead_text_is_left_out_but_a_closed_panel_is_not(name, source):
    assert texts(name, source) == ["Pay 300."]


def test_deep_or_careless_nesting_is_read_or_refused_by_its_limit():
    def nested(depth):
        return "".join(f"{'  ' * level}- item\n" for level in range(depth)) + "\nEnd."

    assert len(texts("a.md", nested(100))) == 101
    assert texts("a.html", "<div>a" * 600 + "</body></html><p>End.")[599:] == ["a", "End."]
    for name, source in [("a.md", nested(101)), ("a.html", "<div>a" * 3000)]:
        with pytest.raises(DocumentError, match="deeper than the limit"):
            reading(name, source)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Item,Price,\nTea,TBC,ask Bob\nMilk,3,\nJam,5,", "Item: Tea; Price: TBC; ask Bob"),
        ("Name,Phone,Phone\nAnn,n/a,n/a\nBob,555 0101,555 0102", "Name: Ann; Phone: n/a; Phone: n/a"),
        (
            "Plan,Seats,Help\nBasic,5,Email\n\nCustom,On request,Phone\nTeam,20,Chat",
            "Plan: Team; Seats: 20; Help: Chat",
        ),
        ("Years,Extra days\n1,1\n2,2\n5,3", "Years: 2; Extra days: 2"),
        ("City,Region\nMadrid,Madrid\nVigo,Galicia", "City: Madrid; Region: Madrid"),
    ],
)
def test_a_record_is_never_taken_for_a_header_or_a_note(source, expected):
    assert expected in texts("a.csv", source)
    page = "".join(f"<tr><td>{line.replace(',', '<td>')}" for line in source.split("\n"))
    assert expected in texts("a.html", f"<table>{page}</table>")


def test_stacked_tables_stand_under_the_titles_that_tell_them_apart():
    table = "Sales in {},,\nIn euros,,\nZone,Units,Income\nNorth,1,{}\nSouth,2,30\n"
    blocks = reading("a.csv", "\n".join([table.format(2025, 10), table.format(2026, 20)])).blocks
    assert [(b.kind, b.text) for b in blocks if "Sales" in b.text or "North" in b.text] == [
        ("heading", "Sales in 2025"),
        ("row", "Zone: North; Units: 1; Income: 10"),
        ("heading", "Sales in 2026"),
        ("row", "Zone: North; Units: 1; Income: 20"),
    ]


def test_icons_and_forms_in_tables():
    assert "Feature: Single sign-on; Basic: No; Pro: Yes" in texts("plans.html")
    form = "<table><tr><th>Name<td>Ann Lee<tr><th>Team<td>Sales</table>"
    assert texts("a.html", form) == ["Name: Ann Lee", "Team: Sales"]
