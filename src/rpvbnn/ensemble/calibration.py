"""Conformal prediction sets from held-out probabilities."""

import math

import numpy as np
from numpy.typing import NDArray

from rpvbnn.errors import InputError


def prediction_sets(
    probabilities: NDArray[np.float64], held_out: NDArray[np.float64] | None, alpha: float
) -> NDArray[np.bool_]:
    """Which classes (rows, classes) to keep so that the truth is missed with probability alpha.

    `held_out` is the probability that each training row's own class got while the row was held out.
    A class is kept unless it is less likely than all but a fraction alpha of those. Without them,
    the set is the model's own: the likeliest classes, up to a mass of 1 - alpha.
    The predicted class is always kept.
    """
    if not 0 < alpha < 1:
        raise InputError(f"alpha must lie between 0 and 1; got {alpha}.")
    if held_out is None:
        likelier = probabilities[:, None, :] > probabilities[:, :, None]
        return (probabilities[:, None, :] * likelier).sum(2) < 1 - alpha
    rank = math.floor(alpha * (len(held_out) + 1))
    threshold = np.sort(held_out)[rank - 1] if rank else 0
    return (probabilities >= threshold) | (probabilities == probabilities.max(1, keepdims=True))
