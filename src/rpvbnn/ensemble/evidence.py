"""The paper's averaging: weights from ELBOs, the dimension posterior and its neighbourhood."""

import math

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray


def elbo_weights(elbos: ArrayLike) -> NDArray[np.float64]:
    """softmax(ELBO) under a uniform prior. A diverged member's NaN gets no weight."""
    values = np.asarray(elbos, dtype=np.float64)
    values = np.where(np.isfinite(values), values, -np.inf)
    weights = np.exp(values - values.max())
    return weights / weights.sum()


def effective_members(weights: ArrayLike) -> float:
    """1 / Σw²: the number of equally weighted members that would be as concentrated."""
    return float(1 / np.square(weights).sum())


def dimension_posterior(dims: ArrayLike, weights: ArrayLike) -> dict[int, float]:
    """A dimension scores the mean weight of its members, so drawing it twice earns it nothing."""
    means = pd.Series(weights).groupby(np.asarray(dims)).mean()
    return {int(dim): float(mass) for dim, mass in (means / means.sum()).items()}


def neighborhood(best: int, radius: float | None, largest: int) -> tuple[int, int]:
    """[⌊d(1 - v)⌋, ⌈d(1 + v)⌉] within 1..largest. By default v = min(0.5, 10 / d)."""
    reach = min(best / 2, 10) if radius is None else round(best * radius, 9)
    return max(1, math.floor(best - reach)), min(largest, math.ceil(best + reach))


def credible_interval(posterior: dict[int, float], mass: float = 0.9) -> tuple[int, int]:
    """The span of the likeliest dimensions that together hold `mass`."""
    dims = sorted(posterior, key=lambda dim: -posterior[dim])
    count = np.searchsorted(np.cumsum([posterior[dim] for dim in dims]), mass) + 1
    return min(dims[:count]), max(dims[:count])


def member_count(low: int, high: int, density: float) -> int:
    """The paper's N = u · 2^v, where v is the least integer with 2^v > high - low."""
    return math.ceil(density * 2 ** (high - low).bit_length())
