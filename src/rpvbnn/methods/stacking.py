"""Stacking: the weights under which the members' mixture best predicts rows that they did not see.

From Yao, Vehtari, Simpson and Gelman, "Using Stacking to Average Bayesian Predictive Distributions"
(2018). Classes are judged by their log score, a number by its squared error, and survival by the
partial likelihood.
"""

import numpy as np
import scipy  # which loads scipy.optimize when it is first used
import torch
from scipy.special import softmax

from rpvbnn.arrays import Array, Floats, Reals
from rpvbnn.likelihoods import Likelihood


def stacking_weights(
    predictives: Reals, likelihood: Likelihood, targets: Array, row_weights: Reals | None = None
) -> Floats:
    """Maximise the mixture's mean log score, for predictives of shape (members, rows, k).

    The search starts from equal weights, so members that predict alike share their weight.
    """
    parts = torch.tensor(predictives, dtype=torch.float64)
    shares = np.ones(len(targets)) if row_weights is None else row_weights
    shares = shares / max(shares.sum(), 1e-12)

    def loss(logits: Floats) -> tuple[float, Floats]:
        free = torch.tensor(logits, requires_grad=True)
        mixture = torch.tensordot(free.softmax(0), parts, dims=1)
        value = -(likelihood.log_score(mixture, torch.tensor(targets)) * torch.tensor(shares)).sum()
        return value.item(), torch.autograd.grad(value, free)[0].numpy()

    options = {"gtol": 1e-8, "ftol": 1e-12, "maxiter": 500}
    found = scipy.optimize.minimize(
        loss, np.zeros(len(parts)), jac=True, method="L-BFGS-B", options=options
    )
    return softmax(found.x)
