"""Keeping the measurements of a tool's table, and leaving out what else it holds."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from rpvbnn.errors import InputError
from rpvbnn.io.dialects.dialect import Dialect, best_fit, compiled, fitting
from rpvbnn.io.dialects.long import pivot
from rpvbnn.io.grid import WORD, Block
from rpvbnn.io.layout.identifiers import chosen_id_column
from rpvbnn.io.matching import count_matches
from rpvbnn.io.notes import Notes, choose
from rpvbnn.io.options import GENES_IN_ROWS, ReadOptions

_OTHER_NAME = "sample name"


def arrange(
    block: Block, dialect: Dialect, options: ReadOptions, known: Sequence[str] | None, notes: Notes
) -> Block:
    """Name the id column, and leave out flagged rows; with genes in rows, also their details."""
    if not block.body.shape[0]:
        raise InputError(dialect.empty)
    if block.names is None or block.orientation or not dialect.name:
        return block
    genes_in_rows = (options.orientation or dialect.orientation) == GENES_IN_ROWS
    has_columns = dialect.values or dialect.details or dialect.last_detail
    chosen = chosen_id_column(block, options)
    at = _id_column(block, dialect) if options.id_column is None else None
    if at is None and (chosen or (chosen is None and has_columns)):
        at = chosen[0] if chosen else _first_names(block)
    if genes_in_rows and known is not None and at is not None and options.id_column is None:
        worded = [at, *np.flatnonzero((block.body.kinds == WORD).any(axis=0))[:8].tolist()]
        at = worded[np.argmax(count_matches(known, [block.body.column_texts(c) for c in worded]))]

    block = _without_flagged(block, dialect, at or 0, notes)
    if dialect.long:
        return pivot(block, dialect, at or 0, options, notes)
    if at is None or not genes_in_rows:
        return replace(block, id_column=at)
    ids = block.body.column_texts(at)
    if (suffix := best_fit([dialect.suffix], block.names or [])) is not None:
        ids = [
            f"{name}_{end}" for name, end in zip(ids, block.body.column_texts(suffix), strict=True)
        ]
    block, others = other_columns(block, dialect, options, notes)
    others = [column for column in others if column != at]
    notes.leave_out("Columns that are not samples were left out", map(block.name, others))
    return replace(block.without(others), id_column=at - sum(c < at for c in others), ids=ids)


def other_columns(
    block: Block, dialect: Dialect, options: ReadOptions, notes: Notes
) -> tuple[Block, list[int]]:
    """The columns that hold no measurements; the block gains the samples' other names."""
    names = block.names or []
    others = {*fitting(dialect.details, names)}
    others.update(range(max(fitting([dialect.last_detail], names), default=-1) + 1))
    for start in fitting([dialect.tallies], names):
        for at in range(start + 1, len(names)):
            if not np.isin(block.body.column_numbers(at), range(len(names) - at)).all():
                break
            others.add(at)
    flagged = {
        at
        for margin, pattern in dialect.flags.items()
        for at in fitting([pattern], block.margins.get(margin, ()))
    }

    # A margin says what a column holds when its name is only the sample's.
    sources = [*block.margins.values(), names]
    quantities = {
        quantity: columns
        for quantity, pattern in dialect.values.items()
        if (columns := next(filter(None, (fitting([pattern], texts) for texts in sources)), None))
    }
    if quantities:
        quantity = choose(list(quantities), "quantity", options.matrix, notes)
        others = set(range(len(names))) - set(quantities[quantity])
        hits = [compiled(dialect.values[quantity]).fullmatch(name) for name in names]
        aliases = [next(filter(None, hit.groups()), "") if hit else "" for hit in hits]
        if len(set(aliases) - {""}) == len(quantities[quantity]):
            block = replace(block, margins=block.margins | {_OTHER_NAME: aliases})
    return block, sorted(others | flagged)


def not_features(block: Block, dialect: Dialect, options: ReadOptions, notes: Notes) -> list[int]:
    """The columns to leave out of a block that has samples in rows."""
    names = block.names or []
    found = {*fitting(dialect.not_features, names)}
    found.update(range(best_fit([dialect.first_feature], names) or 0))
    if block.ids is None and dialect.orientation != GENES_IN_ROWS:
        found.update(other_columns(block, dialect, options, notes)[1])
    return sorted(found - {block.id_column if block.ids is None else None})


def _id_column(block: Block, dialect: Dialect) -> int | None:
    """The best that tells any rows apart: PLINK's IID may be 1 for all."""
    found = [at for pattern in dialect.ids for at in fitting([pattern], block.names or [])]
    varied = (at for at in found if dialect.long or len(set(block.body.column_texts(at))) > 1)
    return next(chain(varied, found), None)


def _first_names(block: Block) -> int:
    """The first column, unless it is a counter that R or pandas put before the names."""
    is_counter = not block.name(0) and not (block.body.kinds[:, 0] == WORD).any()
    return int(is_counter and block.body.shape[1] > 1 and (block.body.kinds[:, 1] == WORD).any())


def _without_flagged(block: Block, dialect: Dialect, id_column: int, notes: Notes) -> Block:
    is_flagged = np.zeros(block.body.shape[0], dtype=bool)
    for column, pattern in dialect.flags.items():
        for at in fitting([column], block.names or []):
            rows = [r for r in fitting([pattern], block.body.column_texts(at)) if not is_flagged[r]]
            is_flagged[rows] = True
            ids = dict.fromkeys(block.body.select(rows=rows).column_texts(id_column))
            notes.leave_out(f"Rows flagged in {block.title(at)} were left out", ids)
    if is_flagged.all():
        raise InputError("Every row is flagged as a control or a decoy. Pass --dialect none.")
    return block.only(np.flatnonzero(~is_flagged))
