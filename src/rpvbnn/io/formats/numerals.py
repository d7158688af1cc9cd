"""Reading millions of texts as numbers, with either decimal mark."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpvbnn.errors import InputError
from rpvbnn.io.cells import MISSING, MISSING_NUMBER
from rpvbnn.io.grid import ABSENT, DOUBT, EMPTY, NUMBER, WORD
from rpvbnn.io.names import fold
from rpvbnn.io.options import ReadOptions

_PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_NUMBER = re.compile(rf"{_PLAIN}|[-+]?(?i:inf|infinity)")
_NAME = r"^[A-Za-z]+[0-9]"
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([, '])[0-9]{3}(?:\1[0-9]{3})*(?:\.[0-9]+)?")
_EITHER_WAY = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SWAP_MARKS = str.maketrans(",.", ".,")
_SWAP_MARK_BYTES = bytes.maketrans(b",.", b".,")
_DIGIT = np.isin(np.arange(256), list(b"0123456789"))
_OPENER = np.isin(np.arange(256), list(b"0123456789+-."))


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")


def _has_decimal_point(text: str) -> bool:
    return "." in text and bool(_NUMBER.fullmatch(text) or _GROUPED.fullmatch(text))


def edge_bytes(cells: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first byte, last byte and length of each string. Empty strings have arbitrary bytes."""
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32)[cells.offset : cells.offset + len(cells) + 1]
    content = np.frombuffer(data or b"\0", np.uint8)
    first, last = content.take(bounds[:-1], mode="clip"), content.take(bounds[1:] - 1, mode="clip")
    return first, last, np.diff(bounds)


@dataclass(frozen=True)
class Notation:
    """How a file writes numbers."""

    decimal: str
    settled: bool  # whether the other mark may be taken as a thousands separator
    missing: frozenset[str]

    @classmethod
    def infer(cls, sample: dict[str, str], options: ReadOptions, notes: list[str]) -> Self:
        """Find the decimal mark from a sample of cells, each with its place in the file."""
        missing = frozenset(fold(text) for text in options.missing)
        if options.decimal:
            return cls(options.decimal, True, missing)
        points = commas = 0
        unclear = []
        for cell in sample:
            text = _tidy(cell)
            if _EITHER_WAY.fullmatch(text):
                unclear.append(cell)
            else:
                points += _has_decimal_point(text)
                commas += _has_decimal_point(text.translate(_SWAP_MARKS))
        unclear_points = [cell for cell in unclear if "." in cell]
        unclear_commas = [cell for cell in unclear if "," in cell]
        # A few clear cells, which may be names, do not outweigh a mass of unclear ones.
        if commas > points and len(unclear_points) <= 10 * commas:
            notes.append("Numbers have a decimal comma (--decimal).")
            return cls(",", True, missing)
        if len(unclear_commas) > 10 * points + 2 * len(unclear_points):
            raise _ambiguous(unclear_commas[0], sample, ",", ".")
        # Counts from a German spreadsheet look like 87;1.234;560.
        small_counts = sum(len(cell) in (2, 3) and cell.isdecimal() for cell in sample)
        if options.separator == ";" and not points and 0 < len(unclear_points) < 4 * small_counts:
            raise _ambiguous(unclear_points[0], sample, ".", ",")
        if unclear and not points:
            notes.append(f"The point in numbers such as {unclear[0]} marks decimals (--decimal).")
        return cls(".", points > 0, missing)

    def parse(self, cells: pa.Array, unusual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The number and the kind of each string.

        Strings that open and close like a number are converted at once, except those at the
        positions `unusual`. The rest are looked at one distinct text at a time.
        """
        _, offsets, data = cells.buffers()
        if self.decimal == "," and data:
            data = pa.py_buffer(data.to_pybytes().translate(_SWAP_MARK_BYTES))
        pointed = pa.Array.from_buffers(
            pa.string(), len(cells), [None, offsets, data], offset=cells.offset
        )
        first, last, lengths = edge_bytes(pointed)
        plain = _OPENER[first] & _DIGIT[last] & (lengths > 0)
        plain[unusual] = False
        try:
            numbers = _convert(pointed, plain)
        except pa.ArrowInvalid:
            plain &= pc.match_substring_regex(pointed, f"^{_PLAIN}$").to_numpy(False)
            numbers = _convert(pointed, plain)

        kinds = np.full(len(cells), NUMBER, dtype=np.uint8)
        rest = np.flatnonzero(~plain)
        if not self.missing:  # most of 60,000 names need no closer look
            is_name = pc.match_substring_regex(cells.take(rest), _NAME).to_numpy(False)
            kinds[rest[is_name]], rest = WORD, rest[~is_name]
        if len(rest):
            coded = cells.take(rest).dictionary_encode()
            parsed = np.array([self._parse_one(text) for text in coded.dictionary.to_pylist()])
            numbers[rest], kinds[rest] = parsed[coded.indices.to_numpy()].T
        return numbers, kinds

    def _parse_one(self, cell: str) -> tuple[float, int]:
        text = _tidy(cell)
        key = text.casefold()
        if not text:
            return np.nan, EMPTY
        if key in MISSING or key in self.missing:
            return np.nan, ABSENT
        if key in MISSING_NUMBER:
            return np.nan, DOUBT
        if self.decimal == ",":
            text = text.translate(_SWAP_MARKS)
        if _NUMBER.fullmatch(text):
            return float(text), NUMBER
        if (grouped := _GROUPED.fullmatch(text)) and (self.settled or grouped[1] != ","):
            return float(text.replace(grouped[1], "")), NUMBER
        return np.nan, WORD


def _ambiguous(cell: str, places: dict[str, str], mark: str, other: str) -> InputError:
    return InputError(
        f"{places[cell]} holds {cell!r}, where {mark!r} could mark decimals or thousands. "
        f"Pass --decimal {mark!r} for decimals or --decimal {other!r} for thousands."
    )


def _convert(cells: pa.Array, chosen: np.ndarray) -> np.ndarray:
    """The chosen strings as floats, and NaN for the others."""
    valid = np.packbits(np.pad(chosen, (cells.offset, 0)), bitorder="little")
    masked = pa.Array.from_buffers(
        pa.string(), len(cells), [pa.py_buffer(valid), *cells.buffers()[1:]], offset=cells.offset
    )
    return masked.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
