"""Imputation and scaling, learnt from the training rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rpvbnn.data.blocks import Matrix, column_blocks, dense, row_blocks
from rpvbnn.errors import InputError
from rpvbnn.settings import PreprocessSettings
from rpvbnn.threads import map_in_threads

_TAIL, _LEAST_ROWS = 0.025, 12


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """Maps (rows, inputs) to (rows, kept). A missing value or a constant feature becomes 0."""

    columns: NDArray[np.int64]  # (kept,)
    mean: NDArray[np.float64]  # (kept,)
    deviation: NDArray[np.float64]  # (kept,), before scaling
    factor: NDArray[np.float64]  # (kept,)
    limit: NDArray[np.float64]  # (kept,): how far from 0 a scaled value may lie

    @classmethod
    def learn(cls, x: Matrix, settings: PreprocessSettings) -> Self:
        moments = map_in_threads(
            lambda block: _moments(dense(x[:, block]), settings.wild), list(column_blocks(x))
        )
        mean, deviation = np.concatenate(moments, axis=1)
        if not np.isfinite(mean + deviation).all():
            column = np.flatnonzero(~np.isfinite(mean + deviation))[0] + 1
            raise InputError(f"Feature {column} has infinite or huge values; mark them as missing.")
        if settings.scaling == "standard":
            scale = deviation
        else:
            scale = np.full_like(deviation, np.sqrt(np.mean(deviation**2)))
        factor = np.divide(1, scale, out=np.zeros_like(scale), where=deviation > 0)
        limit = np.full_like(factor, settings.clip or np.inf)
        return cls(np.arange(x.shape[1]), mean, deviation, factor, limit)

    def keeping(self, kept: NDArray[np.int64]) -> Self:
        """Only these of its outputs, in this order."""
        return type(self)(**{name: array[kept] for name, array in vars(self).items()})

    def apply(
        self, x: NDArray[np.floating], dtype: DTypeLike, out: NDArray[np.floating] | None = None
    ) -> NDArray[np.floating]:
        out = np.empty((len(x), len(self.columns)), dtype=dtype) if out is None else out
        everything = np.array_equal(self.columns, np.arange(x.shape[1]))
        for block in row_blocks(out, 1 << 16):  # few enough to stay in the cache
            scaled = (x[block] if everything else x[block].take(self.columns, axis=1)) - self.mean
            scaled *= self.factor
            scaled[np.isnan(scaled)] = 0
            np.minimum(np.maximum(scaled, -self.limit, out=scaled), self.limit, out=out[block])
        return out


def wildness(x: NDArray[np.floating]) -> NDArray[np.floating]:
    """How far each cell lies outside the central 95% of its column, in widths of that range.

    It is 0 where the range says nothing: in a short table, or a column that is mostly one value.
    """
    ordered, count = np.sort(x, axis=0), (~np.isnan(x)).sum(0)
    tail = np.ceil(_TAIL * count).astype(np.intp).clip(max=len(x) - 1)
    columns = np.arange(x.shape[1])
    low, high = ordered[tail, columns], ordered[np.maximum(count - 1 - tail, 0), columns]
    varied = ordered[count // 4, columns] < ordered[count * 3 // 4, columns]
    with np.errstate(all="ignore"):
        width = np.where(varied & (count >= _LEAST_ROWS), high - low, np.inf)
        return np.fmax(np.maximum(low - x, x - high) / width, 0)


def _moments(block: NDArray[np.floating], wild: float | None) -> NDArray[np.float64]:
    """The mean and deviation of the values that are present, and not wild. Shape (2, columns)."""
    values = np.ascontiguousarray(block, dtype=np.float64)
    present = ~np.isnan(values)
    if wild is not None:
        present &= wildness(values) <= wild
    count = np.maximum(present.sum(0), 1)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = values.sum(0, where=present) / count
        deviation = np.sqrt(((values - mean) ** 2).sum(0, where=present) / count)
    # A constant's mean is off by rounding, which scaling would blow up.
    deviation[np.isfinite(mean) & (deviation <= 1e-12 * np.abs(mean))] = 0
    return np.stack([mean, deviation])
