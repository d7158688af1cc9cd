"""Read a table from start to finish. `read_table` lists the steps in order.

A study has one block or several, each with a table of its own. An aside is a column that is needed
beside the features and the labels: the groups, the batches, the events, or a covariate from
elsewhere. Each is known by the flag that names it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from rpvbnn.errors import InputError
from rpvbnn.io import outcome
from rpvbnn.io.blocks import Block, ByFlag, has_block, join_samples, merge_columns, paste
from rpvbnn.io.cells import WORD, clean_levels
from rpvbnn.io.dialects import Dialect
from rpvbnn.io.features import build_features, clean_covariate, warn_of_ids, without_limits
from rpvbnn.io.grid import Column, RawTable
from rpvbnn.io.label_file import read_label_file
from rpvbnn.io.leaks import without_copies
from rpvbnn.io.matching import match_names
from rpvbnn.io.names import examples, fold, is_label_name, numbered, unknown_name
from rpvbnn.io.notes import Notes
from rpvbnn.io.options import GENES_IN_ROWS, NO_DIALECT, SAMPLES_IN_ROWS, Clues, ReadOptions
from rpvbnn.io.roles import COVARIATE, FOLLOW_UP, read_blocks
from rpvbnn.io.sources import Files, Sources, open_files, reading
from rpvbnn.io.subjects import SUBJECT, barcode_subjects, named_subjects, subjects_in_ids

_DEFAULTS = ReadOptions()


@dataclass(frozen=True, eq=False)
class Table:
    """Samples and their features, whatever the file's format and orientation.

    Attributes:
        features: (samples, features), indexed by sample id. Columns are floats with NaN for
            missing values, or categories.
        labels: The classes, numbers or times on the same index; missing if a sample has none.
        groups: The id of each sample's patient, on the same index.
        notes: Sentences that say what was inferred or changed.
        orientation: How the file was laid out.
        unlabelled_rows: How many samples had no label, whether kept or left out.
        named: Whether the file named its features. If not, they are called x1, x2, ...
        dialect: The tool that wrote the file, if it is one that the reader knows.
        batches: Each sample's cohort, site or assay run, on the same index.
        events: For survival, 1 or 0 on the same index; `labels` are then the times.
        task: The kind of outcome. Classes are integers or texts; other labels are floats.
        left_out: The names of all rows and columns that were not read, by the reason.
        limit_cells: How many cells are below or above what their assay can measure.
        blocks: The features of each assay, if the table joins named ones. A sample lacks a block
            if all its cells there are NaN.
        layouts: The `orientation` and the `dialect` of each block.
    """

    features: pd.DataFrame
    labels: pd.Series | None = None
    groups: pd.Series | None = None
    notes: tuple[str, ...] = ()
    orientation: str = SAMPLES_IN_ROWS
    unlabelled_rows: int = 0
    named: bool = True
    dialect: str | None = None
    left_out: dict[str, list[str]] = field(default_factory=dict)
    batches: pd.Series | None = None
    events: pd.Series | None = None
    task: str = outcome.DEFAULT_TASK
    limit_cells: int = 0
    blocks: dict[str, tuple[str, ...]] = field(default_factory=dict)
    layouts: dict[str, dict[str, str | None]] = field(default_factory=dict)

    def summary(self) -> dict[str, Any]:
        """Describe the table's shape, classes and notes in a form that is ready for JSON."""
        gaps = int(without_limits(self.features)[0].isna().to_numpy().sum())
        blocks = {}
        for name, own in self.blocks.items():
            count = int(has_block(self.features, own).sum())
            gaps -= (len(self.features) - count) * len(own)  # an absent block is not imputed
            blocks[name] = {
                "n_samples": count,
                "n_features": len(own),
                **self.layouts.get(name, {}),
            }
        return {
            "n_samples": self.features.shape[0],
            "n_features": self.features.shape[1],
            "label": None if self.labels is None else str(self.labels.name),
            "classes": outcome.count_classes(self.labels, self.task),
            "n_groups": None if self.groups is None else int(self.groups.nunique()),
            "orientation": self.orientation,
            "missing_cells": gaps - self.limit_cells,
            "unlabelled_rows": self.unlabelled_rows,
            "text_features": self.features.select_dtypes(exclude="number").columns.tolist(),
            "notes": list(self.notes),
            "dialect": self.dialect,
            "left_out": self.left_out,
            "task": self.task,
            "n_batches": None if self.batches is None else int(self.batches.nunique()),
            "n_events": None if self.events is None else int(self.events.sum()),
            "limit_cells": self.limit_cells,
            "blocks": blocks,
        }


def read_table(
    path: Files | Sources,
    options: ReadOptions = _DEFAULTS,
    *,
    need_labels: bool = False,
    known_features: Sequence[str] | None = None,
    covariates: Sequence[str] = (),
    text_features: Sequence[str] = (),
    mark_limits: bool = False,
    known_blocks: Mapping[str, Sequence[str]] | None = None,
) -> Table:
    """Read a table in any of the formats and dialects of docs/file-formats.md.

    Args:
        path: The file, or a file for each block, as in `{"rna": "rna.csv", "protein": "p.xlsx"}`.
            A format is told from the content. Blocks are joined on their sample ids.
        options: Where the labels are, and overrides for what is inferred.
        need_labels: Whether to insist on labels and leave out the samples that have none.
        known_features: A model's features. They settle the orientation, the header and the id
            column, and no other column can then cause an error.
        covariates: Features that, unless the table has them, are taken from its annotations or
            from the labels file.
        text_features: Those of `known_features` that have levels. Their cells stay text, even if
            all of them read like "<50" or "5%".
        mark_limits: Whether a cell such as "<LOD" or ">1000" becomes `rpvbnn.io.cells.BELOW` or
            `ABOVE`, the least and the greatest float. Otherwise it becomes NaN.
        known_blocks: The `known_features` of each block, as its own file names them.

    Raises:
        InputError: If the file cannot be read, or can be read in more than one way.
    """
    sources, options = (
        (path, options) if isinstance(path, Sources) else open_files(path, vars(options))
    )
    notes = Notes()
    known = None if known_features is None else [str(name) for name in known_features]
    clues = Clues(known, text_features=text_features)
    label_file = None
    if options.labels is not None:
        with reading(options.labels):
            label_file = read_label_file(options.labels, options, notes)
        clues = replace(clues, samples=label_file.possible_ids, n_samples=label_file.count)
    blocks = read_blocks(sources, label_file, covariates, known_blocks or {}, options, clues, notes)
    first = blocks[0]

    with reading(first.title if len(blocks) == 1 else ""):
        _check_names(blocks, need_labels, options, clues, notes)
        ids, rows = join_samples(blocks, known is None, notes)
        columns = merge_columns(blocks, ids, rows)
        if "--group" not in columns:
            columns |= _find_groups(columns, ids, first.dialect, options, notes)
        shared = first.options if len(blocks) == 1 else options
        declared = [name for block in blocks for name in block.options.categorical]
        table, kept = _assemble(
            ids, columns, need_labels, replace(shared, categorical=tuple(declared)), clues, notes
        )
    frames = {}
    limit_cells = 0
    for block, own in zip(blocks, rows[kept].T, strict=True):
        with reading(block.title):
            block = replace(block, options=_own_options(block, blocks, list(table.features)))
            frames[block.name], count = _features(block, own, table, covariates, mark_limits)
            limit_cells += count
    apart, count = _count_limits(
        table.features, *without_limits(table.features), mark_limits, notes
    )
    if first.name:
        notes.add_blocks({block.name: block.notes for block in blocks})
    features, names = paste(frames, apart, notes)
    if known is None and (lacking := [name for name in covariates if name not in features]):
        with reading(first.title if len(blocks) == 1 else ""):
            raise unknown_name(lacking[0], list(features), "--covariates")

    layouts = {
        block.name: {"orientation": block.raw.orientation, "dialect": block.dialect.name or None}
        for block in blocks
    }
    return replace(
        table,
        features=features,
        notes=tuple(notes),
        orientation=str(first.raw.orientation),
        named=bool(first.name) or first.raw.names is not None,
        dialect=first.dialect.name or None,
        left_out=notes.left_out,
        limit_cells=limit_cells + count,
        blocks={b: tuple(n for n in own if n not in covariates) for b, own in names.items()},
        layouts=layouts if first.name else {},
    )


def _check_names(
    blocks: Sequence[Block], need_labels: bool, options: ReadOptions, clues: Clues, notes: Notes
) -> None:
    """Refuse the names of labels, asides and things to drop that no block has."""
    for block in blocks:
        for text in block.options.drop:
            holders = blocks if text in options.drop else [block]
            names = [name for one in holders for name in (*one.whole.header, *(one.raw.ids or ()))]
            gone = (texts for one in holders for texts in one.notes.left_out.values())
            if fold(text) not in map(fold, chain(names, *gone)):
                raise unknown_name(text, names, "--drop")
    flags = {flag for block in blocks for flag in block.columns}
    tables = [block.whole for block in blocks]
    for flag in options.asides:
        if flag not in flags:
            names = [name for raw in tables for name in (*raw.annotations, *raw.header)]
            raise unknown_name(options.asides[flag], names, flag)
    if "--label" not in flags:
        _report_no_labels(tables, need_labels, options, clues, notes)


def _own_options(block: Block, blocks: Sequence[Block], covariates: list[str]) -> ReadOptions:
    """Leave a block only those features to --keep and --categorical that are not another's."""

    def has(one: Block, name: str) -> bool:
        names = one.raw.names or numbered(one.raw.body.width)
        is_given = name in (*one.options.keep, *one.options.categorical)
        return is_given and match_names([name], names, loose=False).found[0] >= 0

    def is_own(name: str) -> bool:  # A name that no block has stays, so that it is refused.
        return has(block, name) or not (name in covariates or any(has(b, name) for b in blocks))

    keep, categorical = block.options.keep, block.options.categorical
    return replace(
        block.options,
        keep=tuple(filter(is_own, keep)),
        categorical=tuple(filter(is_own, categorical)),
    )


def _features(
    block: Block, rows: np.ndarray, samples: Table, covariates: Sequence[str], mark_limits: bool
) -> tuple[pd.DataFrame, int]:
    """Convert and check a block's features, in its `rows` for the samples that have it.

    Also returns how many of its cells are beyond a limit.
    """
    has = rows >= 0
    if not has.any():
        raise InputError("None of its samples is left to use. Check the labels, or leave it out.")
    raw = replace(block.raw, body=block.raw.body.select(rows=rows[has]))
    marked = build_features(
        raw, samples.features.index[has], block.options, block.clues, block.notes
    )
    features, limits = without_limits(marked)
    if block.clues.features is None:
        warn_of_ids(features, block.notes)
        if samples.labels is not None:
            events = None if samples.events is None else samples.events[has]
            outcomes = samples.labels[has], events, samples.task
            keep = block.options.keep
            features = without_copies(features, *outcomes, keep, covariates, block.notes)
    return _count_limits(marked, features, limits, mark_limits, block.notes)


def _count_limits(
    marked: pd.DataFrame, plain: pd.DataFrame, limits: pd.Series, mark: bool, notes: Notes
) -> tuple[pd.DataFrame, int]:
    """Return the columns of `plain`, with their limits if `mark`, and the count of those cells."""
    limits = limits[limits > 0]
    if not len(limits := limits[[name in plain.columns for name in limits.index]]):
        return plain, 0
    notes.append(
        f"Cells read as not detected, or as beyond a limit ({limits.sum():,}), are in "
        f"{examples(limits.index)} (--missing makes a spelling a plain gap)."
    )
    return marked[plain.columns] if mark else plain, int(limits.sum())


def _find_groups(
    columns: ByFlag, ids: list[str], dialect: Dialect, options: ReadOptions, notes: Notes
) -> ByFlag:
    """Find the groups, which the user did not name, in a column of patients or in the ids."""
    named = [column for flag, column in columns.items() if flag.startswith(SUBJECT)]
    found = named_subjects(named, notes) if options.group is None else None
    if found is None and options.dialect != NO_DIALECT:
        found = barcode_subjects(ids, dialect, notes)
    if found is None and options.group is None:
        found = subjects_in_ids(ids, notes)
    return {} if found is None else {"--group": found}


def _assemble(
    ids: list[str],
    columns: ByFlag,
    need_labels: bool,
    options: ReadOptions,
    clues: Clues,
    notes: Notes,
) -> tuple[Table, np.ndarray]:
    """Choose the samples that stay. Returns their table of only covariates, and their positions."""
    dropped = {fold(text) for text in options.drop}
    index = pd.Index([text or str(row + 1) for row, text in enumerate(ids)], name="sample")
    keep = np.array([fold(text) not in dropped for text in ids])
    gaps = {fold(text) for text in options.missing}
    columns = {
        flag: Column(
            name,
            [
                text if kept and fold(text) not in gaps else ""
                for text, kept in zip(texts, keep, strict=True)
            ],
        )
        for flag, (name, texts) in columns.items()
    }
    if {"--label", "--event"} <= columns.keys():
        follow_ups = [column for flag, column in columns.items() if flag.startswith(FOLLOW_UP)]
        survival = columns["--label"], columns["--event"], follow_ups, options.event_value
        columns["--label"] = outcome.with_follow_up(*survival, notes)
    unlabelled = np.zeros(len(ids), dtype=bool)
    for column in filter(None, map(columns.get, ("--label", "--event"))):
        unlabelled |= keep & np.array([level is None for level in clean_levels(column.texts)])
    fate = "were left out" if need_labels else "would be left out of a fit"
    notes.leave_out(f"Samples without a label ({unlabelled.sum()}) {fate}", index[unlabelled])
    rows = np.flatnonzero(keep & ~unlabelled if need_labels else keep)
    if not len(rows):
        raise InputError("No sample with a label is left. Check --label and --drop.")

    index = index[rows]
    series = {}
    covariates = {}
    for flag, column in columns.items():
        levels = clean_levels([column.texts[row] for row in rows])
        if flag.startswith(COVARIATE):
            name = flag.removeprefix(COVARIATE)
            if name in options.categorical:
                covariates[name] = pd.Categorical(levels)
            else:
                covariates[name] = clean_covariate(levels, name, clues, notes)
        elif flag in ("--group", "--batch", "--event"):
            if flag == "--group" and None in levels:
                notes.append(
                    f"Samples without {column.name!r} ({levels.count(None):,}) stand alone."
                )
                levels = [
                    level or f"sample {own}" for level, own in zip(levels, index, strict=True)
                ]
            series[flag] = pd.Series(levels, index=index, name=column.name, dtype=object)
            if flag == "--batch" and None in levels:
                raise InputError(
                    f"Sample {index[levels.index(None)]!r} has no value in {flag} {column.name!r}. "
                    "Fill it in, or leave the sample out with --drop."
                )
    task = options.task or outcome.DEFAULT_TASK
    if labels := columns.get("--label"):
        texts = ["" if unlabelled[row] else labels.texts[row] for row in rows]
        series["--label"] = outcome.clean_labels(labels.name, texts, task, notes).set_axis(index)
        if task == "survival":
            outcome.check_times(series["--label"])
    if "--event" in series:
        series["--event"] = outcome.clean_events(series["--event"], options.event_value, notes)
    table = Table(
        pd.DataFrame(covariates, index=index),
        series.get("--label"),
        series.get("--group"),
        batches=series.get("--batch"),
        events=series.get("--event"),
        task=task,
        unlabelled_rows=int(unlabelled.sum()),
    )
    return table, rows


def _report_no_labels(
    tables: list[RawTable], need_labels: bool, options: ReadOptions, clues: Clues, notes: Notes
) -> None:
    """Say where the labels might be: in an error if they are needed, and otherwise in a note."""
    if options.label is None and not need_labels and clues.features is not None:
        return
    likely = dict.fromkeys(name for raw in tables for name in _possible_labels(raw))
    advice = f"These could hold the labels: {examples(likely, 10)}." if likely else ""
    if options.label is not None:
        names = [name for raw in tables for name in (*raw.annotations, *(raw.names or []))]
        if not names:
            raise InputError(
                f"--label {options.label!r} is not in the file, which has no header. Give the "
                f"column's number or 'last', or set --header-row. {advice}".strip()
            )
        raise InputError(f"{unknown_name(options.label, names, '--label')} {advice}".strip())
    if need_labels:
        side = "row" if tables[0].orientation == GENES_IN_ROWS else "column"
        raise InputError(
            f"Labels are needed: name their {side} with --label, or their file with --labels. "
            f"{advice}".strip()
        )
    if advice:
        notes.append(f"No labels were named (--label). {advice}")


def _possible_labels(raw: RawTable) -> list[str]:
    """Return the columns that could hold the labels, likeliest first."""
    height, width = raw.body.kinds.shape
    names = raw.header
    texts = np.flatnonzero((raw.body.kinds == WORD).any(axis=0))[:50].tolist()
    named = [at for at, name in enumerate(names) if is_label_name(name)]
    columns = [*raw.annotations.items()] + [
        (names[at], raw.body.column_values(at))
        for at in dict.fromkeys([*named, *texts, 0, 1 % width, width - 1])
    ]
    counts = {name: len(set(values) - {""}) for name, values in columns}
    most = max(2, min(height // 2, 50))
    likely = [name for name in counts if is_label_name(name) or 2 <= counts[name] <= most]
    return sorted(likely, key=lambda name: (not is_label_name(name), counts[name]))
