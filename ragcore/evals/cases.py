"""A question with what is expected of its answer, and the checking of cases that people write."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from typing import Any, Literal, get_args

from pydantic import TypeAdapter, ValidationError

from ragcore.agent import inputs
from ragcore.agent.turn import Intent
from ragcore.errors import InvalidInputError

Provenance = Literal["pasted", "chat", "traffic"]
# What separates the items of a list written in one cell. Answers and quotes have commas of their own.
LIST_SEPARATORS = {"sources": r"[\n|;]", "evidence": r"[\n|]", "answers": r"[\n|]", "tags": r"[\n|;,]"}
_STRING = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
# A list as Python or NumPy prints it, which is how pandas exports one.
_PRINTED_LIST = re.compile(rf"\[(?:\s*+(?:{_STRING.pattern})\s*+,?)*+\s*\]", re.DOTALL)
_EXPECTED = {
    "intent": f"one of {', '.join(get_args(Intent))}",
    "answerable": "true or false",
    "generated": "true or false",
    "came_from": f"one of {', '.join(get_args(Provenance))}",
    "history": 'a JSON list of messages such as {"role": "user", "content": "Hello"}',
    **dict.fromkeys(LIST_SEPARATORS, "text or a list of texts"),
}


@dataclass(frozen=True, kw_only=True)
class Case:
    """One eval question. Only `question` and `history` ever reach the assistant."""

    id: str = ""
    question: str
    kind: str = ""
    history: tuple[dict[str, str], ...] = ()
    intent: Intent | None = None
    answerable: bool | None = None
    sources: tuple[str, ...] = ()
    # Verbatim quotes from the documents.
    evidence: tuple[str, ...] = ()
    # Accepted short answers; a case of kind "multi" needs all of them.
    answers: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    # Drafted from the documents' own words, and so likely to flatter.
    generated: bool = False
    # Where a real question was taken from, unless it was written as a case.
    came_from: Provenance | None = None
    # The id of the chat turn that it was saved from. Deleting that turn's conversation or user deletes the case.
    chat_turn: str = ""

    @property
    def is_labelled(self) -> bool:
        """Whether anything is expected of its answer."""
        return self.expects_answer or self.answerable is False or bool(self.intent or self.tags)

    @property
    def is_rule_draft(self) -> bool:
        """Whether an earlier version made it from a sentence's rarest words, which any search finds at once."""
        return self.generated and ": what is said about " in self.question

    @property
    def expects_answer(self) -> bool:
        """Whether declining would be a failure."""
        return bool(self.sources or self.evidence or self.answers) if self.answerable is None else self.answerable

    @property
    def measurable(self) -> bool:
        """Whether it names anything that a budget could take away."""
        return self.expects_answer and bool(self.evidence or self.sources or self.answers)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are set, as a line of cases.jsonl holds them."""
        fields = {name: value for name, value in asdict(self).items() if value}
        return fields if self.answerable is None else fields | {"answerable": self.answerable}

    def to_cells(self) -> dict[str, Any]:
        """Return every field as one spreadsheet cell, which `parse_cases` reads back."""
        history = json.dumps(self.history, ensure_ascii=False) if self.history else ""
        return (
            asdict(self) | {name: _joined(name, getattr(self, name)) for name in LIST_SEPARATORS} | {"history": history}
        )


_ADAPTER = TypeAdapter(Case)


def parse_cases(rows: Iterable[tuple[str, Mapping[str, Any]]]) -> tuple[Case, ...]:
    """Check rows, each given with its place (such as "Row 3 of cases.csv"), and give every case an id."""
    cases: list[Case] = []
    taken: set[str] = set()
    for place, row in rows:
        try:
            case = _parse(row)
        except InvalidInputError as error:
            raise InvalidInputError(f"{place}: {error}") from None
        if case.id and case.id in taken:
            raise InvalidInputError(f'{place}: The id "{case.id}" is used twice. Give each case its own, or none.')
        taken.add(case.id)
        cases.append(case)
    free = (name for number in count(1) if (name := f"case-{number:03}") not in taken)
    return tuple(case if case.id else replace(case, id=next(free)) for case in cases)


def checked(cases: Iterable[Case]) -> tuple[Case, ...]:
    """Check cases that were made in code, and give every one an id."""
    return parse_cases((f"Case {number}", case.to_dict()) for number, case in enumerate(cases, 1))


def split_cell(name: str, cell: str, *, whole: bool = False) -> Any:
    """Read a field's list from one cell; with `whole`, a cell that is not written as a list is one item."""
    with suppress(ValueError, RecursionError):
        if isinstance(items := json.loads(cell), list):
            return _plain(items)
    if _PRINTED_LIST.fullmatch(cell):
        with suppress(ValueError, SyntaxError):
            return _plain([ast.literal_eval(item) for item in _STRING.findall(cell)])
    if name not in LIST_SEPARATORS:
        return cell
    return _plain([cell] if whole else re.split(LIST_SEPARATORS[name], cell))


def _parse(row: Mapping[str, Any]) -> Case:
    named = {name: _plain(value) for name, value in row.items()}
    fields = {name: _value(name, value) for name, value in named.items() if value not in (None, "")}
    if "question" not in fields:
        raise InvalidInputError("It has no question. Add one, or remove it.")
    try:
        case = _ADAPTER.validate_python(fields)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        raise InvalidInputError(f"{name} must be {_EXPECTED.get(name, 'text')}, not {named[name]!r:.80}.") from None
    inputs.validate_question(case.question)
    inputs.to_turns(case.history)
    return case


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        # Documents are stored with composed accents, so labels must be too.
        return unicodedata.normalize("NFC", value.strip().encode(errors="replace").decode())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return str(value) if isinstance(value, int | float) else value


def _value(name: str, value: Any) -> Any:
    if isinstance(value, str):
        if name in ("intent", "kind"):
            return re.sub(r"[\s_-]+", "_", value.lower())
        if name == "history" or name in LIST_SEPARATORS:
            value = split_cell(name, value)
    if name == "history" and isinstance(value, list) and all(isinstance(message, dict) for message in value):
        return [{key: message.get(key) for key in ("role", "content")} for message in value]
    return [item for item in value if item != ""] if isinstance(value, list) else value


def _joined(name: str, items: tuple[str, ...]) -> str:
    cell = " | ".join(items)
    return cell if not items or split_cell(name, cell) == list(items) else json.dumps(items, ensure_ascii=False)
