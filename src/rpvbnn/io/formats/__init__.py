"""Telling formats apart by their content, and handing each to its reader."""

import contextlib
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rpvbnn.errors import InputError
from rpvbnn.io.formats import arrays, containers, r_data
from rpvbnn.io.formats.arff import read_arff
from rpvbnn.io.formats.delimited import read_delimited
from rpvbnn.io.formats.frames import read_parquet
from rpvbnn.io.formats.gct import arrange_gct, is_gct
from rpvbnn.io.formats.workbook import check_sheets, read_workbook
from rpvbnn.io.grid import Block, Grid
from rpvbnn.io.names import examples, find_name, unknown_name
from rpvbnn.io.notes import Notes
from rpvbnn.io.options import ReadOptions
from rpvbnn.io.source import decompress, open_zip, to_utf8

_HDF5 = b"\x89HDF\r\n\x1a\n"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_ARFF = re.compile(rb"\s*(?:%[^\r\n]*[\r\n]\s*)*@relation\s", re.IGNORECASE)
_GCT = re.compile(rb"#1\.[23][ \t]*[\r\n]")
_JSON = re.compile(rb'\s*\{\s*"')
# What Finder adds to an archive, and what QIIME 2 keeps beside its data.
_NOT_DATA = re.compile(r".*/|(.*/)?(\.|__MACOSX/).*|[-0-9a-f]{36}/(?!data/).*")
_NOT_TABLES = {
    (b"\x80\x04\x95", b"\x80\x05\x95"): "a pickle",
    (b"\x93NUMPY",): "a single NumPy array",
    (b"%PDF",): "a PDF document",
    (b"<!DOCTYPE", b"<!doctype", b"<html", b"<?xml"): "a web page or XML",
    (b"##fileformat=VCF", b"l\x1b\x01"): "VCF or BED, which `plink --recode A` makes a table of",
    (b"%%MatrixMarket",): "a Matrix Market file, which names neither samples nor features",
}


def read_cells(
    data: bytes, options: ReadOptions, known: Sequence[str] | None, notes: Notes, depth: int = 0
) -> Grid | Block:
    """A file's table; as a bare grid if the format does not say where the header is."""
    if data.startswith(b"PK\x03\x04"):
        with _reading("a workbook, NPZ file or ZIP archive"):
            archive = open_zip(data, options)
            members = archive.namelist()
            if all(name.endswith(".npy") for name in members):
                return arrays.arrange(arrays.load_npz(data, notes), options, known, notes)
            is_workbook = any(name.startswith("xl/") or name == "content.xml" for name in members)
            if is_workbook:
                check_sheets(archive, options)
                grid = read_workbook(data, options, notes)
            else:
                data, options = _unzip(archive, options, notes, depth)
        if not is_workbook:
            return read_cells(data, options, known, notes, depth + 1)
    elif data.startswith(_OLD_EXCEL):
        with _reading("a workbook"):
            grid = read_workbook(data, options, notes)
    elif data.startswith(b"PAR1") and b"\0" in data:
        with _reading("a Parquet file"):
            return read_parquet(data, options, notes)
    elif _HDF5 in (data[:8], data[512:520]):
        with _reading("an AnnData, BIOM or MATLAB v7.3 file"):
            return containers.read_hdf5(data, options, known, notes)
    elif data.startswith(b"MATLAB 5.0") or data[124:128] in (b"\0\1IM", b"\1\0MI"):
        with _reading("a MATLAB file"):
            return arrays.arrange(arrays.load_matlab(data, options, notes), options, known, notes)
    elif r_data.OPENING.match(data):
        with _reading("an R data file"):
            return r_data.read_r(data, options, notes)
    elif _JSON.match(data):
        with _reading("a BIOM file"):
            return containers.read_biom_json(data, options)
    else:
        for openings, what in _NOT_TABLES.items():
            if data.startswith(openings):
                raise InputError(f"This file is {what}. Save the table as CSV, or as CSV.gz.")
        data = to_utf8(data, options, notes)
        if _ARFF.match(data):
            with _reading("an ARFF file"):
                return read_arff(data, options, notes)
        if is_plain := bool(_GCT.match(data)):
            options = replace(options, separator=options.separator or "\t")
        grid = read_delimited(data, options, notes, plain=is_plain)
    return arrange_gct(grid, options) if is_gct(grid) else grid


def _unzip(
    archive: zipfile.ZipFile, options: ReadOptions, notes: Notes, depth: int
) -> tuple[bytes, ReadOptions]:
    """The one file in an archive or QIIME 2 artifact, and the options that are left for it."""
    members = [name for name in archive.namelist() if not _NOT_DATA.fullmatch(name)]
    if depth > 1 or not members:
        raise InputError("This ZIP archive holds no table. Unpack it and name the table inside.")
    if len(members) > 1:
        if options.sheet is None:
            raise InputError(
                f"This ZIP archive holds several files: {examples(members, 8)}. Choose one with "
                "--sheet (--labels-sheet for the labels file)."
            )
        names = members if "/" in options.sheet else [name.split("/")[-1] for name in members]
        if (at := find_name(options.sheet, names, "--sheet")) is None:
            raise unknown_name(options.sheet, names, "--sheet")
        members, options = [members[at]], replace(options, sheet=None)
    notes.append(f"The archive's file {members[0].split('/')[-1]!r} was read.")
    return decompress(archive.read(members[0]), options), options


@contextlib.contextmanager
def _reading(what: str) -> Iterator[None]:
    """The libraries raise errors of every type on a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"The file cannot be read as {what} ({str(error)[:200] or type(error).__name__}). "
            "It may be damaged or locked with a password; export it again."
        ) from error
