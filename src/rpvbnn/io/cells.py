"""Decide what a single cell holds: a missing value, a number, a limit or a text."""

import datetime
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rpvbnn.errors import InputError
from rpvbnn.io.names import fold
from rpvbnn.io.notes import Notes

Texts = Callable[[int], Sequence[str]]  # the position of a column -> its cells as they are written

# The kinds of cell. EMPTY holds nothing, and ABSENT holds a spelling of a missing value.
# AMBIGUOUS, such as "None" or "-", is missing among numbers but may be a level among words.
# LOW and HIGH, such as "ND" or ">50", are beyond a limit among numbers, and may be levels too.
EMPTY, ABSENT, AMBIGUOUS, LOW, HIGH, NUMBER, WORD = range(7)
# Finer kinds, which count as the kind in their lower bits wherever the layout is inferred.
KIND_BITS = 7
DECLARED = ABSENT + 8  # by --missing, so it is never taken for an undetected value
PERCENT = NUMBER + 8
NEGATED = NUMBER + 16  # written as (0.5) or 0.5-
# What a feature holds where it is below or above the range that its assay can measure.
BELOW = -np.finfo(np.float64).max
ABOVE = np.finfo(np.float64).max
DAY = datetime.timedelta(days=1)  # the unit in which durations are read
SAMPLED_CELLS = 5000  # the number of cells from which the decimal mark is inferred

# These are in lower case. "None" is left out on purpose: it is a real level of treatment or grade.
MISSING = frozenset(
    {
        *("", "na", "n/a", "n.a.", "nan", "-nan", "null", "<na>", "\\n", "missing"),
        *("?", ".", "--", "\N{EM DASH}"),
        *("#n/a", "#na", "#nv", "#div/0!", "#value!", "#num!", "#null!", "#ref!", "#name?"),
        # TCGA and the GDC
        *("[not available]", "[not evaluated]", "[not applicable]", "[not reported]", "[unknown]"),
        *("[discrepancy]", "[pending]", "'--"),
    }
)
TRUTHS = {"true": 1.0, "false": 0.0}
_DASHES = frozenset({"-", "\N{EN DASH}"})
# Missing among numbers, though they can be real levels among words.
MISSING_NUMBER = MISSING | _DASHES | {"none", "nd", "n.d."}
# A number with a unit or a sign of some kind, or with the other decimal mark.
MEASUREMENT = re.compile(
    r"[<>~$€£(]?\s*[-+]?\d+(?:[.,]\d+)?(?:\s*[%)-]|\s*[^\W\d_]{1,5}(?:/\w+)?)?"
)

_PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_NUMBER = re.compile(rf"{_PLAIN}|[-+]?(?i:inf|infinity)")
_PERCENT = re.compile(rf"({_PLAIN})\s*%")
_NEGATED = re.compile(r"^\((\d[\d.,]*)\)$|^(\d[\d.,]*)-$")
_LEAST_NEGATED = 0.1  # the share of their columns' numbers; fewer could be flagged values
_RANGE_ROWS = 5  # so many numbers show a column's range
# Limits are matched in lower case, without spaces, points and dashes, and without a last bracket.
_NOT_IN_LIMIT = re.compile(r"(?<=\w)\s*[<>]?\s*\([^)]*\d[^)]*\)$|[\s._*()\[\]-]")
_BOUND = r"=?\+?\d[\d,']*(?:e\+?\d+)?(?:%|[^\W\d]{1,6}(?:/\w+)?)?"
_LIMIT = (
    r"(?:the)?(?:lower|upper)?(?:[lu]?lo[dq]|[lu]lq|lld|[mip]?[dqr]l|min|max|limit|threshold"
    r"|(?:limitof)?(?:detection|quanti(?:fic|t)ation)(?:limit|range)?"
    rf"|(?:fit|standard)?(?:curve)?(?:curve|range))(?::?{_BOUND})?"
)
_UNDETECTED = re.compile(
    rf"(?:<=?|≤|below|under|lessthan){_LIMIT}|b?l?lo[dq]|b(?:l[dq]|[dq]l)|n/?[dqf]|tnd|nopeak"
    r"|oor<|<oor|(?:target)?(?:not|non|un)(?:detect(?:ed|able)?|quantifiable)"
)
_UNDER = re.compile(rf"(?:[<≤]|below|lessthan|(?:nd|b?l?lo?[dq])<){_BOUND}")
_OVER = re.compile(
    rf"(?:[>≥]|above|greaterthan){_BOUND}|(?:>=?|≥|above|over|greaterthan){_LIMIT}"
    r"|a?ulo?q|alo?q|aql|oor>|>oor|tntc|saturated|overflow|ovrflw"
    r"|undet(?:ermined)?|no(?:c[tqp]|amp(?:lification)?)"
)
CYCLES = re.compile(r"(?<![A-Za-z])(?:d*|Δ+)C[tq](?![A-Za-z])")  # in a feature's name
_NAME = r"^[A-Za-z]+[0-9]"
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([, '])[0-9]{3}(?:\1[0-9]{3})*(?:\.[0-9]+)?")
_EITHER_WAY = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SWAP_MARKS = str.maketrans(",.", ".,")
_SWAP_MARK_BYTES = bytes.maketrans(b",.", b".,")
_DIGIT = np.isin(np.arange(256), list(b"0123456789"))
_OPENER = np.isin(np.arange(256), list(b"0123456789+-."))


def cell_text(value: object) -> str:
    """Convert a cell of any type to text. A missing value becomes '', and 3.0 or 3 days '3'."""
    if isinstance(value, str):
        return value.strip()
    if value is None or value is pd.NA or value is pd.NaT or value is np.ma.masked:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return ""
        number = float(value)
        return str(int(number)) if number.is_integer() and abs(number) < 1e16 else str(value)
    if isinstance(value, datetime.timedelta):
        return cell_text(value / DAY)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return str(value)


def limit_of(text: str, feature: str = "") -> float | None:
    """Return BELOW or ABOVE if a text such as <LOD or >1000 is beyond a limit, and else None.

    A qPCR target that is not detected takes the most cycles. So "Undetermined" is ABOVE, and so is
    "ND" if the name of the `feature` has Ct or Cq in it.
    """
    key = _NOT_IN_LIMIT.sub("", fold(text))
    if _UNDETECTED.fullmatch(key):
        return ABOVE if CYCLES.search(feature) else BELOW
    return BELOW if _UNDER.fullmatch(key) else ABOVE if _OVER.fullmatch(key) else None


def clean_levels(
    texts: list[str], *, keep_dashes: bool = False, keep_case: bool = False
) -> list[str | None]:
    """Give each category its commonest spelling, and replace missing values with None.

    Features use `keep_case`, because case is all that tells the genotypes AA, Aa and aa apart.
    """
    counts = Counter(texts)
    commonest: dict[str, str] = {}
    spelling = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        spelling[text] = commonest.setdefault(
            text if keep_case else fold(text).removesuffix("."), " ".join(text.split())
        )
    # A dash is missing, unless it is the opposite of a plus.
    missing = MISSING if keep_dashes or "+" in spelling else MISSING | _DASHES
    return [None if fold(text) in missing else spelling[text] for text in texts]


def find_decimal_mark(sample: dict[str, str], separator: str | None, notes: list[str]) -> str:
    """Return the decimal mark of a file, or '' if its cells do not prove either mark.

    `sample` maps the texts of some cells to their places in the file.
    """
    sizes = {cell: _NEGATED.sub(r"\1\2", _tidy(cell)) for cell in sample}
    unclear = [cell for cell in sample if _EITHER_WAY.fullmatch(sizes[cell])]
    clear = [sizes[cell] for cell in sample.keys() - unclear]
    points = sum(_has_decimal_point(text) for text in clear)
    commas = sum(_has_decimal_point(text.translate(_SWAP_MARKS)) for text in clear)
    unclear_points = [cell for cell in unclear if "." in cell]
    unclear_commas = [cell for cell in unclear if "," in cell]
    # A few clear cells, which may be names, do not outweigh a mass of unclear ones.
    if commas > points and len(unclear_points) <= 10 * commas:
        notes.append("Numbers have a decimal comma (--decimal).")
        return ","
    if len(unclear_commas) > 10 * points + 2 * len(unclear_points):
        raise _unclear_mark(unclear_commas[0], sample, ",", ".")
    # Counts from a German spreadsheet look like 87;1.234;560.
    small_counts = sum(len(cell) in (2, 3) and cell.isdecimal() for cell in sample)
    if separator == ";" and not points and 0 < len(unclear_points) < 4 * small_counts:
        raise _unclear_mark(unclear_points[0], sample, ".", ",")
    if unclear and not points:
        notes.append(f"The point in numbers such as {unclear[0]} marks decimals (--decimal).")
    return "." if points else ""


def parse_cells(
    cells: pa.Array, decimal: str, missing: Sequence[str], unusual: np.ndarray | list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the number and the kind of each string. `missing` adds spellings of no value.

    Strings that start and end like a number are converted together, except those at the positions
    `unusual`. The rest are parsed one distinct text at a time, which is much slower.
    """
    _, offsets, data = cells.buffers()
    if decimal == "," and data:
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
    if not missing:  # most of 60,000 names need no closer look
        is_name = pc.match_substring_regex(cells.take(rest), _NAME).to_numpy(False)
        kinds[rest[is_name]] = WORD
        rest = rest[~is_name]
    if len(rest):
        declared = {*map(fold, missing)}
        coded = cells.take(rest).dictionary_encode()
        parsed = [_parse_cell(text, decimal, declared) for text in coded.dictionary.to_pylist()]
        numbers[rest], kinds[rest] = np.array(parsed)[coded.indices.to_numpy()].T
    return numbers, kinds


def parse_levels(levels: Sequence[str | None]) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers and kinds of a column that was taken apart from the features."""
    return parse_cells(pa.array([level or "" for level in levels], pa.string()), "", (), [])


def check_negated(
    numbers: np.ndarray, kinds: np.ndarray, texts: Texts, names: Sequence[str], notes: Notes
) -> None:
    """Accept (0.5) and 0.5- as negative, unless they may be a laboratory's flags on a value.

    Flagged values are few, or lie outside the range of the others, or stand beside true minus
    signs. The arrays are (rows, columns), and a column named '' is not needed.
    """
    columns = np.flatnonzero((kinds == NEGATED).any(axis=0) & (np.asarray(names) != ""))
    if not len(columns):
        return
    values = numbers[:, columns]
    is_negated, is_plain = kinds[:, columns] == NEGATED, kinds[:, columns] == NUMBER
    least = values.min(axis=0, where=is_plain, initial=np.inf)
    most = values.max(axis=0, where=is_plain, initial=-np.inf)
    is_within = (is_negated & (least < -values) & (-values < most)).any(axis=0)
    is_outside = (is_plain.sum(axis=0) >= _RANGE_ROWS).any() and not is_within.any()
    is_rare = is_negated.sum() < _LEAST_NEGATED * (is_negated | is_plain).sum()
    first = least.argmin()
    text = texts(columns[first])[is_negated[:, first].argmax()]
    if least[first] < 0 or is_outside or is_rare:
        raise InputError(
            f"{names[columns[first]]!r} has {text!r}, which could be a negative number or a "
            "flagged value. Write such cells as plain numbers, with a minus sign in front if they "
            "are negative, or pass them to --missing."
        )
    notes.append(f"Numbers written like {text} were read as negative.")


def _parse_cell(cell: str, decimal: str, declared: set[str]) -> tuple[float, int]:
    if not (text := _tidy(cell)):
        return np.nan, EMPTY
    if (key := fold(text)) in declared:
        return np.nan, DECLARED
    if key in MISSING:
        return np.nan, ABSENT
    if limit := limit_of(text):
        return np.nan, LOW if limit == BELOW else HIGH
    if key in MISSING_NUMBER:
        return np.nan, AMBIGUOUS
    if percent := _PERCENT.fullmatch(text.replace(",", ".")):
        return float(percent[1]) / 100, PERCENT  # as a spreadsheet stores it
    if negated := _NEGATED.fullmatch(text):
        size, kind = _parse_cell(negated[1] or negated[2], decimal, set())
        return -size, NEGATED if kind == NUMBER else WORD
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
    if _NUMBER.fullmatch(text):
        return float(text), NUMBER
    # A comma separates thousands only once the decimal mark is known.
    if (grouped := _GROUPED.fullmatch(text)) and (decimal or grouped[1] != ","):
        return float(text.replace(grouped[1], "")), NUMBER
    return np.nan, WORD


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().replace("\N{MINUS SIGN}", "-")


def _has_decimal_point(text: str) -> bool:
    return "." in text and bool(_NUMBER.fullmatch(text) or _GROUPED.fullmatch(text))


def edge_bytes(cells: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each string's first byte, last byte and length. An empty one has arbitrary bytes."""
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32)[cells.offset : cells.offset + len(cells) + 1]
    content = np.frombuffer(data or b"\0", np.uint8)
    first, last = content.take(bounds[:-1], mode="clip"), content.take(bounds[1:] - 1, mode="clip")
    return first, last, np.diff(bounds)


def _unclear_mark(cell: str, places: dict[str, str], mark: str, other: str) -> InputError:
    return InputError(
        f"{places[cell]} holds {cell!r}, where {mark!r} could mark decimals or thousands. "
        f"Pass --decimal {mark!r} for decimals or --decimal {other!r} for thousands."
    )


def _convert(cells: pa.Array, chosen: np.ndarray) -> np.ndarray:
    """Convert the chosen strings to floats, and return NaN for the others."""
    valid = np.packbits(np.pad(chosen, (cells.offset, 0)), bitorder="little")
    masked = pa.Array.from_buffers(
        pa.string(), len(cells), [pa.py_buffer(valid), *cells.buffers()[1:]], offset=cells.offset
    )
    return masked.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
