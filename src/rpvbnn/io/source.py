"""From a path to bytes, within the size limit, and from bytes to UTF-8."""

import codecs
import contextlib
import gzip
import io
import zipfile
import zlib
from pathlib import Path

from rpvbnn.errors import InputError
from rpvbnn.io.options import ReadOptions

MEGABYTE = 10**6
_USUAL_COMPRESSION = 20
# Tables have too few letters to tell one code page from another, so only these are considered.
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_WESTERN_ENCODINGS = ["cp1252", "latin_1"]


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
    """The content of a file, unpacked if it is gzipped."""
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
    if data.startswith(b"\x1f\x8b"):
        data = _gunzip(data, options)
    if not data or data.isspace():
        raise InputError("The file is empty. Export the table again.")
    return data


def _gunzip(packed: bytes, options: ReadOptions) -> bytes:
    try:
        with gzip.open(io.BytesIO(packed)) as file:
            data = file.read(min(_USUAL_COMPRESSION * len(packed), options.max_size_mb * MEGABYTE))
            # Whatever unpacks further than that is measured before it is held in memory.
            size = len(data)
            while more := len(file.read(MEGABYTE)):
                size += more
                check_size(size, options, "The unpacked file")
        return data if size == len(data) else gzip.decompress(packed)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"The gzip file is damaged ({error}). Fetch it again.") from None


def open_zip(data: bytes, options: ReadOptions) -> zipfile.ZipFile:
    """A workbook or NPZ file as an archive, if its members are within the limit."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    check_size(sum(item.file_size for item in archive.infolist()), options, "The unpacked file")
    return archive


def to_utf8(data: bytes, options: ReadOptions, notes: list[str]) -> bytes:
    """Text in UTF-8, with no byte-order mark."""
    encoding = options.encoding
    if encoding is None:
        is_wide = 10 * data[:4096].count(b"\0") > len(data[:4096])
        if not is_wide:
            with contextlib.suppress(UnicodeDecodeError):
                if data.isascii() or data.decode():
                    return data.removeprefix(codecs.BOM_UTF8)
        encoding = _detect_encoding(data, _WIDE_ENCODINGS if is_wide else _WESTERN_ENCODINGS)
        notes.append(f"The text was read as {encoding.replace('_', '-')} (--encoding).")
    try:
        return data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
    except (UnicodeError, LookupError) as error:
        raise InputError(f"The text is not {encoding} ({error}). Set --encoding.") from None


def _detect_encoding(data: bytes, candidates: list[str]) -> str:
    from charset_normalizer import from_bytes

    is_binary = b"\0" * 8 in data[:4096]
    match = None if is_binary else from_bytes(data, cp_isolation=candidates, threshold=10.0).best()
    text = "" if match is None else str(match)
    if match is None or "\0" in text or not any(mark in text for mark in "\n\r,\t"):
        raise InputError(
            "The file is not a table in a known format: CSV, TSV, Excel, Parquet, MATLAB, NPZ, "
            "ARFF or GCT. If it is text, set --encoding."
        )
    return match.encoding
