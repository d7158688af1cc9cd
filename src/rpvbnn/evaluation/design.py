"""Which rows each fit of a comparison trains on, and which it is tested on."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rpvbnn.data.batches import cohort_folds
from rpvbnn.data.dataset import Dataset, numbered
from rpvbnn.errors import InputError
from rpvbnn.seeds import derive_seed


@dataclass(frozen=True, eq=False)
class Split:
    train: NDArray[np.int64]  # positions in the data
    test: NDArray[np.int64]
    seed: int  # of its fits
    batch: str | None = None  # the batches that it leaves out, if that is how it was made


def random_splits(data: Dataset, count: int, test_size: float, seed: int) -> list[Split]:
    if count < 1:
        raise InputError(f"The number of splits must be at least 1; got {count}.")
    seeds = [derive_seed(seed, "split", number) for number in range(1, count + 1)]
    return [Split(*data.split_rows(test_size, own), own) for own in seeds]


def cohort_splits(data: Dataset, seed: int) -> list[Split] | None:
    """Each batch in turn, or with over ten, a few at a time; None if too little would be left.

    A group that is among the test rows gives no training rows, whatever their batch.
    """
    if data.batches is None or (folds := cohort_folds(replace(data, groups=None), 2)) is None:
        return None
    groups = np.arange(len(data)) if data.groups is None else numbered(data.groups)
    splits, strata = list[Split](), data.strata
    for fold in pd.unique(folds):
        test = np.flatnonzero(folds == fold)
        train = np.flatnonzero(~np.isin(groups, groups[test]))
        if 2 * len(train) < len(data) - len(test) or set(strata[train]) != set(strata):
            return None
        names = ", ".join(map(str, pd.unique(data.batches[test])))
        splits.append(Split(train, test, derive_seed(seed, "split", len(splits) + 1), names))
    return splits
