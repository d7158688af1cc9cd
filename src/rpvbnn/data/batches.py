"""Batches, such as cohorts or sites: as folds, and as a rival explanation of the outcome."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from rpvbnn.data.dataset import Dataset, numbered
from rpvbnn.errors import InputError

LEAST_COHORTS, _MOST_FOLDS = 3, 10
_TELLING_SHARE, _SIGNIFICANCE = 0.2, 0.01


def check_batches(batches: ArrayLike, rows: int) -> NDArray[Any]:
    values = np.asarray(batches, dtype=object)
    if values.shape != (rows,):
        raise InputError(f"batches must name one for each of the {rows} rows; got {values.shape}.")
    if (missing := pd.isna(values)).any():
        raise InputError(f"{missing.sum()} rows have no batch. Name it, or leave those rows out.")
    return values


def cohort_folds(data: Dataset, least: int = LEAST_COHORTS) -> NDArray[np.int64] | None:
    """Folds of whole batches; None if there are too few, or they would part a group or a class."""
    if data.batches is None:
        return None
    batches = numbered(data.batches)
    sizes = np.bincount(batches)
    # Dealt out from the largest, so that folds of several batches are of like size.
    folds = (np.argsort(np.argsort(-sizes, kind="stable")) % _MOST_FOLDS)[batches]

    def spans(kinds: NDArray[np.int64]) -> NDArray[np.int64]:
        return pd.Series(folds).groupby(kinds).transform("nunique").to_numpy()

    parted = data.groups is not None and spans(numbered(data.groups)).max() > 1
    return None if len(sizes) < least or parted or spans(data.strata).min() < 2 else folds


def confounding(regressands: NDArray[np.floating], batches: NDArray[np.int64]) -> str | None:
    """A warning, if an analysis of variance finds that the batch alone predicts the outcome."""
    from scipy.special import fdtrc

    between, within = batches.max(), len(batches) - batches.max() - 1
    if not (between and within):
        return None
    table = pd.DataFrame(regressands, dtype=np.float64)
    left = np.square(table - table.groupby(batches).transform("mean")).to_numpy().sum() / within
    total = table.var().sum()
    ratio = (total * (len(batches) - 1) - left * within) / between / max(left, 1e-12)
    if 1 - left / total < _TELLING_SHARE or fdtrc(between, within, ratio) > _SIGNIFICANCE:
        return None
    return (
        f"The batch alone predicts the label: it explains {1 - left / total:.0%} of its variance. "
        "The model may have learnt the batch, and aligning batches removes part of the signal."
    )
