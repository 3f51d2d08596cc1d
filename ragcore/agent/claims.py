"""Comparison of an answer's claims with its evidence, for the validator and the local judge."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from ragcore.text.languages import ENGLISH, get_stop_words
from ragcore.text.sentences import split_sentences
from ragcore.text.words import extract_stems, extract_terms, split_words, stem_word

# Words that link sentences or refer to the sources, and so assert nothing.
_DISCOURSE_STEMS = extract_stems(
    "passage context source document information provided given based according answer question mention "
    "state note sure help further additional however therefore additionally overall summary conclusion "
    "yes following example specific include important step below above"
)
_SMALL_NUMBERS = "two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS_BY_WORD = {
    word: value for value, word in enumerate(f"{_SMALL_NUMBERS} seventeen eighteen nineteen".split(), 2)
}
_NUMBERS_BY_WORD |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_SPELLED_NUMBER = re.compile(
    rf"(?i)\b({'|'.join(_NUMBERS_BY_WORD)})(?:-(one|{'|'.join(_SMALL_NUMBERS.split()[:8])}))?\b"
)
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_TOKEN = re.compile(rf"{_NUMBER.pattern}|[^\W\d]+|[$€£%,]")
_NEGATION = re.compile(r"(?i)\b(?:not|no|never|cannot|without|nor|none|rather than|instead of)\b|n['’]t\b")
_YES_NO_QUESTION = re.compile(
    r"(?i)(?:do|does|did|am|is|are|was|were|ha(?:ve|s)|can|could|may|must|shall|should|will|would)\b"
)
# A claim with this fraction of its terms in one unit of evidence restates that unit.
_RESTATEMENT_RATIO = 0.8
# With this fraction, and the same names, numbers and polarity, it is a close paraphrase.
_PARAPHRASE_RATIO = 0.6
# A claim is fabricated if at least this fraction and this number of its terms are new.
_FABRICATION_RATIO = 0.6
_MIN_FABRICATED_TERMS = 2
_CITATION = re.compile(r"(?i)\[\d[\d,\s]*\]|\b(?:passage|source|step)s? \d+(?:(?:, |,? and | & |-)\d+)*")
_LIST_MARKER = re.compile(r"^(?:[\s>*•+#]|-\s|\d{1,2}[.)]\s)+")
_HEADING = re.compile(r"\s*(?:#{1,6} \D*+|\*\*[^*.\d]{1,30}\*\*:?)\s*")
_EMPHASIS = re.compile(r"\\(?=[^\w\s])|[*`]")
_REFUSAL = re.compile(
    r"(?i)\b(?:passages?|documents?|sources?|context|excerpts?|handbook)\b(?: \w+){0,2} "
    r"(?:(?:do|does|did)(?: not|n['’]t) (?:\w+ )?(?:say|state|answer|mention|provide|give|cover|contain|specify"
    r"|include|address)|(?:is|are) silent)"
    r"|\bno (?:\w+ )?(?:information|mention)\b|\bunable to answer\b"
    r"|\bI (?:cannot|can['’]t|could not|couldn['’]t|do not|don['’]t) (?:find|answer|know|provide|help|have)\b"
)
_COURTESY = re.compile(r"(?i)\b(?:hope (?:this|that) helps|let me know|feel free to ask)\b")
_CONTRAST_BOUNDARY = re.compile(r"(?i),? but |; ")
# A sentence of at most this length that ends in a colon only introduces what follows.
_MAX_LEAD_IN_WORDS = 14


@dataclass(frozen=True, kw_only=True)
class Claim:
    """One sentence of an answer, compared with the evidence."""

    text: str
    term_count: int
    # The terms and numbers that the evidence lacks.
    new_words: tuple[str, ...] = ()
    new_numbers: tuple[str, ...] = ()
    # The unit of evidence that it repeats with a different number or name, or with the opposite polarity.
    contradicted_text: str | None = None
    # Whether it is a whole sentence of the evidence, or a close paraphrase of one.
    is_confirmed: bool = False

    @property
    def novelty(self) -> float:
        """The number of new words, multiplied by the fraction of the claim that is new."""
        return len(self.new_words) ** 2 / max(self.term_count, 1)

    @property
    def is_fabricated(self) -> bool:
        """Whether most of its words are new."""
        return len(self.new_words) >= max(_MIN_FABRICATED_TERMS, _FABRICATION_RATIO * self.term_count)


# Maps each number or name of a sentence, in order, to the contexts in which it occurs. A name's context is
# (previous token, next token). A number has two: ("previous", token) and ("next", stem).
_Contexts = Mapping[str, set[tuple[str, str]]]


@dataclass(frozen=True)
class _ParsedText:
    text: str
    stems: frozenset[str]
    numbers: _Contexts
    names: _Contexts
    is_negated: bool


class Evidence:
    """The text that may support an answer."""

    def __init__(
        self, units: Iterable[str], question: str = "", language: str = ENGLISH, *, background: Iterable[str] = ()
    ) -> None:
        """Parse the evidence.

        Args:
            units: Each is a sentence, with any lines that it depends on, such as its heading.
            question: The question that was answered.
            background: Text from which an answer may take words and numbers, but which confirms no claim.
        """
        self._language = language
        sentences_by_unit = [split_claims(unit, language) for unit in units]
        self._units = [self._parse_text(" ".join(sentences)) for sentences in sentences_by_unit]
        # The words of each whole sentence, and of each whole unit.
        self._word_sequences = {
            tuple(split_words(text)) for sentences in sentences_by_unit for text in (*sentences, " ".join(sentences))
        }
        self._padded_text = " ".join(["", *(unit.text for unit in self._units), ""])
        known_texts = [*self._units, *map(self._parse_text, background)]
        self._stems = frozenset[str]().union(*(parsed.stems for parsed in known_texts))
        self._numbers = {number for parsed in known_texts for number in parsed.numbers}
        self._question = self._parse_text(question)
        self._is_yes_no_question = any(map(_YES_NO_QUESTION.match, split_claims(question, language)))

    def check_answer(self, answer: str) -> list[Claim]:
        """Compare each claim in `answer` with the evidence."""
        claims = map(self._parse_text, _extract_claims(answer, self._language))
        return [self._compare_claim(claim) for claim in claims if claim.stems or claim.numbers]

    def _compare_claim(self, claim: _ParsedText) -> Claim:
        # A substring of a sentence can mean its opposite, so a substring alone does not confirm a claim.
        is_whole_quote = tuple(split_words(claim.text)) in self._word_sequences
        if is_whole_quote or f" {claim.text} " in self._padded_text:
            is_confirmed = is_whole_quote or self._is_paraphrase(claim)
            return Claim(text=claim.text, term_count=len(claim.stems), is_confirmed=is_confirmed)

        # A question is not evidence, but a claim may repeat it to deny it, or to introduce a number from the evidence.
        question = self._question
        evidence_numbers = self._numbers - question.numbers.keys()
        may_repeat_question = claim.is_negated or bool(claim.numbers.keys() & evidence_numbers)
        affirms_question = not may_repeat_question and (self._is_yes_no_question or claim.stems <= question.stems)
        new_stems = claim.stems - self._stems
        if not affirms_question:
            new_stems -= question.stems
        new_numbers = claim.numbers.keys() - self._numbers
        if may_repeat_question:
            new_numbers -= question.numbers.keys()
        words_by_stem = {stem_word(word, self._language): word for word in extract_terms(claim.text, self._language)}
        contradicted_text = _find_contradicted_unit(claim, self._units) or self._find_name_conflict(claim)
        return Claim(
            text=claim.text,
            term_count=len(claim.stems),
            new_words=tuple(word for stem, word in words_by_stem.items() if stem in new_stems),
            new_numbers=tuple(sorted(new_numbers)),
            contradicted_text=contradicted_text,
            is_confirmed=not contradicted_text and self._is_paraphrase(claim),
        )

    def _is_paraphrase(self, claim: _ParsedText) -> bool:
        """Return whether the closest unit has most terms of `claim`, and its names, numbers and polarity.

        Negation is detected only in English, so this is False in other languages.
        """
        if self._language != ENGLISH or not self._units:
            return False
        unit = max(self._units, key=lambda unit: len(claim.stems & unit.stems))
        inner_names = " ".join(name for name in claim.names if not claim.text.lower().startswith(name))
        return (
            len(claim.stems & unit.stems) >= _PARAPHRASE_RATIO * len(claim.stems)
            and _has_matching_numbers(claim, unit)
            and extract_stems(inner_names) - _DISCOURSE_STEMS <= unit.stems
            and claim.is_negated == unit.is_negated
        )

    def _find_name_conflict(self, claim: _ParsedText) -> str | None:
        """Return the text of a unit that `claim` repeats with one name substituted for another."""
        other_stems = claim.stems - extract_stems(" ".join(claim.names), self._language)
        restated_units = [
            unit
            for unit in self._units
            if other_stems
            and len(other_stems & unit.stems) >= _RESTATEMENT_RATIO * len(other_stems)
            and claim.numbers.keys() <= unit.numbers.keys()
        ]
        for name, contexts in claim.names.items():
            # A sentence's first word is always capitalized, so it is a name only if the evidence has it as one.
            is_name = not claim.text.lower().startswith(name) or any(name in unit.names for unit in self._units)
            if not is_name or any(contexts & unit.names.get(name, set()) for unit in restated_units):
                continue
            is_absent = not any(extract_stems(name, self._language) & unit.stems for unit in restated_units)
            for unit in restated_units:
                displaced_names = {
                    unit_name
                    for unit_name, unit_contexts in unit.names.items()
                    if contexts & (unit_contexts - claim.names.get(unit_name, set()))
                }
                if displaced_names and (is_absent or displaced_names & claim.names.keys()):
                    return unit.text
        return None

    def _parse_text(self, text: str) -> _ParsedText:
        normalized = _SPELLED_NUMBER.sub(_convert_to_digits, text)
        tokens = _TOKEN.findall(normalized)
        numbers: dict[str, set[tuple[str, str]]] = {}
        for previous_token, token, next_token in _iter_trigrams([token.lower() for token in tokens if token != ","]):
            if _NUMBER.fullmatch(token):
                value = f"{float(token.replace(',', '')):.12g}"
                contexts = {("previous", previous_token), ("next", stem_word(next_token))}
                numbers.setdefault(value, set()).update(contexts)
        stems = extract_stems(_NUMBER.sub(" ", normalized), self._language) - _DISCOURSE_STEMS
        return _ParsedText(text, stems, numbers, self._extract_names(tokens), is_negated=bool(_NEGATION.search(text)))

    def _extract_names(self, tokens: Sequence[str]) -> _Contexts:
        """Find the runs of capitalized words. A name in a list has no context, because a list's order may vary."""
        stop_words = get_stop_words(self._language)
        runs = groupby(tokens, key=lambda token: token[0].isupper() and token.lower() not in stop_words)
        merged_tokens = [
            part for is_name, run in runs for part in ([" ".join(run)] if is_name else map(str.lower, run))
        ]
        names: dict[str, set[tuple[str, str]]] = {}
        for previous_token, token, next_token in _iter_trigrams(merged_tokens):
            if token[0].isupper():
                contexts = names.setdefault(token.lower(), set())
                is_in_list = bool({previous_token, next_token} & {"and", "or", ","})
                if not is_in_list:
                    contexts.add((previous_token, next_token))
        return names


def split_claims(text: str, language: str = ENGLISH) -> list[str]:
    """Split `text` into sentences, without citations, list markers or emphasis."""
    lines = (_EMPHASIS.sub("", _CITATION.sub(" ", _LIST_MARKER.sub("", line))) for line in text.splitlines())
    return [sentence for line in lines for sentence in split_sentences(" ".join(line.split()), language)]


def is_refusal(sentence: str) -> bool:
    """Return whether `sentence` says that the sources or the assistant have no answer."""
    return bool(_REFUSAL.search(sentence))


def _iter_trigrams(tokens: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Yield each token between its neighbours, with "" beyond either end."""
    return zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False)


def _convert_to_digits(match: re.Match[str]) -> str:
    return str(sum(_NUMBERS_BY_WORD.get(part.lower(), 1) for part in match.groups() if part))


def _has_matching_numbers(claim: _ParsedText, unit: _ParsedText) -> bool:
    """Return whether each number in `claim` precedes the same word in `unit`. If that is ambiguous, compare order."""
    # For each number in the claim, the numbers in the unit that precede the same word.
    counterparts = {
        number: [
            unit_number
            for unit_number, unit_contexts in unit.numbers.items()
            if any(side == "next" for side, _ in contexts & unit_contexts)
        ]
        for number, contexts in claim.numbers.items()
    }
    if any(unit_numbers and number not in unit_numbers for number, unit_numbers in counterparts.items()):
        return False
    if all(len(unit_numbers) == 1 for unit_numbers in counterparts.values()):
        return True
    # Each membership test advances the iterator, so this is a test for a subsequence.
    remaining_numbers = iter(unit.numbers)
    return all(number in remaining_numbers for number in claim.numbers)


def _find_contradicted_unit(claim: _ParsedText, units: Sequence[_ParsedText]) -> str | None:
    """Return the text of a unit that `claim` repeats with a different number, or with the opposite polarity."""
    if len(claim.stems) < 2:
        return None
    restated_units = [unit for unit in units if len(claim.stems & unit.stems) >= _RESTATEMENT_RATIO * len(claim.stems)]
    for number in sorted(set(claim.numbers).difference(*(unit.numbers for unit in restated_units))):
        for unit in restated_units:
            if any(
                claim.numbers[number] & unit.numbers[unit_number] for unit_number in unit.numbers.keys() - claim.numbers
            ):
                return unit.text
    # Only a near copy shows reversed polarity, because a longer unit may negate something that the claim omits.
    near_copies = [
        unit
        for unit in restated_units
        if claim.stems <= unit.stems and len(claim.stems) >= _RESTATEMENT_RATIO * len(unit.stems)
    ]
    if near_copies and all(unit.is_negated != claim.is_negated for unit in restated_units):
        return near_copies[0].text
    return None


def _extract_claims(answer: str, language: str) -> list[str]:
    """Return the answer's sentences that assert something about its subject."""
    body = "\n".join(line for line in _flatten_tables(answer.splitlines()) if not _HEADING.fullmatch(line))
    return [part for sentence in split_claims(body, language) for part in _extract_assertions(sentence)]


def _flatten_tables(lines: Sequence[str]) -> Iterator[str]:
    """Rewrite each row of a Markdown table in the indexed format: "Heading: cell; Heading: cell"."""
    for is_table, group in groupby(lines, key=lambda line: line.startswith("|")):
        block = list(group)
        if not (is_table and len(block) > 2):
            yield from block
            continue
        headings, _, *rows = ([cell.strip() for cell in line.strip("| ").split("|")] for line in block)
        for row in rows:
            yield "; ".join(f"{heading}: {cell}" for heading, cell in zip(headings, row, strict=False) if cell)


def _extract_assertions(sentence: str) -> list[str]:
    is_lead_in = sentence.endswith(":") and len(sentence.split()) <= _MAX_LEAD_IN_WORDS
    if sentence.endswith("?") or (is_lead_in and not re.search(r"\d", sentence)):
        return []
    if _is_refusal_or_courtesy(sentence):
        # "The documents do not say, but it is usually free" still makes a claim.
        return [clause for clause in _CONTRAST_BOUNDARY.split(sentence) if not _is_refusal_or_courtesy(clause)]
    return [sentence]


def _is_refusal_or_courtesy(text: str) -> bool:
    return is_refusal(text) or bool(_COURTESY.search(text))
