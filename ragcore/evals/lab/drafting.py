"""Cases that a language model drafts from a collection's own documents."""

from dataclasses import dataclass, replace
from typing import cast

from pydantic import BaseModel

from ragcore.agent.model_client import BudgetedModelClient
from ragcore.agent.turn import Purpose
from ragcore.budget.candidates import Candidates, Passage, Sentence
from ragcore.errors import InvalidInputError, ModelError
from ragcore.evals.cases import Case
from ragcore.evals.lab.rehearsal import unplugged_gate
from ragcore.evals.suites import add_cases, collection_cases
from ragcore.formatting import counted
from ragcore.knowledge.indexing.chunks import StoredChunk
from ragcore.knowledge.library import Library
from ragcore.models.providers import connect_model, get_provider_capabilities
from ragcore.progress import Progress, ignore_progress
from ragcore.settings import Settings
from ragcore.text.words import extract_terms

MAX_DRAFTS = 200
_RULES = (
    "Write one question that a user might ask and that <sources> answers. Name its subject, and use your own words. "
    "Reply in JSON. quote: the one sentence that answers it, copied exactly. answer: a few words from the quote."
)
_MIN_TERMS = 4
_MAX_SENTENCE_CHARS = 400
# So many failures in a row mean a bad key or a dead server, not bad passages.
_FAILURES_IN_A_ROW = 3


class _WrittenCase(BaseModel):
    question: str
    quote: str
    answer: str


@dataclass(frozen=True, kw_only=True)
class Drafts:
    """Generated cases, not yet saved, and why any passage gave none."""

    cases: tuple[Case, ...]
    failures: tuple[str, ...]

    def add_to(self, settings: Settings) -> str:
        """Add those that the collection does not ask yet, and say what happened."""
        asked = {case.question for case in collection_cases(settings)}
        added = add_cases(settings, [case for case in self.cases if case.question not in asked]).added
        known = f" {len(self.cases) - len(added)} were there already." if len(added) < len(self.cases) else ""
        failed = f" {counted(len(self.failures), 'passage')} gave none. {self.failures[-1]}" if self.failures else ""
        return f"Added {counted(len(added), 'generated case')}.{known}{failed}"


def draft_cases(settings: Settings, count: int, *, progress: Progress = ignore_progress) -> Drafts:
    """Draft a case from each of up to `count` passages, with one model call each."""
    if not 1 <= count <= MAX_DRAFTS:
        raise InvalidInputError(f"{count} cases cannot be drafted. Ask for 1 to {MAX_DRAFTS}.")
    if not get_provider_capabilities(settings.provider).can_generate:
        raise InvalidInputError(
            "Drafting cases takes a language model. Without one, paste your users' questions in Budget Lab and tick "
            "what answers each, or name a file of cases."
        )
    collection = Library(settings).collection()
    collection.prepare(progress)
    chunks = [chunk for chunk in collection.sample(4 * count) if _statements(chunk)][:count]
    if not chunks:
        raise InvalidInputError(f'"{collection.name}" has no sentences to draft cases from. Add documents first.')

    gate = replace(unplugged_gate(settings, settings.tokenizer), model=connect_model(settings))
    cases, failures, in_a_row = [], [], 0
    for done, chunk in enumerate(chunks):
        progress(done, len(chunks), f"Drafting case {done + 1} of {len(chunks)}")
        if case := _by_model(chunk, gate):
            cases.append(case)
        else:
            failures.append(gate.calls[-1].failure or "The model's quote was not in the passage.")
        in_a_row = 0 if gate.calls[-1].reply else in_a_row + 1
        if in_a_row == _FAILURES_IN_A_ROW:
            break
    if not cases:
        raise ModelError(f"No case could be drafted. {failures[-1]}")
    return Drafts(cases=tuple({case.question: case for case in cases}.values()), failures=tuple(failures))


def _sentences(chunk: StoredChunk) -> list[str]:
    return [chunk.text[span.start : span.end] for span in chunk.spans]


def _statements(chunk: StoredChunk) -> list[str]:
    """Return the sentences that say enough to be asked about."""
    fitting = (s for s in _sentences(chunk) if len(s) <= _MAX_SENTENCE_CHARS and not s.endswith(("?", ":")))
    return [sentence for sentence in fitting if len(extract_terms(sentence)) >= _MIN_TERMS]


def _by_model(chunk: StoredChunk, gate: BudgetedModelClient) -> Case | None:
    sentences = tuple(Sentence(text=text, score=1 / (1 + at)) for at, text in enumerate(_sentences(chunk)))
    label = " > ".join(chunk.headings)
    passage = Passage(id=str(chunk.id), number=1, source=chunk.source, label=label, score=1, sentences=sentences)
    candidates = Candidates(rules=_RULES, question="Write the question.", passages=(passage,))
    # The purposes are those of a turn, and this call is recorded in none.
    draft = gate.request_json(cast(Purpose, "drafting"), candidates, _WrittenCase)
    if draft is None:
        return None
    quote, answer = " ".join(draft.quote.split()), draft.answer.strip()
    if not (draft.question.strip() and extract_terms(quote) and quote in " ".join(chunk.text.split())):
        return None
    answers = (answer,) if answer and answer.lower() in quote.lower() else ()
    return Case(
        question=draft.question.strip(),
        kind="single",
        answerable=True,
        sources=(chunk.source,),
        evidence=(quote,),
        answers=answers,
        generated=True,
    )
