"""Which chunks a filter leaves, and the search among them by meaning."""

import json
import threading
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from ragcore.errors import InvalidInputError
from ragcore.knowledge.filters import Condition, Group, values_of
from ragcore.knowledge.indexing.chunks import decode_vectors
from ragcore.models.local.bert import Vectors
from ragcore.store.documents import DocumentStore
from ragcore.store.keywords import Among

_Mask = NDArray[np.bool_]
_Numbers = NDArray[np.intp]

_OPEN_CATALOGUES = 4
_KEPT_SELECTIONS = 32
_FIELDS_NAMED = 30
_BATCH = 5_000


@dataclass(frozen=True, eq=False)
class Selection:
    """The documents that match a filter, with their chunks."""

    sources: frozenset[str]
    # The chunks' places in the catalogue, and their ids.
    rows: _Numbers
    ids: _Numbers

    @cached_property
    def among(self) -> Among:
        """The ids in the form that the keyword index takes."""
        first, last = (int(self.ids.min()), int(self.ids.max())) if len(self.ids) else (0, 0)
        mask = np.zeros(last - first + 1, np.bool_)
        mask[self.ids - first] = True
        return Among(first=first, mask=mask.tobytes())


class Catalogue:
    """One generation of a collection: its documents by their metadata, and the vectors that filters have needed."""

    def __init__(self, store: DocumentStore) -> None:
        self.state = store.state()
        self._store = store
        self._sources: list[str] = []
        # By field and then by value, the places of the documents that have it.
        self._holders: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        ids, owners = [], []
        for place, (source, metadata, chunks) in enumerate(store.catalogue()):
            self._sources.append(source)
            for field, value in json.loads(metadata).items():
                for text in values_of(value):
                    self._holders[field][text].append(place)
            ids += (own := sorted(map(int, chunks.split(","))))
            owners += [place] * len(own)
        self._ids, self._owners = np.array(ids, np.intp), np.array(owners, np.intp)
        self._vectors: Vectors | None = None
        self._loaded = np.zeros(len(ids), np.bool_)
        self._loading = threading.Lock()
        # By its text too, since Python takes True for 1 and a filter does not.
        self._selections = lru_cache(_KEPT_SELECTIONS)(lambda where, _: self._select(where))

    @cached_property
    def fields(self) -> dict[str, list[str]]:
        """Each metadata field with its values, in order."""
        return {field: sorted(self._holders[field]) for field in sorted(self._holders)}

    def require(self, where: Group) -> None:
        """Refuse a filter on a field that no document has, which is most likely a slip."""
        for condition in where.conditions():
            if condition.field not in self._holders:
                known = ", ".join(sorted(self._holders)[:_FIELDS_NAMED])
                raise InvalidInputError(
                    f'No document in "{self.state.name}" has the field "{condition.field}". '
                    + (f"Filter on one of: {known}." if known else "Add the documents again with metadata.")
                )

    def select(self, where: Group) -> Selection:
        """Find the documents that match."""
        return self._selections(where, repr(where))

    def nearest(self, selection: Selection, vector: Vectors, k: int) -> list[tuple[int, float]]:
        """Compare a vector with every selected chunk's. A graph search would miss chunks when most are hidden."""
        rows, vectors = selection.rows, self._load(selection.rows, len(vector))
        # Gathering rows copies them, which pays only when they are few.
        cosines = vectors[rows] @ vector if 4 * len(rows) < len(vectors) else (vectors @ vector)[rows]
        best = np.argpartition(-cosines, k)[:k] if k < len(rows) else np.arange(len(rows))
        return [(int(selection.ids[at]), float(cosines[at])) for at in best[np.argsort(-cosines[best])]]

    def _select(self, where: Group) -> Selection:
        matches = self._matches(where)
        rows = np.flatnonzero(matches[self._owners])
        return Selection(sources=frozenset(compress(self._sources, matches)), rows=rows, ids=self._ids[rows])

    def _matches(self, where: Group | Condition) -> _Mask:
        if isinstance(where, Group):
            combine = np.logical_and if where.needs_all else np.logical_or
            return np.asarray(combine.reduce([self._matches(part) for part in where.parts]))
        holders = self._holders.get(where.field, {})
        picked, others = np.zeros((2, len(self._sources)), np.bool_)
        for value, places in holders.items():
            (picked if where.picks(value) else others)[places] = True
        return np.asarray(others & ~picked if where.negated else picked)

    def _load(self, rows: _Numbers, width: int) -> Vectors:
        with self._loading:
            if self._vectors is None:
                # Rows that are never written take no memory.
                self._vectors = np.zeros((len(self._ids), width), np.float32)
            missing = rows[~self._loaded[rows]]
            for start in range(0, len(missing), _BATCH):
                batch = missing[start : start + _BATCH]
                ids = self._ids[batch].tolist()
                if blobs := self._store.vectors(ids, self.state.embedder or ""):
                    self._vectors[batch] = decode_vectors([blobs.get(chunk, b"") for chunk in ids])
                self._loaded[batch] = True
            return self._vectors


# In order of last use.
_catalogues: dict[tuple[object, str], Catalogue] = {}
_opening = threading.Lock()


def open_catalogue(store: DocumentStore) -> Catalogue:
    """Return this process's catalogue of a collection as it is now."""
    state = store.state()
    key = store.database.path, state.epoch
    with _opening:
        known = _catalogues.pop(key, None)
        _catalogues[key] = known if known and known.state == state else Catalogue(store)
        for idle in list(_catalogues)[:-_OPEN_CATALOGUES]:
            del _catalogues[idle]
        return _catalogues[key]
