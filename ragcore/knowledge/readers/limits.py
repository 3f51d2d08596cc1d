"""The largest files that are read, and the refusal of the rest."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from zipfile import ZipFile

from ragcore.errors import DocumentError

MEGABYTE = 1024 * 1024
MAX_FILE_BYTES = 100 * MEGABYTE
MAX_EXPANDED_BYTES = 500 * MEGABYTE
MAX_PAGES = 3_000
MAX_CELLS = 5_000_000
MAX_LIST_DEPTH = 100
# The HTML parser's own limit.
MAX_TAG_DEPTH = 2_048
# Past these, the standard parsers take quadratic time.
MAX_HEADER_CHARS = 20_000
MAX_RST_PARAGRAPH_CHARS = 10_000
# Office keeps both its old formats and its encrypted files in this container, not in a ZIP.
_COMPOUND_FILE = bytes.fromhex("d0cf11e0a1b11ae1")
_ENCRYPTED_STREAM = "EncryptedPackage".encode("utf-16-le")


@contextmanager
def refusing(data: bytes) -> Iterator[None]:
    """Refuse an empty or oversized file, and turn a parser's failure into a `DocumentError`."""
    if not data:
        raise DocumentError("The file is empty. Check that it was saved or copied completely.")
    if len(data) > MAX_FILE_BYTES:
        raise DocumentError(
            f"The file is larger than the limit of {MAX_FILE_BYTES // MEGABYTE} MB. Split it into smaller files."
        )
    try:
        yield
    except DocumentError, ImportError:
        raise
    except Exception as error:  # parsers raise nearly anything on a damaged file
        raise DocumentError(
            "The file is corrupt, or is not what its extension says. "
            "Open it in the program that made it and save a new copy."
        ) from error


def check_pages(count: int, unit: str) -> None:
    """Refuse a document with too many pages or slides."""
    if count > MAX_PAGES:
        raise DocumentError(
            f"The file has {count:,} {unit}, over the limit of {MAX_PAGES:,}. Split it into smaller files."
        )


def check_cells(count: int) -> None:
    """Refuse tables with too many cells."""
    if count > MAX_CELLS:
        raise DocumentError(f"The file is over the limit of {MAX_CELLS:,} table cells. Split it into smaller files.")


def office_file(data: bytes) -> BytesIO:
    """An Office file as a stream, unless it is encrypted, in an old format or too large once expanded."""
    if data.startswith(_COMPOUND_FILE):
        if _ENCRYPTED_STREAM in data:
            raise DocumentError("The file is encrypted. Open it and save a copy without the password.")
        raise DocumentError(
            "The file is in an old Office format, despite its extension. Open it and save it as .docx, .xlsx or .pptx."
        )
    # The stated sizes can be trusted: zipfile stops reading a member at its stated size.
    with ZipFile(BytesIO(data)) as archive:
        expanded_bytes = sum(member.file_size for member in archive.infolist())
    if expanded_bytes > MAX_EXPANDED_BYTES:
        raise DocumentError(
            f"The file expands to more than the limit of {MAX_EXPANDED_BYTES // MEGABYTE} MB. "
            "Split it into smaller files."
        )
    return BytesIO(data)
