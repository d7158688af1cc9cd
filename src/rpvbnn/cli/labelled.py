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
    table = read_table(
        args.file, read_options(args), need_labels=True, covariates=args.covariates or ()
    )
    data, summary = to_dataset(table), table.summary()
    features = f"{summary['n_features']:,} feature{'s' * (summary['n_features'] > 1)}"
    units = [
        f"{count:,} {name}"
        for name in ("groups", "batches")
        if (count := summary[f"n_{name}"]) is not None
    ]
    within = f" in {' and '.join(units)}," if len(units) > 1 else "".join(f" in {u}" for u in units)
    missing = f" Missing cells, imputed: {summary['missing_cells']:,}." * bool(
        summary["missing_cells"]
    )
    from rpvbnn.report.summary import describe_outcome  # slow, so a bad file is reported first

    kind = "Classes of" if data.task == "classification" else "Outcome"
    outcome = f"{kind} {summary['label']!r}: {describe_outcome(data.labels, data.task)}."
    description = f"Read {len(data):,} samples{within} and {features}. {outcome}{missing}"
    return Labelled(table, data, description)
