"""Read plain text, telling the line breaks that mean something from those that only wrap."""

import re
from itertools import pairwise
from statistics import median
from textwrap import dedent

from ragcore.knowledge.readers.blocks import Block, Reading
from ragcore.knowledge.readers.encoding import decode, tidy

_ITEM = re.compile(r"\s*(?:[-*+–]\s+|[•◦▪■●○‣·\uf0a7\uf0b7]\s*|\(?(\d{1,3})[.)]\s+)(?=\S)")
# "3.1 Either side", "(b) the rent" or "§ 4 Notice"; a figure such as "2.5 days" goes on in lower case.
CLAUSE = re.compile(r"\s*+(?:\d{1,3}(?:\.\d{1,3})++\.?\s++(?=[A-ZÀ-Þ\"“(])|\(?(?:[a-z]|[ivx]{1,5})\)\s|§ ?\d)")
# The opening of a question or of an answer.
_TURN = re.compile(r"\s*+(?:[QA]\d{0,3}|Question|Answer):")
_FENCED = re.compile(r"^(`{3,}+)([^`\n]*+)\n(.*?)(?:\n\1 *+$|\Z)", re.MULTILINE | re.DOTALL)
# Indented lines after a colon are code if they have its signs or its nesting, and are no sentences or list.
_INDENTED = re.compile(r"(?<=:)\n++((?:(?: {2}|\t).*+(?:\n++|\Z))++)")
_CODE_SIGN = re.compile(r"[{}=|]|\w[\[(_]\S| --?[a-z]|^[ \t]*+(?:\$ |[a-z][\w-]*+:$)", re.MULTILINE)
CODE_FONT = re.compile(r"courier|consolas|menlo|monaco|mono(?!type)|\bcode\b|lucida ?console|cmtt", re.IGNORECASE)
_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_RULE = re.compile(r"\s*([-=_*~])\1{2,}\s*")
_HASH_HEADING = re.compile(r"(#{1,6}) +(\S.*)")
_WRAP_COLUMNS = (25, 135)
_MAX_HEADING_CHARS = 80


def read(data: bytes) -> Reading:
    """A text file."""
    return Reading(text_blocks(decode(data)))


def text_blocks(text: str) -> list[Block]:
    """The blocks of plain text, in which fences or indentation mark code."""
    prose, *rest = _FENCED.split(text)
    blocks = _unfenced_blocks(prose)
    for info, code, after in zip(rest[1::4], rest[2::4], rest[3::4], strict=True):
        blocks += [Block(kind="code", text=code.strip("\n"), info=info.strip()), *_unfenced_blocks(after)]
    return blocks


def _unfenced_blocks(text: str) -> list[Block]:
    blocks, start = [], 0
    for found in _INDENTED.finditer(text):
        lines = [line.strip() for line in found[1].split("\n") if line.strip()]
        is_prose = not lines or item_text(lines[0]) or any(line.endswith(".") and line[0].isupper() for line in lines)
        if _CODE_SIGN.search(found[1]) and not is_prose:
            blocks += [
                *_prose_blocks(text[start : found.start()]),
                Block(kind="code", text=dedent(found[1]).strip("\n")),
            ]
            start = found.end()
    return blocks + _prose_blocks(text[start:])


def _prose_blocks(prose: str) -> list[Block]:
    lines = [line.rstrip() for line in prose.expandtabs(4).splitlines()]
    blocks: list[Block] = []
    indents: list[int] = []
    for line, below in pairwise([*_unwrap(lines), ""]):
        text = tidy(line)
        if not text or _RULE.fullmatch(line):
            continue
        if heading := _heading(text, below.strip()):
            blocks.append(heading)
            indents = []
        elif item := item_text(text):
            indent = len(line) - len(line.lstrip())
            indents = [outer for outer in indents if outer < indent] + [indent]
            blocks.append(Block(kind="item", text=item, level=len(indents)))
        else:
            blocks.append(Block(kind="paragraph", text=text))
            indents = []
    return blocks


def item_text(line: str) -> str | None:
    """The line with a standard marker if it opens a list item, else None."""
    marker = _ITEM.match(line)
    if marker is None:
        return line if CLAUSE.match(line) else None
    return (f"{marker[1]}. " if marker[1] else "- ") + line[marker.end() :]


def numeral(number: int, style: str) -> str:
    """A list's number in the style that HTML calls "1", "a", "A", "i" or "I"."""
    if style.lower() not in ("a", "i") or not 0 < number < 4000:
        return str(number)
    text = ""
    if style.lower() == "a":
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    else:
        for letters, value in _ROMAN.items():
            count, number = divmod(number, value)
            text += letters * count
    return text.upper() if style.isupper() else text


def reads_as_heading(text: str) -> bool:
    """Whether a line that stands out is a title, not a sentence with emphasis."""
    return any(map(str.isalpha, text)) and len(text) <= _MAX_HEADING_CHARS and text[-1] not in ".,;:!"


def breaks_sentence(line: str, below: str) -> bool:
    """Whether a sentence plainly runs on from `line` to the one below."""
    return bool(line) and line[-1] not in ".!?:;" and below.lstrip()[:1].islower()


def line_gap(line: str, below: str) -> str:
    """What joins two lines: a space, or nothing inside a word that was wrapped at its hyphen."""
    hyphenated = line.endswith("-") and line[-2:-1].isalnum() and not below.startswith(("and ", "or "))
    return "" if hyphenated else " "


def _heading(text: str, below: str) -> Block | None:
    if len(text) > _MAX_HEADING_CHARS:
        return None
    if marked := _HASH_HEADING.fullmatch(text):
        return Block(kind="heading", text=marked[2], level=len(marked[1]))
    if _RULE.fullmatch(below) and not text.endswith("."):
        return Block(kind="heading", text=text, level=1 if below[0] == "=" else 2)
    return None


def _wrap_width(lines: list[str]) -> float | None:
    """The usual length of a full line, or None if the file is not hard-wrapped."""
    least, most = _WRAP_COLUMNS
    broken = [len(a) for a, b in pairwise(lines) if len(a) >= least and breaks_sentence(a, b)]
    if not broken or (width := median(broken)) > most:
        return None
    # A long address cannot be wrapped, so it says nothing about the margin.
    overlong = sum(len(line) > 1.25 * width + 5 and " " in line.strip() for line in lines)
    full = sum(len(line) > 0.8 * width for line in lines)
    return width if 5 * overlong <= len(broken) and 5 * len(broken) >= full else None


def _unwrap(lines: list[str]) -> list[str]:
    width = _wrap_width(lines)
    if width is None:
        return lines
    joined = [lines[:1]]
    for line, below in pairwise(lines):
        if _is_wrapped(line, below, width):
            joined[-1] += [line_gap(line, below.lstrip()), below.lstrip()]
        else:
            joined.append([below])
    return ["".join(parts) for parts in joined]


def _is_wrapped(line: str, below: str, width: float) -> bool:
    if not line or not below or item_text(below) or _TURN.match(below):
        return False
    if any(_RULE.fullmatch(each) or _HASH_HEADING.match(each) for each in (line, below)):
        return False
    had_no_room = len(line) + 1 + len(below.split()[0]) > width
    return had_no_room or (len(line) > width / 2 and breaks_sentence(line, below))
