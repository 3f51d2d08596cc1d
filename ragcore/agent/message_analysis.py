"""Analysis of a message without a language model: its clauses, its kind, and the facts that it states."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from ragcore.agent.classifier import Clause, Kind, classify_clause, is_question
from ragcore.store.facts import MAX_FACT_CHARS
from ragcore.store.forgetting import FORGOTTEN, OUTDATED
from ragcore.store.secrets import MARK, hide_secrets, holds_secret
from ragcore.text.languages import PLEASE_PHRASES, YES_WORDS
from ragcore.text.sentences import split_message
from ragcore.text.words import expand_shorthand, extract_stems, extract_terms, split_words

SMALL_TALK_KINDS: tuple[Kind, ...] = ("thanks", "greeting", "yes", "no", "aside")
LOOKBACK_KINDS: tuple[Kind, ...] = ("look_back", "own_answer", "about_me", "last_question", "recap")
# A message has the first of these kinds that any of its clauses has.
_KIND_PRECEDENCE: tuple[Kind, ...] = (
    *("foreign", "question", "outline", "list_documents", "person"),
    *LOOKBACK_KINDS,
    *("forget_all", "forget", "source", "last_answer", "correction", "remark", "secret", "fact", "no", "yes"),
    *SMALL_TALK_KINDS,
)
# The probabilities of the kinds in a group are summed, because the difference between them hardly matters.
_KIND_GROUPS: tuple[tuple[Kind, ...], ...] = (
    SMALL_TALK_KINDS,
    LOOKBACK_KINDS,
    ("outline", "list_documents"),
    ("last_answer", "source"),
)
# Text after a colon is a quotation, unless the clause before it has one of these kinds, as "For context" has.
_NON_QUOTING_KINDS: tuple[Kind, ...] = (*SMALL_TALK_KINDS, "fact", "secret", "correction")

# A longer message is pasted text, in which "I" may not be the user.
_MAX_ANALYZED_CHARS = 4000
_MAX_CLAUSES = 24
_MAX_NARRATIVE_FACT_WORDS = 12
# A kind with a lower probability is ignored, and the message is searched.
_MIN_KIND_PROBABILITY = 0.4
# The minimum for a fact that has no first-person pronoun.
_MIN_IMPERSONAL_FACT_PROBABILITY = 0.65
_CONFIDENT_PROBABILITY = 0.8

_QUOTED = re.compile(r"\"[^\"]*\"|“[^“”]*”|«[^«»]*»|(?<!\w)['‘][^\n]{12,400}?['’](?!\w)|```.*?```|^>.*?$", re.S | re.M)
# An e-mail's header, or its salutation or sign-off on a line of its own.
_EMAIL_MARKER = re.compile(
    r"^(?:(?:from|to|subject|sent):|dear \w|-+ ?(?:forwarded|original))"
    r"|^(?:\w+ )?(?:regards|sincerely|wishes|best|thanks|cheers),\s*\n\s*\w",
    re.I | re.M,
)
_HYPOTHETICAL = re.compile(
    r"(?:(?:what |even )?if|suppos\w+|imagine|pretend|assum\w+|(?:let's )?say(?= (?:I|my|we)\b)|hypothetical\w*)\b",
    re.I,
)
_REMEMBER_REQUEST = re.compile(
    r"(?:(?:can|could|would|will) you (?=.* that )|please |just )*"
    r"(?:remember|note|(?:keep|bear) in mind|(?:don't|do not|never) forget)"
    r"(?: that|:|,)? ((?:I\b|(?:my|our) .*\b(?:is|are|has|have)\b|we\b).*?)(?:,? please)?[.!?]*",
    re.I,
)
_CLAUSE_BREAK = re.compile(
    r" ?[;—] ?|: (?!\(secret)| [-–] |(?:,? (?:and|but|so)|,) "
    r"(?=(?:I|my|we|what|how|when|where|which|who|why|can|could|do|does|is|am|are|should|would|please)\b)"
    # A question often follows with no punctuation at all.
    r"|(?<=\w) (?=(?:how (?:much|many|long)|(?:(?:what|how|when|where|who) )?(?:can|could|do|should|am) I)\b)",
    re.I,
)
_FIRST_PERSON_PRONOUN = re.compile(r"\b(?:I|my|we|our)\b", re.I)
# Stems that refer to the conversation itself, and not to its topic.
_META_STEMS = extract_stems(
    "say said tell told give gave given mention ask agree decide discuss talk suggest choose chose settle remind "
    "remember recall know earlier before again already far previously back forget stop delete erase remove wipe "
    "memory fact everything all want sorry oops whoops actually mean meant correct correction typo mistake wrong "
    "right wait make change scratch scrap rather instead bad"
)


@dataclass(frozen=True, kw_only=True)
class MessageAnalysis:
    """The classifier's analysis of a message."""

    text: str
    kind: Kind = "question"
    # The clauses that the user asserts or asks: none is quoted, pasted or hypothetical.
    clauses: tuple[Clause, ...] = ()
    facts: tuple[Clause, ...] = ()
    # Whether the classifier is confident enough of `kind` to skip the search.
    is_confident: bool = False

    @property
    def has_question(self) -> bool:
        """Whether any part of the message is a question or a request."""
        return self.kind == "question" or any(clause.is_question for clause in self.clauses)

    @property
    def is_confirmation(self) -> bool:
        """Whether the message is an unambiguous "yes", in any supported language."""
        words = set(split_words(self.text))
        if words & set(YES_WORDS) and words <= {*YES_WORDS, *split_words(" ".join(PLEASE_PHRASES))}:
            return True
        if self.kind not in SMALL_TALK_KINDS or self.has_question:
            return False
        return classify_clause(self.text).get_probability("yes") >= _CONFIDENT_PROBABILITY

    def get_probability(self, *kinds: Kind) -> float:
        """Return the highest probability of any clause that it has one of `kinds`."""
        return max((clause.get_probability(*kinds) for clause in self.clauses), default=0.0)

    def get_clauses(self, *kinds: Kind) -> list[Clause]:
        """Return the clauses that have one of `kinds`."""
        return [clause for clause in self.clauses if _resolve_kind(clause) in kinds]


@lru_cache(maxsize=4096)
def analyze_message(text: str) -> MessageAnalysis:
    """Split a message into clauses and classify them."""
    if len(text) > _MAX_ANALYZED_CHARS:
        return MessageAnalysis(text=text)
    clauses, is_complete = _extract_user_clauses(text)
    kinds = set(map(_resolve_kind, clauses)) if is_complete and clauses else {"question"}
    kind = next(kind for kind in _KIND_PRECEDENCE if kind in kinds)
    content_clauses = [clause for clause in clauses if _resolve_kind(clause) not in (*SMALL_TALK_KINDS, "secret")]
    is_narrative = not is_complete or any(_resolve_kind(clause) != "fact" for clause in content_clauses)
    facts = tuple(
        _normalize_fact(clause)
        for clause in content_clauses
        if _is_fact(clause, is_narrative=is_narrative, is_short_message=len(clauses) < 3)
    )
    if kind == "remark" and len(clauses) > 1 and not facts:
        # "Thanks, I owe you one" is small talk as a whole, although its second clause is not.
        overall_kind = _resolve_kind(classify_clause(text))
        if overall_kind in SMALL_TALK_KINDS:
            kind = overall_kind
    if kind == "fact" and not facts:
        kind = "remark"
    is_confident = all(
        _get_group_probability(clause) >= _CONFIDENT_PROBABILITY and "…" not in clause.text for clause in clauses
    )
    return MessageAnalysis(text=text, kind=kind, clauses=tuple(clauses), facts=facts, is_confident=is_confident)


def redact_secrets(text: str) -> str:
    """Redact the passwords and keys in `text`. The classifier distinguishes "it is swordfish" from "it is expired"."""
    text = hide_secrets(text)
    if len(text) > _MAX_ANALYZED_CHARS:
        return text
    redacted = hide_secrets(text, words_too=True)
    if redacted == text:
        return text
    clauses = [*analyze_message(text).clauses, *map(classify_clause, split_message(text))]
    return redacted if any(clause.kind == "secret" for clause in clauses) else text


@lru_cache(maxsize=16384)
def extract_statements(text: str) -> tuple[str, ...]:
    """Return the sentences of `text` that have a topic and are not questions."""
    unmarked = text[:_MAX_ANALYZED_CHARS].replace(FORGOTTEN, "\n").replace(OUTDATED, "\n")
    return tuple(
        sentence for sentence in split_message(unmarked) if extract_topic_stems(sentence) and not is_question(sentence)
    )


def extract_topic_words(text: str) -> str:
    """Return the terms of `text` that indicate its topic, or `text` itself if there are none."""
    return " ".join(word for word in extract_terms(text) if extract_topic_stems(word)) or text


def extract_topic_stems(text: str) -> frozenset[str]:
    """Return the stems of `text` that indicate its topic."""
    return extract_stems(text) - _META_STEMS


def _resolve_kind(clause: Clause) -> Kind:
    """Return the kind of `clause`. An uncertain one becomes a question or a remark, so that it is searched."""
    is_fact_question = clause.is_question and clause.kind == "fact"
    if _get_group_probability(clause) >= _MIN_KIND_PROBABILITY and not is_fact_question:
        return clause.kind
    if clause.is_question or clause.get_probability("question") > clause.get_probability("remark"):
        return "question"
    return "remark"


def _get_group_probability(clause: Clause) -> float:
    """Return the probability of the most likely kind of `clause`, summed with the others in its group."""
    kinds = next((group for group in _KIND_GROUPS if clause.kind in group), (clause.kind,))
    return clause.get_probability(*kinds)


def _extract_user_clauses(text: str) -> tuple[list[Clause], bool]:
    """Return the clauses that are not quoted, pasted or hypothetical, and whether `text` has no others."""
    if email_marker := _EMAIL_MARKER.search(text):
        is_sign_off = "\n" in email_marker[0]
        if is_sign_off:  # the text before it is part of the e-mail too
            return [], False
        preceding_clauses, _ = _extract_user_clauses(text[: email_marker.start()])
        return preceding_clauses, False
    unquoted = _QUOTED.sub("…", text)
    clauses: list[Clause] = []
    is_complete = True
    for sentence in split_message(expand_shorthand(unquoted)):
        for clause in _split_clauses(" ".join(sentence.split())):
            if _HYPOTHETICAL.match(clause.text):
                is_complete = False
                break
            precedes_colon = f"{clause.text.rstrip(':')}:" in sentence
            introduces_quotation = precedes_colon and _resolve_kind(clause) not in _NON_QUOTING_KINDS
            if introduces_quotation or clause.kind == "paste" or len(clauses) == _MAX_CLAUSES:
                return clauses, False
            clauses.append(clause)
    return clauses, is_complete


def _split_clauses(sentence: str) -> Iterator[Clause]:
    if request := _REMEMBER_REQUEST.fullmatch(sentence):
        # Anything that the user asks to have remembered is a fact.
        yield _create_clause(request[1], "secret" if holds_secret(request[1]) else "fact")
        return
    parts = []
    start = 0
    for separator in _CLAUSE_BREAK.finditer(sentence):
        # The pattern cannot tell "so how much…" from "I wonder how much…", so a bare space splits only after a fact.
        preceding_text = sentence[start : separator.start()]
        if separator[0] != " " or classify_clause(preceding_text).kind == "fact":
            parts.append(preceding_text)
            start = separator.end()
    for part in filter(None, [*parts, sentence[start:]]):
        if MARK in part and not is_question(part):
            yield _create_clause(part, "secret")
        else:
            yield classify_clause(part)


def _create_clause(text: str, kind: Kind) -> Clause:
    """Return a clause that has `kind` with probability 1."""
    clause = classify_clause(text)
    return replace(clause, probabilities=dict.fromkeys(clause.probabilities, 0.0) | {kind: 1.0})


def _is_fact(clause: Clause, *, is_narrative: bool, is_short_message: bool) -> bool:
    text = clause.text
    if _resolve_kind(clause) != "fact" or len(text) >= MAX_FACT_CHARS or "…" in text or holds_secret(text):
        return False
    probability = clause.get_probability("fact")
    if not is_narrative:
        if _FIRST_PERSON_PRONOUN.search(text):
            return True
        # "Vegan here" needs no pronoun if the message contains little else.
        return is_short_message and probability >= _MIN_IMPERSONAL_FACT_PROBABILITY
    # A narrative, such as the background to a question, is mostly transient events, which recall covers.
    if len(text.split()) > _MAX_NARRATIVE_FACT_WORDS or probability < _CONFIDENT_PROBABILITY:
        return False
    return bool(_FIRST_PERSON_PRONOUN.match(_normalize_fact(clause).text))


def _normalize_fact(clause: Clause) -> Clause:
    """Format `clause` as a sentence, without an aside such as "by the way" at either end."""
    text = clause.text.strip(" .!,")
    pronoun = _FIRST_PERSON_PRONOUN.search(text)
    if pronoun and pronoun.start():
        prefix = classify_clause(text[: pronoun.start()].strip())
        if prefix.get_probability(*SMALL_TALK_KINDS) >= _CONFIDENT_PROBABILITY:
            text = text[pronoun.start() :]
    body, _, suffix = text.rpartition(", ")
    if body and classify_clause(suffix).kind == "aside":
        text = body
    return replace(clause, text=f"{text[0].upper()}{text[1:]}.")
