import random
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pptx
import pytest

from ragcore.errors import DocumentError
from ragcore.knowledge.readers import limits
from ragcore.knowledge.readers.formats import SUFFIXES, read
from ragcore.knowledge.readers.limits import MAX_FILE_BYTES
from ragcore.knowledge.readers.sheets import read_tables

OFFICE = ["a.docx", "a.xlsx", "a.pptx"]
COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504)


def reason(name, data, reader=read):
    with pytest.raises(DocumentError) as refusal:
        reader(name, data)
    return str(refusal.value)


@pytest.mark.parametrize("suffix", sorted(SUFFIXES))
def test_empty_and_random_files(suffix):
    assert "empty" in reason(f"a{suffix}", b"")
    noise = reason(f"a{suffix}", random.Random(0).randbytes(4000))
    assert "binary" in noise or "corrupt" in noise


@pytest.mark.parametrize(
    ("name", "data", "expected"),
    [
        ("a.md", b"---\ntitle: x\n---\n![](a.png)\n", "empty of text"),
        ("a.txt", b" \r\n", "empty of text"),
        ("a.html", b"<script>app()</script>", "empty of text"),
        ("a.csv", b",,\n", "empty of text"),
        ("a.csv", b'a,b\n1,"2\n3,4\n', "Row 2 opens a quotation mark"),
        ("a.doc", b"x", "save it as .docx"),
        ("a.XLS", b"x", "save it as .xlsx"),
        ("a.png", b"x", ".pdf"),
        ("README", b"x", "without an extension"),
    ],
)
def test_the_reason_is_given(name, data, expected):
    assert expected in reason(name, data)


@pytest.mark.parametrize("name", OFFICE)
def test_encrypted_and_renamed_office_files(name):
    assert "encrypted" in reason(name, COMPOUND_FILE + "EncryptedPackage".encode("utf-16-le"))
    assert "old Office format" in reason(name, COMPOUND_FILE)


def test_file_size_limit():
    data = bytes(MAX_FILE_BYTES + 1)
    assert "100 MB" in reason("a.txt", data)
    assert "100 MB" in reason("a.csv", data, read_tables)


def test_expanded_size_limit():
    stream = BytesIO()
    with ZipFile(stream, "w", ZIP_DEFLATED, compresslevel=1) as archive, archive.open("a.xml", "w") as member:
        for _ in range(limits.MAX_EXPANDED_BYTES // limits.MEGABYTE + 1):
            member.write(bytes(limits.MEGABYTE))
    for name in OFFICE:
        assert "expands to more than the limit of 500 MB" in reason(name, stream.getvalue())


def test_slide_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PAGES", 1)
    deck, stream = pptx.Presentation(), BytesIO()
    for _ in range(2):
        deck.slides.add_slide(deck.slide_layouts[6])
    deck.save(stream)
    assert "2 slides" in reason("a.pptx", stream.getvalue())


def test_cell_limit():
    assert "5,000,000 table cells" in reason("a.csv", b"1,2\n" * (limits.MAX_CELLS // 2 + 1))
    workbook, stream = openpyxl.Workbook(), BytesIO()
    workbook.active["A1"] = "Merged"
    workbook.active.merged_cells.add("A1:Z1000000")
    workbook.save(stream)
    assert "5,000,000 table cells" in reason("a.xlsx", stream.getvalue())
