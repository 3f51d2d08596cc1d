"""Splitting text into sentences of a bounded size."""

import math
import re
from collections.abc import Iterator
from functools import cache

import regex

from ragcore.text.languages import ENGLISH
from ragcore.text.words import UNSPACED_SCRIPTS

# In word pieces. A longer sentence is split, so that it always fits in a chunk with its lead-in and headings.
MAX_SENTENCE_PIECES = 120

# Inline code is matched only to be skipped. A run of punctuation is tried once, from its start.
_TERMINATOR = re.compile(
    r"(?P<code>`[^`\n]{1,200}`)|(?<![.!?…])[.!?…]++[\"'”“’»«)\]]*+(?:\[[^\]]{1,20}\]){0,8}\s+|[。！？।؟]+[”」』）]*\s*"
)
_INITIALS = r"(?:[^\W\d_]\.)+[^\W\d_]|[A-ZА-Я]"
_ABBREVIATIONS = {
    ENGLISH: "v|mrs?|ms|sr|jr|mt|ft|rev|gen|gov|sen|rep|capt|col|lt|sgt|dept|figs?|pp|ext|ave|blvd",
    "de": "bzw|vgl|ggf|inkl|zzgl|gem|sog|evtl|bspw|mio|mrd|nr|abs|hr|fr|str|chr",
    "es": "sra?|srta|dra|uds?|pág|núm|aprox|ej",
    "fr": "mm|mme|mlle|env|av|apr|ex",
    "it": "sig|dott|avv|ing|pag|es",
    "nl": "dhr|mevr|mr|bijv|incl|nr",
    "pl": "np|tzw|tj|ul|ok|godz|nr|ust",
    "pt": "sra?|dra|pág|av|ex",
    "ru": "г|ул|им|см|ст|стр|тыс|напр",
}
# These languages write an ordinal as a number and a period, as in "3. Oktober".
_DOTTED_ORDINAL_LANGUAGES = frozenset({"cs", "da", "de", "fi", "hu", "nb", "pl", "sk", "tr"})
_NUMBER_ABBREVIATION = re.compile(r"(?i)\b(?:nos?|art|sec|ch|p|c|jan|feb|mar|apr|ju[nl]|aug|sept?|oct|nov|dec)$")
_LIST_NUMBER = re.compile(r"(?:- )?(?:\d{1,3}(?:\.\d+)*|[a-z]|[ivx]+)")
_INFORMAL_BOUNDARY = re.compile(r"(?<=[!?])\s|(?<=\w\w\.)\s(?=[a-z])")
_TOKEN = regex.compile(rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED_SCRIPTS}]]+|\S", regex.VERSION1)
_ORDINARY_WORD = re.compile(r"(?![a-zA-Z]*[b-df-hj-np-tv-xz]{5})[A-Za-z][a-z]{0,17}")


def estimate_word_pieces(text: str) -> int:
    """Return a high estimate of the number of word pieces in `text`, without loading a tokenizer."""
    tokens = _TOKEN.findall(text)
    # A text of mostly long words is jargon, which the tokenizer splits into short pieces.
    is_jargon = sum(len(token) > 10 for token in tokens) >= max(3, len(tokens) / 2)
    letters_per_piece = 3 if is_jargon else 8
    piece_count = 0
    for token in tokens:
        if _ORDINARY_WORD.fullmatch(token):
            piece_count += 1 + len(token) // letters_per_piece
        else:
            pieces_per_char = 0.8 if token.isascii() else 0.35
            piece_count += math.ceil(len(token) * pieces_per_char)
    return piece_count


def split_sentences(text: str, language: str = ENGLISH) -> list[str]:
    """Split `text` at terminators, except in inline code or after abbreviations, initials, ordinals or list numbers."""
    sentences = []
    start = 0
    for terminator in _TERMINATOR.finditer(text):
        if not terminator["code"] and _is_sentence_end(text, start, terminator, language):
            sentences.append(text[start : terminator.end()])
            start = terminator.end()
    sentences.append(text[start:])
    return [part for sentence in sentences for part in split_by_word_pieces(sentence.strip(), MAX_SENTENCE_PIECES)]


def split_message(text: str, language: str = ENGLISH) -> list[str]:
    """Split a chat message, in which a line break ends a sentence and a sentence may start in lower case."""
    lines = (line for part in _INFORMAL_BOUNDARY.split(text.replace("’", "'")) for line in part.splitlines())
    return [sentence for line in lines for sentence in split_sentences(line, language)]


def split_by_word_pieces(text: str, limit: int) -> Iterator[str]:
    """Split `text` into parts of at most `limit` word pieces: at a clause, else at a space, else anywhere."""
    start = 0
    while start < len(text):
        part = text[start : start + limit * 8]
        while (piece_count := estimate_word_pieces(part)) > limit:
            part = part[: len(part) * limit // piece_count]
        if start + len(part) < len(text):
            separator_indexes = (part.rfind(separator, len(part) // 2) for separator in ("; ", ", ", "，", " "))
            end = next((index + 1 for index in separator_indexes if index > 0), len(part))
            part = part[:end]
        start += len(part)
        if part.strip():
            yield part.strip()


def _is_sentence_end(text: str, sentence_start: int, terminator: re.Match[str], language: str) -> bool:
    next_char = text[terminator.end() : terminator.end() + 1]
    if next_char.islower() and terminator.group()[0] in ".!?…":
        return False
    if terminator.group().strip() != ".":
        return True
    preceding_text = text[max(sentence_start, terminator.start() - 20) : terminator.start()]
    return not (
        _compile_abbreviation_pattern(language).search(preceding_text)
        or _LIST_NUMBER.fullmatch(preceding_text)
        or (next_char.isdigit() and _NUMBER_ABBREVIATION.search(preceding_text))
    )


@cache
def _compile_abbreviation_pattern(language: str) -> re.Pattern[str]:
    """Return a pattern for the text before a period that does not end a sentence."""
    alternatives = ["dr|prof|st|vs|cf|ca|al|approx|vol|tel", _ABBREVIATIONS.get(language, "mrs?")]
    if language != ENGLISH:
        alternatives.append(r"[^\W\d_]|\d\d?" if language in _DOTTED_ORDINAL_LANGUAGES else "[bcdfgjlmnpqrstz]")
    return re.compile(rf"(?:^|[\s(\[“\"/-])(?:{_INITIALS}|(?i:{'|'.join(alternatives)}))$")
