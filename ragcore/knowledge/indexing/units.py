"""Splitting blocks into the units that are kept or dropped whole, each tied to what gives it its meaning."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ragcore.budget.candidates import Link
from ragcore.knowledge.readers.blocks import Block, backticks
from ragcore.knowledge.readers.text import CLAUSE
from ragcore.text.sentences import MAX_SENTENCE_PIECES, estimate_word_pieces, split_by_word_pieces, split_sentences

# A longer block of code is stored in parts, each with a mark where it was cut.
MAX_CODE_CHARS = 6_000
_CODE_PART_CHARS = 1_000
_CUT_MARK = "…"
# A question with an answer up to this size is one unit. A longer answer's first sentence joins the question.
_PAIR_PIECES = 60
# Further paragraphs belong to the answer until it has reached this size.
_ANSWER_PIECES = 130

INLINE_CODE = re.compile(r"(?<!`)(`{1,8}+)([^`]{1,400}+)\1")
_QUESTION = re.compile(r"(?:Q\d{0,3}|Question)[:.] |[^.!?。？]{3,200}+(?:\?(?: |$)|？)")
_QUESTION_CELL = re.compile(r"[?？][;:] ")
_QUESTION_MARKS = ("?", "？")


@dataclass(frozen=True, kw_only=True, eq=False)
class DraftSpan:
    """A unit that has yet to be given its place in a chunk."""

    text: str
    opens_block: bool = True
    own_line: bool = False
    code: bool = False
    links: tuple[Link, ...] = ()
    # What it makes no sense without, outermost first: a question, a lead-in, then the items it is nested in.
    needs: tuple[DraftSpan, ...] = ()

    @cached_property
    def size(self) -> int:
        """Its length in word pieces."""
        return estimate_word_pieces(self.text)


@dataclass(kw_only=True)
class Paragraph:
    """Units that belong together: a paragraph with the list or code that it introduces, or a question and answer."""

    units: list[DraftSpan]
    # One of several questions, which shares its chunk with no other.
    alone: bool = False


def size(units: Sequence[DraftSpan]) -> int:
    """The length of units in word pieces."""
    return sum(unit.size for unit in units)


def paragraphs(section: Sequence[Block], language: str) -> list[Paragraph]:
    """Split the blocks under one heading into units."""
    blocks = list(_with_answers(section))
    is_faq = sum(map(_is_pair, blocks)) > 1
    found: list[Paragraph] = []
    lead_in: tuple[DraftSpan, ...] = ()
    parents: dict[int, DraftSpan] = {}
    for block in blocks:
        last = found[-1] if found else Paragraph(units=[])
        if block.kind == "code":
            units = _code_units(block, _before_code(last.units))
        elif block.kind == "item":
            parents = {level: unit for level, unit in parents.items() if level < block.level}
            units = _units(block, (*lead_in, *parents.values()), language)
            parents[block.level] = units[0]
        elif block.kind == "row":
            is_led = lead_in and lead_in[-1].text.endswith((":", *_QUESTION_MARKS)) and not _is_pair(block)
            units = _units(block, lead_in if is_led else (), language)
        else:
            goes_on = last.alone and block.kind == "paragraph" and size(last.units) < _ANSWER_PIECES
            units = _units(block, (last.units[0],) if goes_on else (), language)
            lead_in, parents = (*units[-1].needs, units[-1]), {}
        if units[0].needs:
            last.units += units
        else:
            found.append(Paragraph(units=units, alone=is_faq and _is_pair(block)))
            if block.kind in ("row", "code"):
                lead_in, parents = (), {}
    return found


def _is_pair(block: Block) -> bool:
    return block.kind == "term" or (block.kind == "row" and _QUESTION_CELL.search(block.text) is not None)


def _with_answers(section: Sequence[Block]) -> Iterator[Block]:
    """Join each question or term to the paragraph that answers it, as one block of the kind "term"."""
    waiting: Block | None = None
    for before, block in zip([None, *section], section, strict=False):
        if waiting and block.kind == "paragraph" and not _awaits_answer(block):
            yield _joined(waiting, block)
            waiting = None
            continue
        if waiting:
            yield waiting
        # The last question of a checklist is not answered by what follows the list.
        in_list = block.kind == "item" and before is not None and before.kind == "item"
        waiting = block if _awaits_answer(block) and not in_list else None
        if waiting is None:
            yield replace(block, kind="term") if block.kind == "paragraph" and _QUESTION.match(block.text) else block
    if waiting:
        yield waiting


def _awaits_answer(block: Block) -> bool:
    if block.kind in ("row", "code") or len(block.text) > 300:
        return False
    is_bare = block.text.startswith("Q:") and "?" not in block.text and " A:" not in block.text
    return block.kind == "term" or is_bare or (block.text.endswith(_QUESTION_MARKS) and block.text[:2] != "A:")


def _joined(question: Block, answer: Block) -> Block:
    opening = question.text + (" " if question.text.endswith((".", ":", *_QUESTION_MARKS)) else ": ")
    return Block(
        kind="term",
        text=opening + answer.text,
        links=(*question.links, *((at + len(opening), link) for at, link in answer.links)),
        notes=(*question.notes, *((at + len(opening), note) for at, note in answer.notes)),
    )


def _units(block: Block, needs: tuple[DraftSpan, ...], language: str) -> list[DraftSpan]:
    bounds = _sentences(block, language)
    if block.kind == "term":
        bounds = _with_first_answer(block.text, bounds)
    starts = [start for start, _ in bounds[1:]]
    texts = [[block.text[start:end]] for start, end in bounds]
    links: list[list[Link]] = [[] for _ in bounds]
    for at, link in block.links:
        links[bisect_right(starts, at)].append(link)
    # A footnote and its sentence each need the other, so they are one unit.
    for index, note in dict.fromkeys((bisect_right(starts, at), note) for at, note in block.notes):
        texts[index].append(f" (Footnote: {note})")

    units: list[DraftSpan] = []
    # The rest of an item, row, answer or numbered clause leans on its opening words.
    opening: tuple[DraftSpan, ...] = ()
    for text, own_links in zip(map("".join, texts), links, strict=True):
        is_first = not units
        opens = (
            (is_first and block.kind in ("item", "row", "term"))
            or (block.kind in ("paragraph", "heading") and CLAUSE.match(text))
            or (block.kind == "term" and _QUESTION.match(text))
        )
        unit = DraftSpan(
            text=text,
            opens_block=is_first,
            own_line=is_first and block.kind in ("item", "row"),
            links=tuple(dict.fromkeys(own_links)),
            needs=needs if opens else (*needs, *opening),
        )
        units.append(unit)
        opening = (unit,) if opens else opening
    return units


def _sentences(block: Block, language: str) -> list[tuple[int, int]]:
    """Where each sentence, or each part of a long row, starts and ends; never inside inline code."""
    masked = INLINE_CODE.sub(lambda code: re.sub(r"[\s。！？]", "_", code[0]), block.text)
    parts = (
        split_by_word_pieces(masked, MAX_SENTENCE_PIECES) if block.kind == "row" else split_sentences(masked, language)
    )
    bounds, end = [], 0
    for part in parts:
        start = masked.index(part, end)
        end = start + len(part)
        bounds.append((start, end))
    return bounds


def _with_first_answer(text: str, bounds: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Extend each question over the opening of its answer, so that neither is ever sent alone."""
    joined = list(bounds[:1])
    for start, end in bounds[1:]:
        so_far, sentence = text[slice(*joined[-1])], text[start:end]
        is_short = estimate_word_pieces(so_far + sentence) <= _PAIR_PIECES and not _QUESTION.match(sentence)
        is_open = so_far.endswith(_QUESTION_MARKS) and estimate_word_pieces(so_far) <= MAX_SENTENCE_PIECES
        if is_open or (is_short and (len(joined) == 1 or _QUESTION.match(so_far))):
            joined[-1] = (joined[-1][0], end)
        else:
            joined.append((start, end))
    return joined


def _before_code(units: Sequence[DraftSpan]) -> tuple[DraftSpan, ...]:
    """A block of code needs the words just before it; one that follows another shares its lead-in."""
    return () if not units else units[-1].needs if units[-1].code else (*units[-1].needs, units[-1])


def _code_units(block: Block, needs: tuple[DraftSpan, ...]) -> list[DraftSpan]:
    parts = [block.text] if len(block.text) <= MAX_CODE_CHARS else list(_code_parts(block.text))
    units = []
    for index, part in enumerate(parts):
        code = "\n".join([*[_CUT_MARK] * (index > 0), part, *[_CUT_MARK] * (index < len(parts) - 1)])
        fence = backticks(code, 3)
        text = f"{fence}{block.info.replace('`', '')[:200]}\n{code}\n{fence}"
        units.append(DraftSpan(text=text, own_line=True, code=True, needs=needs))
    return units


def _code_parts(code: str) -> Iterator[str]:
    """Cut at a blank line, else at a line, else anywhere."""
    start = 0
    while len(code) - start > _CODE_PART_CHARS:
        limit = start + _CODE_PART_CHARS
        breaks = (code.rfind("\n\n", start + _CODE_PART_CHARS // 2, limit), code.rfind("\n", start, limit))
        end = next((at for at in breaks if at > start), limit)
        yield code[start:end]
        start = end + (code[end] == "\n")
    yield code[start:]
