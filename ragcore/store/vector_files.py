"""The files that embedded Chroma writes in the home directory, one subdirectory for each index."""

import os
import struct
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

# The fields of hnswlib's header that give the number of saved vectors and the size of each in bytes.
_HEADER = struct.Struct("<20xQQ")


def get_directory(home: Path) -> Path:
    """Return the directory that holds the indexes of `home`."""
    return home / "chroma"


def get_lock(index_directory: Path) -> FileLock:
    """Return the lock that every reader and writer of an index holds."""
    return FileLock(index_directory.with_suffix(".lock"))


def zero_unused_capacity(index_directory: Path) -> None:
    """Zero the part of each saved graph that holds no vector yet.

    Chroma writes that part from uninitialised memory, so it can hold any text that the process has recently freed,
    such as a user's facts.
    """
    for header in index_directory.glob("*/*/header.bin"):
        with suppress(FileNotFoundError, struct.error):
            vector_count, element_bytes = _HEADER.unpack_from(header.read_bytes())
            for name, width in (("data_level0.bin", element_bytes), ("length.bin", 4)):
                with header.with_name(name).open("r+b") as file:
                    used_bytes = file.seek(min(vector_count * width, file.seek(0, os.SEEK_END)))
                    if (unused := file.read()).strip(b"\0"):
                        file.seek(used_bytes)
                        file.write(bytes(len(unused)))


def scrub_indexes(home: Path) -> None:
    """Zero the unused capacity of every index in `home`, including those that no search has opened recently."""
    for index_directory in filter(Path.is_dir, get_directory(home).glob("*")):
        with get_lock(index_directory):
            zero_unused_capacity(index_directory)
