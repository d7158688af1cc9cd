"""The paper's averaging: weights from ELBOs, the dimension posterior and its neighbourhood."""

import math

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax

from rpvbnn.errors import InputError
from rpvbnn.parts import Spec, blaming, factory


def elbo_weights(elbos: ArrayLike) -> NDArray[np.float64]:
    """softmax(ELBO), to which any log-prior has been added. A diverged member's NaN gets none."""
    values = np.asarray(elbos, dtype=np.float64)
    return softmax(np.where(np.isfinite(values), values, -np.inf))


def log_prior_over(dims: ArrayLike, spec: Spec) -> NDArray[np.float64]:
    """The log-prior of a member of each dimension, up to a constant. Without a spec it is uniform.

    The spec names a distribution of `torch.distributions`, or a function of the dimension.
    """
    values = torch.tensor(np.asarray(dims), dtype=torch.float64)
    if not spec:
        return np.zeros(len(values))
    make = factory("weighting.prior", spec)
    with blaming("weighting.prior cannot weigh these dimensions"):
        if isinstance(make.func, type):
            log_prior = make().log_prob(values).numpy()
        else:
            log_prior = np.array([make(int(dim)) for dim in values], dtype=np.float64)
    if np.isnan(log_prior).any() or not np.isfinite(log_prior.max()):
        raise InputError("weighting.prior must give log-probabilities, and not all of them -inf.")
    return log_prior


def effective_members(weights: ArrayLike) -> float:
    """1 / Σw²: the number of equally weighted members that would be as concentrated."""
    return float(1 / np.square(weights).sum())


def dimension_posterior(dims: ArrayLike, weights: ArrayLike) -> dict[int, float]:
    """A dimension scores the mean weight of its members, so drawing it twice earns it nothing."""
    means = pd.Series(weights).groupby(np.asarray(dims)).mean()
    return {int(dim): float(mass) for dim, mass in (means / means.sum()).items()}


def neighborhood(
    best: int, lower: float | None, upper: float | None, largest: int
) -> tuple[int, int]:
    """[⌊d(1 - v₁)⌋, ⌈d(1 + v₂)⌉] within 1..largest. By default a radius is min(0.5, 10 / d)."""
    down, up = (min(best / 2, 10) if v is None else round(best * v, 9) for v in (lower, upper))
    return max(1, math.floor(best - down)), min(largest, math.ceil(best + up))


def credible_interval(posterior: dict[int, float], mass: float = 0.9) -> tuple[int, int]:
    """The span of the likeliest dimensions that together hold `mass`."""
    dims = sorted(posterior, key=lambda dim: -posterior[dim])
    count = np.searchsorted(np.cumsum([posterior[dim] for dim in dims]), mass) + 1
    return min(dims[:count]), max(dims[:count])


def member_count(low: int, high: int, density: float) -> int:
    """The paper's N = u · 2^v, where v is the least integer with 2^v > high - low."""
    return math.ceil(density * 2 ** (high - low).bit_length())
