"""Real questions on their way to being cases: gathering them, and finding the sentences that could answer."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from ragcore.agent.assistant import Assistant
from ragcore.agent.inputs import to_messages, to_turns
from ragcore.errors import InvalidInputError
from ragcore.evals.cases import Case, checked
from ragcore.evals.suites import add_cases, collection_cases
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.search import search
from ragcore.settings import Settings
from ragcore.store.secrets import hide_secrets

# As many as someone will label at a sitting. Taking again brings the next ones.
TAKEN_AT_ONCE = 30
_PASSAGES_OFFERED = 5
# A longer message is a pasted file, or has an app's own passages around the question.
_LOGGED_QUESTION_CHARS = 1_000
_LIST_MARKER = re.compile(r"^(?:[-*•]|\d{1,3}[.)])\s+")


@dataclass(frozen=True, kw_only=True)
class Quote:
    """A sentence of a document, which can be ticked as evidence."""

    source: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Offer:
    """A passage that may answer a question, sentence by sentence."""

    heading: str
    quotes: tuple[Quote, ...]


def pasted(text: str) -> list[Case]:
    """Read a question from each line, without any bullet or number before it."""
    lines = (_LIST_MARKER.sub("", line.strip()) for line in text.splitlines())
    if not (cases := [Case(question=line, came_from="pasted") for line in lines if line]):
        raise InvalidInputError("There is no question to add. Paste some, one on each line.")
    return cases


def from_chats(assistant: Assistant, user: str) -> Iterator[Case]:
    """Yield the questions that a user has put to the current collection, the newest conversation first."""
    collection, store = assistant.library.collection().name, assistant.conversations(user)
    for conversation in store.newest():
        # Unlike the turns' records, the dialogue lacks what the user has had forgotten.
        said = to_messages(store.dialogue(conversation.id))
        for turn in assistant.turns(conversation.id, user=user):
            at = 2 * turn.position
            is_as_asked = at < len(said) and said[at]["content"] == turn.question
            if is_as_asked and turn.collection == collection and turn.intent != "clarification":
                yield Case(question=turn.question, history=said[:at], came_from="chat", chat_turn=turn.id)


def from_log(asked: Mapping[str, Sequence[dict[str, str]]]) -> Iterator[Case]:
    """Yield a traffic log's questions, given each with the messages before it."""
    for question, history in asked.items():
        if len(question) <= _LOGGED_QUESTION_CHARS:
            before = tuple(message | {"content": hide_secrets(message["content"])} for message in history)
            yield Case(question=hide_secrets(question), history=before, came_from="traffic")


def add_questions(settings: Settings, questions: Iterable[Case], limit: int | None = None) -> int:
    """Add questions that the collection's cases do not ask yet, and count them."""
    known = {case.question.casefold() for case in collection_cases(settings)}

    def fresh() -> Iterator[Case]:
        for question in questions:
            [case] = checked([question])
            if case.question.casefold() not in known:
                known.add(case.question.casefold())
                yield replace(case, id="")

    return len(add_cases(settings, list(islice(fresh(), limit))).added)


def offers(collection: Collection, case: Case, words: str = "", *, rerank: bool = True) -> list[Offer]:
    """Search for a case's question, or for other words. Passages are whole, so no score hides their answer."""
    history = () if words.strip() else to_turns(case.history)
    found = search(collection, words.strip() or case.question, history=history, rerank=rerank)
    return [
        Offer(
            heading=" › ".join(chunk.headings),
            quotes=tuple(
                dict.fromkeys(Quote(source=chunk.source, text=chunk.text[s.start : s.end]) for s in chunk.spans)
            ),
        )
        for chunk in collection.chunks([int(passage.id) for passage in found.passages[:_PASSAGES_OFFERED]])
    ]


def labelled(case: Case, quotes: Sequence[Quote]) -> Case:
    """Label a case with the sentences that answer it or, with none, as one that the documents do not answer."""
    return replace(
        case,
        answerable=bool(quotes),
        evidence=tuple(dict.fromkeys(quote.text for quote in quotes)),
        sources=tuple(dict.fromkeys(quote.source for quote in quotes)),
    )
