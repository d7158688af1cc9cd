"""The likelihoods of a number and of a survival time, in torch operations.

A captured step holds these, so nothing here may copy from the host or wait for the device.
"""

import torch
from torch import Tensor

from rpvbnn.engines.base import ProjectedRows
from rpvbnn.likelihoods import Gaussian
from rpvbnn.likelihoods.gaussian import PRIOR_ROWS, PRIOR_SQUARES
from rpvbnn.likelihoods.survival import STEEPEST


def score(z: Tensor, totals: Tensor, rows: ProjectedRows, order: Tensor, minibatch: Tensor) -> None:
    """Do for outputs `z` (networks, capacity, 1) what `layers.score` does for logits."""
    likelihood = rows.likelihood
    assert likelihood is not None
    first, count = minibatch.split(1)
    slots = torch.arange(z.shape[1], device=z.device)
    live = slots < count
    picked = order.index_select(0, first + slots * live)
    targets = rows.labels.index_select(0, picked)
    weights = rows.weights.index_select(0, picked) * live
    z.masked_fill_(~live[:, None], 0)  # an earlier, longer minibatch may have left anything there
    terms = likelihood.log_prob(z, targets).double() * weights
    totals.add_(terms)
    outputs = z[..., 0]
    if isinstance(likelihood, Gaussian):
        # The slope of `Gaussian.pooled` is the noise's precision.
        squares = -2 * terms.sum(1, keepdim=True) * len(rows.labels) / count
        counted = len(rows.labels) * likelihood.mean_weight
        slopes = (outputs - targets) * ((PRIOR_ROWS + counted) / (PRIOR_SQUARES + squares)).float()
    else:
        slopes = targets[:, 1] * outputs.clamp(max=STEEPEST).exp() - targets[:, 0]
    outputs.copy_(weights * slopes)
