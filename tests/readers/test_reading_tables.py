"""Tables and wiki pages, as people save them."""

from io import BytesIO

import pytest
from openpyxl import Workbook
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.styles import Font

from ragcore.knowledge.readers.formats import read_file
from tests.readers.support import reading, texts


def as_csv(rows):
    return "\n".join(map(",".join, rows))


def as_html(rows):
    return "<table>" + "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)


@pytest.mark.parametrize(("name", "write"), [("a.csv", as_csv), ("a.html", as_html)])
@pytest.mark.parametrize(
    ("rows", "first"),
    [
        ([("Ann", "Sales"), ("Bob", "Legal")], "Ann: Sales"),
        ([("Ann", "Sales", "Leeds"), ("Bob", "Legal", "Porto"), ("Cid", "Sales", "Oslo")], "Ann; Sales; Leeds"),
        (
            [("Ann Lee", "ann@example.com", "Sales"), ("Bob", "bob@example.com", "IT")],
            "Ann Lee; ann@example.com; Sales",
        ),
        ([("Name", "Team"), ("Bob", "Legal")], "Name: Bob; Team: Legal"),
        ([("Ort", "Tage"), ("Berlin", "28")], "Ort: Berlin; Tage: 28"),
        ([("wer", "wo"), ("Bob", "Berlin")], "wer: Bob; wo: Berlin"),
    ],
)
def test_a_first_row_is_a_header_only_if_something_shows_it(name, write, rows, first):
    assert texts(name, write(rows))[0] == first


def test_bold_cells_make_a_header():
    assert texts("a.html", as_html([("<b>Wer</b>", "<b>Wo</b>"), ("Bob", "Berlin")])) == ["Wer: Bob; Wo: Berlin"]


def test_a_row_of_units_joins_the_header():
    assert texts("a.csv", "Item,Weight,Price\n,kg,$\nLamp,2,49") == ["Item: Lamp; Weight (kg): 2; Price ($): 49"]


def test_a_fence_around_a_table_is_dropped_and_other_lines_are_counted():
    contents = read_file("a.csv", b"```csv\nStock report,,\nItem,Size,Price\nLamp,2,49\nDesk,3,80\n```\n")
    assert contents.read_as == "a table of 2 rows and 1 line of text"


def test_what_a_sheet_hides_or_strikes_out_is_left_out_and_named():
    sheet = (book := Workbook()).active
    reduced = CellRichText(TextBlock(InlineFont(strike=True), "60 "), "49")
    for row in [("Item", "Cost", "Price"), ("Desk", 11, reduced), ("Wall", 9, 15), ("Clip", 6, 22), ("Clip", 6, 27)]:
        sheet.append(row)
    sheet.column_dimensions["B"].hidden = sheet.row_dimensions[3].hidden = True
    for cell in sheet[4]:
        cell.font = Font(strike=True)
    book.save(data := BytesIO())

    read = reading("a.xlsx", data.getvalue())
    assert [block.text for block in read.blocks[1:]] == ["Item: Desk; Price: 49", "Item: Clip; Price: 27"]
    assert "1 hidden column, 1 hidden row, 4 struck-out cells" in read.warnings[0]


def test_a_confluence_page_shows_its_code_and_links_and_no_settings():
    source = """<p>Run this:</p>
    <ac:structured-macro ac:name="code"><ac:parameter ac:name="language">bash</ac:parameter>
    <ac:parameter ac:name="linenumbers">true</ac:parameter>
    <ac:plain-text-body><![CDATA[rotate <key> > a.log && echo "]]]]><![CDATA[>"]]></ac:plain-text-body>
    </ac:structured-macro>
    <p>Follow <ac:link><ri:page ri:content-title="Publishing" /></ac:link> or <ac:link><ri:page ri:content-title="X" />
    <ac:plain-text-link-body><![CDATA[this page]]></ac:plain-text-link-body></ac:link>
    by <time datetime="2025-01-31" />.</p>
    <ac:structured-macro ac:name="warning"><ac:parameter ac:name="icon">false</ac:parameter>
    <ac:rich-text-body><p>Never on a Friday.</p></ac:rich-text-body></ac:structured-macro>
    <ac:task-list><ac:task><ac:task-id>4</ac:task-id>
    <ac:task-body>Tell the team</ac:task-body></ac:task></ac:task-list>"""
    blocks = reading("a.html", source).blocks
    assert [block.text for block in blocks] == [
        "Run this:",
        'rotate <key> > a.log && echo "]]>"',
        "Follow Publishing or this page by 2025-01-31.",
        "Never on a Friday.",
        "- Tell the team",
    ]
    assert (blocks[1].kind, blocks[1].info) == ("code", "bash")
