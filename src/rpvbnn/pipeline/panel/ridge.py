"""Linear models of any outcome, with a Gaussian prior on each coefficient."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize

from rpvbnn.arrays import Array, Floats
from rpvbnn.likelihoods import Likelihood

_STEP = 1e-5
_MOST_ITERATIONS = 500


@dataclass(frozen=True, eq=False)
class Regression:
    """A logistic, least-squares or Cox regression. Coefficients are (..., terms, outputs)."""

    likelihood: Likelihood
    x: Floats  # (rows, terms)
    labels: Array  # (rows,), as the likelihood encodes them
    weights: Floats  # (rows,)

    def fit(self, deviations: Floats, precision: float | None = None) -> Floats:
        """Return the posterior modes for several priors, whose `deviations` are (fits, terms).

        A deviation of 0 leaves the term out. Any `precision` fixes that of the noise.
        """
        # In these coordinates the loss is about as curved in every direction.
        gram = self.x.T * self.weights @ self.x / 4
        curvature = deviations[:, :, None] * gram * deviations[:, None] + np.eye(len(gram))
        whitening = np.linalg.inv(np.linalg.cholesky(curvature)).mT
        shape = *deviations.shape, self.likelihood.outputs

        def loss(values: Floats) -> tuple[float, Floats]:
            standard = whitening @ values.reshape(shape)
            fit, slopes = self._log_likelihood(deviations[..., None] * standard, precision)
            gradient = whitening.mT @ (standard - deviations[..., None] * slopes)
            return np.square(standard).sum() / 2 - fit, gradient.ravel()

        options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-10}
        found = minimize(
            loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options
        )
        return deviations[..., None] * (whitening @ found.x.reshape(shape))

    def covariance_root(self, mode: Floats, deviations: Floats, precision: float) -> Floats:
        """Return R (terms, outputs, size), such that R Rᵀ is Laplace's posterior covariance."""
        scales = deviations.repeat(mode.shape[1])
        steps = _STEP * np.eye(mode.size).reshape(-1, *mode.shape)
        below, above = (self._log_likelihood(mode + s * steps, precision)[1] for s in (-1, 1))
        information = (below - above).reshape(mode.size, -1) / (2 * _STEP)
        values, vectors = np.linalg.eigh(scales[:, None] * information * scales)
        return (scales[:, None] * vectors / np.sqrt(1 + values.clip(0))).reshape(*mode.shape, -1)

    def precision(self, predictive: Floats) -> float:
        """Return 1 / the noise's variance, as these predictions of the rows show it; else 1."""
        total = self.likelihood.log_score(torch.tensor(predictive), torch.tensor(self.labels))
        totals = total.numpy() @ self.weights - np.array([0, _STEP])
        return float(np.subtract(*self.likelihood.pooled(totals, self.weights.sum())) / _STEP)

    def _log_likelihood(
        self, coefficients: Floats, precision: float | None
    ) -> tuple[float, Floats]:
        """Return the sum over several sets of coefficients, and its gradient."""
        likelihood = self.likelihood
        with torch.inference_mode(False), torch.enable_grad():
            raw = torch.tensor(self.x @ coefficients, requires_grad=True)
            predictive = likelihood.predictive(likelihood.link(raw))
            terms = likelihood.log_score(predictive, torch.tensor(self.labels))
            totals = terms @ torch.tensor(self.weights)
            rows = self.weights.sum()
            total = (precision * totals if precision else likelihood.pooled(totals, rows)).sum()
            return total.item(), self.x.T @ torch.autograd.grad(total, raw)[0].numpy()
