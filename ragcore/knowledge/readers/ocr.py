"""Read scanned PDF pages, where the optional rapidocr is installed."""

import os
import threading
from functools import cache
from importlib.util import find_spec
from statistics import median
from typing import Any

from ragcore.knowledge.readers.encoding import tidy
from ragcore.knowledge.readers.pdf_layout import Line

# The longer side of the picture that is read: about 170 dots to the inch on A4.
_PIXELS = 2_000
# PDFium, which draws the page, is not safe between threads.
_drawing = threading.Lock()


def available() -> bool:
    """Whether the extra is installed."""
    return find_spec("rapidocr") is not None


def recognise(page: Any) -> list[Line]:
    """The runs of text in a pdfplumber page's picture."""
    scale = _PIXELS / max(page.width, page.height)
    with _drawing:
        found = _engine()(page.to_image(resolution=72 * scale, antialias=True).original)
    if not getattr(found, "txts", None):
        return []
    boxes = [(*map(float, box.min(axis=0) / scale), *map(float, box.max(axis=0) / scale)) for box in found.boxes]
    # A box's height varies with its letters, so it cannot tell a heading from its text.
    size = round(0.75 * median(bottom - top for _, top, _, bottom in boxes))
    return [
        Line(page=page.page_number, left=left, right=right, top=top, bottom=bottom, text=tidy(text), size=size)
        for text, (left, top, right, bottom) in zip(found.txts, boxes, strict=True)
        if tidy(text)
    ]


@cache
def _engine() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from rapidocr import RapidOCR

    return RapidOCR(params={"Global.log_level": "critical"})
