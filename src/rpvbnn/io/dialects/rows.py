"""Sorting a tool's rows into the header, the data, and the margins that describe the columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rpvbnn.io.dialects.dialect import Dialect, compiled, fitting
from rpvbnn.io.dialects.recognition import Recognition, recognise
from rpvbnn.io.formats import read_cells
from rpvbnn.io.grid import ABSENT, EMPTY, Block, Grid
from rpvbnn.io.layout.header import find_block
from rpvbnn.io.names import fold, make_unique
from rpvbnn.io.notes import Notes
from rpvbnn.io.options import GENES_IN_ROWS, ReadOptions


def read_block(
    data: bytes, options: ReadOptions, known: Sequence[str] | None, notes: Notes
) -> tuple[Block, Recognition]:
    """The table in a file's content, and the tool that wrote it."""
    cells = read_cells(data, options, known, notes)
    recognition = recognise(cells, options)
    if options.dialect is None and _rows_are_predicted(cells, recognition, options, known):
        recognition = Recognition(Dialect())
    dialect = recognition.dialect
    if dialect.name:
        notes.append(f"The file's dialect is {dialect.name} (--dialect). {dialect.note}".strip())
    if isinstance(cells, Grid):
        if recognition.header_row:
            options = replace(options, header_row=recognition.header_row)
        cells = _cut(cells, dialect, options, known, notes)
    return _blank(cells, dialect, notes), recognition


def _rows_are_predicted(
    cells: Grid | Block, found: Recognition, options: ReadOptions, known: Sequence[str] | None
) -> bool:
    """Whether a tool's genes or peaks are the samples: the label or the features are columns."""
    if found.dialect.orientation != GENES_IN_ROWS or options.orientation == GENES_IN_ROWS:
        return False
    if isinstance(cells, Block):
        names = [] if cells.orientation else cells.names or []
    else:
        names = cells.row_texts(found.header_row - 1) if found.header_row else []
    if options.label and not options.labels and fold(options.label) in map(fold, names[1:]):
        return True
    return known is not None and 2 * len({*names} & {*known}) > len(known)


def _cut(
    grid: Grid, dialect: Dialect, options: ReadOptions, known: Sequence[str] | None, notes: Notes
) -> Block:
    grid = grid.select(rows=(grid.kinds != EMPTY).any(axis=1))
    is_aside = np.zeros(grid.shape[0], dtype=bool)
    if options.header_row and (dialect.skip or dialect.margins):
        top = int(np.searchsorted(grid.lines, options.header_row)) + 1
        firsts = grid.column_texts(0)[top:]
        skipped = fitting(dialect.skip, firsts)
        notes.leave_out("Rows that hold no data were left out", [firsts[at] for at in skipped])
        is_aside[top:][skipped] = True
        for at, text in enumerate(firsts):
            if not compiled(*dialect.margins).match(text):
                break
            is_aside[top + at] = True
        if dialect.empty and is_aside[top:].all():
            block = Block(grid.select(rows=slice(0)), grid.row_texts(top - 1))
            return _with_margins(block, grid.select(rows=slice(top - 1)), dialect)
    block = find_block(grid.select(rows=~is_aside), options, known, notes)
    is_above = ~is_aside & (grid.rows < block.body.rows[0])
    is_above[np.flatnonzero(is_above)[-1:]] = block.names is None  # the header itself
    return _with_margins(block, grid.select(rows=is_above | is_aside), dialect)


def _with_margins(block: Block, rows: Grid, dialect: Dialect) -> Block:
    """Of a plain table, every full row above the header is a margin."""
    pattern = compiled(*dialect.margins or ["#?(.+)"])
    aligned = replace(rows, columns=block.body.columns)
    is_full = (aligned.kinds != EMPTY).mean(axis=1) > 0.9
    margins: list[tuple[str, list[str]]] = []
    fields: dict[str, list[str]] = {}
    for row in np.flatnonzero(is_full | bool(dialect.margins)).tolist():
        title = rows.text(row, int((rows.kinds[row] != EMPTY).argmax()))
        if not (found := pattern.match(title)):
            continue
        name, texts = next(filter(None, found.groups())), aligned.row_texts(row)
        if texts[0] == title and (rest := title[found.end() :]):  # Perseus: #!{C:Group}case
            texts[0] = rest
        if dialect.spans:
            texts = pd.Series([text or None for text in texts]).ffill().fillna("").tolist()
        if not name.startswith("characteristics"):
            margins.append((name, texts))
            continue
        # GEO writes "key: value", and one row may hold another key for each sample.
        for at, (key, colon, value) in enumerate(text.partition(":") for text in texts):
            if key and key != title:
                column = fields.setdefault(key.strip() if colon else name, [""] * len(texts))
                column[at] = column[at] or (value if colon else key).strip()
    margins = [*fields.items(), *margins]
    named = dict(
        zip(make_unique([name for name, _ in margins]), (t for _, t in margins), strict=True)
    )
    names = block.names
    if names and dialect.names in named:
        names = [name or other for name, other in zip(names, named[dialect.names], strict=True)]
    return replace(block, names=names, margins=named)


def _blank(block: Block, dialect: Dialect, notes: Notes) -> Block:
    if not dialect.missing:
        return block
    body = block.body.blank(dialect.missing).blank_words(dialect.missing)
    if (body.kinds == ABSENT).any():
        notes.append(f"In this dialect, {' or '.join(dialect.missing)} is a missing value.")
    return replace(block, body=body)
