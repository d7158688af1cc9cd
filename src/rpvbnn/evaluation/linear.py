"""What the linear baselines share."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating]
# From scaled rows to class probabilities (rows, classes), or to the one output (rows,).
Predictor = Callable[[Matrix], Matrix]


def in_row_span(fit: Callable[[Matrix], Predictor], x: Matrix) -> Predictor:
    """Ridge's and PLS's slopes lie in the span of the rows, so a wide table is fitted there."""
    x = x.astype(np.float64)
    if len(x) >= x.shape[1]:
        return fit(x)
    span = np.linalg.svd(x, full_matrices=False)[2].T
    predict = fit(x @ span)
    return lambda rows: predict(rows @ span)
