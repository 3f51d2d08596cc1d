"""How much of what a case needs is in a request, and how much of its labels in an answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from ragcore.agent.turn import Turn
from ragcore.budget.enforcer import Plan
from ragcore.budget.request import Request
from ragcore.evals.cases import Case
from ragcore.knowledge.indexing.files import source_name
from ragcore.text.words import extract_stems, split_written_words, stem_word

# A quote counts as present from this share, since a reader may drop a list marker or reword a table row.
_PRESENT = 0.8
_RUN_WORDS = 3
# A link's target, or a citation.
_MARKUP = re.compile(r"(?<=\])\([^()]*\)|\[\d+(?:, ?\d+)*\]")
_PLURAL = re.compile(r"(?:(?<=[^\W\d]{2}[sxzh])es?|(?<=[^\W\d]{3})(?<!s)s)(?= )")
_FENCE = re.compile(r"^[ \t]*(?:```|~~~).*\n?", re.MULTILINE)
# A key, a signature or a bracket, with an indented line under it.
_NESTED = re.compile(r"(?:^\S+:|\):|[{\[(\\])\n[ \t]+\S", re.MULTILINE)
# Code within a sentence: in backticks, or a name with subscripts.
_INLINE = re.compile(r"`([^`\n]+)`|\b([A-Za-z_]\w*(?:\[[^\[\]\s]+\])++)(?!\()")


@dataclass(frozen=True, kw_only=True)
class Sent:
    """What a request held besides its instructions and its question."""

    context: str = ""
    sources: tuple[str, ...] = ()
    # The newest turns, recalled messages, remembered facts and tool results.
    conversation: str = ""

    @classmethod
    def of(cls, made: Turn | Plan) -> Self:
        """Read a plan's request, or the one that a turn's answer came from."""
        request: Request | None
        if isinstance(made, Plan):
            request, question = made.request, made.kept.question
        else:
            request = next((call.request for call in reversed(made.calls) if call.purpose == "answer"), None)
            question = made.question
        texts = [m.content for m in request.messages if m.role != "system"] if request else []
        before, _, after = "\n".join(texts).replace(made.context, "").rpartition(question)
        return cls(context=made.context, sources=made.context_sources, conversation=before + after)


class Labels:
    """A case's labels, prepared once for matching against any number of requests."""

    def __init__(self, case: Case, turn: Turn | None = None) -> None:
        """The turn tells which part of its conversation the question leans on."""
        self.case = case
        said = _phrase(" ".join(message["content"] for message in case.history))
        self._quotes = [_Evidence.read(text, case.kind, said) for text in case.evidence if _words(text)]
        self._any_of = [_phrase(text) for text in _leaned_on(case, turn)] if turn else []

    @property
    def needs_documents(self) -> bool:
        """Whether any of the evidence can come only from a search."""
        return not all(quote.said for quote in self._quotes)

    def shares(self, sent: Sent) -> dict[str, float]:
        """Return each quote's share in the request. Code counts only when it is there to the letter."""
        shares, context = {}, _phrase(sent.context)
        for quote in self._quotes:
            text = f"{sent.context}\n{sent.conversation}" if quote.said else sent.context
            intact = all(code in _lines(text) for code in quote.code)
            shares[quote.text] = _share(quote.runs, _phrase(text) if quote.said else context) * intact
        return shares

    def evidence(self, sent: Sent) -> float | None:
        """Return the mean share of the quotes in the request, or None if the case has none."""
        return fmean(self.shares(sent).values()) if self._quotes else None

    def held(self, sent: Sent) -> bool:
        """Whether a request has all the quotes, or else the sources, or else an accepted answer."""
        if self._quotes:
            return min(self.shares(sent).values()) >= _PRESENT
        if (coverage := source_coverage(self.case, sent.sources)) is not None:
            return coverage == 1 if self.case.kind == "multi" else coverage > 0
        return is_correct(self.case, f"{sent.context}\n{sent.conversation}") is not False

    def needs_kept(self, sent: Sent) -> float:
        """Return the share of the evidence in a request, or 0 if it lacks the turn or fact that is leaned on."""
        conversation = _phrase(sent.conversation) if self._any_of else ""
        if self._any_of and not any(text in conversation for text in self._any_of):
            return 0.0
        evidence = self.evidence(sent)
        return float(self.held(sent)) if evidence is None else evidence


def is_correct(case: Case, answer: str, *, declined: bool = False) -> bool | None:
    """Whether the answer has an accepted answer, or all of a multi case's; None if the case lists none."""
    if not case.answers:
        return None
    missing = missing_answers(case, answer)
    return not declined and (not missing if case.kind == "multi" else len(missing) < len(case.answers))


def missing_answers(case: Case, answer: str) -> list[str]:
    """Return the accepted answers whose words the answer does not have in order, in the singular or the plural."""
    text = _singular(answer)
    return [accepted for accepted in case.answers if _singular(accepted) not in text]


def answer_precision(case: Case, answer: str) -> float | None:
    """Return the share of the answer that is in the case's evidence, or None if either is empty."""
    return _share(_runs(answer), _phrase(" ".join(case.evidence))) if case.evidence and _words(answer) else None


def source_coverage(case: Case, sources: Sequence[str]) -> float | None:
    """Return the share of the case's sources among those given, or None if it lists none."""
    wanted = {source_name(source).replace("\\", "/") for source in case.sources}
    # A case may name the file in which a record is.
    found = {*sources, *(source.rpartition("#")[0] for source in sources)}
    return len(wanted & found) / len(wanted) if wanted else None


def tag_coverage(case: Case, answer: str) -> float | None:
    """Return the share of the case's tags that the answer mentions in any inflection, or None if it has none."""
    text = _stemmed(answer)
    return fmean(_stemmed(tag) in text for tag in case.tags) if case.tags else None


@dataclass(frozen=True, kw_only=True)
class _Evidence:
    text: str
    runs: list[str]
    # The pieces that mean nothing unless they are kept to the letter.
    code: list[str]
    # It is from the case's own conversation, so a kept or recalled message counts.
    said: bool

    @classmethod
    def read(cls, text: str, kind: str, conversation: str) -> Self:
        prose, *fenced = _FENCE.split(text)
        if fenced:
            code = fenced[::2]
        elif kind == "code" or _NESTED.search(prose):
            code = [prose]
        else:
            code = [ticked or subscripted for ticked, subscripted in _INLINE.findall(prose)]
        runs = _runs(" ".join([prose, *fenced]))
        return cls(text=text, runs=runs, code=list(map(_lines, code)), said=_share(runs, conversation) >= _PRESENT)


def _leaned_on(case: Case, turn: Turn) -> list[str]:
    """Return texts of which the question needs one: by the case's kind, or else by how the search read it."""
    offered = turn.candidates
    if offered is None or not offered.history or case.kind == "topic_change":
        return []
    if case.kind != "memory":
        read_so = turn.analysis and turn.analysis.follow_up and case.kind != "long_chat"
        return [f"{past.user} {past.assistant}" for past in offered.history[-1:] if read_so or case.kind == "follow_up"]
    if not (case.evidence or case.sources):
        return []
    # With memory off, the fact is in a turn that tells rather than asks.
    told = [past.user for past in offered.history if "?" not in past.user] or [p.user for p in offered.history]
    if not offered.facts:
        return told[:1]
    fact = offered.facts[0].text
    return [
        fact,
        max((past.user for past in offered.history), key=lambda said: len(extract_stems(said) & extract_stems(fact))),
    ]


def _words(text: str) -> list[str]:
    return split_written_words(_MARKUP.sub(" ", text).lower())


def _phrase(text: str) -> str:
    # The outer spaces make a substring match a match of whole words.
    return f" {' '.join(_words(text))} "


def _singular(text: str) -> str:
    # A stemmer would go too far, and take "manage" for "manager".
    return _PLURAL.sub("", _phrase(text).replace("ies ", "y ").replace("ie ", "y "))


def _runs(text: str) -> list[str]:
    found = _words(text)
    return [f" {' '.join(found[at : at + _RUN_WORDS])} " for at in range(max(len(found) - _RUN_WORDS, 0) + 1)]


def _share(runs: list[str], phrase: str) -> float:
    return fmean(run in phrase for run in runs)


def _lines(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.strip().splitlines() if line.strip())


def _stemmed(text: str) -> str:
    return f" {' '.join(map(stem_word, _words(text)))} "
