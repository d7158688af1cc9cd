"""From a table's columns to the scaled matrix that projections take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from rpvbnn.data.dataset import Features
from rpvbnn.data.preprocessing import Preprocessor
from rpvbnn.data.schema import FeatureSchema
from rpvbnn.errors import InputError
from rpvbnn.settings import PreprocessSettings


@dataclass(frozen=True, eq=False)
class Inputs:
    schema: FeatureSchema
    preprocessor: Preprocessor

    @classmethod
    def learn(
        cls,
        table: Features,
        settings: PreprocessSettings,
        separation: Callable[[NDArray[np.floating]], NDArray[np.float64]] = lambda x: x.var(0),
    ) -> tuple[Self, NDArray[np.floating]]:
        """From the training rows, which it also returns scaled."""
        named = isinstance(table, pd.DataFrame)
        schema = FeatureSchema.learn(table) if named else FeatureSchema.unnamed(table.shape[1])
        encoded = encode(schema, table)
        preprocessor = Preprocessor.learn(encoded, separation, settings)
        return cls(schema, preprocessor), preprocessor.apply(encoded, np.float32)

    def scaled(self, features: Features, dtype: DTypeLike) -> NDArray[np.floating]:
        return self.preprocessor.apply(encode(self.schema, features), dtype)


def encode(
    schema: FeatureSchema, features: Features, importances: NDArray[np.float64] | None = None
) -> NDArray[np.floating]:
    """The numeric matrix (rows, encoded features), with NaN where a value is missing."""
    if isinstance(features, np.ndarray) and features.shape[1] != len(schema.names):
        raise InputError(
            f"The model takes {len(schema.names)} features; got {features.shape[1]}. "
            "Pass a DataFrame to have them matched by name."
        )
    if isinstance(features, np.ndarray) and schema.named:
        features = pd.DataFrame(features, columns=list(schema.names), copy=False)
    encoded = features if isinstance(features, np.ndarray) else schema.encode(features, importances)
    if np.isinf(encoded).any():
        row, column = np.argwhere(np.isinf(encoded))[0]
        name = schema.encoded_names[column]
        raise InputError(f"Row {row + 1} has an infinite value for {name}; mark it as missing.")
    return encoded
