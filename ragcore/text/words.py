"""Word splitting, stop word removal, stemming and synonyms."""

import re
import unicodedata
from collections.abc import Set
from functools import lru_cache

import regex

from ragcore.text.languages import ENGLISH, LANGUAGE_NAMES, get_stop_words

# Scripts with no spaces between words, or none before suffixes. It is the body of a character class.
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"

_SPACED_WORD = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED_SCRIPTS}]]+"
_UNSPACED_RUN_OR_WORD = regex.compile(rf"([{UNSPACED_SCRIPTS}]+)|({_SPACED_WORD})", regex.VERSION1)
_UNSPACED_CHAR_OR_WORD = regex.compile(rf"[{UNSPACED_SCRIPTS}]|{_SPACED_WORD}", regex.VERSION1)
_CONTRACTION = re.compile(r"(?i)\b\w+n['’]t\b|['’](?:s|m|d|ll|re|ve)\b")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_ACCENT = re.compile("[\u0300-\u036f]")
_MAX_STEMMED_WORD_CHARS = 64

# One group a line: terms that users type, and their equivalents in workplace documents.
_SYNONYMS = """
pto vacation holiday
wfh remote telework
salary wage compensation
quit resign
fired dismissed terminated
boss manager supervisor
coworker colleague teammate
kid child children dependent
wife husband spouse
ill sick
maternity paternity parental
reimburse refund
supplier vendor
laptop computer
2fa mfa
cost price fee
buy purchase
"""

_SHORTHAND = {
    "im": "I'm",
    "i": "I",
    "ive": "I've",
    "dont": "don't",
    "whats": "what's",
    "whos": "who's",
    "thats": "that's",
    "u": "you",
    "ur": "your",
    "pls": "please",
    "plz": "please",
    "thx": "thanks",
    "ty": "thanks",
    "tl;dr": "tldr",
}
_SHORTHAND_WORD = re.compile(rf"(?<!\S)(?:{'|'.join(_SHORTHAND)})(?=[\s,!?']|$)")


def expand_shorthand(message: str) -> str:
    """Expand chat shorthand, such as "im" and "pls"."""
    text = message.replace("’", "'")
    uncapitalized = text[:1].lower() + text[1:]
    if _SHORTHAND_WORD.match(uncapitalized):
        text = uncapitalized
    return _SHORTHAND_WORD.sub(lambda match: _SHORTHAND[match[0]], text)


def split_words(text: str) -> list[str]:
    """Return the case-folded words of `text`, without the suffixes of contractions.

    A camel-case word is followed by its parts. Text in an unspaced script yields its character bigrams.
    """
    normalized = _CONTRACTION.sub(" ", unicodedata.normalize("NFKC", text))
    words = []
    for unspaced_run, word in _UNSPACED_RUN_OR_WORD.findall(normalized):
        if unspaced_run:
            words += [unspaced_run[start : start + 2] for start in range(max(1, len(unspaced_run) - 1))]
            continue
        words.append(word.casefold())
        parts = [] if word.islower() else _CAMEL_CASE_BOUNDARY.split(word)
        if len(parts) > 1:
            words += map(str.casefold, parts)
    return words


def split_written_words(text: str) -> list[str]:
    """Return the words of `text` without normalization. Text in an unspaced script yields each character."""
    return list(_UNSPACED_CHAR_OR_WORD.findall(text))


def strip_accents(text: str) -> str:
    """Remove combining accents, which users often omit."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", text)))


def normalize_for_index(text: str) -> str:
    """Return `text` in the form that the keyword index stores, which is independent of its language."""
    return strip_accents(" ".join(split_words(text)))


def extract_terms(text: str, language: str = ENGLISH) -> list[str]:
    """Return the unique words of `text` that are not stop words, in order."""
    stop_words = get_stop_words(language)
    return [word for word in dict.fromkeys(split_words(text)) if word not in stop_words]


@lru_cache(maxsize=65536)
def stem_word(word: str, language: str = ENGLISH) -> str:
    """Return the stem of `word` without accents, by the Snowball algorithm for `language` if there is one."""
    import snowballstemmer  # loads every language, which would delay the first page

    # The keyword index uses the Porter algorithm for English.
    algorithm = "porter" if language == ENGLISH else LANGUAGE_NAMES.get(language, "").lower()
    if algorithm not in snowballstemmer.algorithms() or len(word) > _MAX_STEMMED_WORD_CHARS:
        return strip_accents(word)
    if language == ENGLISH:
        word = strip_accents(word)
    # A stemmer is stateful, so threads cannot share one.
    return strip_accents(snowballstemmer.stemmer(algorithm).stemWord(word))


@lru_cache(maxsize=4096)
def extract_stems(text: str, language: str = ENGLISH) -> frozenset[str]:
    """Return the stems of the terms of `text`."""
    return frozenset(stem_word(word, language) for word in extract_terms(text, language))


def compute_coverage(text: str, reference_stems: Set[str], language: str = ENGLISH) -> float:
    """Return the fraction of the stems of `text` that are in `reference_stems`, or 1.0 if it has none."""
    stems = extract_stems(text, language)
    return len(stems & reference_stems) / len(stems) if stems else 1.0


def expand_terms(text: str) -> list[str]:
    """Return the unique synonyms of the terms of `text`."""
    return list(dict.fromkeys(synonym for term in extract_terms(text) for synonym in get_synonyms(term)))


def get_synonyms(word: str) -> list[str]:
    """Return the synonyms of `word` that have a different stem."""
    stem = stem_word(word)
    return [synonym for synonym in _build_synonym_index().get(stem, ()) if stem_word(synonym) != stem]


@lru_cache(maxsize=1)
def _build_synonym_index() -> dict[str, list[str]]:
    return {stem_word(word): line.split() for line in _SYNONYMS.splitlines() for word in line.split()}
