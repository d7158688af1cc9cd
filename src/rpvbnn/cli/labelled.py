"""Reads the labelled table of `fit` or `evaluate`, and says how it was read."""

import argparse
from dataclasses import dataclass

from rpvbnn.cli.table_options import read_options
from rpvbnn.data.dataset import Dataset
from rpvbnn.data.labelled import to_dataset
from rpvbnn.io import Table, read_table


@dataclass(frozen=True, eq=False)
class Labelled:
    table: Table
    data: Dataset  # what to fit on: an array if the file does not name its features
    description: str


def read_labelled(args: argparse.Namespace) -> Labelled:
    table = read_table(args.file, read_options(args), need_labels=True)
    data, summary = to_dataset(table), table.summary()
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
