"""Reads the labelled table of `fit` or `evaluate`, and says how it was read."""

import argparse
from dataclasses import dataclass

import pandas as pd

from rpvbnn.cli.table_options import read_options
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.tables import Table, read_table
from rpvbnn.data.tables.names import examples
from rpvbnn.errors import InputError

_FEW_VALUES = 10


@dataclass(frozen=True, eq=False)
class Labelled:
    table: Table
    data: Dataset  # what to fit on: an array if the file does not name its features
    description: str


def read_labelled(args: argparse.Namespace) -> Labelled:
    table = read_table(args.file, read_options(args), need_labels=True)
    assert table.labels is not None
    _check_classes(table.labels)
    summary = table.summary()
    # Made-up names must not be matched with those of another file.
    by_position = not table.named and not summary["text_features"]
    data = Dataset(
        table.features.to_numpy() if by_position else table.features,
        table.labels.to_numpy(),
        None if table.groups is None else table.groups.to_numpy(),
    )
    classes = ", ".join(f"{name} ({count:,})" for name, count in summary["classes"].items())
    features = f"{summary['n_features']:,} feature{'s' * (summary['n_features'] > 1)}"
    groups = "" if table.groups is None else f" in {summary['n_groups']:,} groups"
    missing = f" Missing cells, imputed: {summary['missing_cells']:,}." * bool(
        summary["missing_cells"]
    )
    description = (
        f"Read {len(data):,} samples{groups} and {features}. "
        f"Classes of {summary['label']!r}: {classes}.{missing}"
    )
    return Labelled(table, data, description)


def _check_classes(labels: pd.Series) -> None:
    """Refuse values that hardly recur. The reader has refused measurements with decimals."""
    values = labels.drop_duplicates()
    # Codes of classes start at 0 or 1; ages and counts seldom do.
    counted = labels.dtype.kind == "i" and values.min() > 1
    least_mean_size = 1.5 if len(values) <= _FEW_VALUES else 5 if counted else 3
    if len(labels) < least_mean_size * len(values):
        raise InputError(
            f"The label {labels.name!r} has {len(values):,} different values in {len(labels):,} "
            f"samples ({examples(values)}), so it looks like an id or a continuous measurement. "
            "Name another column with --label, or merge the values into a few classes."
        )
