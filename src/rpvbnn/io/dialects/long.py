"""Long tables, which have a row for each sample and feature."""

import re
from itertools import permutations

import numpy as np
import pandas as pd

from rpvbnn.errors import InputError
from rpvbnn.io.dialects.dialect import Dialect, best_fit
from rpvbnn.io.grid import ABSENT, DOUBT, NUMBER, WORD, Block, Grid
from rpvbnn.io.names import find_name, unknown_name
from rpvbnn.io.notes import Notes
from rpvbnn.io.options import SAMPLES_IN_ROWS, ReadOptions
from rpvbnn.io.source import check_cells
from rpvbnn.io.vocabulary import is_sample_name

_WIDEST, _FEWEST_FEATURES = 40, 8
_OCCASION = re.compile(r"time|date|day|week|month|year|visit|session|rep|trial|tissue|site", re.I)
_RUN = re.compile(r"(?i).*(sample|specimen|donor|patient|subject).?id|raw.?file|.*file.?name")
_CURE = "Pivot it to one row for each sample and one column for each feature"


def pivot(
    block: Block, dialect: Dialect, id_column: int, options: ReadOptions, notes: Notes
) -> Block:
    """A row for each sample. Columns that do not vary within a sample annotate it."""
    body, header = block.body, block.names or []
    name_column, value = best_fit(dialect.long, header), best_fit(dialect.values.values(), header)
    if options.matrix and (value := find_name(options.matrix, header, "--matrix")) is None:
        raise unknown_name(options.matrix, header, "--matrix")
    if name_column is None or value is None:
        raise InputError(f"The table lacks the columns of {dialect.name}. Check --dialect.")
    (rows, ids), (columns, names) = (_codes(body, at) for at in (id_column, name_column))
    check_cells(len(ids), len(names), options)

    filled = np.flatnonzero(body.kinds[:, value] >= DOUBT)
    source = np.full((len(ids), len(names)), -1)
    source[rows[filled], columns[filled]] = filled
    codes, texts = _codes(body, value)
    if len(clashes := filled[codes[filled] != codes[source[rows[filled], columns[filled]]]]):
        at = clashes[0]
        raise InputError(
            f"The table is in long format, and the sample {ids[rows[at]]!r} has several values of "
            f"{header[value]!r} for {names[columns[at]]!r} (row {body.position(at)[0]}). {_CURE}, "
            "combining such values."
        )
    numbers = np.where(source < 0, np.nan, body.column_numbers(value)[source])
    kinds = np.where(source < 0, np.uint8(ABSENT), body.kinds[source, value])
    spelt = np.append(np.array(texts, dtype=object)[codes], "")
    notes.append(
        f"The table is in long format, and was pivoted: a row for each {header[id_column]!r}, a "
        f"column for each {header[name_column]!r}, and the values of {header[value]!r} (--matrix)."
    )

    annotations, varying = {}, []
    firsts = np.unique(rows, return_index=True)[1]
    for at in sorted({*range(len(header))} - {id_column, name_column, value}):
        # Most columns vary within the first sample already, and are long to read.
        if len(set(body.select(rows=rows == 0).column_texts(at))) == 1:
            codes, texts = _codes(body, at)
            if (codes == codes[firsts][rows]).all():
                annotations[header[at]] = [texts[code] for code in codes[firsts]]
                continue
        varying.append(header[at])
    notes.leave_out("Columns that vary within a sample were left out", varying)
    grid = Grid.whole(numbers, kinds, lambda i, j: spelt[source[i, j]].tolist())
    return Block(grid, names, ids, SAMPLES_IN_ROWS, annotations)


def refuse_long(block: Block) -> None:
    """Stop at a long table of no known dialect: its samples recur, once for each of many names."""
    body, (height, width) = block.body, block.body.shape
    if width > _WIDEST or block.ids is not None or block.names is None:
        return
    worded = np.flatnonzero((body.kinds == WORD).all(axis=0)).tolist()
    named = [
        at for at, name in enumerate(block.names) if is_sample_name(name) or _RUN.fullmatch(name)
    ]
    measured = int((body.kinds == NUMBER).any(axis=0).sum())
    codes = {at: _codes(body, at)[0] for at in {*named, *worded}} if named else {}
    for sample, name in permutations(codes, 2):
        n_samples, n_names = codes[sample].max() + 1, codes[name].max() + 1
        if (
            sample in named
            and name not in named
            and not _OCCASION.search(block.name(name))
            and n_samples > 1
            and n_names >= max(_FEWEST_FEATURES, measured)
            and len(set(codes[sample] * n_names + codes[name])) == height
            and 2 * height > n_samples * n_names > height - 1 >= 2 * n_names - 1
        ):
            raise InputError(
                f"The table is in long format: each {block.title(sample)} has a row for each "
                f"{block.title(name)}. {_CURE}, or pass --dialect none if each row is a sample."
            )


def _codes(body: Grid, column: int) -> tuple[np.ndarray, list[str]]:
    codes, texts = pd.factorize(np.array(body.column_texts(column), dtype=object))
    return codes, texts.tolist()
