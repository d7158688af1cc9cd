"""Labelled rows, their groups and batches, and their division into test rows or folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rpvbnn.arrays import Array, Ints, Matrix, numbered
from rpvbnn.errors import InputError
from rpvbnn.io import Table
from rpvbnn.io.cells import cell_text, clean_levels
from rpvbnn.seeds import generator

if TYPE_CHECKING:
    from rpvbnn.outcomes.base import Outcome

Features: TypeAlias = pd.DataFrame | Matrix
# The columns of each assay, by name or position. A row lacks one if its cells there are all NaN.
Blocks: TypeAlias = Mapping[str, Sequence[str | int]]
_LEAST_BATCHES = 3
_MOST_FOLDS = 10


@dataclass(frozen=True, eq=False)
class Dataset:
    """A table of features with each row's label, and any group and batch."""

    features: Features  # (rows, features)
    labels: Array  # (rows,)
    groups: Array | None = None  # (rows,); a group is never divided, and a missing one is none
    batches: Array | None = None  # (rows,): the cohort, site or run that measured each
    task: str = "classification"  # a key of `outcomes.OUTCOMES`
    blocks: Blocks | None = None
    label_name: str = ""  # of the labels' column, if they came from a file

    def __post_init__(self) -> None:
        if self.groups is not None:
            object.__setattr__(self, "groups", _without_gaps(self.groups))

    @classmethod
    def of(cls, table: Table) -> Self:
        """Convert a table that was read from a file, and whose samples all have a label."""
        # Made-up feature names must not be matched with those of another file.
        by_position = not table.named and table.features.select_dtypes(exclude="number").empty
        return cls(
            table.features.to_numpy() if by_position else table.features,
            _kind(table.task).labels_of(table),
            None if table.groups is None else table.groups.to_numpy(),
            None if table.batches is None else table.batches.to_numpy(),
            table.task,
            table.blocks or None,
            "" if table.labels is None else str(table.labels.name or ""),
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def names(self) -> Array:
        """The samples' names: the table's index, or else row numbers from 1."""
        if isinstance(self.features, pd.DataFrame):
            return np.array([str(name) for name in self.features.index], dtype=object)
        return np.arange(1, len(self) + 1)

    @property
    def kind(self) -> type["Outcome"]:
        return _kind(self.task)

    @property
    def strata(self) -> Ints:
        return self.kind.strata(self.labels)

    def take(self, rows: Ints) -> Self:
        table = self.features
        return replace(
            self,
            features=table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows],
            labels=self.labels[rows],
            groups=None if self.groups is None else self.groups[rows],
            batches=None if self.batches is None else self.batches[rows],
        )

    def split(self, test_size: float, seed: int, purpose: str = "testing") -> tuple[Self, Self]:
        """Split the rows into a training and a test set, stratified by the outcome."""
        train, test = self.split_rows(test_size, seed, purpose)
        return self.take(train), self.take(test)

    def split_rows(
        self, test_size: float, seed: int, purpose: str = "testing"
    ) -> tuple[Ints, Ints]:
        """As `split`, but return positions. A class of one row or group stays in training."""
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
                f"{len(strata)} {'rows' if self.groups is None else 'groups'}"
                f" are too few to set {test_size:.0%} aside for {purpose}, stratified by "
                f"{self.kind.stratified_by} ({len(set(strata))} strata). Check the label, merge "
                "rare values of it, or set another share aside."
            ) from error
        if self.groups is None:
            return np.r_[train, np.setdiff1d(units, shared)], test
        held = np.isin(units, test)
        return np.flatnonzero(~held), np.flatnonzero(held)

    def folds(self, count: int, seed: int) -> Ints:
        """Assign each row to a fold. Every stratum is spread evenly, however small it is."""
        units, strata = self._units()
        shuffled = generator(seed, "folds").permutation(len(strata))
        order = shuffled[np.argsort(strata[shuffled], kind="stable")]
        return (np.argsort(order) % count)[units]

    def _units(self) -> tuple[Ints, Ints]:
        """Return each row's group number, and each group's commonest stratum."""
        codes = self.strata
        if self.groups is None:
            return np.arange(len(codes)), codes
        units = numbered(self.groups)
        counts = np.zeros((units.max() + 1, codes.max() + 1), dtype=np.int64)
        np.add.at(counts, (units, codes), 1)
        return units, counts.argmax(1)


def check_batches(batches: ArrayLike, rows: int) -> Array:
    values = np.asarray(batches, dtype=object)
    if values.shape != (rows,):
        raise InputError(f"batches must name one for each of the {rows} rows; got {values.shape}.")
    if (missing := pd.isna(values)).any():
        raise InputError(f"{missing.sum()} rows have no batch. Name it, or leave those rows out.")
    return values


def cohort_folds(data: Dataset, spare_rows: float, least: int = _LEAST_BATCHES) -> Ints | None:
    """Assign each row to a fold, so that the folds are whole batches.

    A fold's fit goes without the other rows of that fold's groups, and no fit can predict a stratum
    that lies in one fold. Returns None if either costs more than the share `spare_rows`, or if
    there are under `least` batches.
    """
    if data.batches is None or len(sizes := np.bincount(batches := numbered(data.batches))) < least:
        return None
    # The largest go first, so that folds of several batches have similar sizes.
    folds = (np.argsort(np.argsort(-sizes, kind="stable")) % _MOST_FOLDS)[batches]
    groups = np.arange(len(data)) if data.groups is None else numbered(data.groups)
    strata = data.strata
    for fold in range(folds.max() + 1):
        fitting = fitting_rows(folds, groups, fold)
        lost = 1 - len(fitting) / (folds != fold).sum()
        if lost > spare_rows or len(set(strata[fitting])) < min(2, len(set(strata))):
            return None
    stranded = pd.Series(folds).groupby(strata).transform("nunique") < 2
    return None if stranded.mean() > spare_rows else folds


def fitting_rows(folds: Ints, groups: Ints, fold: int | None) -> Ints:
    """List the rows that a fit for this fold may see: those of the groups that it lacks."""
    return np.flatnonzero(~np.isin(groups, groups[folds == fold]))


def _without_gaps(groups: Array) -> Array | None:
    """Give each row whose group is missing one of its own. Returns None if all are missing."""
    missing = np.array([level is None for level in clean_levels([*map(cell_text, groups)])])
    if not missing.any():
        return groups
    if missing.all():
        return None
    return numbered(np.where(missing, -1 - np.arange(len(groups)), numbered(groups)))


def _kind(task: str) -> type["Outcome"]:
    from rpvbnn.outcomes import OUTCOMES  # which imports torch, and `rpvbnn example` needs none

    return OUTCOMES[task]
