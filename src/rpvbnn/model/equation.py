"""A panel's linear model, which predicts in place of a mixture of networks."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from rpvbnn.arrays import Floats
from rpvbnn.likelihoods import Likelihood


@dataclass(frozen=True, eq=False)
class Intervals:
    """The fit without shrinkage, about which the coefficients' intervals lie."""

    centres: Floats  # (terms, outputs)
    root: Floats  # (terms, outputs, size): times its transpose, their covariance
    multiple: Floats  # (): an interval's half-width, in standard errors


@dataclass(frozen=True, eq=False)
class Equation:
    """The terms are the intercept, and then the columns of the model's one preparation."""

    coefficients: Floats  # (terms, outputs)
    draws: Floats  # (draws, terms, outputs): from their posterior, for the uncertainty alone
    shrinkage: Floats  # (2,): a feature's prior deviation, and the factor on the whole fit
    intervals: Intervals | None = None

    def mix(self, likelihood: Likelihood, rows: Iterable[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """As a `Mixture` is called."""
        return self.predict(likelihood, next(iter(rows)))

    def predict(self, likelihood: Likelihood, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the predictive of scaled rows, and its total and aleatoric uncertainty."""
        x = x.double()

        def predictive(coefficients: Floats) -> Tensor:
            own = torch.tensor(coefficients).to(x)
            return likelihood.predictive(likelihood.link(own[..., :1, :] + x @ own[..., 1:, :]))

        draws = predictive(self.draws)  # (draws, rows, k)
        mixture = draws.mean(0)
        # The draws are symmetric, so they move no mean; they would flatten probabilities.
        stated = predictive(self.coefficients) if likelihood.averaging_blurs else mixture
        return stated, likelihood.uncertainty(mixture), likelihood.uncertainty(draws).mean(0)
