"""A panel's linear model, which predicts in place of a mixture of networks."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rpvbnn.arrays import Floats, Mask
from rpvbnn.likelihoods import Likelihood
from rpvbnn.outcomes.base import Outcome


@dataclass(frozen=True, eq=False)
class Intervals:
    """The fit without shrinkage, about which the coefficients' intervals lie."""

    centres: Floats  # (terms, outputs)
    root: Floats  # (terms, outputs, size): times its transpose, their covariance
    multiple: Floats  # (): an interval's half-width, in standard errors


@dataclass(frozen=True, eq=False)
class BlockTerms:
    """What each block added to the training rows' held-out predictions. An absent one adds 0."""

    terms: Floats  # (blocks, rows, outputs)
    present: Mask  # (rows, blocks)
    scores: Floats  # (blocks, `SCORE_COLUMNS`)

    def without(self, outcome: Outcome, absent: Mask) -> Floats:
        """Return the held-out predictive as it would be if these blocks were absent."""
        assert outcome.held_out is not None
        lost = outcome.likelihood.link(torch.tensor(self.terms[absent].sum(0))).numpy()
        return outcome.likelihood.moved(outcome.held_out.predictive, -lost)

    def calibrated(self, outcome: Outcome, absent: Mask) -> Outcome:
        """Set thresholds and intervals on the held-out rows as if they lacked these blocks."""
        assert outcome.held_out is not None
        held_out = replace(outcome.held_out, predictive=self.without(outcome, absent))
        return replace(outcome, held_out=held_out)


@dataclass(frozen=True, eq=False)
class Equation:
    """The terms are the intercept, and then the columns of the model's one preparation."""

    coefficients: Floats  # (terms, outputs)
    draws: Floats  # (draws, terms, outputs): from their posterior, for the uncertainty alone
    shrinkage: Floats  # (2,): a feature's prior deviation, and the factor on the whole fit
    intervals: Intervals | None = None
    blocks: BlockTerms | None = None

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
