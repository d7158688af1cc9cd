"""Which features the averaged model relies on, and how steadily."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rpvbnn.ensemble.members import FittedMember
from rpvbnn.likelihoods import Likelihood
from rpvbnn.nn.architecture import Architecture
from rpvbnn.nn.noise import seeded
from rpvbnn.nn.sensitivity import input_gradients
from rpvbnn.projections.base import Projection
from rpvbnn.projections.basis import project_all

_TOP_FEATURES = 20


def sensitivities(
    members: Sequence[tuple[FittedMember, Architecture]], likelihood: Likelihood, x: Tensor
) -> Iterator[tuple[NDArray[np.float64], Tensor]]:
    """For each member at its mean weights, on rows `x` (rows, features) that they all take.

    Yields the root mean square slope along each feature, and the mean gradient (k, dim).
    """
    projected = project_all((member.projection for member, _ in members), x)
    for (member, architecture), inputs in zip(members, projected, strict=True):
        network = architecture.restore(member.posterior).to(x)
        with seeded(member.posterior.seed):
            gradients = input_gradients(partial(_contrasts, network, likelihood), inputs)
        sizes = member.projection.squared_slopes(x, gradients).sqrt().numpy()
        yield sizes, gradients.sum(1) / len(x) ** 0.5


def _contrasts(network: nn.Module, likelihood: Likelihood, inputs: Tensor) -> Tensor:
    return likelihood.contrasts(likelihood.link(network(inputs)))


def mean_slopes(
    projections: Sequence[Projection], gradients: Sequence[Tensor], features: int
) -> NDArray[np.float64]:
    """The sum (k, features) of gradients (k, dim), carried back at the average sample."""
    with torch.inference_mode(False), torch.enable_grad():
        x = gradients[0].new_zeros(len(gradients[0]), features, requires_grad=True)
        pairs = zip(project_all(projections, x), gradients, strict=True)
        total = torch.stack([(inputs * gradient).sum() for inputs, gradient in pairs]).sum()
        return torch.autograd.grad(total, x)[0].double().numpy()


def stability(importances: Sequence[NDArray[np.float64]], features: int) -> NDArray[np.float64]:
    """The share of independent fits that rank a feature in their top 20 (top fifth, if fewer).

    NaN when there are not two fits to compare.
    """
    if len(importances) < 2:
        return np.full(features, np.nan)
    top = min(_TOP_FEATURES, math.ceil(features / 5))
    return np.mean([(one >= np.sort(one)[-top]) & (one > 0) for one in importances], axis=0)
