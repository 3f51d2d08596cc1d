"""A question's words in one collection: how telling each is, and which are misspelt."""

import math
import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from string import ascii_lowercase

from ragcore.knowledge.search.searcher import Corpus, Searcher
from ragcore.text.languages import ENGLISH, get_stop_words
from ragcore.text.words import extract_terms, split_words, stem_word

MAX_TERMS = 32
_MAX_CORRECTIONS = 4
# Changing a letter of a shorter word too often makes another word.
_SHORTEST_MISSPELT = 5
_SHORTEST_PART = 5
# Part of a flag, path, address or code is meant to the letter.
_PLAIN_WORD = re.compile(r"(?<![^\s(\"“])[^\W\d_]{3,24}(?=[.,;:!?)\"”]{0,3}(?:\s|$))")


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """The terms of a text, each with its rarity, from 0 (in every chunk) to 1 (in none)."""

    rarity: Mapping[str, float]
    language: str

    @classmethod
    def of(cls, corpus: Corpus, text: str, language: str) -> Vocabulary:
        """Look up the text's terms."""
        counts = corpus.frequencies(extract_terms(text, language)[:MAX_TERMS], language)
        base = 2 * corpus.size + 2
        return cls(rarity={word: 1 - math.log(2 * n + 1, base) for word, n in counts.items()}, language=language)

    @property
    def unknown(self) -> set[str]:
        """The terms that appear nowhere in the collection."""
        return {word for word, rarity in self.rarity.items() if rarity == 1}

    def rarest(self, count: int) -> list[str]:
        """Return the rarest terms that the collection has, leaving out any far commoner than the first."""
        known = sorted((w for w in self.rarity if self.rarity[w] < 1), key=lambda w: -self.rarity[w])
        return [word for word in known[:count] if self.rarity[word] >= 0.7 * self.rarity[known[0]]]

    def share(self, stems: Set[str]) -> float:
        """Return the share of the terms found among the stems, counting rare ones for more."""
        found = sum(rarity for word, rarity in self.rarity.items() if self._is_among(word, stems))
        return found / (sum(self.rarity.values()) or 1)

    def _is_among(self, word: str, stems: Set[str]) -> bool:
        root = stem_word(word, self.language)
        if root in stems or self.language == ENGLISH or len(root) < _SHORTEST_PART:
            return root in stems
        # Many languages write a compound as one word.
        return any(root in other or (len(other) >= _SHORTEST_PART and other in root) for other in stems)


def corrections(searcher: Searcher, text: str) -> dict[str, str]:
    """Map each word that the collection lacks to one that it has, one slip of the fingers away."""
    corpus, language, reader = searcher.corpus, searcher.language, searcher.reader
    if not searcher.shares_words:
        return {}
    typed = {word.lower(): word for word in _PLAIN_WORD.findall(text)}
    # In English a capital marks a name, except at the start.
    plain = [w for w, word in typed.items() if word == w or language != ENGLISH or text.startswith(w.capitalize())]
    plain = [word for word in plain if word not in get_stop_words(language) and split_words(word) == [word]]
    counts = corpus.frequencies(plain[:MAX_TERMS], language)
    # The reader's vocabulary serves as a dictionary, so that "dental" stays a subject that is not covered.
    suspects = [w for w in counts if not counts[w] and not (reader and reader.count(w) == 1)][:_MAX_CORRECTIONS]
    return {typed[word]: meant for word in suspects if (meant := _meant(corpus, word, language))}


def corrected(text: str, spellings: Mapping[str, str]) -> str:
    """Return the text with the spellings applied."""
    return _PLAIN_WORD.sub(lambda word: spellings.get(word[0], word[0]), text)


def _meant(corpus: Corpus, word: str, language: str) -> str | None:
    near = [word[:at] + word[at + 1] + word[at] + word[at + 2 :] for at in reversed(range(len(word) - 1))]
    if common := next((other for other in near if other in get_stop_words(language)), None):
        return common
    if len(word) >= _SHORTEST_MISSPELT:
        letters = ["", *dict.fromkeys(ascii_lowercase + word)]
        edits = ((at, letter, skip) for at in range(1, len(word) + 1) for letter in letters for skip in (0, 1))
        near += [word[:at] + letter + word[at + skip :] for at, letter, skip in edits]
    # The index matches stems, so a spelling counts only if a chunk has it to the letter.
    chunks = corpus.chunks([chunk for chunk, _ in corpus.matching(near, 10, language)])
    seen = [other for chunk in chunks for other in split_words(chunk.search_text) if other in near]
    return max(seen, key=seen.count, default=None)
