"""From a path to bytes, within the size limit, and from bytes to UTF-8."""

import codecs
import io
import zipfile
from pathlib import Path

from xopen import xopen

from rpvbnn.errors import InputError
from rpvbnn.io.options import ReadOptions

MEGABYTE = 10**6
# Tables have too few letters to tell one code page from another, so only these are considered.
_UTF8 = ("ascii", "utf-8", "utf-8-sig")
_ENCODINGS = (*_UTF8, "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "latin1")


def check_size(size: int, options: ReadOptions, what: str) -> None:
    """Refuse `size` bytes if they are past the limit."""
    if size > options.max_size_mb * MEGABYTE:
        raise InputError(
            f"{what} is larger than the limit of {options.max_size_mb:,} MB. "
            "Raise --max-size-mb if this machine has several times that much memory."
        )


def check_cells(rows: int, columns: int, options: ReadOptions) -> None:
    """Refuse a table whose numbers would be past the limit."""
    check_size(8 * rows * columns, options, f"A table of {rows:,} x {columns:,} cells")


def read_bytes(path: Path, options: ReadOptions) -> bytes:
    """The content of a file, unpacked if it is compressed."""
    try:
        size = path.stat().st_size
        check_size(size, options, "The file")
        with path.open("rb") as file:
            # A pipe has no size to check beforehand.
            data = file.read(size or options.max_size_mb * MEGABYTE + 1)
    except FileNotFoundError:
        raise InputError("There is no such file. Check the path.") from None
    except OSError as error:
        raise InputError(f"It cannot be read as a file: {error.strerror}.") from None
    check_size(len(data), options, "The file")
    return decompress(data, options)


def decompress(data: bytes, options: ReadOptions) -> bytes:
    """Undo gzip, bzip2, xz or zstd. The content is measured before it is held in memory."""
    try:
        size = 0
        with xopen(io.BytesIO(data), "rb", threads=0) as file:
            while more := len(file.read(MEGABYTE)):
                check_size(size := size + more, options, "The unpacked file")
        with xopen(io.BytesIO(data), "rb", threads=0) as file:
            data = file.read(size)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each codec has its own
        raise InputError(f"The compressed file is damaged ({error}). Fetch it again.") from None
    if not data or data.isspace():
        raise InputError("The file is empty. Export the table again.")
    return data


def open_zip(data: bytes, options: ReadOptions) -> zipfile.ZipFile:
    """The archive, if its members are within the limit."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    check_size(sum(item.file_size for item in archive.infolist()), options, "The unpacked file")
    return archive


def to_utf8(data: bytes, options: ReadOptions, notes: list[str]) -> bytes:
    """Text in UTF-8, with no byte-order mark."""
    if options.encoding is None and data.isascii() and b"\0" not in data:
        return data  # nothing to decode, and loading the detector would slow every read
    import chardet

    encoding = (
        options.encoding
        or chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]
    )
    if encoding is None:
        raise InputError(
            "The file is not a table in a known format (docs/file-formats.md lists them). If it "
            "is text, set --encoding."
        )
    if options.encoding is None and encoding.lower() not in _UTF8:
        notes.append(f"The text was read as {encoding.lower()} (--encoding).")
    try:
        return data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
    except (UnicodeError, LookupError) as error:
        raise InputError(f"The text is not {encoding} ({error}). Set --encoding.") from None
