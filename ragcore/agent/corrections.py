"""Detection of the earlier statement that a later one corrects."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from ragcore.agent.classifier import Clause, classify_clause
from ragcore.agent.message_analysis import MessageAnalysis, analyze_message, extract_topic_stems
from ragcore.models.local.similarity import compute_similarities
from ragcore.text.sentences import split_message
from ragcore.text.words import expand_shorthand, extract_stems, split_written_words

_NEGATION = re.compile(r"\b(?:no longer|not|never|stopped|quit)\b|n't\b", re.IGNORECASE)
_ADDITION_CUE = re.compile(r"\b(?:also|too|as well|another|other|second)\b", re.IGNORECASE)
_CORRECTION_CUE = re.compile(
    r"^(?:no|sorry|oops|wait)\b|\b(?:actually|correction|I meant?|scra\w+ that)\b", re.IGNORECASE
)
_REJECTED_VALUE = re.compile(r"(?:\bnot|instead of|rather than) ([^,.;!?]+)", re.IGNORECASE)
_TOKEN = re.compile(r"[$€£#]?\w(?:[\w@/.:'+-]*\w)?%?")
_TEMPORAL_STEMS = extract_stems("longer stopped quit anymore more currently actually still again never")
_LOCATION_SUBJECTS = frozenset({"home", "workplace"})
# From this similarity up, two values are of the same category, such as two cities or two allergies.
_MIN_VALUE_SIMILARITY = 0.4
# Added to the similarity of two codes, or of two names.
_SAME_TYPE_BONUS = 0.3
# Added to the score of a value that ends its sentence, which is where new information usually is.
_SENTENCE_END_BONUS = 0.25
# A correction that names its topic can apply to this many earlier messages.
_MAX_SEARCHED_MESSAGES = 6
# A longer message contains more than a correction.
_MAX_CORRECTION_WORDS = 14
# Below this probability that a message is a correction, only a name or a code is accepted as its new value.
_CONFIDENT_CORRECTION_PROBABILITY = 0.6


class _Substitution(NamedTuple):
    """A statement in which one value was replaced, and a score of how well the new value fits."""

    score: float
    text: str


def find_superseded_facts(new_fact: str, known_facts: Sequence[str], message: str) -> list[tuple[str, str]]:
    """Pair each known fact that `new_fact` corrects with its successor: `new_fact`, or the known fact amended.

    Args:
        message: The whole message that states `new_fact`.
    """
    old_facts = [fact for fact in known_facts if normalize_statement(fact) != normalize_statement(new_fact)]
    affirmative_facts = [fact for fact in old_facts if not _NEGATION.search(fact)]
    asserted_text = _REJECTED_VALUE.sub("", new_fact) if ", not " in new_fact else new_fact
    if _NEGATION.search(asserted_text):
        return [(fact, new_fact) for fact in affirmative_facts if _is_negation_of(new_fact, fact)]

    rejected_values = [extract_stems(value) for value in _REJECTED_VALUE.findall(message)]
    explicitly_replaced = [
        fact
        for fact in old_facts
        if _extract_content_stems(fact) == _extract_content_stems(new_fact)
        or any(stems and stems <= extract_stems(fact) for stems in rejected_values)
    ]
    if explicitly_replaced:
        return [(fact, new_fact) for fact in explicitly_replaced]
    if _ADDITION_CUE.search(message):
        return []
    return _find_superseded_by_subject(new_fact, affirmative_facts, message)


def resolve_correction(
    message: MessageAnalysis, facts: Sequence[str], user_messages: Sequence[str]
) -> tuple[str, str] | None:
    """For a correction such as "I meant Lisbon", return the earlier statement and its amended form.

    Args:
        user_messages: The user's earlier messages, oldest first.
    """
    is_bare_correction = message.kind == "correction" or (message.kind == "remark" and is_correction(message.text))
    if not is_bare_correction or len(message.text.split()) > _MAX_CORRECTION_WORDS:
        return None
    statements_by_message = [
        _list_correctable_statements(text) for text in reversed(user_messages[-_MAX_SEARCHED_MESSAGES:])
    ]
    recent_statements = [statement for statements in statements_by_message for statement in statements]
    # A correction may name its topic, as in "the ticket is…". Otherwise it applies to the latest statements.
    topic_stems = extract_topic_stems(message.text)
    targets = [statement for statement in (*recent_statements, *facts) if topic_stems & extract_topic_stems(statement)]
    if not targets and message.kind == "correction":
        targets = next(filter(None, statements_by_message), [])

    identifiers_only = message.get_probability("correction") < _CONFIDENT_CORRECTION_PROBABILITY
    substitutions = {
        target: substitution
        for target in targets
        if (substitution := _substitute_value(target, message.text, identifiers_only=identifiers_only))
    }
    if not substitutions:
        return None
    best_target = max(
        substitutions, key=lambda target: (len(topic_stems & extract_topic_stems(target)), substitutions[target].score)
    )
    return best_target, substitutions[best_target].text


def can_supersede(new_fact: str, old_fact: str) -> bool:
    """Return False if the classifier finds that the two facts have different subjects."""
    new_clause = classify_clause(new_fact)
    old_clause = classify_clause(old_fact)
    return (
        "foreign" in (new_clause.kind, old_clause.kind)
        or bool(get_subjects(new_clause) & get_subjects(old_clause))
        or new_clause.subjects == old_clause.subjects
    )


def is_correction(message: str) -> bool:
    """Return whether `message` has the wording of a correction, such as "actually" or "I meant"."""
    return bool(_CORRECTION_CUE.search(expand_shorthand(message)))


def get_subjects(clause: Clause) -> frozenset[str]:
    """Return the subjects of `clause`. The subject "move" implies both "home" and "workplace"."""
    return clause.subjects | _LOCATION_SUBJECTS if "move" in clause.subjects else clause.subjects


def extract_name_stems(text: str) -> frozenset[str]:
    """Return the stems of the names and codes in `text`."""
    return extract_stems(" ".join(value for value in _extract_values(text) if _classify_value(value, text)))


def normalize_statement(text: str) -> str:
    """Return a form of `text` that ignores case, punctuation and the contraction "I'm"."""
    return " ".join(split_written_words(text.lower().replace("i'm", "i am")))


def _find_superseded_by_subject(new_fact: str, old_facts: Sequence[str], message: str) -> list[tuple[str, str]]:
    subjects_by_fact = {fact: classify_clause(fact).subjects for fact in old_facts}
    new_subjects = classify_clause(new_fact).subjects
    if "move" in new_subjects:
        # A move changes the user's home if that is known, and otherwise their workplace.
        is_home_known = any("home" in subjects for subjects in subjects_by_fact.values())
        new_subjects = frozenset({"home" if is_home_known else "workplace"})

    replacements = []
    for old_fact, old_subjects in subjects_by_fact.items():
        if "move" in old_subjects:
            old_subjects = new_subjects & _LOCATION_SUBJECTS
        is_covered = bool(old_subjects) and old_subjects <= new_subjects
        if is_covered or _has_conflicting_value(old_fact, new_fact, is_correcting=is_correction(message)):
            replacements.append((old_fact, new_fact))
        elif old_subjects & new_subjects:
            # "I am a nurse in Leeds" keeps its occupation when only the location changes.
            substitution = _substitute_value(old_fact, new_fact, identifiers_only=True)
            if substitution:
                replacements.append((old_fact, substitution.text))
    return replacements


def _is_negation_of(negation: str, fact: str) -> bool:
    """Return whether `negation` repeats the words of `fact`, or has its subject and its name or code."""
    shared_subjects = get_subjects(classify_clause(_NEGATION.sub("", negation))) & get_subjects(classify_clause(fact))
    name_stems = extract_name_stems(negation)
    negated_stems = name_stems if shared_subjects and name_stems else _extract_content_stems(negation)
    return bool(negated_stems) and negated_stems <= extract_stems(fact)


def _extract_content_stems(text: str) -> frozenset[str]:
    return extract_stems(text) - _TEMPORAL_STEMS


def _list_correctable_statements(message: str) -> list[str]:
    """Return the facts of `message`, and then its questions and remarks."""
    statements = [fact.text for fact in analyze_message(message).facts]
    for sentence in split_message(message):
        analysis = analyze_message(sentence)
        if analysis.kind in ("question", "remark") and not analysis.facts:
            statements.append(sentence)
    return statements


def _has_conflicting_value(old_fact: str, new_fact: str, *, is_correcting: bool) -> bool:
    """Return whether the facts differ in one value and are mutually exclusive: "my X is…", or a correction."""
    old_values = _find_distinct_values(old_fact, new_fact)
    new_values = _find_distinct_values(new_fact, old_fact)
    if len(old_values) != 1 or len(new_values) != 1:
        return False
    if not extract_topic_stems(old_fact) & extract_topic_stems(new_fact):
        return False
    if not is_correcting:
        for fact, value in ((old_fact, old_values[0]), (new_fact, new_values[0])):
            is_attribute = re.match(r"(?i)(?:my|our) .*(?: is|'s) ", fact)
            # "My son is six" and "My daughter is six" differ in their subject, not in their final value.
            ends_with_value = fact.rstrip(".").removesuffix(" now").endswith(value)
            if not (is_attribute and ends_with_value):
                return False
    return _compute_value_similarity(old_values[0], old_fact, new_values[0], new_fact) >= _MIN_VALUE_SIMILARITY


def _substitute_value(statement: str, correction: str, *, identifiers_only: bool = False) -> _Substitution | None:
    """Replace the value in `statement` that is most similar to the new value in `correction`.

    Args:
        identifiers_only: Accept only a name or a code as the new value, and require a higher score.
    """
    asserted_text = _REJECTED_VALUE.sub("", correction)
    distinct_values = _find_distinct_values(asserted_text, statement)
    new_values = [value for value in distinct_values if _classify_value(value, correction)]
    phrase = " ".join(distinct_values)
    if not new_values and not identifiers_only and phrase and phrase in correction:
        new_values = [phrase]

    rejected_stems = extract_stems(" ".join(_REJECTED_VALUE.findall(correction)))
    old_values = _find_distinct_values(statement, asserted_text)
    old_values = [value for value in old_values if extract_stems(value) & rejected_stems] or old_values
    if len(new_values) != 1 or not old_values:
        return None
    (new_value,) = new_values

    def score_value(value: str) -> float:
        similarity = _compute_value_similarity(value, statement, new_value, correction)
        if statement.rstrip(".?!").endswith(value):
            return similarity + _SENTENCE_END_BONUS
        return similarity

    score, old_value = max((score_value(value), value) for value in old_values)
    min_score = _MIN_VALUE_SIMILARITY
    if identifiers_only:
        min_score += _SAME_TYPE_BONUS
    if score < min_score:
        return None
    return _Substitution(
        score, re.sub(rf"(?<!\w){re.escape(old_value)}(?!\w)", lambda _: new_value, statement, count=1)
    )


def _find_distinct_values(text: str, other_text: str) -> list[str]:
    """Return the values in `text` that are not in `other_text`."""
    other_stems = extract_stems(other_text)
    return [value for value in _extract_values(text) if extract_topic_stems(value) - _TEMPORAL_STEMS - other_stems]


def _extract_values(text: str) -> list[str]:
    """Return the content words of `text`. Consecutive capitalized words form one value."""

    def is_name_word(word: str) -> bool:
        return _classify_value(word, text) == "name" and bool(extract_topic_stems(word))

    values = []
    for is_name, words in groupby(_TOKEN.findall(text), key=is_name_word):
        if is_name:
            values.append(" ".join(words))
        else:
            values += [word for word in words if extract_topic_stems(word)]
    return [value for value in values if value in text]


def _classify_value(value: str, text: str) -> Literal["code", "name"] | None:
    """Return the type of a `value` in `text`, or None for an ordinary word."""
    if any(map(str.isdigit, value)) or "@" in value:
        return "code"
    if value[0].isupper() and not text.startswith(value):
        return "name"
    return None


def _compute_value_similarity(old_value: str, old_text: str, new_value: str, new_text: str) -> float:
    similarity = compute_similarities(old_value, [new_value])[0]
    value_type = _classify_value(old_value, old_text)
    if value_type and value_type == _classify_value(new_value, new_text):
        return similarity + _SAME_TYPE_BONUS
    return similarity
