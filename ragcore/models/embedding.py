"""The interface that every embedder implements, and the selection of one."""

from collections.abc import Callable, Sequence
from typing import Protocol

from ragcore.models.local.bert import Vectors
from ragcore.models.local.minilm import VARIANTS, load_minilm
from ragcore.settings import Settings

# The name that each value of the `embedder` setting stores with a collection.
EMBEDDER_NAMES = {choice: variant.name for choice, variant in VARIANTS.items()} | {"gemini": "gemini-embedding-2@768"}


class Embedder(Protocol):
    """Converts text to unit vectors."""

    # Stored with a collection, since vectors from different embedders cannot be compared.
    name: str

    def embed(self, texts: Sequence[str], *, query: bool = False) -> Vectors:
        """Return one row for each text."""
        ...


def load_embedder(settings: Settings, stored_name: str | None = None) -> Embedder:
    """Return the built-in embedder named `stored_name`, or else the one that `settings` select."""
    choice = next((choice for choice, name in EMBEDDER_NAMES.items() if name == stored_name), settings.embedder)
    if choice == "gemini":
        from ragcore.models.providers.gemini_embedder import GeminiEmbedder

        return GeminiEmbedder(settings)
    return load_minilm(choice)


def embed_documents(embedder: Embedder, texts: Sequence[str], report_status: Callable[[str], None]) -> Vectors:
    """Embed `texts`, passing the reason and length of each delay to `report_status`."""
    if embedder.name == EMBEDDER_NAMES["gemini"]:
        from ragcore.models.providers.gemini_embedder import GeminiEmbedder

        if isinstance(embedder, GeminiEmbedder):
            return embedder.embed(
                texts, on_wait=lambda wait: report_status(f"{wait.reason}: waiting {wait.seconds:.0f} s")
            )
    return embedder.embed(texts)
