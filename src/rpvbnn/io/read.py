"""Reading a table from start to finish."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from rpvbnn.errors import InputError
from rpvbnn.io.cells import clean_levels
from rpvbnn.io.dialects.alleles import count_alleles_alike
from rpvbnn.io.dialects.columns import arrange, not_features
from rpvbnn.io.dialects.dialect import Dialect
from rpvbnn.io.dialects.long import refuse_long
from rpvbnn.io.dialects.rows import read_block
from rpvbnn.io.grid import Block
from rpvbnn.io.label_file import LabelFile, read_label_file
from rpvbnn.io.labels import (
    clean_covariate,
    clean_events,
    clean_labels,
    clean_numbers,
    label_advice,
    without_unknown,
)
from rpvbnn.io.layout.features import build_features
from rpvbnn.io.layout.identifiers import needed_columns, take_ids
from rpvbnn.io.layout.orientation import Clues, orient
from rpvbnn.io.leaks import warn_of_leaks
from rpvbnn.io.matching import patient_of
from rpvbnn.io.names import find_column, find_name, fold, unknown_name
from rpvbnn.io.notes import Notes
from rpvbnn.io.options import GENES_IN_ROWS, NO_DIALECT, ReadOptions
from rpvbnn.io.source import read_bytes
from rpvbnn.io.table import Table

_DEFAULTS = ReadOptions()
_COVARIATE = "--covariates "  # with its name, the flag of one that is not in the table itself
_MOST_CLASSES = 10  # in a tool's usual place for them, which may hold measurements instead


def read_table(
    path: str | os.PathLike[str],
    options: ReadOptions = _DEFAULTS,
    *,
    need_labels: bool = False,
    known_features: Sequence[str] | None = None,
    covariates: Sequence[str] = (),
) -> Table:
    """Read a table in any of the formats and dialects of docs/file-formats.md.

    Args:
        path: The file. Its format is told from its content.
        options: Where the labels are, and overrides for what is inferred.
        need_labels: Whether to insist on labels and leave out the samples that have none.
        known_features: A model's features. They settle the orientation, the header and the id
            column, and no other column can then cause an error.
        covariates: Features that, unless the table has them, are taken from its annotations or
            from the labels file.

    Raises:
        InputError: If the file cannot be read, or can be read in more than one way.
    """
    notes = Notes()
    known = None if known_features is None else [str(name) for name in known_features]
    label_file = None
    if options.labels is not None:
        with _reading(options.labels):
            label_file = read_label_file(Path(options.labels).expanduser(), options, notes)
    with _reading(path):
        data = read_bytes(Path(path).expanduser(), options)
        block, (dialect, _, is_sure) = read_block(data, options, known, notes)
        del data
        block = arrange(block, dialect, options, known, notes)
        clues = Clues(known, habit=dialect.orientation, is_sure=is_sure)
        if label_file is not None:
            clues = replace(clues, samples=label_file.possible_ids, n_samples=label_file.count)
        block = orient(block, options, clues, notes)
        if options.dialect is None:
            refuse_long(block)
        if dialect.alleles and known is not None and block.names:
            block = count_alleles_alike(block, known, notes)
        # A table without names is matched by position, so nothing can be added to it.
        elsewhere = [name for name in covariates if block.names and name not in block.names]
        features, labels, asides = _separate(
            block, dialect, label_file, clues, options, elsewhere, notes
        )
        if labels is None:
            _report_no_labels(block, options, need_labels, clues, notes)
        if "--group" not in asides and options.dialect != NO_DIALECT:
            asides |= _patients(features.ids or [], dialect, notes)
        table = _assemble(features, labels, asides, options, need_labels, known, notes)
        if known is None:
            for name in (name for name in covariates if name not in table.features):
                raise unknown_name(name, list(table.features), "--covariates")
            warn_of_leaks(table.features, table.labels, notes, table.task == "classification")
    return replace(table, notes=tuple(notes), dialect=dialect.name or None, left_out=notes.left_out)


@contextlib.contextmanager
def _reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Put the file's name before any error."""
    try:
        # Layout is inferred from cells that may be infinite; those are reported later.
        with np.errstate(invalid="ignore", over="ignore"):
            yield
    except InputError as error:
        raise InputError(f"{os.fspath(path)}: {error}") from error.__cause__


class _Column(NamedTuple):
    name: str
    texts: list[str]


def _separate(
    block: Block,
    dialect: Dialect,
    label_file: LabelFile | None,
    clues: Clues,
    options: ReadOptions,
    covariates: Sequence[str],
    notes: Notes,
) -> tuple[Block, _Column | None, dict[str, _Column]]:
    """The features with their ids, the labels, and the asides by their flags."""
    taken: list[int] = []
    wanted = block.label if options.label is None else options.label
    labels = _take(block, wanted, "--label", taken, by_number=label_file is None)
    if dialect.label and wanted is None and label_file is None and clues.features is None:
        usual = _take(block, dialect.label, "--label", taken, by_number=False)
        labels = usual if usual and 1 < len(set(usual.texts) - {""}) <= _MOST_CLASSES else None
    if labels:
        labels = labels._replace(texts=without_unknown(labels.texts, dialect, notes))
    found = {
        flag: _take(block, name, flag, taken, by_number=label_file is None)
        for flag, name in options.asides.items()
    }
    asides = {flag: column for flag, column in found.items() if column}
    borrowed = {f"{_COVARIATE}{name}": name for name in covariates}
    for flag, name in borrowed.items():
        if (at := find_name(name, list(block.annotations), flag)) is not None:
            asides[flag] = _Column(*list(block.annotations.items())[at])
    if labels and label_file is None and options.label is None:
        notes.append(f"The labels are in {labels.name!r} (--label).")
    used = [column.name for column in (labels, *asides.values()) if column]
    unused = [name for name in block.annotations if name not in used]
    notes.leave_out("Annotations of the samples that are not features", unused)
    if others := not_features(block, dialect, options, notes):
        kept = needed_columns(block, clues.features, options)
        others = [at for at in others if at not in kept and block.name(at) not in used]
        notes.leave_out(f"Not features in {dialect.name}, and left out", map(block.name, others))
        taken += others

    header = block.names or [str(at + 1) for at in range(block.body.shape[1])]
    dropped = {fold(text) for text in options.drop}
    if dropped:
        taken += [at for at, text in enumerate(header) if fold(text) in dropped]
    block = take_ids(block, taken, clues.features, clues.samples, options, notes)
    ids = block.ids or []
    for text in options.drop:
        if fold(text) not in map(fold, chain(header, ids, *notes.left_out.values())):
            raise unknown_name(text, header + ids, "--drop")

    if label_file is not None:
        sought, is_new = options.asides | borrowed, clues.features is not None
        title, label_texts, aside_texts = label_file.join(block, options, sought, is_new, notes)
        if title is not None:
            # A copy of the labels among the features would give the answer away.
            copy = None if labels else find_name(title, block.names or [], "--label")
            if copy is not None or labels:
                notes.append(
                    f"The table's own {title!r} was left out in favour of the labels file."
                )
                block = block.without([] if copy is None else [copy])
            labels = _Column(title, label_texts)
        asides |= {flag: _Column(sought[flag], own) for flag, own in aside_texts.items()}
    for flag in options.asides.keys() - asides.keys():
        raise unknown_name(options.asides[flag], [*block.annotations, *header], flag)
    return block, labels, asides


def _patients(ids: list[str], dialect: Dialect, notes: Notes) -> dict[str, _Column]:
    """Groups of the samples whose barcodes name one patient, or that a tool lists twice."""
    patients = [patient_of(text) for text in ids]
    if not all(ids) or len(set(patients)) in (1, len(ids if dialect.name else set(ids))):
        return {}
    notes.append(
        f"The {len(ids):,} samples' ids name {len(set(patients)):,} patients. A patient's samples "
        "form a group, and are held out together (--group)."
    )
    return {"--group": _Column("patient", patients)}


def _assemble(
    block: Block,
    labels: _Column | None,
    asides: dict[str, _Column],
    options: ReadOptions,
    need_labels: bool,
    known: Sequence[str] | None,
    notes: Notes,
) -> Table:
    """The table of the samples that stay."""
    if not block.body.shape[1]:
        raise InputError("No features are left beside ids and labels. Check --separator.")
    ids, dropped = block.ids or [], {fold(text) for text in options.drop}
    index = pd.Index([text or str(row + 1) for row, text in enumerate(ids)], name="sample")
    keep = np.array([fold(text) not in dropped for text in ids])
    unlabelled = np.zeros(len(ids), dtype=bool)
    for column in filter(None, (labels, asides.get("--event"))):
        unlabelled |= keep & np.array([level is None for level in clean_levels(column.texts)])
    fate = "were left out" if need_labels else "would be left out of a fit"
    notes.leave_out(f"Samples without a label ({unlabelled.sum()}) {fate}", index[unlabelled])
    rows = np.flatnonzero(keep & ~unlabelled if need_labels else keep)
    if not len(rows):
        raise InputError("No sample with a label is left. Check --label and --drop.")

    index = index[rows]
    block = replace(block, body=block.body.select(rows=rows))
    outcome, task, series = None, options.task or "classification", {}
    covariates = {}
    for flag, column in asides.items():
        levels = clean_levels([column.texts[row] for row in rows])
        if flag.startswith(_COVARIATE):
            name = flag.removeprefix(_COVARIATE)
            covariates[name] = clean_covariate(levels, name)
            continue
        series[flag] = pd.Series(levels, index=index, name=column.name, dtype=object)
        if (need_labels or flag == "--batch") and None in levels:
            raise InputError(
                f"Sample {index[levels.index(None)]!r} has no value in {flag} {column.name!r}. "
                "Fill it in, or leave the sample out with --drop."
            )
    if labels:
        texts = ["" if unlabelled[row] else labels.texts[row] for row in rows]
        clean = clean_labels if task == "classification" else clean_numbers
        outcome = clean(texts, labels.name, notes).set_axis(index)
    events = series.get("--event")
    features = build_features(block, index, options, known, notes)
    if covariates:
        features = pd.concat([features, pd.DataFrame(covariates, index=index)], axis=1)
    return Table(
        features,
        outcome,
        series.get("--group"),
        batches=series.get("--batch"),
        events=None if events is None else clean_events(events, options.event_value, notes),
        task=task,
        orientation=str(block.orientation),
        unlabelled_rows=int(unlabelled.sum()),
        named=block.names is not None,
    )


def _take(
    block: Block, wanted: str | None, flag: str, taken: list[int], by_number: bool
) -> _Column | None:
    """The name and texts of an annotation or column; a column's position is added to `taken`."""
    if wanted is None:
        return None
    keys = list(block.annotations)
    if (at := find_name(wanted, keys, flag)) is not None:
        return _Column(keys[at], block.annotations[keys[at]])
    find = find_column if by_number else find_name
    if (at := find(wanted, block.names or [""] * block.body.shape[1], flag)) is None:
        return None
    taken.append(at)
    # Ids such as 1.1 and 1.10 are different, though the numbers are equal.
    texts = block.values(at) if flag == "--label" else block.body.column_texts(at)
    return _Column(block.name(at) or wanted, texts)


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
