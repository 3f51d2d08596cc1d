"""The supported languages, their stop words, and language detection."""

from collections import Counter
from functools import cache

import regex
import stop_words

ENGLISH = "en"
OTHER_LANGUAGE = "other"
LANGUAGE_NAMES = {
    "ar": "Arabic",
    "bg": "Bulgarian",
    "ca": "Catalan",
    "zh": "Chinese",
    "cs": "Czech",
    "da": "Danish",
    "nl": "Dutch",
    "en": "English",
    "fi": "Finnish",
    "fr": "French",
    "de": "German",
    "el": "Greek",
    "he": "Hebrew",
    "hi": "Hindi",
    "hu": "Hungarian",
    "id": "Indonesian",
    "it": "Italian",
    "ja": "Japanese",
    "ko": "Korean",
    "nb": "Norwegian",
    "fa": "Persian",
    "pl": "Polish",
    "pt": "Portuguese",
    "ro": "Romanian",
    "ru": "Russian",
    "sk": "Slovak",
    "es": "Spanish",
    "sv": "Swedish",
    "tr": "Turkish",
    "uk": "Ukrainian",
    "vi": "Vietnamese",
    OTHER_LANGUAGE: "Another language",
}
# English models improve results in the Germanic and Romance languages, and degrade them in the others.
ENGLISH_LIKE_LANGUAGES = frozenset({ENGLISH, "da", "de", "nb", "nl", "sv", "ca", "es", "fr", "it", "pt", "ro"})

# The library's English list has 1,300 words, among them "work", "home" and "year".
_ENGLISH_STOP_WORDS = """
a about also am an and any anyone anything are as at be because been being both but by can cannot could
did do does doing each else for from get gets getting got had has have having he her here hers him his
how i if in into is it its just like many may me might mine much must my myself no nor not now of oh ok okay
on one ones or our ours please really shall she should so some someone something such tell than thank
thanks that the their theirs them then there these they this those to too us very was we were what
whatever when where whether which while who whom whose why will with would yes you your yours
arent cant didnt doesnt dont hows im isnt ive thats theres whats wheres whos wont youre
"""
# "Yes" in each language, and "please" in the most common ones.
YES_WORDS = """
yes yep yeah ja jo sí si sì sim oui da ano áno tak igen kyllä joo evet ya iya vâng có да так ναι כן نعم بله हाँ हां
是 是的 对 好 好的 はい 네 예
""".split()  # noqa: SIM905
PLEASE_PHRASES = (
    "please",
    "bitte",
    "graag",
    "por favor",
    "per favore",
    "s'il vous plaît",
    "s'il te plaît",
    "пожалуйста",
)

_MAX_SAMPLE_CHARS = 20_000
_SAMPLE_SLICE_CHARS = 500
_WORD = regex.compile(r"[\p{L}\p{M}]+")
# By language code. One match carries about as much as one word of an alphabetic script.
_CJK_WORD_PATTERNS = {"ko": r"\p{Hangul}{1,3}", "ja": r"[\p{Hiragana}\p{Katakana}]{1,3}", "zh": r"\p{Han}{1,2}"}
# A text with a lower ratio of stop words is a list of names or codes, which indicates no language.
_MIN_STOP_WORD_RATIO = 0.08


@cache
def get_stop_words(language: str = ENGLISH) -> frozenset[str]:
    """Return the case-folded stop words of `language`, or an empty set if it is not supported."""
    if language == ENGLISH:
        return frozenset(_ENGLISH_STOP_WORDS.split())
    if language == OTHER_LANGUAGE or language not in LANGUAGE_NAMES:
        return frozenset()
    return frozenset(map(str.casefold, stop_words.get_stop_words(language)))


def detect_language(text: str, expected: str = ENGLISH) -> str:
    """Return the code of the language of `text`, from its script and its stop words.

    Args:
        expected: The code to return if the evidence is inconclusive.
    """
    sample = _sample_text(text)
    words = _WORD.findall(sample)
    cjk_counts = {code: len(regex.findall(pattern, sample)) for code, pattern in _CJK_WORD_PATTERNS.items()}
    if 2 * sum(cjk_counts.values()) > len(words):
        return _select_cjk_language(cjk_counts, expected)

    stop_word_counts = _count_stop_words(words)
    best_language = max(stop_word_counts, key=stop_word_counts.__getitem__)
    threshold = max(1.25 * stop_word_counts.get(expected, 0) + 1, _MIN_STOP_WORD_RATIO * len(words))
    if stop_word_counts[best_language] > threshold:
        return best_language
    is_latin = 2 * len(regex.findall(r"\p{Latin}", sample)) >= sum(map(len, words))
    if is_latin or expected != ENGLISH:
        return expected
    if stop_word_counts[best_language] > stop_word_counts[ENGLISH]:
        return best_language
    return OTHER_LANGUAGE


def _sample_text(text: str) -> str:
    """Return evenly spaced slices of `text`, of about `_MAX_SAMPLE_CHARS` at most."""
    stride = _SAMPLE_SLICE_CHARS * (len(text) // _MAX_SAMPLE_CHARS + 1)
    return "".join(text[start : start + _SAMPLE_SLICE_CHARS] for start in range(0, len(text), stride))


def _select_cjk_language(cjk_counts: dict[str, int], expected: str) -> str:
    # Japanese and Korean also use Chinese characters, so a small amount of their own script decides.
    language = max(("ja", "ko"), key=cjk_counts.__getitem__)
    if 10 * cjk_counts[language] > cjk_counts["zh"]:
        return language
    return expected if expected in cjk_counts else "zh"


def _count_stop_words(words: list[str]) -> dict[str, int]:
    """Return how many of `words` are stop words, by language code."""
    # Single letters and upper-case words are often initials, units or codes.
    counts = Counter(word.casefold() for word in words if len(word) > 1 and not word.isupper())
    return {code: sum(counts[word] for word in counts.keys() & get_stop_words(code)) for code in LANGUAGE_NAMES}
