"""Read PowerPoint presentations."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from pptx import Presentation
from pptx.enum.shapes import PP_PLACEHOLDER
from pptx.shapes.group import GroupShape

from ragcore.budget.candidates import Link
from ragcore.knowledge.readers.blocks import Block, Reading, numbered
from ragcore.knowledge.readers.encoding import tidy
from ragcore.knowledge.readers.limits import check_pages, office_file
from ragcore.knowledge.readers.tables import table_blocks

_FURNITURE = (PP_PLACEHOLDER.DATE, PP_PLACEHOLDER.FOOTER, PP_PLACEHOLDER.SLIDE_NUMBER)
_UNREAD = {"chart": "charts", "relIds": "SmartArt", "oleObj": "embedded objects", "oMath": "equations"}
_BULLETED = (PP_PLACEHOLDER.BODY, PP_PLACEHOLDER.OBJECT)


def read(data: bytes) -> Reading:
    """Each slide as a page: its title, its shapes from top to bottom, then the speaker's notes."""
    deck: Any = Presentation(office_file(data))
    check_pages(len(deck.slides), "slides")
    blocks: list[Block] = []
    unread: dict[str, list[int]] = {}
    for page, slide in enumerate(deck.slides, 1):
        blocks += _slide_blocks(slide, page)
        for kind in _unread(slide, (deck.slide_width or 0) * (deck.slide_height or 0)):
            unread.setdefault(kind, []).append(page)
    warnings = tuple(f"Not read: {kind} on {numbered('slide', pages)}." for kind, pages in unread.items())
    title = deck.slides[0].shapes.title if len(deck.slides) else None
    return Reading(blocks, title="" if title is None else tidy(title.text), warnings=warnings)


def _unread(slide: Any, area: int) -> Iterator[str]:
    yield from (kind for tag, kind in _UNREAD.items() if slide.element.find(f".//{{*}}{tag}") is not None)
    sizes = slide.element.xpath(".//p:pic/p:spPr/a:xfrm/a:ext")
    if any(size.cx * size.cy > area / 4 for size in sizes):
        yield "any words in large pictures"


def _slide_blocks(slide: Any, page: int) -> list[Block]:
    title = slide.shapes.title
    blocks = list(_shape_blocks((shape for shape in slide.shapes if shape != title), page))
    if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) is not None:
        blocks += _text_blocks(notes, page, bulleted=False)
    # An untitled slide gets a heading too, or it would read as part of the slide before.
    heading = (tidy(title.text) if title is not None else "") or (f"Slide {page}" if blocks else "")
    return [Block(kind="heading", text=heading, level=1, page=page), *blocks] if heading else []


def _shape_blocks(shapes: Iterable[Any], page: int) -> Iterator[Block]:
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        role = shape.placeholder_format.type if shape.is_placeholder else None
        if isinstance(shape, GroupShape):
            yield from _shape_blocks(shape.shapes, page)
        elif getattr(shape, "has_table", False):
            yield from table_blocks(_grid(shape.table), page=page, typeset=True)
        elif shape.has_text_frame and role not in _FURNITURE:
            bulleted = role in _BULLETED and len(shape.text_frame.paragraphs) > 1
            yield from _text_blocks(shape.text_frame, page, bulleted=bulleted)


def _grid(table: Any) -> list[list[str]]:
    grid = [[cell.text for cell in row.cells] for row in table.rows]
    for top, row in enumerate(table.rows):
        for left, cell in enumerate(row.cells):
            if cell.is_merge_origin and cell.span_width == len(grid[top]):
                grid[top] = [cell.text]
            elif cell.is_merge_origin:
                for covered in grid[top : top + cell.span_height]:
                    place = slice(left, left + cell.span_width)
                    covered[place] = [cell.text] * len(covered[place])
    return grid


def _text_blocks(frame: Any, page: int, *, bulleted: bool) -> Iterator[Block]:
    numbers: Counter[int] = Counter()
    for paragraph in frame.paragraphs:
        if not (text := tidy(paragraph.text)):
            continue
        level = paragraph.level + 1
        # python-pptx has no API for bullets.
        marks = {child.tag.rpartition("}")[2] for child in paragraph._p.xpath("a:pPr/*")}
        numbers = Counter({depth: count for depth, count in numbers.items() if depth <= level})
        numbers[level] = numbers[level] + 1 if "buAutoNum" in marks else 0
        if numbers[level] or "buChar" in marks or (bulleted and "buNone" not in marks):
            marker = f"{numbers[level]}." if numbers[level] else "-"
            text = f"{marker} {text}"
            yield Block(kind="item", text=text, level=level, page=page, links=_links(paragraph, text))
        else:
            yield Block(kind="paragraph", text=text, page=page, links=_links(paragraph, text))


def _links(paragraph: Any, text: str) -> tuple[tuple[int, Link], ...]:
    found = [Link(text=tidy(run.text), url=url) for run in paragraph.runs if ":" in (url := _address(run))]
    return tuple((max(0, text.find(link.text)), link) for link in found if link.text)


def _address(run: Any) -> str:
    try:
        return run.hyperlink.address or ""
    except KeyError:  # an action, such as "next slide", has no target
        return ""
