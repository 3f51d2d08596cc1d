"""Gather what the pages of a PDF hold: text, scans, filled-in fields, links and pictures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from io import BytesIO
from typing import Any

import pdfplumber
from pdfminer.pdfdocument import PDFEncryptionError
from pdfminer.pdftypes import resolve1
from pdfminer.psparser import PSLiteral
from pdfminer.utils import decode_text
from pdfplumber.utils.exceptions import PdfminerException

from ragcore.budget.candidates import Link
from ragcore.errors import DocumentError
from ragcore.knowledge.readers import ocr
from ragcore.knowledge.readers.blocks import left_out, numbered
from ragcore.knowledge.readers.encoding import tidy
from ragcore.knowledge.readers.limits import check_pages
from ragcore.knowledge.readers.pdf_layout import Line, in_reading_order, page_runs

# A picture with this many characters printed over it is a background, or a scan that has had OCR.
_OVERPRINT_CHARS = 100
_MAX_PARENTS = 10
# A scan may have a stamp or a header of this much real text. Smaller pictures than this share are decoration.
_STAMP_CHARS = 200
_PICTURE_SHARE = 0.2
_GET_OCR = "Install OCR with `pip install rapidocr` and add the file again."


@dataclass
class PdfPages:
    """What has been found so far; the lists of numbers are pages."""

    lines: list[Line] = field(default_factory=list)
    links: dict[int, list[Link]] = field(default_factory=dict)
    scans: list[int] = field(default_factory=list)
    pictured: list[int] = field(default_factory=list)
    comments: int = 0

    def add(self, page: Any) -> None:
        runs = page_runs(page)
        share = _picture_share(page)
        length = sum(len(run.text) + sum(len(cell) for row in run.table for cell in row) for run in runs)
        # Letters drawn as curves, or in a font that does not say which they are, can only be read as a picture.
        is_drawn = length < len(page.chars) / 4 or (not length and (share > 0 or len(page.curves) > _STAMP_CHARS))
        if is_drawn or (share > 2 * _PICTURE_SHARE and length < _STAMP_CHARS):
            recognised = ocr.recognise(page) if ocr.available() else []
            runs = recognised or runs
            self.scans += [] if recognised else [page.page_number]
        elif share > _PICTURE_SHARE:
            self.pictured.append(page.page_number)
        self.lines += in_reading_order(_with_fields(runs, page), page.height)
        self.links[page.page_number] = _links(page)
        self.comments += _notes(page)

    def warnings(self) -> Iterator[str]:
        if self.scans:
            remedy = "OCR found no words there." if ocr.available() else _GET_OCR
            yield f"Not read: {numbered('page', self.scans)}, with no text layer, as in a scan. {remedy}"
        if self.pictured:
            yield f"Not read: any words in the pictures on {numbered('page', self.pictured)}."
        yield from left_out({"comment": self.comments})


def read_pages(data: bytes) -> PdfPages:
    """Go through a file's pages, holding one in memory at a time."""
    pages = PdfPages()
    try:
        with pdfplumber.open(BytesIO(data)) as document:
            check_pages(len(document.pages), "pages")
            if not document.pages:
                raise ValueError("no pages")
            for page in document.pages:
                pages.add(page)
                page.close()
    except PdfminerException as error:
        if error.args and isinstance(error.args[0], PDFEncryptionError):
            raise DocumentError("The PDF is encrypted. Open it and save a copy without the password.") from error
        raise
    return pages


def _with_fields(runs: Sequence[Line], page: Any) -> list[Line]:
    """The runs of a page, with each filled-in value joined to its label."""
    runs = list(runs)
    for annotation, box in _annotations(page, "Widget"):
        is_tick = _text(_inherited(annotation, "FT")) == "Btn"
        value = _text(annotation.get("AS") if is_tick and "AS" in annotation else _inherited(annotation, "V"))
        if not value or (is_tick and value == "Off" and "Parent" in annotation):
            continue
        value = ("No" if value == "Off" else "Yes") if is_tick else value
        if label := _label(box, runs, is_tick):
            runs.remove(label)
        name = label.text if label else _text(_inherited(annotation, "TU") or _inherited(annotation, "T"))
        runs.append(replace(label or box, text=f"{name.rstrip(' :_')}: {value}".lstrip(": "), cells=(), alone=True))
    return runs


def _links(page: Any) -> list[Link]:
    """The page's links to addresses, with the words that they cover."""
    found = []
    for annotation, box in _annotations(page, "Link"):
        if url := _text((resolve1(annotation.get("A")) or {}).get("URI")):
            found.append(Link(text="".join(char["text"] for char in page.chars if box.covers(char)).strip(), url=url))
    return [link for link in found if link.text]


def _notes(page: Any) -> int:
    """How many comments and typed-on texts the page has."""
    kinds = ("Text", "FreeText", "Highlight")
    return sum(bool(_text(note.get("Contents"))) for kind in kinds for note, _ in _annotations(page, kind))


def _picture_share(page: Any) -> float:
    """The share of the page that is taken by pictures with no text over them."""
    area = 0.0
    for image in page.images:
        box = Line(page=0, left=image["x0"], right=image["x1"], top=image["top"], bottom=image["bottom"])
        share = image["width"] * image["height"] / (page.width * page.height or 1)
        if share > 0.01 and sum(map(box.covers, page.chars)) < _OVERPRINT_CHARS * min(1, 2 * share):
            area += share
    return area


def _annotations(page: Any, kind: str) -> Iterator[tuple[dict[str, Any], Line]]:
    for annotation in map(resolve1, resolve1(page.page_obj.annots) or ()):
        if isinstance(annotation, dict) and _text(annotation.get("Subtype")) == kind and "Rect" in annotation:
            x0, y0, x1, y1 = (float(resolve1(edge)) for edge in resolve1(annotation["Rect"]))
            top, bottom = page.height - max(y0, y1), page.height - min(y0, y1)
            yield annotation, Line(page=page.page_number, left=min(x0, x1), right=max(x0, x1), top=top, bottom=bottom)


def _inherited(annotation: Any, key: str) -> Any:
    for _ in range(_MAX_PARENTS):
        if key in annotation or not isinstance(annotation := resolve1(annotation.get("Parent")), dict):
            break
    return annotation.get(key) if isinstance(annotation, dict) else None


def _text(value: Any) -> str:
    value = resolve1(value)
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    value = value.name if isinstance(value, PSLiteral) else value
    return tidy(decode_text(value) if isinstance(value, bytes) else value if isinstance(value, str) else "")


def _label(box: Line, runs: Sequence[Line], is_tick: bool) -> Line | None:
    """The words before a field, or those just after a tick box, or else those just above."""
    free = [run for run in runs if not run.alone and not run.table]
    level = [run for run in free if box.top - 2 < (run.top + run.bottom) / 2 < box.bottom + 2]
    after = [run for run in level if is_tick and -2 < run.left - box.right < 2 * run.size]
    before = sorted((run for run in level if run.left < box.left), key=lambda run: -run.left)
    above = [run for run in free if -2 < box.top - run.bottom < run.size and abs(run.left - box.left) < 2 * run.size]
    return next(iter(after + before + above), None)
