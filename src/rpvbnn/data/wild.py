"""Names the cells that lie far from the rest of their feature."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rpvbnn.data.blocks import Matrix, column_blocks, dense
from rpvbnn.data.preprocessing import wildness
from rpvbnn.data.views import Logarithms, View

_NAMED = 3


def describe_wild_cells(
    x: Matrix,
    natural: View,
    measured: NDArray[np.bool_],
    limit: float,
    samples: NDArray[np.generic],
    features: Sequence[str],
) -> str | None:
    """Skewed values are judged by their logarithms, among which a negative one is wild too."""
    found: list[tuple[float, int, int, float]] = []
    for block in column_blocks(x):
        values = dense(x[:, block])
        if isinstance(natural, Logarithms):
            far = wildness(np.log(values.clip(0) + natural.pseudocount))
            far = np.where(measured[block], np.where(values < 0, limit - values, far), 0)
        else:
            far = wildness(values)
            tailed = (far > limit).any(0) & ~(values < 0).any(0)  # a long tail is no error
            logs = np.log(values[:, tailed] + np.nanmedian(values[:, tailed], axis=0) + 1e-300)
            far[:, tailed] *= wildness(logs) > limit
        found += [
            (far[r, c], r, block.start + c, values[r, c]) for r, c in np.argwhere(far > limit)
        ]
    if not found:
        return None
    cells = [
        f"{value:.4g} for {features[column]} in sample {samples[row]}"
        for _, row, column, value in sorted(found, reverse=True)[:_NAMED]
    ]
    more = f"; and {len(found) - _NAMED:,} more" * (len(found) > _NAMED)
    return (
        f"Wild values were left out of the scaling: {'; '.join(cells)}{more}. "
        "If one is a code for a missing value, mark it as such."
    )
