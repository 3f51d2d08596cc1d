"""Formatting of quotes as an answer, either plain or under the persona's sections."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile

from ragcore.agent.prompts import PERSONA_SECTIONS
from ragcore.budget.candidates import Passage, Sentence
from ragcore.knowledge.readers.tables import row_cells
from ragcore.knowledge.search.lists import STEP

_SECTION_CUES = {
    "Rollback": re.compile(r"\b(roll(s|ed|ing)? ?back|revert|undo|go back|reinstate)", re.IGNORECASE),
    "Validation": re.compile(r"\b(verif|validat|to confirm|confirm that|check that|you should see)", re.IGNORECASE),
}

# A label is included in the answer if it is a question, names an option or setting, or distinguishes similar passages.
_INFORMATIVE_LABEL = re.compile(r"[?？]$|^-|[a-z]{2}[A-Z][a-z]|`|[a-z][._:][a-z]| > ")


@dataclass(frozen=True)
class _Quote:
    passage: Passage
    sentence: Sentence


def format_quotes(passages: Sequence[Passage]) -> str:
    """Quote each passage's sentences, followed by its citation."""
    return _format_with_citations(_list_quotes(passages))


def format_sections(quoted: Sequence[Passage], sent: Sequence[Passage], preface: str) -> str:
    """Group quotes under the persona's sections, adding the steps, validation and rollback of their procedure.

    Args:
        quoted: The passages that were selected as the answer, reduced to their quoted sentences.
        sent: All passages in the request.
        preface: Text to put at the start of the summary.
    """
    sections: dict[str, list[_Quote]] = {name: [] for name in PERSONA_SECTIONS}
    for quote in _list_quotes(_find_procedure(quoted, sent)):
        if name := _classify_quote(quote):
            sections[name].append(quote)
    assigned_texts = {quote.sentence.text for quotes in sections.values() for quote in quotes}
    for quote in _list_quotes(quoted):
        if quote.sentence.text not in assigned_texts:
            is_summary = quote.passage is quoted[0] and not _is_after_steps(quote, sent)
            sections["Summary" if is_summary else "Notes"].append(quote)
    bodies = {
        name: _format_with_citations(quotes) or "The documents sent are silent on this."
        for name, quotes in sections.items()
    }
    bodies["Summary"] = preface + (_format_with_citations(sections["Summary"]) or "See the sections below.")
    return "\n\n".join(f"{name}:\n{body}" for name, body in bodies.items())


def _find_procedure(quoted: Sequence[Passage], sent: Sequence[Passage]) -> list[Passage]:
    """Return the passages of a single quoted procedure, because another procedure's rollback would be unsafe."""
    sent_by_id = {passage.id: passage for passage in sent}
    for anchor in (sent_by_id[passage.id] for passage in quoted if passage.source == quoted[0].source):
        procedure = [passage for passage in sent if passage is anchor or _is_continuation(anchor, passage)]
        if any(map(_classify_quote, _list_quotes(procedure))):
            return sorted(procedure, key=lambda passage: passage.position)
    return []


def _classify_quote(quote: _Quote) -> str | None:
    """Return the name of the section that `quote` belongs in, or None if it is not part of a procedure."""
    if section := _match_section_cue(_get_heading(quote.passage)):
        return section
    if STEP.match(quote.sentence.text):
        return "Steps"
    return _match_section_cue(quote.sentence.text)


def _is_after_steps(quote: _Quote, sent: Sequence[Passage]) -> bool:
    texts = [other.sentence.text for other in _list_quotes(sent) if other.passage.id == quote.passage.id]
    return any(map(STEP.match, takewhile(lambda text: text != quote.sentence.text, texts)))


def _is_continuation(anchor: Passage, passage: Passage) -> bool:
    """Return whether `passage` is in the section of `anchor`, or in a validation or rollback section just after it."""
    if passage.source != anchor.source:
        return False
    is_just_after = 0 < passage.position - anchor.position <= len(_SECTION_CUES)
    if is_just_after and _match_section_cue(_get_heading(passage)):
        return True
    return bool(_get_heading(anchor)) and passage.headings == anchor.headings


def _get_heading(passage: Passage) -> str:
    return passage.headings[-1] if len(passage.headings) > 1 else ""


def _match_section_cue(text: str) -> str | None:
    return next((name for name, cue in _SECTION_CUES.items() if cue.search(text)), None)


def _list_quotes(passages: Sequence[Passage]) -> list[_Quote]:
    return [_Quote(passage, sentence) for passage in passages for sentence in passage.sentences]


def _format_with_citations(quotes: Sequence[_Quote]) -> str:
    blocks = []
    for passage, group in groupby(quotes, key=lambda quote: quote.passage):
        sentences = [quote.sentence for quote in group]
        text = _join_sentences(sentences)
        label = passage.label
        if _INFORMATIVE_LABEL.search(label) and label not in text:
            if not label.endswith(("?", "？")):
                label += ":"
            text = label + ("\n" if sentences[0].own_line else " ") + text
        # In Markdown, nothing may follow a closing fence or a table row on its line.
        if text.endswith("```"):
            separator = "\n"
        elif _parse_cells(sentences[-1]):
            separator = "\n\n"
        else:
            separator = " "
        blocks.append(f"{text}{separator}[{passage.number}]")
    return "\n\n".join(blocks)


def _join_sentences(sentences: Sequence[Sentence]) -> str:
    """Join `sentences`, formatting consecutive table rows as a Markdown table."""
    blocks = []
    for is_table, group in groupby(sentences, key=lambda sentence: bool(_parse_cells(sentence))):
        if is_table:
            blocks.append(_format_table([_parse_cells(sentence) for sentence in group]))
        else:
            blocks.append("".join(separator + sentence.text for separator, sentence in add_separators(group)))
    return "\n\n".join(blocks)


def _parse_cells(sentence: Sentence) -> dict[str, str]:
    return row_cells(sentence.text) if sentence.own_line and not sentence.code else {}


def _format_table(rows: Sequence[dict[str, str]]) -> str:
    header = list(dict.fromkeys(label for row in rows for label in row))
    lines = [header, ["---"] * len(header), *([row.get(label, "") for label in header] for row in rows)]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def add_separators(sentences: Iterable[Sentence]) -> Iterator[tuple[str, Sentence]]:
    """Pair each sentence with the separator before it: a line break around list items and code, else a space."""
    is_in_list = False
    follows_code = False
    for index, sentence in enumerate(sentences):
        starts_line = sentence.own_line or follows_code or (is_in_list and not sentence.needs)
        follows_code = sentence.code
        if starts_line:
            is_in_list = sentence.own_line
        if index == 0:
            yield "", sentence
        else:
            yield "\n" if starts_line else " ", sentence
