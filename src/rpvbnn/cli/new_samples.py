"""Reads the table of `predict` as its model needs it, with any labels in the model's terms."""

import argparse
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rpvbnn.cli.table_options import read_options
from rpvbnn.data.dataset import Dataset
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.errors import InputError
from rpvbnn.io import ReadOptions, Table, read_table
from rpvbnn.io.cells import cell_text
from rpvbnn.io.names import fold
from rpvbnn.io.notes import WARNING
from rpvbnn.likelihoods.survival import records


@dataclass(frozen=True, eq=False)
class NewSamples:
    features: pd.DataFrame  # exactly those that the model reads
    batches: NDArray[Any] | None
    known: NDArray[np.bool_]  # which have a label
    labelled: Dataset | None  # those
    notes: list[str]
    warnings: list[str]


def read_new_samples(
    args: argparse.Namespace, model: Ensemble, metadata: Mapping[str, Any]
) -> NewSamples:
    """Also prints its notes and warnings."""
    if args.align and args.batch:
        raise InputError("--align makes one batch of the file, so leave --batch out.")
    options, schema = _options(args, model, metadata), model.needed[0].schema
    # A file without names can only be the whole table.
    names = schema.names if schema.named else model.schema.names
    table = read_table(args.file, options, known_features=names, covariates=model.inputs.covariates)
    features, notes = table.features, list(table.notes)
    if not schema.named:
        if not set(schema.names) <= set(features.columns):  # as in the report: x1, x2, ...
            notes.append("The model's features have no names, so they were matched by position.")
            features = model.schema.align(features)
        features = features[list(schema.names)]
    if metadata.get("matrix") and options.matrix is None:
        notes.append(
            f"{WARNING}The fit was given --matrix {metadata['matrix']!r}, and this was not."
        )
    batches = None if table.batches is None else table.batches.to_numpy()
    batches = np.full(len(features), "all") if args.align else batches
    if batches is None and model.for_batches is not None:
        notes.append("Each sample stands alone. --batch or --align would align a new cohort.")
    alerts = [note.removeprefix(WARNING) for note in notes if note.startswith(WARNING)]
    notes = [note for note in notes if not note.startswith(WARNING)]
    for note in notes:
        print(f"- {note}", file=sys.stderr)
    with warnings.catch_warnings(record=True) as caught:  # so that a report can repeat them
        warnings.simplefilter("always")
        features = schema.align(features, model.needed_importances, args.absent == "zero")
    alerts += [str(warning.message) for warning in caught]
    for alert in alerts:
        print(f"warning: {alert}", file=sys.stderr)
    known, labelled = _labelled(replace(table, features=features), model)
    return NewSamples(features, batches, known, labelled, notes, alerts)


def _options(args: argparse.Namespace, model: Ensemble, metadata: Mapping[str, Any]) -> ReadOptions:
    """Those of the flags, and what the fit was given that must hold here too."""
    options, task = read_options(args), model.likelihood.task
    if options.task not in (None, task):
        raise InputError(f"This model is for {task}, and not {options.task}. Check the flags.")
    if task == "survival" and options.label and not options.time:
        raise InputError("This model is for survival. Name the outcome with --time and --event.")
    changes: dict[str, Any] = {"missing": (*options.missing, *metadata.get("missing", ()))}
    if options.dialect is None and metadata.get("dialect") == "none":
        changes["dialect"] = "none"
    if options.event and options.event_value is None:
        changes["event_value"] = metadata.get("event_value")
    return replace(options, task=options.task if task == "survival" else task, **changes)


def _labelled(table: Table, model: Ensemble) -> tuple[NDArray[np.bool_], Dataset | None]:
    task, given = model.likelihood.task, table.labels
    if given is None or table.task != task or given.isna().all():
        return np.zeros(len(table.features), dtype=bool), None
    known = given.notna().to_numpy()
    if table.events is not None:
        labels = records(table.events[known], given[known])
    elif task == "classification":
        names = model.classes.astype(str).tolist()
        pairs = zip(map(cell_text, model.classes.tolist()), names, strict=True)
        spelt = {fold(text): name for text, name in pairs} | {name: name for name in names}
        texts = map(cell_text, given[known].tolist())
        labels = np.array([spelt.get(text) or spelt.get(fold(text), text) for text in texts])
    else:
        labels = given[known].to_numpy(float)
    groups, batches = (
        None if column is None else column[known].to_numpy()
        for column in (table.groups, table.batches)
    )
    return known, Dataset(table.features[known], labels, groups, batches, task)
