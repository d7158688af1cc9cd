"""CSV, TSV and their relatives, as a grid.

General CSV readers spend most of their time on each column, which makes 60,000 columns slow.
Here a batch of lines becomes one long array of strings, so only the number of cells counts.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rpvbnn.errors import InputError
from rpvbnn.io.formats.numerals import Notation, edge_bytes
from rpvbnn.io.grid import Grid
from rpvbnn.io.options import SEPARATORS, ReadOptions
from rpvbnn.io.source import MEGABYTE, check_cells, check_size

_BATCH_BYTES = 1 << 21
_SAMPLE_CELLS = 5000
_LINE_END = re.compile(rb"[\r\n](?:(?<=\r)\n)?")
_QUOTED = re.compile(rb'"[^"]*"')
_EXCEL_HINT = re.compile(rb'"?sep=([^\w"\r\n])"?(?=[\r\n])')


@dataclass(frozen=True)
class _Cells:
    """The cells of all lines, end to end, in batches."""

    batches: list[pa.Array]
    batch_starts: np.ndarray  # (batches,)
    lengths: np.ndarray  # (lines,)
    line_starts: np.ndarray  # (lines,)

    def lookup(self, rows: np.ndarray, columns: np.ndarray) -> list[str]:
        flat = self.line_starts[rows] + columns
        batch_of = np.searchsorted(self.batch_starts, flat, side="right") - 1
        batch_of[columns >= self.lengths[rows]] = -1
        texts = np.full(len(flat), "", dtype=object)
        for batch in np.unique(batch_of[batch_of >= 0]).tolist():
            inside = batch_of == batch
            taken = self.batches[batch].take(flat[inside] - self.batch_starts[batch])
            texts[inside] = taken.to_numpy(zero_copy_only=False)
        return [text.strip() for text in texts.tolist()]

    def sample(self) -> dict[str, str]:
        """Cells from all over the file, each with its place."""
        total = int(self.lengths.sum())
        flat = np.sort(np.random.default_rng(0).choice(total, min(total, _SAMPLE_CELLS), False))
        rows = np.searchsorted(self.line_starts, flat, side="right") - 1
        columns = flat - self.line_starts[rows]
        places = [f"Row {i + 1}, column {j + 1}" for i, j in zip(rows, columns, strict=True)]
        sample: dict[str, str] = {}
        for text, place in zip(self.lookup(rows, columns), places, strict=True):
            sample.setdefault(text, place)
        return sample


def read_delimited(data: bytes, options: ReadOptions, notes: list[str], plain: bool) -> Grid:
    """The cells of UTF-8 text, with short lines padded. If `plain`, no cell spans a separator."""
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise InputError(f"Row {line} holds a NUL byte, so the file is damaged or is not text.")
    separator = options.separator
    if hint := _EXCEL_HINT.match(data):
        separator, data = separator or hint[1].decode("latin-1"), data[hint.end() :]
    if separator is None:
        name = _find_separator(data)
        separator = SEPARATORS[name]
        notes.append(f"Cells are separated by {name}s (--separator).")

    if 8 * len(data) > options.max_size_mb * MEGABYTE:  # counting is far quicker than splitting
        marks = data.count(b"\n") + (separator != " " and data.count(separator.encode()))
        check_size(8 * marks, options, f"A table of {marks:,} cells")

    batches: list[pa.Array] = []
    counts: list[np.ndarray] = []
    height = width = 0
    for text in _batches(data):
        lines = _split_simply(text, separator, plain) or _split_quoted(text, separator, height)
        batches.append(lines[0])
        counts.append(lines[1])
        height, width = height + len(lines[1]), max(width, int(lines[1].max()))
        check_cells(height, width, options)
    if not batches:
        raise InputError("The file is empty. Export the table again.")
    lengths = np.concatenate(counts)
    sizes = np.array([len(batch) for batch in batches])
    cells = _Cells(batches, np.cumsum(sizes) - sizes, lengths, np.cumsum(lengths) - lengths)

    notation = Notation.infer(cells.sample(), replace(options, separator=separator), notes)
    numbers = np.empty((height, width))
    numbers[lengths < width] = np.nan
    kinds = np.zeros((height, width), dtype=np.uint8)
    top = 0
    for batch, count in zip(batches, counts, strict=True):
        rows = slice(top, top + len(count))
        filled = ... if count.min() == width else (np.arange(width) < count[:, None]).ravel()
        # First cells are often ids such as 12-3, which would spoil the batch's conversion.
        parsed = notation.parse(batch, np.cumsum(count) - count)
        numbers[rows].reshape(-1)[filled], kinds[rows].reshape(-1)[filled] = parsed
        top += len(count)
    return Grid.whole(numbers, kinds, cells.lookup, lengths).blank(options.missing)


def _find_separator(data: bytes) -> str:
    """The name of the separator that occurs most evenly in the first and last lines."""
    head, tail = data[: 2 * _BATCH_BYTES], data[-2 * _BATCH_BYTES :]
    lines = [
        line
        for part, chosen in ((head, slice(5)), (tail, slice(-40, None)))
        for line in [line for line in _QUOTED.sub(b"q", part).splitlines() if line.strip()][chosen]
    ]
    lines = [line for line in lines if not line.startswith((b"#", b"!", b"```"))] or lines
    shares = {}
    for name, character in SEPARATORS.items():
        counts = Counter(line.count(character.encode()) for line in lines)
        del counts[0]
        if counts:
            usual = counts.most_common(1)[0][0]
            # R's header is one cell short.
            shares[name] = (counts[usual] + counts[usual - 1]) / len(lines)
    spaced = sum(b" " in line.strip() for line in lines) / max(len(lines), 1)
    shares.pop("space", None)
    best = max(shares, key=shares.__getitem__, default="comma")
    return "space" if spaced > 0.8 and shares.get(best, 0) < 0.3 else best


def _batches(data: bytes) -> Iterator[bytes]:
    """Whole lines, never cut inside quotes."""
    start = 0
    while start < len(data):
        end, quotes, reach = start, 0, start + _BATCH_BYTES
        while end == start or (quotes % 2 and end < len(data)):
            line_end = _LINE_END.search(data, reach)
            reach = line_end.end() if line_end else len(data)
            if data.find(b'"', end, reach) >= 0:
                quotes += data.count(b'"', end, reach)
            end = reach
        yield data[start:end]
        start = end


def _split_simply(text: bytes, separator: str, plain: bool) -> tuple[pa.Array, np.ndarray] | None:
    """Cells and line lengths, unless quotes do more than wrap whole, plain cells."""
    lines = pa.array(text.splitlines(), pa.binary()).view(pa.string())
    if separator == " ":
        rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
    else:
        rows = pc.split_pattern(lines, separator)
    cells = rows.flatten()
    if b" " in text:
        cells = pc.ascii_trim(cells, " ")
    if b'"' in text and plain:
        cells = pc.replace_substring(
            pc.replace_substring_regex(cells, '^"(.*)"$', r"\1"), '""', '"'
        )
    elif b'"' in text:
        first, last, lengths = edge_bytes(cells)
        wrapped = (first == ord('"')) & (last == ord('"')) & (lengths > 1)
        if text.count(b'"') != 2 * wrapped.sum():
            return None
        cells = pc.ascii_trim(cells, '"')
    return cells, rows.value_lengths().to_numpy().astype(np.int64)


def _split_quoted(text: bytes, separator: str, rows_before: int) -> tuple[pa.Array, np.ndarray]:
    lines: Iterator[str] = io.StringIO(text.decode(), newline="")
    if separator == " ":
        lines = (line.strip() for line in lines)
    else:
        # The strict reader would refuse spaces after a closing quote.
        padding = re.compile(rf'(?<=[^"{re.escape(separator)}]") +(?=[{re.escape(separator)}\r\n])')
        lines = (padding.sub("", line) if '" ' in line else line for line in lines)
    cells: list[str] = []
    lengths: list[int] = []
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            cells += row or [""]
            lengths.append(len(row) or 1)
    except csv.Error as error:
        # Between tabs, most tools write a quote as it is.
        if separator == "\t" and (split := _split_simply(text, separator, plain=True)):
            return split
        raise InputError(
            f"Row {rows_before + len(lengths) + 1} has a quote that does not close at the end of "
            f"its cell ({error}). Correct the row, or set --separator."
        ) from None
    return pa.array(cells, pa.string()), np.array(lengths)
