from datetime import datetime, time
from io import BytesIO

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image

from ragcore.knowledge.readers.formats import read
from ragcore.knowledge.readers.sheets import displayed, read_tables
from tests.readers.support import reading


def saved(document):
    stream = BytesIO()
    document.save(stream)
    return stream.getvalue()


def fill(table):
    for index, text in enumerate(["Plan", "Price", "Basic", "$5"]):
        table.cell(*divmod(index, 2)).text = text


def texts(name, data):
    return [block.text for block in read(name, data)]


def test_word_keeps_headings_lists_and_tables():
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Confidential"
    document.add_heading("Guide", 0)
    document.add_heading("Plans", 2)
    document.add_paragraph("Sign <your name>.")
    document.add_paragraph("Choose", "List Number")
    document.add_paragraph("Basic", "List Bullet 2")
    document.add_paragraph("Pay", "List Number")
    fill(document.add_table(2, 2))
    assert [(b.kind, b.level, b.text) for b in read("a.DOCX", saved(document))] == [
        ("heading", 1, "Guide"),
        ("heading", 2, "Plans"),
        ("paragraph", 0, "Sign <your name>."),
        ("item", 1, "1. Choose"),
        ("item", 2, "- Basic"),
        ("item", 1, "2. Pay"),
        ("row", 0, "Plan: Basic; Price: $5"),
    ]


def test_bold_lines_are_headings_in_an_unstyled_word_file():
    document = docx.Document()
    for text in ("Returns", "Never send cash."):
        document.add_paragraph().add_run(text).bold = True
    assert [block.kind for block in read("a.docx", saved(document))] == ["heading", "paragraph"]


def test_slides_are_pages_under_their_titles():
    deck = pptx.Presentation()
    first = deck.slides.add_slide(deck.slide_layouts[1])
    first.shapes.title.text = "Returns"
    first.placeholders[1].text = "Pack\nTape"
    first.placeholders[1].text_frame.paragraphs[1].level = 1
    first.notes_slide.notes_text_frame.text = "Mention the label."
    fill(deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_table(2, 2, 0, 0, 900, 900).table)
    assert [(b.page, b.kind, b.level, b.text) for b in read("a.pptx", saved(deck))] == [
        (1, "heading", 1, "Returns"),
        (1, "item", 1, "- Pack"),
        (1, "item", 2, "- Tape"),
        (1, "paragraph", 0, "Mention the label."),
        (2, "heading", 1, "Slide 2"),
        (2, "row", 0, "Plan: Basic; Price: $5"),
    ]


def test_excel_with_titles_gaps_merged_cells_and_a_second_table():
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.title = "Prices"
    for row in (
        ["Price list"],
        [],
        ["Plan", "From", "Discount"],
        ["Basic", datetime(2025, 3, 1), 0.15],
        [None, datetime(2025, 9, 1), 0.2],
        [],
        ["Pro", None, 0.3],
        [],
        ["Zone", "Fee"],
        ["EU", 4.5],
    ):
        sheet.append(row)
    sheet.merge_cells("A1:C1")
    sheet.merge_cells("A4:A5")
    for cell in sheet["C"][3:]:
        cell.number_format = "0%"
    hidden = workbook.create_sheet("Hidden")
    hidden["A1"], hidden.sheet_state = "Secret", "hidden"
    assert texts("a.xlsx", saved(workbook)) == [
        "Prices",
        "Price list",
        "Plan: Basic; From: 2025-03-01; Discount: 15%",
        "Plan: Basic; From: 2025-09-01; Discount: 20%",
        "Plan: Pro; Discount: 30%",
        "Zone: EU; Fee: 4.5",
    ]
    [table] = read_tables("a.xlsx", saved(workbook))
    assert (table.name, [row.number for row in table.rows]) == ("Prices", [1, 3, 4, 5, 7, 9, 10])


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (0.125, "0.0%", "12.5%"),
        (2.5, "0", "3"),
        (-1234.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "-$1,234.50"),
        (9.9, "#,##0.00\\ [$€-407]", "9.90 €"),
        (501, "00000", "00501"),
        (5551234, "000-0000", "5551234"),
        (1500000, '0.0,,"M"', "1500000"),
        (True, "General", "TRUE"),
        (time(9, 30), "h:mm", "09:30"),
        (datetime(2025, 3, 1, 9, 30), "m/d/yy h:mm", "2025-03-01 09:30"),
        (datetime(2025, 3, 1), "mmm-yy", "March 2025"),
    ],
)
def test_cells_read_as_displayed(value, number_format, text):
    assert displayed(value, number_format) == text


@pytest.mark.parametrize(
    "source",
    [
        'Plan,Price\nBasic,"5,50"\nPro,"9,90"',
        "Plan;Price\nBasic;5,50\nPro;9,90\n",
        "Plan\tPrice\r\n\r\nBasic\t5,50\r\nPro\t9,90\r\n",
        "sep=|\nPlan|Price\nBasic|5,50\n|\nPro|9,90",
    ],
)
def test_delimiters_are_detected(source):
    assert texts("a.csv", source.encode("utf-16")) == ["Plan: Basic; Price: 5,50", "Plan: Pro; Price: 9,90"]


def test_a_header_of_two_lines():
    source = b"Details,Values,\nPlan,Price,Seats\nBasic,5,10\nPrices include tax.,,"
    assert texts("a.csv", source) == [
        "Details Plan: Basic; Values Price: 5; Seats: 10",
        "Prices include tax.",
    ]


def test_csv_rows_are_numbered_as_in_a_spreadsheet():
    [sheet] = read_tables("Cases.CSV", b'My cases\n\nquestion;answer\n"Two\nlines";Yes\nWhy, then?;No\n')
    assert [(row.number, row.cells) for row in sheet.rows] == [
        (1, ("My cases",)),
        (3, ("question", "answer")),
        (4, ("Two\nlines", "Yes")),
        (5, ("Why, then?", "No")),
    ]


def test_a_single_column_keeps_its_punctuation():
    lines = ["question", "Is it free; or not?", "Hello, can I pay later?", "Why?", "When?"]
    [sheet] = read_tables("a.csv", "\n".join(lines).encode())
    assert [row.cells for row in sheet.rows] == [(line,) for line in lines]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("handbook-1p.docx", "The United States Trustee appoints and supervises standing trustees"),
        ("word_tables.docx", "Header 0.0: Cell 2.0; Header 0.1: Merged Cell 1.1 2.1; Header 0.2: Cell 2.2"),
        ("test.pptx", "ColA: 13; ColB: 14"),
        ("test_blog.html", "- gpt-3.5-turbo, a relatively cheap model"),
        ("2023-half-year-analyses-by-segment.xlsx", "Zone NA; Sales (a): 12,553"),
    ],
)
def test_real_files(shared, name, expected):
    assert any(text.startswith(expected) for text in texts(name, (shared / "documents" / name).read_bytes()))


def test_word_shows_its_own_clause_numbers():
    found = [block.text for block in reading("contract.docx").blocks]
    assert found[3:6] == ["2. Payment", "2.1 Invoices are due in 20 days.", "2.2 Late sums bear interest of 3 percent."]


def test_word_counts_on_after_an_interruption_and_keeps_code_and_equations():
    document = docx.Document()
    document.add_paragraph("Install", "List Number")
    for line in ("if rows[0]:", "    go()"):
        document.add_paragraph().add_run(line).font.name = "Consolas"
    paragraph = document.add_paragraph("Pay ", "List Number")
    paragraph.add_run("nothing").font.hidden = True
    top, bottom = (f"<m:r><m:t>{text}</m:t></m:r>" for text in ("a+b", "12"))
    fraction = f"<m:f><m:num>{top}</m:num><m:den>{bottom}</m:den></m:f>"
    paragraph._p.append(parse_xml(f"<m:oMath {nsdecls('m')}>{fraction}</m:oMath>"))
    assert texts("a.docx", saved(document)) == ["1. Install", "if rows[0]:\n    go()", "2. Pay (a+b)/12"]


def test_what_office_files_hold_beside_text_is_named():
    picture = BytesIO()
    Image.new("RGB", (4, 4)).save(picture, "PNG")
    document = docx.Document()
    document.add_comment(document.add_paragraph("Text").runs, "Check this")
    for inches in (1, 5):
        document.add_picture(picture, width=inches * 914_400)
    assert "1 large picture, 1 comment" in reading("a.docx", saved(document)).warnings[0]

    workbook = openpyxl.Workbook()
    workbook.active.append(["Total", "=1+1"])
    workbook.create_sheet("Old").sheet_state = "hidden"
    formula, hidden = reading("a.xlsx", saved(workbook)).warnings
    assert "1 formula with no saved result" in formula and '"Old"' in hidden

    deck = pptx.Presentation()
    shapes = deck.slides.add_slide(deck.slide_layouts[5]).shapes
    shapes.title.text = "Plans"
    shapes.add_picture(picture, 0, 0, width=deck.slide_height)
    assert reading("a.pptx", saved(deck)).warnings == ("Not read: any words in large pictures on slide 1.",)
