"""Walk an HTML tree into blocks; Markdown, reStructuredText, Word and e-mail come this way too."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lxml import etree, html
from lxml.html import HtmlElement

from ragcore.errors import DocumentError
from ragcore.knowledge.readers import confluence
from ragcore.knowledge.readers.blocks import Block, BlockKind
from ragcore.knowledge.readers.encoding import tidy
from ragcore.knowledge.readers.inline import BLOCK_TAGS, LINE_BREAK, RESERVED, Marks, code_text
from ragcore.knowledge.readers.limits import MAX_TAG_DEPTH, check_cells
from ragcore.knowledge.readers.tables import table_blocks
from ragcore.knowledge.readers.text import numeral

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_UNSEEN = {"script", "style", "template", "noscript", "iframe", "select", "video", "audio", "del", "s", "strike"}
_UNSEEN_CLASSES = {"linenos", "headerlink", "hash-link"}
_HIDING_STYLE = re.compile(r"display: ?none|visibility: ?hidden|text-decoration[-\w]{0,5}: ?line-through", re.I)
_DOCUMENT_END = re.compile(r"</(?:body|html)\s*>", re.IGNORECASE)
_LANGUAGE = re.compile(r"\b(?:language|lang)-([\w+#-]+)")
_MAX_SPAN = 1_000
# The `type` of a list whose items have their numbers in their text.
OWN_NUMBERS = "own"


def parse(source: str) -> HtmlElement:
    """The tree of `source`, without what a browser would not show."""
    parser = html.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    # A browser goes on after the closing tags, where this parser would stop.
    source = _DOCUMENT_END.sub("", confluence.escape_data(RESERVED.sub("", source)))
    root = etree.fromstring(source.encode(errors="replace"), parser)
    if any("depth" in error.message for error in parser.error_log.filter_from_fatals()):
        raise DocumentError(f"Its tags are nested deeper than the limit of {MAX_TAG_DEPTH:,}. Close the open tags.")
    if root is None:
        return html.Element("html")
    confluence.to_html(root)
    panels = {name for names in root.xpath("//@aria-controls") for name in names.split()}
    erase(root, lambda element: _is_unseen(element, panels))
    return root


def erase(root: HtmlElement, unwanted: Callable[[HtmlElement], bool]) -> None:
    """Empty the unwanted elements. Removing them would join their tails, which takes quadratic time."""
    for element in [element for element in root.iterdescendants() if unwanted(element)]:
        element.clear(keep_tail=True)
        element.tag = "div" if element.tag in BLOCK_TAGS else "span"


def walk(root: HtmlElement, *, typeset: bool = False) -> list[Block]:
    """The blocks inside `root`. A `typeset` document's tables have headers that its markup need not show."""
    marks = Marks(root)
    return [block for marked in _Walk(marks, typeset).blocks(root) if (block := marks.resolve(marked)).text]


def _is_unseen(element: HtmlElement, panels: set[str]) -> bool:
    if element.tag in _UNSEEN or not _UNSEEN_CLASSES.isdisjoint(element.get("class", "").split()):
        return True
    hidden = element.get("hidden") not in (None, "until-found") or _HIDING_STYLE.search(element.get("style", ""))
    # A closed tab or accordion is only a click away, and a hidden body waits for a script.
    return bool(hidden) and not (
        element.get("id") in panels or element.get("role") == "tabpanel" or element.tag == "body"
    )


@dataclass
class _OpenList:
    # The `type` of a numbered list, or "" for bullets.
    style: str
    number: int


class _Walk:
    """Collects blocks as elements open and close. It does not recurse, since unclosed tags nest deeply."""

    def __init__(self, marks: Marks, typeset: bool) -> None:
        self._marks = marks
        self._typeset = typeset
        self._blocks: list[Block] = []
        self._run: list[str] = []
        self._lists: list[_OpenList] = []
        # What the next paragraph is, and what it opens with.
        self._next: tuple[BlockKind, str] = ("paragraph", "")

    def blocks(self, root: HtmlElement) -> list[Block]:
        events = etree.iterwalk(root, events=("start", "end"))
        for event, element in events:
            if element.tag in BLOCK_TAGS:
                self._flush()
            if event == "end":
                self._close(element)
                self._run.append("" if element is root else element.tail or "")
            elif (whole := self._whole(element)) is not None:
                self._blocks += whole
                events.skip_subtree()
            else:
                self._open(element)
                text, is_all = self._marks.opening(element)
                self._run.append(text)
                if is_all:
                    events.skip_subtree()
        self._flush()
        return self._blocks

    def _open(self, element: HtmlElement) -> None:
        if element.tag in ("ul", "ol"):
            style = element.get("type", "1") if element.tag == "ol" else ""
            self._lists.append(_OpenList(style, _integer(element, "start", 1)))
        elif element.tag == "li" and self._lists:
            current = self._lists[-1]
            number = _integer(element, "value", current.number)
            current.number = number + 1
            markers = {"": "- ", OWN_NUMBERS: ""}
            self._next = ("item", markers.get(current.style, f"{numeral(number, current.style)}. "))
        elif element.tag in ("dt", "summary"):
            self._next = ("term", "")

    def _close(self, element: HtmlElement) -> None:
        if element.tag in ("ul", "ol"):
            self._lists.pop()
        elif element.tag in ("li", "dt", "summary"):
            self._next = ("paragraph", "")

    def _flush(self) -> None:
        # A forced break in the middle of a sentence is only layout.
        for line in re.split(rf"{LINE_BREAK}(?![^\S{LINE_BREAK}]*[a-z])", "".join(self._run)):
            if RESERVED.sub("", text := tidy(line)).strip():
                kind, marker = self._next
                self._blocks.append(Block(kind=kind, text=marker + text, level=len(self._lists) * (kind == "item")))
                self._next = ("paragraph", "")
        self._run = []

    def _whole(self, element: HtmlElement) -> list[Block] | None:
        """The blocks of an element that is read in one piece, or None for any other."""
        if element.tag in _HEADINGS:
            text = self._marks.text(element, plain=True).rstrip(" ¶")
            return [Block(kind="heading", text=text, level=int(element.tag[1]))]
        if element.tag == "pre":
            text = code_text(element)
            return [Block(kind="code", text=text, info=_info(element))] if text.strip() else []
        if element.tag == "table" and not _is_layout(element):
            captions = [
                Block(kind="paragraph", text=self._marks.text(caption)) for caption in element.findall("caption")
            ]
            return captions + table_blocks(self._grid(element), has_header=_has_header(element), typeset=self._typeset)
        return None

    def _grid(self, table: HtmlElement) -> list[list[str]]:
        """The table's cells, with a merged cell repeated in every place that it covers."""
        rows = list(_rows(table))
        grid: list[dict[int, str]] = [{} for _ in rows]
        size = 0
        for index, row in enumerate(rows):
            column = 0
            cells = list(row.iterchildren("td", "th"))
            is_note = len(cells) == 1 and not grid[index]
            for cell in cells:
                while column in grid[index]:
                    column += 1
                width = 1 if is_note else min(_integer(cell, "colspan", 1), _MAX_SPAN) or 1
                covered = grid[index : index + max(1, _integer(cell, "rowspan", 1))]
                check_cells(size := size + width * len(covered))
                spread = dict.fromkeys(range(column, column + width), self._marks.text(cell))
                for places in covered:
                    places.update(spread)
        return [[row.get(column, "") for column in range(max(row, default=-1) + 1)] for row in grid]


def _info(pre: HtmlElement) -> str:
    classes = " ".join(element.get("class", "") for element in (pre, *pre.iterchildren("code")))
    return str(pre.get("data-info") or (named[1] if (named := _LANGUAGE.search(classes)) else ""))


def _rows(table: HtmlElement) -> Iterator[HtmlElement]:
    for child in table:
        yield from [child] if child.tag == "tr" else child.iterchildren("tr")


def _is_layout(table: HtmlElement) -> bool:
    """Whether the table only arranges a page, so that its cells are read as prose."""
    rows = list(_rows(table))
    nested = next(table.iterdescendants("table", "h1", "h2", "h3", "pre"), None) is not None
    labelled = any(row.find("th") is not None for row in rows)
    return table.get("role") == "presentation" or all(len(row) < 2 for row in rows) or (nested and not labelled)


def _has_header(table: HtmlElement) -> bool | None:
    """Whether the markup says that the first row names the columns, or None if it does not say."""
    if (head := table.find("thead")) is not None and len(head):
        return bool(head.text_content().strip()) or head.find(".//img") is not None
    # In a form, labels and values take turns along every row.
    rows = [[_is_label(cell) for cell in row] for row in _rows(table) if len(row) > 1]
    if all(labels == [True, False] * (len(labels) // 2) for labels in rows):
        return False
    first = next(_rows(table))
    return True if len(first) > 1 and all(map(_is_label, first[1:])) and not all(rows[-1]) else None


def _is_label(cell: HtmlElement) -> bool:
    bold = "".join(part.text_content() for part in cell.iter("strong", "b")).strip()
    return bool(cell.tag == "th" or (bold and bold == cell.text_content().strip()))


def _integer(element: HtmlElement, attribute: str, default: int) -> int:
    value = element.get(attribute, "").strip()
    return int(value) if value.isdecimal() and len(value) < 10 else default
