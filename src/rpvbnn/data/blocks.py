"""Dense pieces of a matrix that may be sparse, each small enough to copy in float64."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

Matrix: TypeAlias = NDArray[np.floating] | scipy.sparse.csr_array  # (rows, columns)

_CELLS_AT_ONCE = 1 << 21


def dense(x: Any) -> NDArray[np.floating]:
    return x.toarray() if scipy.sparse.issparse(x) else x


def row_blocks(x: Matrix, cells: int = _CELLS_AT_ONCE) -> Iterator[slice]:
    return _slices(x.shape[0], x.shape[1], cells)


def column_blocks(x: Matrix) -> Iterator[slice]:
    return _slices(x.shape[1], x.shape[0], _CELLS_AT_ONCE)


def some_rows(x: Matrix, most: int) -> NDArray[np.floating]:
    """Evenly spaced rows: at most `most`, and fewer of a very wide table."""
    most = min(most, max(32, 8 * _CELLS_AT_ONCE // x.shape[1]))
    return dense(x[:: 1 + (x.shape[0] - 1) // most])


def _slices(length: int, across: int, cells: int) -> Iterator[slice]:
    step = max(1, cells // max(across, 1))
    return (slice(start, start + step) for start in range(0, length, step))
