"""The collections in one home."""

from ragcore.errors import InvalidInputError
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.indexing.files import source_name
from ragcore.knowledge.indexing.vectors import open_index
from ragcore.models.embedding import Embedder
from ragcore.settings import BUNDLE, Settings
from ragcore.store.database import Database
from ragcore.store.documents import DocumentStore, collection_sizes

DEMO = "demo"
DEFAULT = "default"
DEMO_FOLDER = BUNDLE / "data" / "handbook"
_MAX_NAME_CHARACTERS = 200


def collection_title(name: str) -> str:
    """Return what people see a collection called."""
    return {DEMO: "Demo handbook", DEFAULT: "My documents"}.get(name, name)


class Library:
    """Opens, creates and deletes collections; cheap to make and safe to share between threads."""

    def __init__(self, settings: Settings, *, embedder: Embedder | None = None) -> None:
        self.settings = settings
        self.database = Database(settings.home)
        self._embedder = embedder

    def names(self) -> list[str]:
        """List the collections, the demo first."""
        return [DEMO, *sorted(collection_sizes(self.database).keys() - {DEMO}, key=str.casefold)]

    def collection(self, name: str | None = None) -> Collection:
        """Open the named collection; without a name, the configured one, the user's own or the demo."""
        name = name or self.settings.collection
        if not name:
            name = DEFAULT if collection_sizes(self.database).get(DEFAULT) else DEMO
        if source_name(name) not in {DEFAULT, *self.names()}:
            raise InvalidInputError(
                f'There is no collection "{name}". Choose one of: {", ".join(self.names())}; '
                "or create it on the Documents page."
            )
        return self.create(name)

    def create(self, name: str) -> Collection:
        """Open a collection, making it first if need be."""
        name = source_name(name)
        if not 0 < len(name) <= _MAX_NAME_CHARACTERS:
            raise InvalidInputError(f"Give the collection a name of 1 to {_MAX_NAME_CHARACTERS} characters.")
        store = DocumentStore(self.database, name)
        if name not in collection_sizes(self.database):
            store.create()
        bundle = DEMO_FOLDER if name == DEMO else None
        return Collection(self.settings, store, embedder=self._embedder, bundle=bundle)

    def delete(self, name: str) -> None:
        """Remove a collection and all that it owns; the demo returns to how it was shipped."""
        if not name:
            raise InvalidInputError("Name the collection to delete.")
        store = DocumentStore(self.database, self.collection(name).name)
        open_index(self.settings, store.state()).erase()
        store.drop()
