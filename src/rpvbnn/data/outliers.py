"""Finds outliers, which are left out of the scaling, and names those that look like mistakes."""

from collections.abc import Sequence

import numpy as np

from rpvbnn.arrays import Array, Mask, Matrix, Reals, column_chunks, dense
from rpvbnn.data.views import Logarithms, View

_TAIL = 0.025
_LEAST_ROWS = 12
_NAMED = 3
_CODES = [sign * (10.0**digits - 1) for digits in range(1, 10) for sign in (1, -1)]
# Real measurements have long tails. A lost decimal point lies so many times as far out as those.
_BEYOND_TAILS = 5


def outlyingness(x: Reals) -> Reals:
    """Measure how far each cell lies outside its column's central 95%, in widths of that range.

    It is 0 where the range says nothing: in a short table, or a column that is mostly one value.
    """
    low, high, width = _central_range(x)
    with np.errstate(all="ignore"):
        return np.fmax(np.maximum(low - x, x - high) / width, 0)


def are_outliers(x: Reals, limit: float) -> Mask:
    """Mark the cells whose `outlyingness` is over the limit."""
    low, high, width = _central_range(x)
    with np.errstate(all="ignore"):
        return (x < low - limit * width) | (x > high + limit * width)


def _central_range(x: Reals) -> tuple[Reals, Reals, Reals]:
    """Return the ends of each column's central 95%, and its width; infinite if it says nothing."""
    ordered = x.T.copy()
    ordered.sort()
    count = len(x) - np.count_nonzero(np.isnan(x), axis=0)
    tail = np.ceil(_TAIL * count).astype(np.intp).clip(max=len(x) - 1)
    columns = np.arange(x.shape[1])
    low, high = ordered[columns, tail], ordered[columns, np.maximum(count - 1 - tail, 0)]
    varied = ordered[columns, count // 4] < ordered[columns, count * 3 // 4]
    with np.errstate(all="ignore"):
        return low, high, np.where(varied & (count >= _LEAST_ROWS), high - low, np.inf)


def describe_outliers(
    x: Matrix, natural: View, measured: Mask, limit: float, samples: Array, features: Sequence[str]
) -> str | None:
    """Return a warning that names the outliers that look like mistakes, or None."""
    found: list[tuple[float, int, int, float]] = []
    for chunk in column_chunks(x):
        values = dense(x[:, chunk])
        far = _suspicion(values, natural, measured[chunk], limit)
        for row, column in np.argwhere(far > limit):
            found.append((far[row, column], row, chunk.start + column, values[row, column]))
    if not found:
        return None
    cells = [
        f"{value:.4g} for {features[column]} in sample {samples[row]}"
        for _, row, column, value in sorted(found, reverse=True)[:_NAMED]
    ]
    more = f"; and {len(found) - _NAMED:,} more" * (len(found) > _NAMED)
    return (
        f"These values look like mistakes, and were left out of the scaling: {'; '.join(cells)}"
        f"{more}. If one is a code for a missing value, mark it as such."
    )


def _suspicion(x: Reals, natural: View, measured: Mask, limit: float) -> Reals:
    """Return the outlyingness of codes such as -999, and of values far beyond any real tail.

    Skewed values are judged by their logarithms, and a negative value among them is suspect. A zero
    never is, as it is how a feature goes undetected.
    """
    if isinstance(natural, Logarithms):
        far = outlyingness(np.log(x.clip(0) + natural.pseudocount))
        far[x < 0] = limit * _BEYOND_TAILS - x[x < 0]
        far[:, ~measured] = outlyingness(x[:, ~measured])
    else:
        far = outlyingness(x)
        tailed = (far > limit).any(0) & ~(x < 0).any(0)  # may be merely skewed
        values = x[:, tailed].astype(np.float64)
        logs = np.log(values + np.nanmedian(values, axis=0) + 1e-300)
        far[:, tailed] *= outlyingness(logs) > limit
    out = far > limit
    far[out] *= (x[out] != 0) & ((far[out] > limit * _BEYOND_TAILS) | np.isin(x[out], _CODES))
    return far
