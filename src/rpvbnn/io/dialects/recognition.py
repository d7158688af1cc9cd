"""Telling from a table's header which tool wrote it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from rpvbnn.errors import InputError
from rpvbnn.io.dialects.dialect import Dialect, all_dialects, best_fit, compiled, fitting
from rpvbnn.io.grid import EMPTY, NUMBER, WORD, Block, Grid
from rpvbnn.io.options import GENES_IN_ROWS, NO_DIALECT, SAMPLES_IN_ROWS, ReadOptions

_ROWS, _EDGE = 300, 64  # where a header is looked for: the first rows, at either end


class Recognition(NamedTuple):
    dialect: Dialect
    header_row: int | None = None  # in the file, counted from 1
    # A corner cell survives when the table is turned, so alone it does not settle the orientation.
    is_sure: bool = False


@dataclass(frozen=True)
class _Top:
    """The rows that could be the header, with the cells under them."""

    grid: Grid
    columns: np.ndarray
    texts: Callable[[int], list[str]]  # of a row of `grid`, in `columns`; -1 for given names
    rows: list[int]
    names: list[str]
    is_turned: bool

    @cached_property
    def cells(self) -> set[str]:
        return {text for row in self.rows for text in self.texts(row)}

    @cached_property
    def axes(self) -> dict[str, str]:
        """The names along each axis, a line each, by the orientation that makes them features."""
        firsts = self.grid.select(columns=slice(0 if self.is_turned else 2))
        worded = np.flatnonzero(2 * (firsts.kinds == WORD).sum(axis=0) > firsts.shape[0])
        down = firsts.column_texts(worded[0]) if len(worded) else []
        return {GENES_IN_ROWS: "\n".join(down), SAMPLES_IN_ROWS: "\n".join(self.names)}


def recognise(cells: Grid | Block, options: ReadOptions) -> Recognition:
    """All dialects that fit the header which the earliest of them finds."""
    dialects = list(all_dialects().values())
    if options.dialect is not None:
        names = [] if options.dialect == NO_DIALECT else options.dialect.split("+")
        if not set(names) <= all_dialects().keys():
            raise InputError(
                f"--dialect {options.dialect!r} is not known. Choose from none, "
                f"{', '.join(sorted(all_dialects()))}."
            )
        dialects = [all_dialects()[name] for name in names]
    top = _top(cells, options)
    merged, header, is_sure = Dialect(), None, False
    for dialect in dialects:
        signs = dialect.signs or [{"header": _long_header(dialect)}]
        rows = top.rows if header is None else [header]
        sign, row = next(((s, r) for s in signs for r in _rows(s, dialect, top, rows)), ({}, None))
        if "marks" in sign:
            dialect = replace(dialect, orientation=_marked_axis(sign, dialect, top))
        if sign or options.dialect:
            merged, header = merged + dialect, header if row is None else row
            is_sure |= bool(dialect.orientation) and set(sign) != {"corner"}
    line = None if header is None or header < 0 else top.grid.position(header)[0]
    return Recognition(merged, line, is_sure)


def _top(cells: Grid | Block, options: ReadOptions) -> _Top:
    grid = cells.body if isinstance(cells, Block) else cells
    every = np.arange(grid.shape[1])
    columns = np.union1d(every[:_EDGE], every[-_EDGE:])
    if isinstance(cells, Block):
        names, is_turned = cells.names or [], cells.orientation is not None
        rows = [-1] if names and not is_turned else []
    else:
        grid = grid.select(rows=(grid.kinds != EMPTY).any(axis=1))
        kinds, is_turned = grid.select(rows=slice(_ROWS), columns=columns).kinds, False
        is_worded = (kinds == WORD).sum(axis=1) > (kinds == NUMBER).sum(axis=1)
        worded = np.flatnonzero(is_worded).tolist()
        # Samples may be named by numbers, so the rows next to text count too.
        rows = sorted({0, *worded, *(row + 1 for row in worded)} & {*_wide_rows(kinds)})
        if options.header_row is not None:
            rows = [row for row in range(len(kinds)) if grid.position(row)[0] == options.header_row]
        names = grid.row_texts(rows[0]) if rows else []
    edges = grid.select(columns=columns)
    texts = cache(lambda row: [names[at] for at in columns] if row < 0 else edges.row_texts(row))
    return _Top(grid, columns, texts, rows, names, is_turned)


def _wide_rows(kinds: np.ndarray) -> list[int]:
    return np.flatnonzero((kinds != EMPTY).sum(axis=1) > 1).tolist()


def _long_header(dialect: Dialect) -> list[str]:
    return ["|".join(patterns) for patterns in (dialect.long, dialect.ids, dialect.values.values())]


def _rows(sign: dict[str, Any], dialect: Dialect, top: _Top, rows: list[int]) -> list[int | None]:
    """The rows that are a header by this sign; [None] if it holds and says nothing of a header."""
    if set(sign) == {"marks"}:
        return [None] if _marked_axis(sign, dialect, top) else []
    if not all(fitting([pattern], top.cells) for pattern in sign.get("header", ())):
        return []
    height = top.grid.shape[0]
    tests: dict[str, Callable[[Any, int], Any]] = {
        "corner": lambda pattern, row: fitting([pattern], top.texts(row)[:1]),
        "header": lambda patterns, row: all(fitting([one], top.texts(row)) for one in patterns),
        "lacks": lambda pattern, row: not fitting([pattern], top.texts(row)),
        "above": lambda pattern, row: (
            row > 0 and fitting([pattern], ["\t".join(top.texts(row - 1)).rstrip("\t")])
        ),
        "below": lambda pattern, row: (
            row + 1 < height and fitting([pattern], top.texts(row + 1)[:1])
        ),
        "marks": lambda pattern, row: _marked_axis(sign, dialect, top),
    }
    return [
        row
        for row in rows
        if all(tests[key](pattern, row) for key, pattern in sign.items())
        and (not dialect.long or _is_long(dialect, top, row))
    ]


def _marked_axis(sign: dict[str, Any], dialect: Dialect, top: _Top) -> str:
    mark = re.compile(rf"\n{compiled(sign['marks']).pattern}(?=\n)", re.IGNORECASE)
    axes = [dialect.orientation] if len(sign) > 1 else top.axes
    return next((axis for axis in axes if mark.search(f"\n{top.axes[axis]}\n")), "")


def _is_long(dialect: Dialect, top: _Top, row: int) -> bool:
    """Whether samples have several features each, and not just a column of that name."""
    body = top.grid.select(rows=slice(row + 1, None), columns=top.columns)
    ids, names = (
        best_fit(patterns, top.texts(row)) or 0 for patterns in (dialect.ids, dialect.long)
    )
    if (body.column_numbers(names) % 1 > 0).any():
        return False
    samples = body.column_texts(ids)
    return len({*zip(samples, body.column_texts(names), strict=True)}) >= 2 * len(set(samples)) > 0
