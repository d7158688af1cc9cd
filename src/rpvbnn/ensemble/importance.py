"""Which features the averaged classifier relies on, and how steadily."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rpvbnn.ensemble.members import FittedMember
from rpvbnn.network.layout import Architecture
from rpvbnn.network.sensitivity import input_gradients
from rpvbnn.network.stack import BayesianStack

_TOP_FEATURES = 20


def sensitivity(member: FittedMember, architecture: Architecture, x: Tensor) -> NDArray[np.float64]:
    """The root mean square slope of the logits along each feature of `x` (rows, features)."""
    stack = BayesianStack(architecture, [member.network])
    gradients = input_gradients(stack, member.projection.apply(x))
    # R has the gradients' outer product, in at most `dim` rows.
    return member.projection.pull_back(torch.linalg.qr(gradients, mode="r").R).sqrt().numpy()


def stability(importances: Sequence[NDArray[np.float64]], features: int) -> NDArray[np.float64]:
    """The share of independent fits that rank a feature in their top 20 (top fifth, if fewer).

    NaN when there are not two fits to compare.
    """
    if len(importances) < 2:
        return np.full(features, np.nan)
    top = min(_TOP_FEATURES, math.ceil(features / 5))
    return np.mean([(one >= np.sort(one)[-top]) & (one > 0) for one in importances], axis=0)
