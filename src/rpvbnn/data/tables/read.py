"""Reading a table from start to finish."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from rpvbnn.data.tables.cells import clean_levels
from rpvbnn.data.tables.features import build_features
from rpvbnn.data.tables.formats import read_block
from rpvbnn.data.tables.grid import Block
from rpvbnn.data.tables.identifiers import take_ids
from rpvbnn.data.tables.label_file import LabelFile, read_label_file
from rpvbnn.data.tables.labels import clean_labels, label_advice
from rpvbnn.data.tables.names import examples, find_column, find_name, fold, unknown_name
from rpvbnn.data.tables.options import GENES_IN_ROWS, ReadOptions
from rpvbnn.data.tables.orientation import Clues, orient
from rpvbnn.data.tables.source import read_bytes
from rpvbnn.data.tables.table import Table
from rpvbnn.errors import InputError

_DEFAULTS = ReadOptions()


def read_table(
    path: str | os.PathLike[str],
    options: ReadOptions = _DEFAULTS,
    *,
    need_labels: bool = False,
    known_features: Sequence[str] | None = None,
) -> Table:
    """Read CSV, TSV, a workbook, Parquet, MATLAB, NPZ, ARFF or GCT, gzipped or not.

    Args:
        path: The file. Its format is told from its content.
        options: Where the labels are, and overrides for what is inferred.
        need_labels: Whether to insist on labels and leave out the samples that have none.
        known_features: A model's features. They settle the orientation, the header and the id
            column, and no other column can then cause an error.

    Raises:
        InputError: If the file cannot be read, or can be read in more than one way.
    """
    notes: list[str] = []
    known = None if known_features is None else [str(name) for name in known_features]
    label_file = None
    if options.labels is not None:
        with _naming(options.labels):
            label_file = read_label_file(Path(options.labels).expanduser(), options, notes)
    # Layout is inferred from cells that may be infinite; those are reported later.
    with _naming(path), np.errstate(invalid="ignore", over="ignore"):
        block = read_block(read_bytes(Path(path).expanduser(), options), options, known, notes)
        clues = Clues(known)
        if label_file is not None:
            clues = Clues(known, label_file.possible_ids, label_file.count)
        block = orient(block, options, clues, notes)
        return _assemble(block, label_file, clues, options, need_labels, notes)


@contextlib.contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{os.fspath(path)}: {error}") from error.__cause__


def _assemble(
    block: Block,
    label_file: LabelFile | None,
    clues: Clues,
    options: ReadOptions,
    need_labels: bool,
    notes: list[str],
) -> Table:
    name = block.label if options.label is None else options.label
    taken: list[int] = []
    labels = _take(block, name, "--label", taken, by_number=label_file is None)
    groups = _take(block, options.group, "--group", taken, by_number=label_file is None)
    if labels is None and label_file is None:
        _report_no_labels(block, options, need_labels, clues, notes)
    elif labels is not None and label_file is None:
        name = labels[0]
        if options.label is None:
            notes.append(f"The labels are in {name!r} (--label).")
    if unused := [key for key in block.annotations if key not in _titles(labels, groups)]:
        notes.append(f"Annotations of the samples that are not features: {examples(unused, 8)}.")

    header = block.names or [str(at + 1) for at in range(block.body.shape[1])]
    dropped = {fold(text) for text in options.drop}
    if dropped:
        taken += [at for at, text in enumerate(header) if fold(text) in dropped]
    block = take_ids(block, taken, clues.features, clues.samples, options, notes)
    ids = block.ids or []
    for text in options.drop:
        if fold(text) not in map(fold, header + ids):
            raise unknown_name(text, header + ids, "--drop")

    label_texts, group_texts = labels and labels[1], groups and groups[1]
    if label_file is not None:
        name, label_texts, joined_groups = label_file.join(ids, options, notes)
        group_texts = joined_groups or group_texts
        # A copy of the labels among the features would give the answer away.
        copy = None if labels else find_name(name, block.names or [], "--label")
        if copy is not None or labels:
            notes.append(f"The table's own {name!r} was left out in favour of the labels file.")
            block = block.without([] if copy is None else [copy])
    if options.group is not None and not group_texts:
        raise unknown_name(options.group, [*block.annotations, *header], "--group")
    if not block.body.shape[1]:
        raise InputError("No features are left beside ids and labels. Check --separator.")

    index = pd.Index([text or str(row + 1) for row, text in enumerate(ids)], name="sample")
    keep = np.array([fold(text) not in dropped for text in ids])
    unlabelled = np.zeros(len(ids), dtype=bool)
    if label_texts:
        unlabelled = keep & np.array([level is None for level in clean_levels(label_texts)])
    if unlabelled.any():
        fate = "were left out" if need_labels else "would be left out of a fit"
        notes.append(
            f"Samples without a label ({unlabelled.sum()}) {fate}: {examples(index[unlabelled])}."
        )
    rows = np.flatnonzero(keep & ~unlabelled if need_labels else keep)
    if not len(rows):
        raise InputError("No sample with a label is left. Check --label and --drop.")

    index = index[rows]
    block = replace(block, body=block.body.select(rows=rows))
    label_series = group_series = None
    if label_texts:
        label_series = clean_labels([label_texts[row] for row in rows], str(name), notes)
        label_series.index = index
    if group_texts:
        levels = clean_levels([group_texts[row] for row in rows])
        group_series = pd.Series(levels, index=index, name=options.group, dtype=object)
        if need_labels and None in levels:
            raise InputError(
                f"Sample {index[levels.index(None)]!r} has no value in --group {options.group!r}. "
                "Fill it in, or leave the sample out with --drop."
            )
    features = build_features(block, index, options, clues.features, notes)
    return Table(
        features,
        label_series,
        group_series,
        tuple(notes),
        orientation=str(block.orientation),
        unlabelled_rows=int(unlabelled.sum()),
        named=block.names is not None,
    )


def _titles(*columns: tuple[str, list[str]] | None) -> list[str]:
    return [column[0] for column in columns if column]


def _take(
    block: Block, wanted: str | None, flag: str, taken: list[int], by_number: bool
) -> tuple[str, list[str]] | None:
    """The name and texts of an annotation or column; a column's position is added to `taken`."""
    if wanted is None:
        return None
    keys = list(block.annotations)
    if (at := find_name(wanted, keys, flag)) is not None:
        return keys[at], block.annotations[keys[at]]
    find = find_column if by_number else find_name
    if (at := find(wanted, block.names or [""] * block.body.shape[1], flag)) is None:
        return None
    taken.append(at)
    # Ids such as 1.1 and 1.10 are different, though the numbers are equal.
    texts = block.values(at) if flag == "--label" else block.body.column_texts(at)
    return block.name(at) or wanted, texts


def _report_no_labels(
    block: Block, options: ReadOptions, need_labels: bool, clues: Clues, notes: list[str]
) -> None:
    if options.label is None and not need_labels and clues.features is not None:
        return
    advice = label_advice(block)
    if options.label is not None:
        names = [*block.annotations, *(block.names or [])]
        if not names:
            raise InputError(
                f"--label {options.label!r} is not in the file, which has no header. Give the "
                f"column's number or 'last', or set --header-row. {advice}".strip()
            )
        raise InputError(f"{unknown_name(options.label, names, '--label')} {advice}".strip())
    if need_labels:
        side = "row" if block.orientation == GENES_IN_ROWS else "column"
        raise InputError(
            f"Labels are needed: name their {side} with --label, or their file with --labels. "
            f"{advice}".strip()
        )
    if advice:
        notes.append(f"No labels were named (--label). {advice}")
