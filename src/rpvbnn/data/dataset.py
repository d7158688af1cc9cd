"""Labelled rows, and their division into training and test rows or into folds."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rpvbnn.data.blocks import Matrix
from rpvbnn.errors import InputError
from rpvbnn.seeds import generator

Features: TypeAlias = pd.DataFrame | Matrix


@dataclass(frozen=True, eq=False)
class Dataset:
    features: Features  # (rows, features)
    labels: NDArray[Any]  # (rows,)
    groups: NDArray[Any] | None = None  # (rows,); a group is never divided
    batches: NDArray[Any] | None = None  # (rows,): the cohort, site or run that measured each
    task: str = "classification"  # a key of `likelihoods.TASKS`

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def names(self) -> NDArray[Any]:
        """The samples': a table's index, or row numbers from 1."""
        if isinstance(self.features, pd.DataFrame):
            return np.array([str(name) for name in self.features.index], dtype=object)
        return np.arange(1, len(self) + 1)

    @property
    def strata(self) -> NDArray[np.int64]:
        from rpvbnn.likelihoods import TASKS  # which imports torch

        return TASKS[self.task].strata(self.labels)

    def take(self, rows: NDArray[np.integer]) -> Self:
        table = self.features
        return replace(
            self,
            features=table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows],
            labels=self.labels[rows],
            groups=None if self.groups is None else self.groups[rows],
            batches=None if self.batches is None else self.batches[rows],
        )

    def split(self, test_size: float, seed: int, purpose: str = "testing") -> tuple[Self, Self]:
        """Stratified (training, test) rows."""
        train, test = self.split_rows(test_size, seed, purpose)
        return self.take(train), self.take(test)

    def split_rows(
        self, test_size: float, seed: int, purpose: str = "testing"
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The positions of those rows. A class of one row, or one group, stays in training."""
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
            classes = self.task == "classification"
            raise InputError(
                f"{len(strata)} {'rows' if self.groups is None else 'groups'}"
                + f" in {len(set(strata))} classes" * classes
                + f" are too few to set {test_size:.0%} aside for {purpose}."
                + " Check that the label is a class, or merge rare classes." * classes
            ) from error
        if self.groups is None:
            return np.r_[train, np.setdiff1d(units, shared)], test
        held = np.isin(units, test)
        return np.flatnonzero(~held), np.flatnonzero(held)

    def folds(self, count: int, seed: int) -> NDArray[np.int64]:
        """Each row's fold. Classes are dealt out evenly, even those with fewer rows than folds."""
        units, strata = self._units()
        shuffled = generator(seed, "folds").permutation(len(strata))
        order = shuffled[np.argsort(strata[shuffled], kind="stable")]
        return (np.argsort(order) % count)[units]

    def _units(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each row's group number, and each group's commonest stratum."""
        codes = self.strata
        if self.groups is None:
            return np.arange(len(codes)), codes
        units = numbered(self.groups)
        counts = np.zeros((units.max() + 1, codes.max() + 1), dtype=np.int64)
        np.add.at(counts, (units, codes), 1)
        return units, counts.argmax(1)


def numbered(values: NDArray[Any]) -> NDArray[np.int64]:
    """Equal values get equal numbers, from 0 in the order in which they first appear."""
    return pd.factorize(values, use_na_sentinel=False)[0]
