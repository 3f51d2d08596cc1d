"""The text inside an HTML block, with its code, links and footnotes.

Text is tidied, and cells are joined into rows, before a block is final. So a link or a footnote travels inside the
text as a mark, spelled in the characters that Unicode reserves for a program's own use, and `resolve` takes it out.
"""

import re
from dataclasses import replace

from lxml import etree, html
from lxml.html import HtmlElement

from ragcore.budget.candidates import Link
from ragcore.knowledge.readers.blocks import NOTE_CHARS, Block, backticks
from ragcore.knowledge.readers.encoding import tidy

_SECTIONS = {"article", "aside", "details", "figcaption", "figure", "footer", "header", "main", "section", "summary"}
BLOCK_TAGS = (html.defs.block_tags | _SECTIONS) - {"del", "ins"}
LINE_BREAK = "\u2028"
RESERVED = re.compile("[\ufdd0-\ufdef]")

_DIGITS = "".join(map(chr, range(0xFDD0, 0xFDDA)))
_MARK = re.compile(f"([{_DIGITS}]+)\ufdda")
# A mark's number, and the white space of code, which tidying must not touch.
_HIDE = str.maketrans("0123456789", _DIGITS)
_PROTECT = str.maketrans(" \t\n\xa0", "\ufddb\ufddc\ufddd\ufdde")
_REVEAL = {hidden: shown for table in (_HIDE, _PROTECT) for shown, hidden in table.items()}

# A web or mail address, or a path; never a place in the same page, or a script.
_ADDRESS = re.compile(r"(?:https?|ftp|mailto|tel):.{1,2000}$|[^#:][^:]{0,2000}$", re.IGNORECASE)
_NOTE_ID = re.compile(r"(?:user-content-)?(?:fn|ftn|footnote|endnote)", re.IGNORECASE)
_LINK_CHARS = 200


class Marks:
    """The links and footnotes of one tree."""

    def __init__(self, root: HtmlElement) -> None:
        self._marked: list[Link | str] = []
        self._notes: dict[HtmlElement, str] = {}
        self._lift_notes(root)

    def opening(self, element: HtmlElement, *, plain: bool = False) -> tuple[str, bool]:
        """The text that an element opens with, and whether that is all of it."""
        text = element.text or ""
        if element in self._notes:
            return self._notes[element], True
        if element.tag in ("svg", "title"):
            return "", True
        if element.tag == "br":
            return LINE_BREAK, True
        if element.tag in ("code", "tt", "pre") and not plain and element.find("pre") is None:
            return _inline_code(code_text(element)), True
        if element.tag == "a" and _ADDRESS.match(url := element.get("href", "").strip()):
            label = tidy("".join(element.itertext()))[:_LINK_CHARS]
            return (self._mark(Link(text=label, url=url)) if label else "") + text, False
        # Without a sign, 10<sup>6</sup> would read as 106.
        return ("^" + text if element.tag == "sup" and text.isdigit() else text), False

    def text(self, root: HtmlElement, *, plain: bool = False) -> str:
        """An element's text on one line. Unless it is to be plain, code has backticks and icons are put in words."""
        parts = []
        events = etree.iterwalk(root, events=("start", "end"))
        for event, element in events:
            parts.append(" " if element.tag in BLOCK_TAGS else "")
            if event == "end":
                parts.append("" if element is root else element.tail or "")
                continue
            text, is_all = self.opening(element, plain=plain)
            parts += ["" if plain else _icon(element), text]
            if is_all:
                events.skip_subtree()
        return tidy("".join(parts))

    def resolve(self, block: Block) -> Block:
        """Take the marks out of a block's text, and record what stood where."""
        if block.kind == "code" or not RESERVED.search(block.text):
            return block
        first, *rest = _MARK.split(block.text)
        parts, size, spaced = [first], len(first), not first or first.endswith(" ")
        links, notes = [], []
        for number, after in zip(rest[::2], rest[1::2], strict=True):
            marked = self._marked[int(number.translate(_REVEAL))]
            if isinstance(marked, Link):
                links.append((size + (after.startswith(" ") and not spaced), marked))
            else:
                notes.append((max(0, size - 1 - spaced), marked))
            if part := after.lstrip(" ") if spaced else after:
                parts.append(part)
                size, spaced = size + len(part), part.endswith(" ")
        return replace(block, text="".join(parts).rstrip().translate(_REVEAL), links=tuple(links), notes=tuple(notes))

    def _mark(self, marked: Link | str) -> str:
        self._marked.append(marked)
        return str(len(self._marked) - 1).translate(_HIDE) + "\ufdda"

    def _lift_notes(self, root: HtmlElement) -> None:
        """Give each reference to a footnote its marks, and take the footnote from where it stands."""
        targets = {element.get("id"): element for element in root.iter("li", "aside", "div", "p")}
        references: dict[HtmlElement, list[HtmlElement]] = {}
        for anchor in root.iter("a"):
            if (name := _note_name(anchor)) and name in targets:
                references.setdefault(targets[name], []).append(anchor)
        for target, anchors in references.items():
            for back_link in list(target.iter("a")):
                if back_link.get("href", "").startswith("#") and not re.search(r"[^\W\d]", back_link.text_content()):
                    back_link.clear(keep_tail=True)
            note = self.resolve(Block(kind="paragraph", text=self.text(target).removeprefix("[] ")))
            if len(note.text) > NOTE_CHARS:  # only its opening joins the sentence
                note = replace(note, text=note.text[:NOTE_CHARS].rsplit(" ", 1)[0] + " …")
            else:
                target.clear(keep_tail=True)
            self._notes |= dict.fromkeys(anchors, self._mark(note.text) if note.text else "")


def code_text(element: HtmlElement) -> str:
    """The text of code, whose lines a highlighter may have made into elements."""
    parts = [""]
    for event, node in etree.iterwalk(element, events=("start", "end")):
        if event == "start":
            texts = ["\n" if node.tag == "br" else node.text]
        else:
            ends_line = node.tag == "div" and not parts[-1].endswith("\n")
            texts = ["\n" * ends_line, "" if node is element else node.tail]
        parts += filter(None, texts)
    return "".join(parts).strip("\n")


def _inline_code(code: str) -> str:
    if not code.strip():
        return code
    fence, pad = backticks(code, 1), " " * ("`" in (code[0], code[-1]))
    return f"{fence}{pad}{code}{pad}{fence}".translate(_PROTECT)


def _icon(element: HtmlElement) -> str:
    """What a picture or a tick box in a cell stands for."""
    if element.tag == "input" and element.get("type") == "checkbox":
        return " Yes " if "checked" in element.attrib else " No "
    if element.tag == "svg" or (element.tag in ("img", "i", "span") and not element.text and not len(element)):
        name = element.get("alt") or element.get("aria-label") or element.get("title") or element.findtext("title")
        return f" {name} " if name else ""
    return ""


def _note_name(anchor: HtmlElement) -> str:
    """The id of the footnote that an anchor refers to, if it does."""
    page, _, name = anchor.get("href", "").partition("#")
    raised = anchor.getparent().tag == "sup" or anchor.find("sup") is not None
    return str(name) if not page and (anchor.get("role") == "doc-noteref" or (raised and _NOTE_ID.match(name))) else ""
