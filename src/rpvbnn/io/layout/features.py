"""From a block of cells to a frame of features: numbers, categories, and cells that are neither."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from rpvbnn.errors import InputError
from rpvbnn.io.cells import TRUTHS, clean_levels
from rpvbnn.io.grid import DOUBT, NUMBER, WORD, Block
from rpvbnn.io.layout.identifiers import MEASUREMENT
from rpvbnn.io.matching import match_names
from rpvbnn.io.names import (
    examples,
    fold,
    make_unique,
    numbered,
    restore_gene_names,
    unknown_name,
)
from rpvbnn.io.notes import Notes
from rpvbnn.io.options import ReadOptions


def build_features(
    block: Block,
    index: pd.Index,
    options: ReadOptions,
    known: Sequence[str] | None,
    notes: Notes,
) -> pd.DataFrame:
    """The features of a block that has samples in rows and no other columns."""
    body = block.body
    names = _feature_names(block, known, notes)
    needed = np.ones(len(names), dtype=bool)
    if known is not None:
        # Whatever is in the columns that the model does not use cannot matter.
        needed = np.isin(np.arange(len(names)), match_names(known, names).found)
    declared = match_names([*options.categorical, *block.categorical], names, loose=False).found
    for name, at in zip(options.categorical, declared, strict=False):
        if at < 0:
            raise unknown_name(name, names, "--categorical")

    is_text = (body.kinds == WORD).any(axis=0)
    if known is not None:  # "None" may be one of the model's levels
        is_text |= (body.kinds == DOUBT).any(axis=0) & ~(body.kinds == NUMBER).any(axis=0)
    for at in np.setdiff1d(np.flatnonzero(is_text & needed), declared).tolist():
        _check_text_column(block, at, names[at], index, lenient=known is not None)
    is_text[declared[declared >= 0]] = True

    numeric = np.flatnonzero(~is_text)
    numbers = body.select(columns=numeric).numbers()
    if (infinite := np.isinf(numbers) & needed[numeric]).any():
        row, at = np.unravel_index(infinite.argmax(), infinite.shape)
        raise InputError(
            f"{_describe(block, int(row), numeric[at], names[numeric[at]], index)}, which is "
            "infinite. Correct it, or pass --missing=inf --missing=-inf to impute such cells."
        )
    columns = pd.Index(names)
    frame = pd.DataFrame(numbers, index=index, columns=columns[numeric], copy=False)
    if len(empty := numeric[np.isnan(numbers).all(axis=0) & needed[numeric]]):
        notes.append(f"Features with no values at all: {examples(columns[empty])}.")
    if not is_text.any():
        return frame

    texts = np.flatnonzero(is_text)
    if (is_text & needed).any():
        notes.append(
            f"Text features, to be one-hot encoded: {examples(columns[is_text & needed], 8)} "
            "(--drop leaves one out)."
        )
    levels: dict[str, np.ndarray | pd.Categorical] = {}
    for at in texts.tolist():
        cells = clean_levels(block.values(at), keep_dashes=known is not None, keep_case=True)
        worded = known is None and any(cell and fold(cell) not in TRUTHS for cell in cells)
        # Only a categorical type keeps the rows of a split from passing for numbers later.
        categorical = at in declared or worded
        levels[names[at]] = pd.Categorical(cells) if categorical else np.array(cells, object)
    frame = pd.concat([frame, pd.DataFrame(levels, index=index)], axis=1)
    return frame.take(np.argsort(np.concatenate([numeric, texts])), axis=1)


def _feature_names(block: Block, known: Sequence[str] | None, notes: Notes) -> list[str]:
    count = block.body.shape[1]
    if block.names is None:
        if known is not None and count != len(known):
            raise InputError(
                f"The file has {count} unnamed features, but the model has {len(known)}. Take "
                "other columns out with --label, --id-column or --drop, or set --header-row."
            )
        return numbered(count)
    names = [name or f"x{at + 1}" for at, name in enumerate(block.names)]
    if blanks := block.names.count(""):
        first = names[block.names.index("")]
        notes.append(f"Features without a name ({blanks}) are named by position, as in {first!r}.")
    genes = restore_gene_names(names)
    if genes:
        changes = examples(f"{names[at]} to {gene}" for at, gene in genes.items())
        notes.append(f"Gene names that Excel had turned into dates were changed back: {changes}.")
        names = [genes.get(at, name) for at, name in enumerate(names)]
    unique = make_unique(names)
    if unique != names:
        repeated = [name for name, copies in Counter(names).items() if copies > 1]
        notes.warn(
            f"Repeated feature names got the endings .1, .2, ...: {examples(repeated)}. Only their "
            "order tells them apart, so it must be the same in every table (--id-column)."
        )
    return unique


def _check_text_column(block: Block, at: int, name: str, index: pd.Index, lenient: bool) -> None:
    """Refuse a column of measurements that has words in it.

    When `lenient`, whole numbers among words pass: the model knows whether they are levels.
    """
    kinds = block.body.kinds[:, at]
    words = np.flatnonzero(kinds == WORD)
    if not len(words):
        return
    numbers = block.body.column_numbers(at)[kinds == NUMBER]
    texts = block.body.column_texts(at)
    is_measured = bool((np.nan_to_num(numbers) % 1 != 0).any())
    if not lenient:
        spoiled = [texts[row] for row in words if MEASUREMENT.fullmatch(texts[row])]
        distinct = len(set(spoiled)) + len(set(numbers))
        is_measured |= (len(numbers) >= len(words) or len(set(numbers)) > 1) or (
            2 * len(spoiled) > len(words) and distinct > max(2, (len(words) + len(numbers)) / 2)
        )
    if is_measured:
        raise InputError(
            f"{_describe(block, words[0], at, name, index)}, where a number is expected. Correct "
            f"it, or pass --missing {texts[words[0]][:40]!r} if it means no value, --decimal if "
            f"it is a number, or --categorical or --drop {name!r}."
        )


def _describe(block: Block, row: int, at: int, name: str, index: pd.Index) -> str:
    i, j = block.body.position(row, at)
    text = examples([block.body.text(row, at)])
    return f"Row {i}, column {j} (sample {index[row]!r}, feature {name!r}) holds {text}"
