"""The plot of observed shares against predicted probabilities, within batches."""

from collections.abc import Callable

import numpy as np

from rpvbnn.arrays import Floats, Mask
from rpvbnn.display.page import Card
from rpvbnn.display.plots import BLUE, ORANGE, bars, diagonal_plot, legend
from rpvbnn.outcomes.base import Scored
from rpvbnn.outcomes.scores import share_intervals

_MOST_BINS = 10


def binned(scored: Scored, predicted: Floats, rows_a_bin: int) -> Mask:
    """Mark the rows (bins, rows) at each level of the prediction within their batch."""
    bins = scored.bins(predicted, int(np.clip(len(predicted) // rows_a_bin, 1, _MOST_BINS)))
    return bins == np.unique(bins)[:, None]


def calibration_plot(
    scored: Scored,
    predicted: Floats,
    observed: Callable[[Mask], float],
    rows_a_bin: int,
    x: str,
    y: str,
) -> Card:
    """`observed` gives the share in some rows, or NaN. `x` and `y` label the axes."""
    bins = binned(scored, predicted, rows_a_bin)
    means = np.array([predicted[own].mean() for own in bins])
    shares = share_intervals(scored, bins, observed)
    levels = np.transpose([(predicted[own].mean(), observed(own)) for own in scored.parts])
    top = np.nanmax([*means, *shares.ravel(), *levels.ravel()])  # a rare event needs a close-up
    figure, axes = diagonal_plot(x, y, (0, min(1.1 * top, 1)))
    bars(axes, means, shares[:, 1:], color=BLUE)
    axes.plot(means, shares[:, 0], "o-", color=BLUE, ms=5, lw=1.6, label="within batches")
    sentence = (
        "Points on the diagonal are predictions that hold. Each stands for about "
        f"{bins.sum(1).mean():,.0f} samples, and its bar is a 95% interval."
    )
    if scored.batches is not None:
        axes.plot(*levels, "D", color=ORANGE, ms=5, label="a whole batch")
        legend(axes, "lower right")
        sentence += " Each holds the same share of every batch, so no batch can make the slope."
    return Card("Calibration", sentence, figure, badge=scored.kind)
