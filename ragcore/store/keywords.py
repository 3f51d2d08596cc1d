"""BM25 search of a collection's FTS5 table."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from os.path import commonprefix

from ragcore.store.database import Database
from ragcore.store.documents import CollectionRow
from ragcore.text.languages import ENGLISH
from ragcore.text.words import normalize_for_index, stem_word

# Scoring costs the same for each row, so this bounds a search however large the collection is.
SCORED_ROWS = 5_000
# A shorter stem begins too many other words.
_SHORTEST_PREFIX = 4


@dataclass(frozen=True, kw_only=True)
class Among:
    """Some chunks, as one byte for each id from the first: 1 if it is among them, and otherwise 0."""

    first: int
    mask: bytes

    def __contains__(self, chunk: int) -> bool:
        return 0 <= chunk - self.first < len(self.mask) and bool(self.mask[chunk - self.first])


def frequencies(
    database: Database, state: CollectionRow, terms: Sequence[str], language: str, among: Among | None = None
) -> dict[str, int]:
    """Count the chunks that hold each term."""
    rows, values = _rows(state, among)
    return {
        term: database.query(f"SELECT count(*) FROM {rows}", values | {"query": _any_of([term], language)})[0][0]
        for term in dict.fromkeys(terms)
    }


def matching(
    database: Database, state: CollectionRow, terms: Sequence[str], k: int, language: str, among: Among | None = None
) -> list[tuple[int, float]]:
    """Return the best chunks that hold any of the terms, with their BM25 scores."""
    counts = frequencies(database, state, terms, language, among)
    size = among.mask.count(1) if among else state.size
    found = sorted((term for term in counts if counts[term]), key=counts.__getitem__)
    if not found or k < 1:
        return []
    totals = accumulate(counts[term] for term in found)
    split = max(1, sum(min(total, size) <= SCORED_ROWS for total in totals))
    # Only chunks with one of the rarer terms are scored. Commoner terms still add to their scores,
    # except those in half of all chunks, which BM25 weighs at nothing.
    rare, common = found[:split], [term for term in found[split:] if 2 * counts[term] < state.size]
    queries = [_any_of(rare, language)]
    if common:
        queries = [f"{_any_of(rare, language)} {operator} {_any_of(common, language)}" for operator in ("AND", "NOT")]
    rows, values = _rows(state, among)
    sql = f"SELECT rowid, -bm25({state.keywords}) AS score FROM {rows} ORDER BY score DESC, rowid LIMIT :k"
    hits = [(row[0], row[1]) for query in queries for row in database.query(sql, values | {"query": query, "k": k})]
    return sorted(hits, key=lambda hit: (-hit[1], hit[0]))[:k]


def _rows(state: CollectionRow, among: Among | None) -> tuple[str, dict[str, object]]:
    """The SQL for the rows that match :query, and its other values. A mask is far faster than a list of ids."""
    if among is None:
        return f"{state.keywords}(:query)", {}
    within = "rowid BETWEEN :first AND :last AND substr(:mask, rowid - :first + 1, 1) = x'01'"
    values = {"first": among.first, "last": among.first + len(among.mask) - 1, "mask": among.mask}
    return f"{state.keywords}(:query) WHERE {within}", values


def _any_of(terms: Sequence[str], language: str) -> str:
    return "(" + " OR ".join(_phrase(term, language) for term in terms) + ")"


def _phrase(term: str, language: str) -> str:
    """Quote a term, so that FTS5 reads operators as words.

    The index stems English itself. In another language a term matches every word that begins with its stem,
    compounds included, so the index need not be built again when a collection's language changes.
    """
    form = normalize_for_index(term)
    root = "" if language == ENGLISH else commonprefix([form, stem_word(term, language)])  # noqa: RUF071 (not paths)
    return f'"{root}"*' if len(root) >= _SHORTEST_PREFIX else f'"{form}"'
