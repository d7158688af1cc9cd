"""Telling formats apart by their content, and handing each to its reader."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rpvbnn.errors import InputError
from rpvbnn.io.formats import arrays
from rpvbnn.io.formats import workbook as typed
from rpvbnn.io.formats.delimited import read_delimited
from rpvbnn.io.formats.gct import arrange_gct, is_gct
from rpvbnn.io.grid import Block
from rpvbnn.io.layout.header import find_block
from rpvbnn.io.options import ReadOptions
from rpvbnn.io.source import open_zip, to_utf8

_HDF5 = b"\x89HDF\r\n\x1a\n"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_ARFF = re.compile(rb"\s*(?:%[^\r\n]*[\r\n]\s*)*@relation\s", re.IGNORECASE)
_GCT = re.compile(rb"#1\.[23][ \t]*[\r\n]")
_NOT_TABLES = {
    (b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): "compressed, but not with gzip",
    (b"RDX", b"X\n\0\0"): "an R data file",
    (b"\x80\x04\x95", b"\x80\x05\x95"): "a pickle",
    (b"\x93NUMPY",): "a single NumPy array",
    (b"%PDF",): "a PDF document",
    (b"<!DOCTYPE", b"<!doctype", b"<html", b"<?xml"): "a web page or XML",
}


def read_block(
    data: bytes, options: ReadOptions, known: Sequence[str] | None, notes: list[str]
) -> Block:
    """The table in a file's content."""
    if data.startswith(b"PK\x03\x04"):
        with _reading("a workbook or NPZ file"):
            archive = open_zip(data, options)
            members = archive.namelist()
            if all(name.endswith(".npy") for name in members):
                return arrays.arrange(arrays.load_npz(data, notes), options, known, notes)
            if not any(name.startswith("xl/") or name == "content.xml" for name in members):
                raise InputError("This is a ZIP archive. Unpack it and name the table inside.")
            typed.check_sheet_extents(archive, options)
            grid = typed.read_workbook(data, options, notes)
    elif data.startswith(_OLD_EXCEL):
        with _reading("a workbook"):
            grid = typed.read_workbook(data, options, notes)
    elif data.startswith(b"PAR1") and b"\0" in data:
        with _reading("a Parquet file"):
            return typed.read_parquet(data, options, notes)
    elif _HDF5 in (data[:8], data[512:520]):
        with _reading("a MATLAB v7.3 file"):
            return arrays.arrange(arrays.load_hdf5_matlab(data, options), options, known, notes)
    elif data.startswith(b"MATLAB 5.0") or data[124:128] in (b"\0\1IM", b"\1\0MI"):
        with _reading("a MATLAB file"):
            return arrays.arrange(arrays.load_matlab(data, options), options, known, notes)
    else:
        for openings, what in _NOT_TABLES.items():
            if data.startswith(openings):
                raise InputError(f"This file is {what}. Save the table as CSV, or as CSV.gz.")
        data = to_utf8(data, options, notes)
        if _ARFF.match(data):
            with _reading("an ARFF file"):
                return typed.read_arff(data, options, notes)
        if _GCT.match(data):
            options = replace(options, separator=options.separator or "\t")
        grid = read_delimited(data, options, notes)
    return arrange_gct(grid, options) if is_gct(grid) else find_block(grid, options, known, notes)


@contextlib.contextmanager
def _reading(what: str) -> Iterator[None]:
    """The libraries raise errors of every type on a damaged file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The file cannot be read as {what} ({str(error)[:200] or type(error).__name__}). "
            "It may be damaged or locked with a password; export it again."
        ) from error
