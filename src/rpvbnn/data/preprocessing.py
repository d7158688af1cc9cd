"""Imputation, scaling and FAIR screening, all learnt from the training rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rpvbnn.errors import InputError
from rpvbnn.settings import PreprocessSettings

_CELLS_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Maps (rows, inputs) to (rows, kept). A missing value or a constant feature becomes 0."""

    columns: NDArray[np.int64]  # (kept,)
    mean: NDArray[np.float64]  # (kept,)
    deviation: NDArray[np.float64]  # (kept,), before scaling
    factor: NDArray[np.float64]  # (kept,)
    limit: NDArray[np.float64]  # (kept,): how far from 0 a scaled value may lie

    @classmethod
    def learn(
        cls,
        x: NDArray[np.floating],
        separation: Callable[[NDArray[np.floating]], NDArray[np.float64]],
        settings: PreprocessSettings,
    ) -> Self:
        """Screening keeps the columns to which `separation` gives the highest scores."""
        moments = [_moments(x[:, block]) for block in column_blocks(x)]
        mean, deviation = np.concatenate(moments, axis=1)
        if not np.isfinite(mean + deviation).all():
            column = np.flatnonzero(~np.isfinite(mean + deviation))[0] + 1
            raise InputError(f"Feature {column} has infinite or huge values; mark them as missing.")
        varies = deviation > 0
        if settings.scaling == "standard":
            scale = deviation
        else:
            scale = np.full_like(deviation, np.sqrt(np.mean(deviation**2)))
        factor = np.divide(1, scale, out=np.zeros_like(scale), where=varies)
        limit = np.full_like(factor, settings.clip or np.inf)
        whole = cls(np.arange(x.shape[1]), mean, deviation, factor, limit)
        if settings.screen is None or settings.screen >= x.shape[1]:
            return whole
        scaled = whole.apply(x, np.float32)
        scores = np.concatenate([separation(scaled[:, block]) for block in column_blocks(scaled)])
        keep = np.sort(np.argsort(-scores, kind="stable")[: settings.screen])
        return cls(keep, mean[keep], deviation[keep], factor[keep], limit[keep])

    def apply(self, x: NDArray[np.floating], dtype: DTypeLike) -> NDArray[np.floating]:
        out = np.empty((len(x), len(self.columns)), dtype=dtype)
        for block in column_blocks(out):
            values = x.take(self.columns[block], axis=1)
            scaled = (values - self.mean[block]) * self.factor[block]
            scaled[np.isnan(scaled)] = 0
            out[:, block] = scaled.clip(-self.limit[block], self.limit[block])
        return out


def column_blocks(x: NDArray[np.floating]) -> Iterator[slice]:
    """Slices of columns, each small enough to copy in float64."""
    width = max(1, _CELLS_AT_ONCE // max(len(x), 1))
    return (slice(start, start + width) for start in range(0, x.shape[1], width))


def _moments(block: NDArray[np.floating]) -> NDArray[np.float64]:
    """The mean and deviation of the values present. Shape (2, columns)."""
    values = np.ascontiguousarray(block, dtype=np.float64)
    present = ~np.isnan(values)
    count = np.maximum(present.sum(0), 1)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = values.sum(0, where=present) / count
        deviation = np.sqrt(((values - mean) ** 2).sum(0, where=present) / count)
    # A constant's mean is off by rounding, which scaling would blow up.
    deviation[np.isfinite(mean) & (deviation <= 1e-12 * np.abs(mean))] = 0
    return np.stack([mean, deviation])
