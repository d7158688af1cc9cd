"""From a user's table to numbers, and which of those numbers are what."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray

from rpvbnn.data.blocks import Matrix, dense, row_blocks
from rpvbnn.data.dataset import Features
from rpvbnn.data.schema import FeatureSchema
from rpvbnn.errors import InputError
from rpvbnn.io.names import examples


@dataclass(frozen=True, eq=False)
class Inputs:
    """A table's columns. The masks are over the encoded ones."""

    schema: FeatureSchema
    covariates: tuple[str, ...] = ()

    @classmethod
    def learn(cls, table: Features, covariates: Sequence[str | int] = ()) -> Self:
        """A covariate is given by its name, or by its position from 0."""
        named = isinstance(table, pd.DataFrame)
        schema = FeatureSchema.learn(table) if named else FeatureSchema.unnamed(table.shape[1])
        by_place = dict(enumerate(schema.names))
        names = [by_place.get(c, str(c)) if isinstance(c, int) else c for c in covariates]
        if unknown := [name for name in names if name not in schema.names]:
            raise InputError(
                f"The covariates {examples(unknown)} are not among the features, which are "
                f"{examples(schema.names)}. Give their names, or their positions from 0."
            )
        if set(names) == set(schema.names):
            raise InputError("Every feature is a covariate. Leave the covariates unnamed.")
        return cls(schema, tuple(dict.fromkeys(names)))

    @cached_property
    def is_covariate(self) -> NDArray[np.bool_]:
        return self._mask(set(self.covariates))

    @cached_property
    def measured(self) -> NDArray[np.bool_]:
        """Neither a category nor a covariate."""
        return ~self._mask({*self.covariates, *self.schema.levels})

    def narrowed(self, panel: Sequence[str]) -> tuple[Self, NDArray[np.int64]]:
        """Those features and the covariates alone, and where their encoded columns were."""
        wanted, schema = {*panel, *self.covariates}, self.schema
        names = tuple(name for name in schema.names if name in wanted)
        levels = {name: texts for name, texts in schema.levels.items() if name in wanted}
        narrow = type(self)(FeatureSchema(names, levels, schema.named), self.covariates)
        return narrow, np.flatnonzero(self._mask(wanted))

    def encode(self, features: Features, importances: NDArray[np.float64] | None = None) -> Matrix:
        """The numeric matrix (rows, encoded features), with NaN where a value is missing."""
        schema = self.schema
        if not isinstance(features, pd.DataFrame) and features.shape[1] != len(schema.names):
            raise InputError(
                f"The model takes {len(schema.names)} features; got {features.shape[1]}. "
                "Pass a DataFrame to have them matched by name."
            )
        if not isinstance(features, pd.DataFrame) and schema.levels:
            features = pd.DataFrame(dense(features), columns=list(schema.names), copy=False)
        if isinstance(features, pd.DataFrame):
            return schema.encode(features, importances)
        if features.dtype.kind != "f":
            features = features.astype(np.float64)
        if not scipy.sparse.issparse(features) or np.isinf(features.data).any():
            for block in row_blocks(features):
                if (infinite := np.isinf(dense(features[block]))).any():
                    row, column = np.argwhere(infinite)[0]
                    raise InputError(
                        f"Row {block.start + row + 1} has an infinite value for "
                        f"{schema.encoded_names[column]}; mark it as missing."
                    )
        return features

    def _mask(self, names: set[str]) -> NDArray[np.bool_]:
        return np.array([name in names for name in self.schema.names])[self.schema.sources]
