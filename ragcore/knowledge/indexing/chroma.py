"""One collection's place in Chroma: a folder of its own, or a collection on a server."""

import shutil
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic import SecretStr
from pydantic_settings import DotEnvSettingsSource

from ragcore.errors import StoreError
from ragcore.models.local.bert import Vectors
from ragcore.network import is_loopback

# A wide search is as good as exact on a small collection, and still takes milliseconds on a large one.
_HNSW = {"hnsw": {"space": "cosine", "ef_search": 400}}
_IDS_PER_PAGE = 20_000

_importing = threading.Lock()


class ChromaError(StoreError):
    """Chroma failed, which building the index again may cure."""


@cache
def load_chromadb() -> Any:
    """Import Chroma without letting it read the working folder's .env, which is not meant for it and can break it."""
    reader: Any = DotEnvSettingsSource
    with _importing:
        # Chroma makes its first settings as it is imported, before there is any way to configure it.
        read = reader._read_env_files
        reader._read_env_files = lambda self: {} if self.settings_cls.__module__.startswith("chromadb") else read(self)
        try:
            import chromadb
        except (ImportError, ValueError) as error:
            raise StoreError(
                f"Chroma cannot be loaded ({error}). The documents are safe. "
                "Check its installation and any CHROMA_ environment variables."
            ) from error
        finally:
            reader._read_env_files = read
    return chromadb


class _ServerClient:
    """A client of a Chroma server. Chroma's own has no timeout, and sends requests before one could be set."""

    def __init__(self, url: str, token: SecretStr | None, timeout_seconds: float) -> None:
        import httpx

        chromadb = load_chromadb()
        settings = chromadb.config.Settings(
            _env_file=None,
            anonymized_telemetry=False,
            chroma_api_impl="chromadb.api.fastapi.FastAPI",
            chroma_server_host=url,
            chroma_server_http_port=8000,
            chroma_server_ssl_enabled=False,
        )
        self._api = chromadb.config.System(settings).instance(chromadb.api.ServerAPI)
        headers = self._api.get_request_headers()
        if token:
            # Chroma's cloud reads the first, and a proxy in front of a server usually the second.
            secret = token.get_secret_value().strip()
            if not (secret.isascii() and secret.isprintable()):
                raise StoreError("RAGCORE_CHROMA_TOKEN holds a line break or a non-ASCII character. Copy it again.")
            headers |= {"x-chroma-token": secret, "authorization": f"Bearer {secret}"}
        self._api._session.close()
        self._api._session = httpx.Client(
            headers=headers,
            timeout=timeout_seconds,
            trust_env=not is_loopback(self._api.get_api_url()),
            event_hooks={"response": [self._require_service]},
        )

    def get_or_create_collection(self, name: str, *, configuration: Any, embedding_function: None) -> Any:
        model = self._api.get_or_create_collection(name, configuration=configuration)
        return load_chromadb().Collection(self._api, model, embedding_function=embedding_function)

    def delete_collection(self, name: str) -> None:
        self._api.delete_collection(name)

    def close(self) -> None:
        self._api._session.close()

    @staticmethod
    def _require_service(response: Any) -> None:
        """Raise for answers that say nothing about the index, so that it is not erased for them."""
        if response.status_code in (401, 403):
            raise StoreError(
                f"The Chroma server refused access (HTTP {response.status_code}). The documents are safe. "
                "Set RAGCORE_CHROMA_TOKEN to a token that it accepts."
            )
        if response.status_code in (429, 502, 503, 504):
            raise StoreError(
                f"The Chroma server is busy or down (HTTP {response.status_code}). The documents are safe. Try again."
            )


class Chroma:
    """A connection that opens on first use. The caller keeps other threads and processes out."""

    def __init__(
        self, *, folder: Path, url: str | None, name: str, token: SecretStr | None = None, timeout_seconds: float = 30
    ) -> None:
        self.folder = folder
        self._token = token
        self._timeout_seconds = timeout_seconds
        self._url = url
        self._name = name
        self._client: Any = None
        self._collection: Any = None

    def count(self) -> int:
        """Count the vectors."""
        with self._explained():
            return int(self._open().count())

    def ids(self) -> set[int]:
        """Return the id of every vector."""
        held: set[int] = set()
        with self._explained():
            while page := self._open().get(include=[], offset=len(held), limit=_IDS_PER_PAGE)["ids"]:
                held.update(map(int, page))
        return held

    def add(self, ids: Iterable[int], vectors: Vectors) -> None:
        """Add vectors, at most 5,461 in one call."""
        with self._explained():
            self._open().add(list(map(str, ids)), vectors)

    def delete(self, ids: Iterable[int]) -> None:
        """Remove vectors, at most 5,461 in one call."""
        with self._explained():
            self._open().delete(list(map(str, ids)))

    def query(self, vector: Vectors, k: int) -> list[tuple[int, float]]:
        """Return the ids and cosines of the closest vectors."""
        with self._explained():
            found = self._open().query(vector, n_results=k, include=["distances"])
        hits = zip(found["ids"][0], found["distances"][0], strict=True)
        return [(int(chunk), 1 - distance) for chunk, distance in hits]

    def checksum(self) -> int:
        """Hash the saved search graph, since a damaged one makes Chroma crash or answer wrongly."""
        checksum = 0
        with self._explained():
            # Until this file exists, Chroma rewrites the graph's other files each time that it opens.
            for saved in sorted(self.folder.glob("*/*/index_metadata.pickle")):
                for path in sorted(saved.parent.iterdir()):
                    with path.open("rb") as file:
                        while block := file.read(1 << 20):
                            checksum = zlib.crc32(block, checksum)
        return checksum

    def close(self) -> None:
        """Forget what is in memory, which is how embedded Chroma comes to see another process's writes."""
        client, self._client, self._collection = self._client, None, None
        if client is not None:
            with self._explained():
                client.close()

    def erase(self) -> None:
        """Remove every vector, without reading local files that may be damaged."""
        if self._url:
            with self._explained(), suppress(load_chromadb().errors.NotFoundError):
                self._connect().delete_collection(self._name)
        self.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _open(self) -> Any:
        if self._collection is None:
            self._collection = self._connect().get_or_create_collection(
                self._name, configuration=_HNSW, embedding_function=None
            )
        return self._collection

    def _connect(self) -> Any:
        if self._client is None and self._url:
            self._client = _ServerClient(self._url, self._token, self._timeout_seconds)
        elif self._client is None:
            chromadb = load_chromadb()
            # Chroma remembers a failed start by its path, so each build gets a new one.
            path = next(self.folder.glob("build-*"), self.folder / f"build-{uuid4().hex[:8]}")
            quiet = chromadb.config.Settings(_env_file=None, anonymized_telemetry=False)
            self._client = chromadb.PersistentClient(path, settings=quiet)
        return self._client

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import httpx

        try:
            yield
        except StoreError:
            raise
        except httpx.TimeoutException as error:
            raise StoreError(
                f"The Chroma server sent nothing for {self._timeout_seconds:g} seconds. The documents are safe. "
                "Check the server at RAGCORE_CHROMA_URL, or raise RAGCORE_CHROMA_TIMEOUT_SECONDS."
            ) from error
        except BaseException as error:
            # Chroma raises plain Exceptions, and a panic in its Rust core is not even one of those.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            remedy = (
                "Check that the Chroma server at RAGCORE_CHROMA_URL is running, or unset it"
                if self._url
                else f"Check that the disk has free space and {self.folder} is writable"
            )
            kind = StoreError if isinstance(error, httpx.TransportError) else ChromaError
            raise kind(f"The vector index cannot be used ({error}). The documents are safe. {remedy}.") from error
