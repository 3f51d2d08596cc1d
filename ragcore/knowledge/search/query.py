"""Reading a message: what it asks, and what is only background."""

import re
from dataclasses import dataclass
from functools import cached_property

from ragcore.text.languages import ENGLISH, get_stop_words
from ragcore.text.sentences import split_by_word_pieces, split_sentences
from ragcore.text.words import extract_terms, split_words

MAX_ASKS = 3
_MAX_ASK_PIECES = 96

_WH = "who|whom|whose|what|when|where|which|why|how"
_AUXILIARY = "am|is|are|was|were|do|does|did|can|could|will|would|should|may|must|has|have"
_SUBJECT = "i|we|you|he|she|it|they|my|our|the|this|that|there"
_OPENS_QUESTION = re.compile(rf"(?i)(?:(?:and|also),? )*(?:{_WH}|{_AUXILIARY}|tell|explain|list|show|describe)\b")
_YES_OR_NO = re.compile(rf"(?i)(?:{_AUXILIARY})\b")
_STEPS = re.compile(r"(?i)\bhow (?:do|can|should|to)\b|\bwhat (?:do|should) (?:i|we) do\b|\bsteps\b")
_BRIEF_TERMS = 4
# A capital in the middle of a sentence shows where a question follows a statement with no full stop.
_RUN_ON = re.compile(rf"(?<=[a-z\d,]) (?=(?:{_AUXILIARY.title()}) (?:I|{_SUBJECT})\b)")
_SECOND_QUESTION = re.compile(
    r"(?i)(?:,? and(?: also| then)?|[,;] (?:also|plus)),? "
    rf"(?=(?:(?:by|in|to|for|at|from) )?(?:{_WH}|whether)\b|(?:{_AUXILIARY}) (?:{_SUBJECT}|an?)\b)"
    # The second half of a comparison is read as a follow-up of the first.
    r"|, plus |,? (?:compared? (?:with|to)|versus|vs\.?) "
)
_CUE = re.compile(
    r"(?i)^\W*(?:and|but|or|what if|(?:what|how) about)\b"
    r"|\b(?:its?|they|them|their|s?he|him|his|her|this|that|th[eo]se)\b"
)
_ADDRESS = re.compile(r"(?i)\b(?:links?|urls?|web ?(?:site|page|address)|(?:e-?mail|web) address)\b")
_DESTINATION = re.compile(
    r"(?i)\bwhere\b|\b(?:how|who|whom)\b.{0,30}\b(?:contact|reach|e-?mail|write|report|download)\b"
)
DOTTED = re.compile(r"\d+(?:\.\d+)*")
_CODE = re.compile(r"\b(?:[A-Za-z]+[-_]?\d[\w-]*|0x\w+|[A-Za-z]+_\w+)")
_ENTITY = re.compile(_CODE.pattern + r"|\b[A-Z]{2,}\b|(?<=[\w,] )[A-Z][a-z]+(?: [A-Z][a-z]+)*")


@dataclass(frozen=True, kw_only=True)
class Ask:
    """One thing that a message asks."""

    text: str
    # The rest of the message, after the questions that a follow-up continues.
    background: str = ""
    follows: bool = False
    # What answered the question that the text follows.
    answered: str = ""

    @property
    def in_full(self) -> str:
        """The text after its background."""
        return f"{self.background} {self.text}".strip()

    @property
    def for_models(self) -> str:
        """The text with its background. Given an earlier question whole, a model would answer that one."""
        if self.follows:
            return f"{self.text} ({' '.join(extract_terms(self.background))})"
        return f"{self.text} {self.background}" if self.wants_verdict else self.in_full

    @cached_property
    def is_brief(self) -> bool:
        """Whether it names a subject and little else, and so asks for the general rule."""
        return len(extract_terms(self.in_full)) <= _BRIEF_TERMS

    @property
    def is_yes_or_no(self) -> bool:
        """Whether it asks for a yes or a no."""
        return bool(_YES_OR_NO.match(self.text))

    @property
    def wants_verdict(self) -> bool:
        """Whether it asks for a yes or a no about a story, much of which may be beside the point."""
        return self.is_yes_or_no and bool(self.background) and not self.follows

    @property
    def wants_address(self) -> bool:
        """Whether the text asks for a link in so many words."""
        return bool(_ADDRESS.search(self.text))

    @property
    def wants_destination(self) -> bool:
        """Whether the text asks where to go or whom to reach, to which a link may be the answer."""
        return self.wants_address or bool(_DESTINATION.search(self.text))

    @cached_property
    def codes(self) -> list[str]:
        """The identifiers in the text, such as an error code, as their words between spaces."""
        return [f" {' '.join(split_words(code))} " for code in _CODE.findall(self.text)]

    @cached_property
    def numbers(self) -> frozenset[str]:
        """The numbers in the text, any of which may name a year, a version or a clause."""
        return frozenset(DOTTED.findall(self.text))

    def has_code_in(self, text: str) -> bool:
        """Tell whether a text holds an identifier that was asked for."""
        return any(code in f" {' '.join(split_words(text))} " for code in self.codes)


def read_asks(message: str, language: str = ENGLISH) -> list[Ask]:
    """Separate a message into what it asks, each with the story behind it."""
    sentences = [part for s in split_sentences(" ".join(message.split()), language) for part in _RUN_ON.split(s)]
    asked = [s for s in sentences if s.endswith(("?", "？", "؟"))] or list(filter(_OPENS_QUESTION.match, sentences))
    if len(asked) == 1 and sentences[-1] not in asked and _OPENS_QUESTION.match(sentences[-1]):
        asked.append(sentences[-1])
    parts = [part for sentence in asked for part in _SECOND_QUESTION.split(sentence) if extract_terms(part, language)]
    if not parts or len(parts) > MAX_ASKS:
        return [Ask(text=clip(" ".join(sentences)))]
    story = [sentence for sentence in sentences if sentence not in asked]
    return [Ask(text=clip(part), background=clip(" ".join(story))) for part in parts]


def wants_steps(text: str) -> bool:
    """Tell whether a text asks how to do something."""
    return bool(_STEPS.search(text))


def has_cue(text: str) -> bool:
    """Tell whether a text opens with a conjunction, or has a pronoun before much that it could stand for."""
    cue = _CUE.search(text)
    return cue is not None and len(extract_terms(text[: cue.start()])) <= 2


def entities(text: str) -> tuple[str, ...]:
    """Return the codes, acronyms and names in a text."""
    return tuple(name for name in dict.fromkeys(_ENTITY.findall(text)) if name.lower() not in get_stop_words())


def clip(text: str) -> str:
    """Return as much of a text as is worth searching with."""
    return next(split_by_word_pieces(text, _MAX_ASK_PIECES), "")
