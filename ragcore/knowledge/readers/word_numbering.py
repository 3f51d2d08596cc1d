"""Work out the numbers that Word shows before paragraphs. A file holds only the rules for them."""

import re
from typing import Any

from ragcore.knowledge.readers.text import numeral

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_STYLES = {"lowerLetter": "a", "upperLetter": "A", "lowerRoman": "i", "upperRoman": "I"}
_LEVELS = 9


def value(element: Any, path: str) -> str | None:
    """The w:val of the element at a path such as "pPr/pStyle"."""
    found = None if element is None else element.find("/".join(W + step for step in path.split("/")))
    return None if found is None else str(found.get(f"{W}val", ""))


class Numbering:
    """The counters of a document's lists, given the roots of numbering.xml and styles.xml."""

    def __init__(self, numbering: Any, styles: Any) -> None:
        self._styles = {style.get(f"{W}styleId"): style for style in styles.iter(f"{W}style")}
        self._lists = {found.get(f"{W}numId"): found for found in numbering.iter(f"{W}num")}
        self._schemes = {found.get(f"{W}abstractNumId"): found for found in numbering.iter(f"{W}abstractNum")}
        self._linked = {value(scheme, "styleLink"): scheme for scheme in self._schemes.values()}
        # Lists of one scheme count on from each other, unless one is told to start again.
        self._counts: dict[Any, dict[int, int]] = {}
        self._begun: set[tuple[str, int]] = set()

    def next(self, paragraph: Any) -> str:
        """Count a paragraph, and return its number as shown: "3.1", "(b)", or "" if it has none."""
        name, depth = self._place(paragraph)
        scheme = self._schemes.get(value(self._lists.get(name), "abstractNumId"))
        if link := value(scheme, "numStyleLink"):
            scheme = self._linked.get(link)
        if scheme is None:
            return ""
        changes = {int(found.get(f"{W}ilvl")): found for found in self._lists[name].iter(f"{W}lvlOverride")}
        levels = {
            int(found.get(f"{W}ilvl")): found for root in (scheme, *changes.values()) for found in root.iter(f"{W}lvl")
        }
        if depth is None:
            style = value(paragraph, "pPr/pStyle")
            depth = next((at for at, level in levels.items() if style and value(level, "pStyle") == style), 0)
        counts = self._counts.setdefault(scheme, {})
        for at in range(depth + 1):
            restart = value(changes.get(at), "startOverride")
            if at not in counts or (restart and (name, at) not in self._begun):
                counts[at] = int(restart or value(levels.get(at), "start") or 1)
            elif at == depth:
                counts[at] += 1
            self._begun.add((name, at))
        for at in range(depth + 1, _LEVELS):
            if value(levels.get(at), "lvlRestart") != "0":
                counts.pop(at, None)
        return _shown(levels, depth, counts)

    def _place(self, paragraph: Any) -> tuple[str, int | None]:
        """The list and level that a paragraph has, or inherits through its style."""
        name, depth = value(paragraph, "pPr/numPr/numId"), value(paragraph, "pPr/numPr/ilvl")
        style = self._styles.get(value(paragraph, "pPr/pStyle"))
        for _ in range(_LEVELS):
            name, depth = name or value(style, "pPr/numPr/numId"), depth or value(style, "pPr/numPr/ilvl")
            style = self._styles.get(value(style, "basedOn"))
        return name or "", min(int(depth), _LEVELS - 1) if depth else None


def _shown(levels: dict[int, Any], depth: int, counts: dict[int, int]) -> str:
    own = levels.get(depth)
    if value(own, "numFmt") == "bullet":
        return ""

    def number(place: re.Match[str]) -> str:
        at = int(place[1]) - 1
        form = "decimal" if value(own, "isLgl") is not None else value(levels.get(at), "numFmt") or "decimal"
        text = numeral(counts.get(at, 1), _STYLES.get(form, "1"))
        return "" if form == "none" else text.zfill(2 * (form == "decimalZero"))

    return re.sub(r"%([1-9])", number, (value(own, "lvlText") or "")[:100]).strip()
