"""From a labelled table to the rows that a model is fitted on."""

import numpy as np
import pandas as pd

from rpvbnn.data.dataset import Dataset
from rpvbnn.errors import InputError
from rpvbnn.io import Table
from rpvbnn.io.names import examples

_FEW_VALUES = 10


def to_dataset(table: Table) -> Dataset:
    assert table.labels is not None
    labels = np.array(table.labels.tolist())
    if table.events is not None:
        from rpvbnn.likelihoods.survival import records  # which imports torch

        labels = records(table.events, labels)
    elif table.task == "classification":
        _check_classes(table.labels)
    # Made-up names must not be matched with those of another file.
    by_position = not table.named and table.features.select_dtypes(exclude="number").empty
    return Dataset(
        table.features.to_numpy() if by_position else table.features,
        labels,
        None if table.groups is None else table.groups.to_numpy(),
        None if table.batches is None else table.batches.to_numpy(),
        table.task,
    )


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
            "Add --task regression to predict a number, or name another column with --label."
        )
