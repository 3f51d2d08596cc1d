from io import BytesIO

import pytest
from reportlab.lib.pdfencrypt import StandardEncryption
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph, Preformatted, SimpleDocTemplate, Table

from ragcore.errors import DocumentError
from ragcore.knowledge.readers import ocr
from ragcore.knowledge.readers.formats import read
from ragcore.knowledge.readers.limits import MAX_PAGES
from tests.readers.support import links, reading, units

STYLES = getSampleStyleSheet()


def drawn(*pages, **options):
    """A PDF of pages given as lists of (x, y, text)."""
    canvas = Canvas(BytesIO(), **options)
    for page in pages:
        for x, y, text in page:
            canvas.drawString(x, y, text)
        canvas.showPage()
    return canvas.getpdfdata()


def column(x, *lines):
    return [(x, 700 - 14 * index, line) for index, line in enumerate(lines)]


def typeset(*story):
    stream = BytesIO()
    SimpleDocTemplate(stream).build(list(story))
    return stream.getvalue()


def texts(data):
    return [block.text for block in read("a.pdf", data)]


def test_headings_paragraphs_and_lists():
    prose = "Refunds go to the card that paid. Acme Support sends them within 14 days. " * 5 + "That is all."
    data = typeset(
        Paragraph("Returns", STYLES["Heading1"]),
        Paragraph("Refunds", STYLES["Heading2"]),
        Paragraph(prose, STYLES["BodyText"]),
        Paragraph("You need:", STYLES["BodyText"]),
        Paragraph("a receipt", STYLES["Bullet"], bulletText="•"),
        Paragraph("the box", STYLES["Bullet"], bulletText="•"),
    )
    assert [(b.kind, b.level, b.text) for b in read("a.PDF", data)] == [
        ("heading", 1, "Returns"),
        ("heading", 2, "Refunds"),
        ("paragraph", 0, prose),
        ("paragraph", 0, "You need:"),
        ("item", 1, "- a receipt"),
        ("item", 1, "- the box"),
    ]


def test_columns_drawn_across_the_page_are_read_downwards():
    left = ["Every order can be sent back", "within two weeks of the day", "that it came to your door."]
    right = ["Gift cards are the one thing", "that we can never take back", "once the code has been used."]
    across = sorted(column(60, *left) + column(320, *right), key=lambda text: -text[1])
    assert texts(drawn(across)) == [" ".join(left), " ".join(right)]


def test_hyphenation_is_undone_but_compounds_keep_their_hyphen():
    lines = [
        "Use self-service to claim a reim-",
        "bursement, because our self-",
        "service desk is always open.",
    ]
    assert texts(drawn(column(60, *lines))) == [
        "Use self-service to claim a reimbursement, because our self-service desk is always open."
    ]


def test_headers_go_and_a_sentence_survives_the_page_break():
    bodies = ["A refund is sent to", "the card that paid. Cash is never sent.", "Ask us anything."]
    pages = [
        [(60, 810, "Acme handbook"), (60, 700, body), (60, 30, f"Edition 2025, page {number}")]
        for number, body in enumerate(bodies, 1)
    ]
    assert [(block.page, block.text) for block in read("a.pdf", drawn(*pages))] == [
        (1, "A refund is sent to the card that paid."),
        (2, "Cash is never sent."),
        (3, "Ask us anything."),
    ]


@pytest.mark.parametrize("repeat", [0, 1])
@pytest.mark.parametrize("style", [[("GRID", (0, 0), (-1, -1), 1, "black")], []], ids=["ruled", "unruled"])
def test_a_table_keeps_its_header_across_pages(style, repeat):
    rows = [[f"Part {number}", f"${number}"] for number in range(60)]
    blocks = read("a.pdf", typeset(Table([["Item", "Price"], *rows], 150, style=style, repeatRows=repeat)))
    assert [block.text for block in blocks] == [f"Item: {item}; Price: {price}" for item, price in rows]
    assert blocks[-1].page == 2


def test_a_pdf_that_only_restricts_editing_is_read():
    locked = StandardEncryption("", ownerPassword="owner", canModify=0)
    assert texts(drawn(column(60, "Open to all."), encrypt=locked)) == ["Open to all."]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: drawn(column(60, "Secret."), encrypt="password"), "encrypted"),
        (lambda: drawn([], [(300, 30, "2")]), "scan"),
        (lambda: drawn(column(60, "Cut off."))[:400], "corrupt"),
        (lambda: drawn(*[[]] * (MAX_PAGES + 1)), "3,001 pages"),
    ],
)
def test_refusals(make, reason):
    with pytest.raises(DocumentError, match=reason):
        read("a.pdf", make())


def test_a_real_paper(shared):
    text = "\n".join(texts((shared / "documents" / "multi-column-2p.pdf").read_bytes()))
    assert "relies on efficient passage retrieval to select candidate contexts" in text
    assert "on multiple open-domain QA datasets" in text
    assert text.index("1 Introduction") < text.index("Retrieval in open-domain QA is usually implemented")


def test_a_real_scan(shared, monkeypatch):
    monkeypatch.setattr(ocr, "available", lambda: False)
    with pytest.raises(DocumentError, match=r"scan.*pip install rapidocr"):
        read("a.pdf", (shared / "documents" / "loremipsum-flat.pdf").read_bytes())


def test_scanned_pages_are_named_without_ocr(monkeypatch):
    monkeypatch.setattr(ocr, "available", lambda: False)
    [warning] = reading("lease.pdf").warnings
    assert "pages 2 to 4" in warning and "pip install rapidocr" in warning


@pytest.mark.slow
@pytest.mark.skipif(not ocr.available(), reason="the ocr extra is not installed")
def test_scanned_pages_are_read_with_ocr():
    lease = reading("lease.pdf")
    assert (lease.blocks[1].page, lease.blocks[1].text, lease.warnings) == (2, "The rent is 950 euros a month.", ())


def test_filled_in_fields_join_their_labels():
    assert [block.text for block in reading("agreement.pdf").blocks][-2:] == [
        "Response time: 4 hours",
        "Renewal month: October",
    ]
    canvas = Canvas(BytesIO())
    for y, label, ticked in [(700, "Weekends", True), (680, "Holidays", False)]:
        canvas.acroForm.checkbox(name=label[0], x=60, y=y - 3, size=14, checked=ticked)
        canvas.drawString(80, y, label)
    canvas.showPage()
    assert texts(canvas.getpdfdata()) == ["Weekends: Yes", "Holidays: No"]


@pytest.mark.parametrize("colon", ["", ":"])
def test_labels_beside_values_are_not_a_header(colon):
    rows = [("Name", "Ann Lee"), ("Team", "Sales"), ("Start", "1 May 2026")]
    data = typeset(Table([(label + colon, value) for label, value in rows], 150))
    assert texts(data) == [f"{label}: {value}" for label, value in rows]


def test_footnotes_and_links_join_their_sentences():
    prose = 'Delivery is free on all orders.<super size="7">1</super> The form is <a href="https://a.example">here</a>.'
    data = typeset(Paragraph(prose), Paragraph('<font size="7">1 Except to the islands.</font>'))
    assert list(units("a.pdf", data)) == [
        "Delivery is free on all orders. (Footnote: Except to the islands.)",
        "The form is here.",
    ]
    assert links("a.pdf", data) == {"The form is here.": [("here", "https://a.example")]}


def test_code_in_a_typewriter_font_keeps_its_lines_and_spaces():
    code = "retry:\n  attempts:  5\n\n  backoff:\n    - rows[0]"
    data = typeset(Paragraph("Add this:"), Preformatted(code, STYLES["Code"]), Paragraph("Then restart."))
    assert texts(data) == ["Add this:", code, "Then restart."]
