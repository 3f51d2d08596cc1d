"""What a logged reply took from its request, and whether a trimmed request still has it.

A reply takes a name, such as an id or a path, or a run of words. What it paraphrased or inferred is not seen here.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import regex

from ragcore.budget.pipeline import FittedContext
from ragcore.messages import Message
from ragcore.text.caching import cache_by_hash
from ragcore.text.identifiers import extract_identifiers
from ragcore.text.words import UNSPACED_SCRIPTS
from ragcore.traffic.counting import Counted, History

QUOTE_WORDS = 6
# This keeps snake_case whole, or a few of a tool's field names would pass for a quotation.
WORD = regex.compile(rf"[{UNSPACED_SCRIPTS}]|[^\W{UNSPACED_SCRIPTS}]+")
# Inside a JSON string, a line break is spelt with a letter that would join the next word.
_ESCAPE = re.compile(r"\\[nrt]")
_NAME_PARTS = re.compile(r"[/.:]+")

# A name, or some words in lower case.
_Key = str | tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Missing:
    """Something that a reply used and the trimmed request lacks."""

    text: str
    is_quote: bool
    # The newest message that had it: a person's or a tool's if there is one, since the model only repeated those.
    position: int

    def find(self, text: str) -> tuple[int, int] | None:
        """Return where it first stands in a text, as that spells it."""
        pattern = r"(?:\\[nrt]|\W)*+".join(map(re.escape, self.text.split()))
        return found.span() if (found := re.search(pattern, text, re.IGNORECASE)) else None


class Uses:
    """What each reply in a history took from the messages before it."""

    def __init__(self, history: History) -> None:
        self._messages, prompt = history.messages, history.conversation.request
        said = {one: _keys(text_of(one.request.reply)) for one in history.requests}
        wanted = {key for keys in said.values() for key in keys}
        # What the instructions and the tools' schemas hold is never trimmed.
        standing = [
            message for message in (prompt.instructions, *self._messages) if message and message.role == "system"
        ]
        wanted -= _found_in("\n".join([text_of(standing), *(schema.readable for schema in prompt.schemas)]), wanted)

        self._places: dict[_Key, list[int]] = defaultdict(list)
        source: dict[_Key, int] = {}
        for at, message in enumerate(self._messages):
            for key in _found_in(text_of([message]), wanted):
                self._places[key].append(at)
                # A model that repeats its own turns of phrase is not quoting.
                if message.role != "assistant" or isinstance(key, str):
                    source.setdefault(key, at)
        self._holders = {key: set(places) for key, places in self._places.items()}
        self._used = {
            one: [(at, key) for at, key in enumerate(keys) if source.get(key, one.request.end) < one.request.end]
            for one, keys in said.items()
        }
        # Only a reply that used something from before the newest exchange can show what a trim loses.
        self.reaching_back = {one for one in history.requests if self._reaches_back(one)}

    def missing(self, one: Counted, fit: FittedContext) -> list[Missing]:
        """Return the names, and then the quotations, that the reply used and the fitted request lacks."""
        if not self._used[one]:
            return []
        intact = {sent.index for sent in fit.output if not sent.is_truncated}
        doubtful = [(at, key) for at, key in self._used[one] if intact.isdisjoint(self._holders[key])]
        if not doubtful:
            return []
        changed = "\n".join(
            _spaced(text_of([sent.message])) for sent in fit.output if sent.is_truncated or sent.added_tokens
        )
        everything = [text for sent in fit.output for text in sent.message.texts()]
        end = one.request.end
        lost = [
            Missing(key, False, self._source(key, end))
            for _, key in doubtful
            if isinstance(key, str) and not any(key in text for text in everything)
        ]
        quotes = [(at, key) for at, key in doubtful if isinstance(key, tuple) and f" {' '.join(key)} " not in changed]
        lost += [Missing(" ".join(words), True, self._source(key, end)) for key, words in _joined(quotes)]
        return list(dict.fromkeys(lost))

    def _source(self, key: _Key, end: int) -> int:
        places = self._places[key]
        earlier = reversed(places[: bisect_left(places, end)])
        return next((at for at in earlier if self._messages[at].role != "assistant"), self._newest(key, end))

    def _newest(self, key: _Key, end: int) -> int:
        places = self._places[key]
        return places[bisect_left(places, end) - 1]

    def _reaches_back(self, one: Counted) -> bool:
        end = start = one.request.end
        while start and self._messages[start - 1].role != "assistant":
            start -= 1
        return any(self._newest(key, end) < start - 1 for _, key in self._used[one])


def text_of(messages: Iterable[Message]) -> str:
    """Return the words of some messages, with their calls' arguments and their results."""
    return _ESCAPE.sub("\n", "\n".join(text for message in messages for text in message.texts())).replace('\\"', '"')


def _keys(text: str) -> list[_Key]:
    return [*extract_identifiers(text), *_runs(_spaced(text).split())]


def _found_in(text: str, wanted: set[_Key]) -> set[_Key]:
    whole = extract_identifiers(text)
    parts = (part for name in whole for part in (*_NAME_PARTS.split(name), name.rpartition("/")[2]))
    return wanted.intersection([*whole, *parts]) | wanted.intersection(_runs(_spaced(text).split()))


def _runs(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(words[at:] for at in range(QUOTE_WORDS)), strict=False)


def _joined(quotes: Sequence[tuple[int, tuple[str, ...]]]) -> list[tuple[_Key, list[str]]]:
    """Join runs of words that overlap, each under its first."""
    joined: list[tuple[_Key, list[str]]] = []
    last = -QUOTE_WORDS
    for at, words in quotes:
        if at == last + 1:
            joined[-1][1].append(words[-1])
        else:
            joined.append((words, list(words)))
        last = at
    return joined


@cache_by_hash(256)
def _spaced(text: str) -> str:
    """Return the words alone, each between spaces, so that a search ignores case and punctuation."""
    return f" {' '.join(WORD.findall(text)).casefold()} "
