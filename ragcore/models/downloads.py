"""Model files from Hugging Face: which ones a run needs, and their download when they are not on disk."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ragcore.budget.tokens import DEFAULT_TOKENIZER
from ragcore.errors import DownloadError, RagcoreError

if TYPE_CHECKING:
    from ragcore.settings import Settings

HubFile = tuple[str, str]

_RETRY_SECONDS = 15 * 60
_MAX_METADATA_TIMEOUT_SECONDS = 3600

GPT2 = "openai-community/gpt2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MINILM = "Xenova/all-MiniLM-L6-v2"
_E5 = "intfloat/e5-small-v2"
_RERANKER = "mixedbread-ai/mxbai-rerank-xsmall-v1"
_READER = "deepset/tinyroberta-squad2"
_MESSAGE_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
# Stored vectors and fitted weights are valid only for these revisions, whatever a repository publishes later.
REVISIONS = {
    DEFAULT_TOKENIZER: "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2",
    GPT2: "607a30d783dfa663caf39e06633721c8d4cfcd7e",
    MULTILINGUAL: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    _MINILM: "751bff37182d3f1213fa05d7196b954e230abad9",
    _E5: "ffb93f3bd4047442299a41ebb6fa998a38507c52",
    _RERANKER: "b5c6e9da73abc3711f593f705371cdbe9e0fe422",
    _READER: "12b287c9df677e28b07f0a023850dba68c997dbf",
    _MESSAGE_RERANKER: "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "31b70e2e869a7173562077fd711b654946d38674",
}


@dataclass(frozen=True, kw_only=True)
class Download:
    """The files of one model."""

    label: str
    megabytes: int
    files: tuple[HubFile, ...]
    # Search works without an optional model, with lower quality.
    optional: bool = False

    def fetch(self, progress: Callable[[float], None] = lambda fraction: None) -> list[Path]:
        """Return the files' paths, downloading any that are not cached.

        Args:
            progress: Called with the fraction downloaded, from 0 to 1.

        Raises:
            DownloadError: A file is neither cached nor downloadable.
        """
        total_bytes = 0.0

        def report_bytes(size_bytes: float) -> None:
            nonlocal total_bytes
            total_bytes += size_bytes
            progress(min(total_bytes / (self.megabytes * 1e6), 0.99))

        try:
            paths = [fetch_file(repo, filename, report_bytes) for repo, filename in self.files]
        except DownloadError as error:
            filenames = [filename for _, filename in self.files]
            raise _create_download_error(
                f"The {self.label.lower()}", self.files[0][0], filenames, error.__cause__
            ) from error
        progress(1.0)
        return paths

    def list_missing_files(self) -> list[HubFile]:
        """List the files that are not on disk."""
        return [file for file in self.files if not _find_cached_file(*file)]


def _list_bert_files(repo: str, weights: str = "model.safetensors") -> tuple[HubFile, ...]:
    return (repo, "tokenizer.json"), (repo, weights)


# By the value of the `embedder` setting.
EMBEDDERS = {
    "minilm": Download(
        label="Small embedding model", megabytes=24, files=_list_bert_files(_MINILM, "onnx/model_quantized.onnx")
    ),
    "multilingual": Download(label="Multilingual embedding model", megabytes=480, files=_list_bert_files(MULTILINGUAL)),
    "e5": Download(label="Embedding model", megabytes=134, files=_list_bert_files(_E5)),
}
RERANKER = Download(label="Reranking model", megabytes=150, files=_list_bert_files(_RERANKER), optional=True)
READER = Download(label="Reading model", megabytes=328, files=_list_bert_files(_READER), optional=True)
MESSAGE_RERANKER = Download(
    label="Recall model", megabytes=92, files=_list_bert_files(_MESSAGE_RERANKER), optional=True
)


class LazyModel[Model]:
    """Loads a model once, and caches a failed download so that it does not delay every turn."""

    def __init__(self, download: Download, build: Callable[[Download], Model]) -> None:
        self._download = download
        self._build = build
        self._lock = threading.Lock()
        self._model: Model | None = None
        self._error_message = ""
        self._retry_time = 0.0

    def __call__(self) -> Model:
        """Return the process's shared instance of the model, or raise `DownloadError`."""
        with self._lock:
            if self._model is None:
                if time.monotonic() < self._retry_time and self._download.list_missing_files():
                    raise DownloadError(self._error_message)
                try:
                    self._model = self._build(self._download)
                except RagcoreError as error:
                    self._error_message = str(error)
                    self._retry_time = time.monotonic() + _RETRY_SECONDS
                    raise
            return self._model


def list_missing_models(settings: Settings) -> list[Download]:
    """List the models that these settings need and that are not on disk, without network access."""
    downloads = []
    tokenizer = {"auto": DEFAULT_TOKENIZER, "gpt2": GPT2}.get(settings.tokenizer, settings.tokenizer)
    if "/" in tokenizer:
        downloads.append(Download(label="Token counter", megabytes=7, files=((tokenizer, "tokenizer.json"),)))
    # Facts, examples and sentences are always compared by MiniLM.
    downloads += [download for choice, download in EMBEDDERS.items() if choice in (settings.embedder, "minilm")]
    if settings.rerank:
        downloads += [RERANKER, READER]
    return [download for download in downloads if download.list_missing_files()]


def fetch_file(repo: str, filename: str, on_bytes: Callable[[float], None] = lambda size_bytes: None) -> Path:
    """Return the file's path, downloading it on first use and passing each received chunk's size to `on_bytes`."""
    return _find_cached_file(repo, filename) or _download_file(repo, filename, on_bytes)


def create_corrupt_file_error(error: BaseException, *files: Path) -> DownloadError:
    """Return the error for cached files that cannot be read."""
    return DownloadError(
        f"{' or '.join(str(file.resolve()) for file in files)} is damaged ({type(error).__name__}). "
        f"Delete {'them' if len(files) > 1 else 'it'}, and the next run will get a new copy."
    )


def _find_cached_file(repo: str, filename: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repo, filename, revision=REVISIONS.get(repo))
    return Path(path) if isinstance(path, str) else None


def _download_file(repo: str, filename: str, on_bytes: Callable[[float], None]) -> Path:
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
    from tqdm import tqdm

    class ProgressBar(tqdm):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            super().__init__(total=options.get("total"), disable=True)

        def update(self, n: float = 1) -> None:
            on_bytes(n)

    revision = REVISIONS.get(repo)
    # The hub client prefers this variable to any argument, and httpcore2 raises OverflowError above 24 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_METADATA_TIMEOUT_SECONDS)
    try:
        # Offline, this fails immediately, whereas the download would retry for over 20 seconds.
        get_hf_file_metadata(hf_hub_url(repo, filename, revision=revision), timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hf_hub_download(repo, filename, revision=revision, tqdm_class=ProgressBar))
    except Exception as error:  # the hub client raises its own, HTTP and OS errors
        raise _create_download_error(f"{filename} of {repo}", repo, [filename], error) from error


def _create_download_error(subject: str, repo: str, filenames: list[str], cause: BaseException | None) -> DownloadError:
    revision_arguments = ["--revision", REVISIONS[repo]] if repo in REVISIONS else []
    command = " ".join(["hf download", repo, *filenames, *revision_arguments])
    return DownloadError(
        f"{subject} is not on this machine and could not be downloaded ({type(cause).__name__}). "
        f"Connect to huggingface.co once, or run `{command}` on another "
        "machine and point HF_HOME at a copy of its cache."
    )
