"""Finding the files to ingest, and naming them."""

import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath, PurePosixPath

from ragcore.errors import DocumentError
from ragcore.knowledge.readers import formats
from ragcore.knowledge.readers.limits import MAX_FILE_BYTES

# Hidden files, the lock files that Office leaves beside an open document, and what package managers write.
_SKIPPED = (".", "~$", "node_modules", "__pycache__")


@dataclass(frozen=True, kw_only=True)
class Incoming:
    """A file on its way into a collection."""

    name: str
    load: Callable[[], bytes]
    # Its absolute path, unless it was given as bytes.
    origin: str | None = None
    # Whether it was given as the new version of the document of its name.
    replaces: bool = False

    def names(self) -> Iterator[str]:
        """Its name, then ever longer forms that tell it from other files of that name."""
        name = PurePosixPath(self.name)
        yield self.name
        for folder in reversed(PurePath(self.origin or "").parts[1 : -len(name.parts)]):
            name = folder / name
            yield str(name)
        for number in range(2, 100_000):
            yield str(name.with_stem(f"{name.stem} ({number})"))


def source_name(name: str) -> str:
    """Return a name as one line of valid text, the same on every system; it is never used as a path."""
    composed = unicodedata.normalize("NFC", name.encode(errors="replace").decode())
    return "".join(" " if unicodedata.category(c) in {"Cc", "Zl", "Zp"} else c for c in composed).strip()


def find_files(paths: Iterable[str | Path], *, home: Path) -> list[Incoming]:
    """List each file once, leaving out ragcore's own home."""
    found: dict[str, Incoming] = {}
    for root in map(_absolute, paths):
        folder = os.path.isdir(root)  # noqa: PTH112 (never raises)
        for path in _walk(root, home.resolve()) if folder else [root]:
            name = path.relative_to(root).as_posix() if folder and path != root else path.name
            file = Incoming(name=source_name(name), load=partial(_read_file, path), origin=_origin(path))
            found.setdefault(os.path.realpath(path), file)
    return list(found.values())


def vanished(origin: str, paths: Iterable[str | Path]) -> bool:
    """Whether a file was in one of these folders and is no longer."""
    roots = (root for root in map(_absolute, paths) if PurePath(origin).is_relative_to(_origin(root)))
    # A folder that is itself missing may only be unmounted, or mistyped.
    return any(map(os.path.isdir, roots)) and is_gone(origin)


def is_gone(origin: str) -> bool:
    """Whether a file is surely not there; one that cannot be looked at may be."""
    try:
        Path(origin).lstat()
    except OSError as error:
        # The mark stands for bytes of the name that were not text.
        return isinstance(error, FileNotFoundError | NotADirectoryError) and "\ufffd" not in origin
    return False


def _absolute(path: str | Path) -> Path:
    """The path with the links to its folder followed. A file keeps the name that it was given by."""
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (never raises)
    is_folder = os.path.isdir(path)  # noqa: PTH112 (never raises)
    return Path(os.path.realpath(path)) if is_folder else Path(os.path.realpath(path.parent), path.name)


def _origin(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def _read_file(path: Path) -> bytes:
    """Return a file's bytes, refusing unread one that could not be ingested."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise DocumentError("It is not a file or a folder that can be read. Check its permissions.")
        formats.check_supported(path.name)
        if size > MAX_FILE_BYTES:
            raise DocumentError(
                f"It is {size / 2**20:,.1f} MB, and the limit is {MAX_FILE_BYTES / 2**20:,.0f} MB. "
                "Split it into smaller files."
            )
        return path.read_bytes()
    except OSError as error:
        raise DocumentError(f"It cannot be opened ({error.strerror}). Check the path {path}.") from error


def _walk(root: Path, home: Path) -> Iterator[Path]:
    unreadable: list[OSError] = []
    seen = {home, root}
    for parent, folders, names in os.walk(root, onerror=unreadable.append, followlinks=True):
        # Visiting each real folder once lets links be followed without going round a loop.
        real = {Path(parent, n).resolve(): n for n in sorted(folders) if not n.startswith(_SKIPPED)}
        folders[:] = [name for target, name in real.items() if target not in seen]
        seen.update(real)
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith(_SKIPPED))
    yield from (Path(error.filename) for error in unreadable)
