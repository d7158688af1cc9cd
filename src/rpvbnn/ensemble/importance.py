"""Which features the averaged classifier relies on, and how steadily."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rpvbnn.ensemble.members import FittedMember
from rpvbnn.likelihoods import Likelihood
from rpvbnn.nn.architecture import Architecture
from rpvbnn.nn.noise import seeded
from rpvbnn.nn.sensitivity import input_gradients

_TOP_FEATURES = 20


def sensitivity(
    member: FittedMember, architecture: Architecture, likelihood: Likelihood, x: Tensor
) -> NDArray[np.float64]:
    """The root mean square slope along each feature of `x` (rows, features), at mean weights."""
    network = architecture.restore(member.posterior).to(x)
    with seeded(member.posterior.seed):
        gradients = input_gradients(
            lambda z: likelihood.contrasts(likelihood.link(network(z))), member.projection.apply(x)
        )
    return member.projection.squared_slopes(x, gradients).sqrt().numpy()


def stability(importances: Sequence[NDArray[np.float64]], features: int) -> NDArray[np.float64]:
    """The share of independent fits that rank a feature in their top 20 (top fifth, if fewer).

    NaN when there are not two fits to compare.
    """
    if len(importances) < 2:
        return np.full(features, np.nan)
    top = min(_TOP_FEATURES, math.ceil(features / 5))
    return np.mean([(one >= np.sort(one)[-top]) & (one > 0) for one in importances], axis=0)
