"""Cases together with the documents that they are asked of."""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from ragcore.agent.assistant import Assistant
from ragcore.agent.inputs import to_messages
from ragcore.agent.turn import Turn
from ragcore.errors import InvalidInputError
from ragcore.evals.case_files import SUFFIXES, Columns, dump_cases, load_cases, open_cases
from ragcore.evals.cases import Case, checked
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.library import DEFAULT, DEMO, DEMO_FOLDER, Library
from ragcore.knowledge.profile import Profile
from ragcore.progress import Progress
from ragcore.settings import Settings
from ragcore.store.evals import EvalStore


@dataclass(frozen=True, kw_only=True)
class Suite:
    """Named cases, asked of a folder of documents or else of the current collection."""

    name: str
    cases: tuple[Case, ...]
    documents: Path | None = None
    # Which columns of its file were used, if it came from one.
    note: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "cases", checked(self.cases))
        if not self.cases:
            raise InvalidInputError(
                f'"{self.name}" has no eval cases. Name a JSONL, CSV or Excel file of them, add some on the '
                "Evals page, or paste questions in Budget Lab."
            )

    def first(self, limit: int | None) -> Self:
        """Keep the first cases, or all of them for None."""
        if limit is not None and limit < 1:
            raise InvalidInputError(f"The limit is {limit}. Give 1 or more, or none to run every case.")
        return replace(self, cases=self.cases[:limit])

    def spread(self, size: int) -> Self:
        """Keep a few cases, taking each kind in turn."""
        kinds: dict[str, list[str]] = {}
        for case in self.cases:
            kinds.setdefault(case.kind, []).append(case.id)
        ranks = {case_id: rank for ids in kinds.values() for rank, case_id in enumerate(ids)}
        chosen = set(sorted(ranks, key=ranks.__getitem__)[:size])
        return replace(self, cases=tuple(case for case in self.cases if case.id in chosen))

    def assistant(
        self, settings: Settings, progress: Progress | None = None, *, like: Assistant | None = None
    ) -> Assistant:
        """Return an assistant that is ready for the suite, with its collection named and the additions of `like`."""
        make = like.with_settings if like else Assistant
        own_search = bool(like and like.retriever)
        if self.documents is None or own_search:
            collection = Library(settings).collection()
            if not own_search:
                collection.prepare(progress)
            return make(settings.replace(collection=collection.name))
        key = hashlib.sha256(f"{settings.embedder} {self.documents}".encode(errors="replace")).hexdigest()[:16]
        home = settings.home / "cache" / "suites" / key
        assistant = make(settings.replace(home=home, collection=DEFAULT, chroma_url=None))
        with FileLock(home / "suite.lock"):
            _mirror(self.documents, assistant.library.collection(), progress)
        return assistant


@dataclass(frozen=True, kw_only=True)
class Merge:
    """A collection's cases once more are added, and what that changes."""

    cases: tuple[Case, ...]
    added: tuple[Case, ...]
    # Each as it was, and as it becomes.
    altered: tuple[tuple[Case, Case], ...]
    unchanged: int

    @property
    def summary(self) -> str:
        """The changes in a few words."""
        return f"{len(self.added):,} new, {len(self.altered):,} altered, {self.unchanged:,} already the same"


def load_suite(settings: Settings, path: str | Path | None = None, *, columns: Columns | None = None) -> Suite:
    """Load a suite's folder or a file of cases; with no path, the current collection's own cases.

    `columns` says which field a column of the file holds, where its name does not.
    """
    if path is None:
        return Suite(name=Library(settings).collection().name, cases=collection_cases(settings))
    try:
        path = Path(path).expanduser().resolve()
        file = _cases_file(path) if path.is_dir() else path
        opened = open_cases(file.name, file.read_bytes(), columns)
    except OSError as error:
        raise InvalidInputError(
            f"The suite {path} cannot be read ({error.strerror}). Give a folder with cases.jsonl, or a file of cases."
        ) from None
    documents = path / "documents"
    return Suite(
        name=path.name, cases=opened.cases(), documents=documents if documents.is_dir() else None, note=opened.summary
    )


def collection_cases(settings: Settings) -> tuple[Case, ...]:
    """Return the current collection's cases, of which there may be none."""
    library = Library(settings)
    name = library.collection().name
    return _stored_or_bundled(name, EvalStore(library.database).cases(name))


def save_cases(settings: Settings, cases: Iterable[Case]) -> None:
    """Replace the current collection's cases."""
    library, lines = Library(settings), dump_cases(checked(cases))
    name = library.collection().name
    with library.database.transaction() as db:
        EvalStore(library.database).write_cases(db, name, lines)


def restore_cases(settings: Settings) -> None:
    """Return the current collection's cases to those it was shipped with, which only the demo has."""
    library = Library(settings)
    EvalStore(library.database).forget_cases(library.collection().name)


def merge_cases(old: Sequence[Case], new: Iterable[Case], stated: Mapping[str, Set[str]] | None = None) -> Merge:
    """Work out what adding cases does. One that is there already takes the labels given, and keeps its others.

    `stated` comes from their file. If that is an edited download, a row also rewords its id's case and clears labels.
    """
    merged, new = {case.id: case for case in old}, list(new)
    edits = {case.id: case for case in new if case.id in merged and case.id in (stated or {})}
    # Another suite may use the same ids for other questions.
    if not any(_overlap(merged[id], case) for id, case in edits.items()):
        edits = {}
    asking: dict[str, list[Case]] = {}
    for case in old:
        if case.id not in edits:
            asking.setdefault(case.question, []).append(case)
    added, altered, unchanged = [], [], 0
    for case in new:
        given: dict[str, Any] = case.to_dict()
        twins = asking.get(case.question, [])
        if stated and case.id in edits:
            before, given = merged[case.id], {field: getattr(case, field) for field in stated[case.id]}
        # A file of results has a case's id but not its history.
        elif same := [t for t in twins if t.history == case.history or (t.id == case.id and not case.history)]:
            twins.remove(before := next((twin for twin in same if twin.id == case.id), same[0]))
        else:
            added.append(replace(case, id="") if case.id in merged else case)
            continue
        given["id"] = before.id
        after = merged[before.id] = replace(before, **given)
        altered += [(before, after)] * (after != before)
        unchanged += after == before
    cases = checked([*merged.values(), *added])
    return Merge(cases=cases, added=cases[len(merged) :], altered=tuple(altered), unchanged=unchanged)


def add_cases(settings: Settings, cases: Sequence[Case], stated: Mapping[str, Set[str]] | None = None) -> Merge:
    """Merge cases into the current collection's, with no other writer in between."""
    library = Library(settings)
    name, store = library.collection().name, EvalStore(library.database)
    with library.database.transaction() as db:
        merge = merge_cases(_stored_or_bundled(name, store.cases(name)), cases, stated)
        store.write_cases(db, name, dump_cases(merge.cases))
    return merge


def remove_case(settings: Settings, case: Case) -> None:
    """Take a case out of the current collection's, unless it has been changed meanwhile."""
    library = Library(settings)
    name, store = library.collection().name, EvalStore(library.database)
    with library.database.erasing() as db:
        others = (other for other in _stored_or_bundled(name, store.cases(name)) if other != case)
        store.write_cases(db, name, dump_cases(others))


def add_turn(assistant: Assistant, turn: Turn, *, answers: Sequence[str] = ()) -> Case:
    """Save a chat turn as a case of its collection that expects the same outcome, or else the given answers."""
    assistant.require_stored(turn)
    earlier = assistant.conversations(turn.user).dialogue(turn.conversation or "", 0, turn.position)
    case = Case(
        question=turn.question,
        kind="chat",
        history=to_messages(earlier),
        answers=tuple(answers),
        came_from="chat",
        chat_turn=turn.id,
    )
    if not answers:
        cited = () if turn.declined else tuple(dict.fromkeys(passage.source for passage in turn.cited_passages))
        answerable = None if turn.intent == "clarification" else not turn.declined
        case = replace(case, intent=turn.intent, answerable=answerable, sources=cited)
    [case] = checked([case])
    settings = assistant.settings.replace(collection=turn.collection)
    known = next((saved for saved in collection_cases(settings) if _asked(saved) == _asked(case)), None)
    # Labels that someone wrote are worth more than what one turn happened to do.
    add_cases(settings, [replace(known, answers=case.answers) if known else replace(case, id="")])
    return next(saved for saved in collection_cases(settings) if _asked(saved) == _asked(case))


def _overlap(one: Case, other: Case) -> bool:
    """Whether two cases share their question, their evidence or their answers."""
    return any(getattr(one, name) == getattr(other, name) != () for name in ("question", "evidence", "answers"))


def _asked(case: Case) -> tuple[str, ...]:
    return (case.question, *(message["content"] for message in case.history))


def _stored_or_bundled(collection: str, stored: str | None) -> tuple[Case, ...]:
    if stored is None and collection == DEMO:
        stored = (DEMO_FOLDER / "cases.jsonl").read_text("utf-8")
    return load_cases(stored or "")


def _cases_file(folder: Path) -> Path:
    files = {path.name.lower(): path for path in folder.iterdir()}
    return next((files[name] for suffix in SUFFIXES if (name := f"cases{suffix}") in files), folder / "cases.jsonl")


def _mirror(folder: Path, collection: Collection, progress: Progress | None) -> None:
    """Make a collection hold exactly the folder's readable documents."""
    results = list(collection.ingest([folder], progress))
    readable = {result.source for result in results if not result.reason}
    for file in {document.file for document in collection.documents()} - readable:
        collection.delete(file)
    refused = [f"{result.source} was refused: {result.reason}" for result in results if result.reason]
    if not readable:
        raise InvalidInputError(f"{folder} has no readable documents. {refused[0] if refused else 'Add some.'}")
    for message in refused + [f"{result.source}: {warning}" for result in results for warning in result.warnings]:
        logging.getLogger(__name__).warning(message)
    has_profile = all((folder.parent / name).is_file() for name in ("collection.toml", "examples.jsonl"))
    collection.save_profile(Profile.from_folder(folder.parent) if has_profile else Profile())
