"""Reads the samples that a model is to predict, and gives them the model's features."""

import argparse
import contextlib
import io
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from rpvbnn.arrays import Array, Mask
from rpvbnn.cli.files import named_files, opened
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.inputs import FeatureSchema
from rpvbnn.errors import InputError
from rpvbnn.io import ReadOptions, Table, read_table
from rpvbnn.io.blocks import has_block, without_block
from rpvbnn.io.matching import match_names
from rpvbnn.io.names import examples, find_name, numbered
from rpvbnn.io.notes import WARNING, Notes
from rpvbnn.io.sources import Source, Sources, reading
from rpvbnn.model.ensemble import Ensemble, Rows


@dataclass(frozen=True, eq=False)
class NewSamples:
    """The samples of a file that a model is to predict."""

    features: pd.DataFrame  # exactly those that the model reads
    absent: Mask | None  # the encoded features that the file lacks, unless they are taken as 0
    batches: Array | None
    known: Mask  # which have a label
    labelled: Dataset | None  # only the samples that have a label
    notes: list[str]
    warnings: list[str]


def read_new_samples(
    args: argparse.Namespace, model: Ensemble, metadata: Mapping[str, Any]
) -> NewSamples:
    """Read the samples that a model is to predict, and print notes and warnings on them."""
    if args.align and args.batch:
        raise InputError("--align makes one batch of the file, so leave --batch out.")
    notes = Notes()
    zero = args.absent == "zero"
    sources, options = _sources(args, model, metadata, notes)
    inputs = model.needed[0]
    schema = inputs.schema
    by_block = bool(inputs.blocks) and "" not in sources
    in_blocks = {name for own in inputs.blocks.values() for name in own}
    apart = [name for name in schema.names if name not in in_blocks]
    table = read_table(
        sources,
        options,
        # A file without names can only be the whole table.
        known_features=schema.names if schema.named else model.schema.names,
        covariates=apart if by_block else inputs.covariates,
        text_features=list(schema.levels),
        mark_limits=True,
        known_blocks={name: _names_in_file(model, name) for name in sources if by_block},
    )
    notes += table.notes
    features = table.features
    if by_block:
        features = _renamed_blocks(table, sources, model, zero, notes)
    elif schema.named:
        features = _with_shared_names(features, inputs.blocks)
    elif not set(schema.names) <= set(features.columns):  # as in the report: x1, x2, ...
        notes.append("The model's features have no names, so they were matched by position.")
        features = model.schema.align(features)
    batches = None if table.batches is None else table.batches.to_numpy()
    batches = np.full(len(features), "all") if args.align else batches
    if batches is None and model.for_batches is not None:
        notes.append("Each sample stands alone. --batch or --align would align a new cohort.")
    with warnings.catch_warnings(record=True) as caught:  # so that a report can repeat them
        warnings.simplefilter("always")
        try:
            features, absent = _aligned(features, model, zero, notes)
        finally:  # the notes may show why the features were not found
            remarks = [note for note in notes if not note.startswith(WARNING)]
            print(*(f"- {note}\n" for note in remarks), sep="", end="", file=sys.stderr)
    alerts = [note.removeprefix(WARNING) for note in notes if note.startswith(WARNING)]
    alerts += [str(warning.message) for warning in caught]
    for alert in alerts:
        print(f"warning: {alert}", file=sys.stderr)
    known, labelled = _labelled(replace(table, features=features), model)
    return NewSamples(features, None if zero else absent, batches, known, labelled, remarks, alerts)


def all_features(
    args: argparse.Namespace, model: Ensemble, metadata: Mapping[str, Any]
) -> Rows | None:
    """Read the samples again for a panel's lasso. None if the file lacks most other features."""
    if not model.comparators:
        return None
    unlimited = replace(model, panel=None)
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # the first reading has given its notes
            new = read_new_samples(args, unlimited, metadata)
    except InputError:
        return None
    return replace(unlimited.rows(new.features, new.batches), absent=new.absent)


def _sources(
    args: argparse.Namespace, model: Ensemble, metadata: Mapping[str, Any], notes: Notes
) -> tuple[Sources, ReadOptions]:
    """Open the files under the names of the model's blocks, with the fit's flags that hold here."""
    blocks = list(model.inputs.blocks)
    named = [name for name in named_files(args.files) if name]
    if named and not blocks:
        raise InputError(
            f"This model was fitted on one table, and has no block {named[0]!r}. Give it one "
            "file, without NAME=."
        )
    given, options = opened(args, blocks)
    task = model.outcome.task
    if options.task not in (None, task):
        raise InputError(f"This model is for {task}, and not {options.task}. Check the flags.")
    if options.event and options.event_value is None:
        options = replace(options, event_value=metadata.get("event_value"))
    options = model.outcome.read_options(options)

    sources = given
    if blocks and "" not in given:
        places = {name: find_name(name, blocks, "The block") for name in given}
        sources = Sources(
            {blocks[at]: given[name] for name, at in places.items() if at is not None}
        )
        unknown = [name for name, at in places.items() if at is None]
        if unknown and (named or not sources):
            raise InputError(
                f"The model has no block {examples(unknown)}. Its blocks are "
                f"{examples(blocks, 12)}: give any of them, as in {blocks[0]}=FILE."
            )
        notes.leave_out("Blocks that the model does not have were left out", unknown)
    stored = metadata.get("blocks", {})
    for name, source in sources.items():
        sources[name] = _as_in_fit(source, options, stored.get(name, metadata), name, notes)
    for name, flags in stored.items() if "" in sources else ():
        if codes := {*flags["missing"]} - {*sources[""].options(options).missing}:
            notes.warn(
                f"The fit read {examples(sorted(codes))} as missing in {name!r} alone, which one "
                f"table for all blocks does not. Give the block as {name}=FILE."
            )
    shared = (*options.missing, *metadata.get("missing", ()))  # which the labels have too
    dialect = options.dialect or ("none" if metadata.get("dialect") == "none" else None)
    return sources, replace(options, missing=shared, dialect=dialect)


def _as_in_fit(
    source: Source, options: ReadOptions, fit: Mapping[str, Any], block: str, notes: Notes
) -> Source:
    given = source.options(options)
    own = {
        **source.own,
        "missing": [*source.own.get("missing", ()), *fit.get("missing", ())],
        "dialect": given.dialect or ("none" if fit.get("dialect") == "none" else None),
    }
    if fit.get("matrix") and given.matrix is None:
        value = f"{block}={fit['matrix']}" if block else fit["matrix"]
        notes.warn(f"The fit was given --matrix {value!r}, and this was not.")
    return replace(source, own=own)


def _names_in_file(model: Ensemble, block: str) -> list[str]:
    """Return the features to look for in a block's file. A file without names must have all."""
    names = without_block(model.inputs.blocks[block], block)
    if not model.schema.named or names == numbered(len(names)):
        return names
    return without_block(model.needed[0].blocks.get(block, ()), block) or names


def _renamed_blocks(
    table: Table, sources: Sources, model: Ensemble, zero: bool, notes: Notes
) -> pd.DataFrame:
    """Give each block's columns the model's names. A name is looked for in its own block only."""
    needed = model.needed[0].blocks
    if not needed.keys() & table.blocks.keys():
        raise InputError(f"The model's panel needs one of the blocks {examples(needed, 12)}.")
    owned = [name for own in table.blocks.values() for name in own]
    parts = [table.features.drop(columns=owned)]
    for block in filter(needed.__contains__, table.blocks):
        columns = without_block(table.blocks[block], block)
        frame = table.features[list(table.blocks[block])].set_axis(columns, axis=1)
        by_name = model.schema.named or set(needed[block]) <= set(columns)
        names = (needed if by_name else model.inputs.blocks)[block]
        own = FeatureSchema(tuple(without_block(names, block)), named=by_name)
        # Of this only the error is wanted. The warning comes later, for all blocks at once.
        with reading(sources[block].title), warnings.catch_warnings(action="ignore"):
            own.align(frame[:0], zero=zero)
        if by_name:
            match = match_names(own.names, columns)
            found = match.found
            for remark in match.notes(f"{block}: Features") if match.is_loose else ():
                notes.warn(remark)
        else:
            notes.append(f"{block}: The model's features have no names, and were taken in order.")
            found = np.arange(len(names))
        parts.append(frame.iloc[:, found[found >= 0]].set_axis(np.array(names)[found >= 0], axis=1))
    return pd.concat(parts, axis=1)


def _with_shared_names(frame: pd.DataFrame, blocks: Mapping[str, tuple[str, ...]]) -> pd.DataFrame:
    """Find `rna:TP53` as `TP53`, in a table that has the features of only one block."""
    given = [block for block, names in blocks.items() if frame.columns.isin(names).any()]
    if len(given) != 1:
        return frame
    names = [name for name in blocks[given[0]] if name not in frame]
    return frame.rename(columns=dict(zip(without_block(names, given[0]), names, strict=True)))


def _aligned(
    frame: pd.DataFrame, model: Ensemble, zero: bool, notes: Notes
) -> tuple[pd.DataFrame, Mask]:
    """Give the frame exactly the model's features. Also marks the encoded ones that it lacked.

    A block that is absent, from the frame or from a row, stays NaN and counts as no lack.
    """
    inputs = model.needed[0]
    schema = inputs.schema
    names = pd.Index(schema.names)
    is_found = match_names(schema.names, frame.columns.tolist()).found >= 0
    found = {b: names[is_found & names.isin(own)] for b, own in inputs.blocks.items()}
    # If no block is there, then all features are missing, and that is an error.
    absent = [b for b in found if found[b].empty and any(map(len, found.values()))]
    is_wanted = ~names.isin([name for block in absent for name in inputs.blocks[block]])
    wanted = FeatureSchema(tuple(names[is_wanted]))
    aligned = wanted.align(frame, model.needed_importances[is_wanted], zero)
    aligned = aligned.reindex(columns=names) if absent else aligned
    for block, own in found.items():
        lacks = ~has_block(aligned, own)
        if not lacks.any():
            continue
        filled = names[is_wanted & ~is_found & names.isin(inputs.blocks[block])]
        aligned.loc[lacks, filled] = np.nan
        which = "all samples" if lacks.all() else f"{lacks.sum():,} of the {len(lacks):,} samples"
        notes.append(f"The block {block!r} is absent from {which}, which are predicted without it.")
    return aligned, (is_wanted & ~is_found)[schema.sources]


def _labelled(table: Table, model: Ensemble) -> tuple[Mask, Dataset | None]:
    """Return a mask of the samples that have a label, and those samples."""
    if table.labels is None or table.task != model.outcome.task or table.labels.isna().all():
        return np.zeros(len(table.features), dtype=bool), None
    known = table.labels.notna().to_numpy()
    by_sample = {k: v for k, v in vars(table).items() if isinstance(v, pd.Series | pd.DataFrame)}
    table = replace(table, **{name: values[known] for name, values in by_sample.items()})
    groups, batches = (None if c is None else c.to_numpy() for c in (table.groups, table.batches))
    labels = model.outcome.new_labels(table)
    return known, Dataset(table.features, labels, groups, batches, table.task)
