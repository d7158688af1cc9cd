"""Labelled rows, and their division into training and test rows or into folds."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rpvbnn.errors import InputError
from rpvbnn.seeds import generator

Features: TypeAlias = pd.DataFrame | NDArray[np.floating]


@dataclass(frozen=True, eq=False)
class Dataset:
    features: Features  # (rows, features)
    labels: NDArray[Any]  # (rows,)
    groups: NDArray[Any] | None = None  # (rows,); a group is never divided

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: NDArray[np.integer]) -> Self:
        table = self.features
        features = table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]
        groups = None if self.groups is None else self.groups[rows]
        return type(self)(features, self.labels[rows], groups)

    def split(self, test_size: float, seed: int, purpose: str = "testing") -> tuple[Self, Self]:
        """Stratified (training, test) rows. A class of one row, or one group, stays in training."""
        from sklearn.model_selection import train_test_split

        if not 0 < test_size < 1:
            raise InputError(f"The test size must lie between 0 and 1; got {test_size}.")
        units, strata = self._units()
        shared = np.flatnonzero(np.bincount(strata)[strata] > 1)
        try:
            train, test = train_test_split(
                shared, test_size=test_size, stratify=strata[shared], random_state=seed
            )
        except ValueError as error:
            raise InputError(
                f"{len(strata)} {'rows' if self.groups is None else 'groups'} in "
                f"{len(set(strata))} classes are too few to set {test_size:.0%} aside for "
                f"{purpose}. Check that the label is a class, or merge rare classes."
            ) from error
        if self.groups is None:
            return self.take(np.r_[train, np.setdiff1d(units, shared)]), self.take(test)
        held = np.isin(units, test)
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))

    def folds(self, count: int, seed: int) -> NDArray[np.int64]:
        """Each row's fold. Classes are dealt out evenly, even those with fewer rows than folds."""
        units, strata = self._units()
        shuffled = generator(seed, "folds").permutation(len(strata))
        order = shuffled[np.argsort(strata[shuffled], kind="stable")]
        return (np.argsort(order) % count)[units]

    def _units(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each row's group number, and each group's commonest class."""
        codes = np.unique(self.labels, return_inverse=True)[1]
        if self.groups is None:
            return np.arange(len(codes)), codes
        units = pd.factorize(self.groups, use_na_sentinel=False)[0]
        counts = np.zeros((units.max() + 1, codes.max() + 1), dtype=np.int64)
        np.add.at(counts, (units, codes), 1)
        return units, counts.argmax(1)
