"""Your own prior. It needs only a log-density.

python train.py projection.dim=15 +model.prior._target_=examples.own_prior.StudentPrior
"""

import torch

from rpvbnn.nn import Prior


class StudentPrior(Prior):
    """Heavy tails let a few weights grow while the rest stay small."""

    def __init__(self, degrees: float = 3.0, scale: float = 1.0) -> None:
        super().__init__()
        self.degrees, self.scale = degrees, scale

    def log_prob(self, weights: torch.Tensor) -> torch.Tensor:
        degrees = weights.new_tensor(self.degrees)
        density = torch.distributions.StudentT(degrees, 0.0, self.scale, validate_args=False)
        return density.log_prob(weights)
