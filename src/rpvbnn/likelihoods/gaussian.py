"""A number: Gaussian about the network's output, with a noise that is integrated out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rpvbnn.errors import InputError
from rpvbnn.likelihoods.base import Totals
from rpvbnn.likelihoods.scalar import ScalarLikelihood

# The noise's variance has an inverse-gamma prior, worth so many rows with this sum of squares,
# in units of the outcome's variance.
PRIOR_ROWS, PRIOR_SQUARES = 2.0, 0.2
_ROWS_A_STRATUM, _MOST_STRATA = 10, 5


@dataclass(frozen=True, eq=False)
class Gaussian(ScalarLikelihood):
    """Targets and outputs are standardised; everything else is in the outcome's own units."""

    task = "regression"
    headline = "r2"

    mean: float = 0.0
    deviation: float = 1.0
    noise: float = 0.0  # the variance that no member explains

    @classmethod
    def learn(cls, labels: NDArray[Any], weighting: Any) -> tuple[Self, NDArray[np.float32]]:
        values = labels.astype(np.float64)
        if weighting is not None:
            raise InputError("A numeric outcome has no classes to weigh. Leave the weights out.")
        if not np.isfinite(values).all():
            raise InputError("The outcome has missing or infinite values. Leave those rows out.")
        if np.ptp(values) == 0:
            rows = "1 sample" if len(values) == 1 else f"all {len(values)} samples"
            raise InputError(
                f"The outcome is {values[0]:g} in {rows}, so there is nothing to predict. "
                "Check which column it is."
            )
        return cls(float(values.mean()), float(values.std())), np.ones(len(values), np.float32)

    @classmethod
    def strata(cls, labels: NDArray[Any]) -> NDArray[np.int64]:
        """Ranges of equally many rows."""
        count = min(max(len(labels) // _ROWS_A_STRATUM, 1), _MOST_STRATA)
        return np.argsort(np.argsort(labels, kind="stable")) * count // len(labels)

    def encode(self, labels: NDArray[Any]) -> NDArray[np.float32]:
        return ((labels.astype(np.float64) - self.mean) / self.deviation).astype(np.float32)

    def expected(self, predictive: NDArray[np.float64]) -> NDArray[np.float64]:
        """The predicted outcomes (rows,)."""
        return self.mean + self.deviation * predictive[:, 0]

    def log_prob(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return -(outputs[..., 0] - targets.reshape(-1)).square() / 2

    def pooled(self, totals: Totals, rows: float) -> Totals:
        """A multivariate Student's t: log ∫ Π N(y | output, σ²) p(σ²) dσ²."""
        shape = (PRIOR_ROWS + rows) / 2
        constant = math.lgamma(shape) - math.lgamma(PRIOR_ROWS / 2)
        constant -= rows / 2 * math.log(math.pi * PRIOR_SQUARES)
        ratio = -2 * totals / PRIOR_SQUARES
        return constant - shape * (ratio.log1p() if isinstance(ratio, Tensor) else np.log1p(ratio))

    def log_score(self, predictive: Tensor, targets: Tensor) -> Tensor:
        return self.log_prob(predictive, targets)

    def row_scores(self, predictive: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """The log-loss is that of unit noise, up to a constant: half the standardised error."""
        errors = -2 * self.log_score(predictive, targets) * self.deviation**2
        return super().row_scores(predictive, targets) | {"mse": errors}

    def uncertainty(self, predictive: Tensor) -> Tensor:
        """The variance of the outcome."""
        return self.noise + self.deviation**2 * super().uncertainty(predictive)

    def calibrated(self, predictive: NDArray[np.float64], labels: NDArray[Any]) -> Self:
        """The noise is the error that the members' disagreement leaves, and at least a quarter."""
        error = np.mean((self.expected(predictive) - labels) ** 2)
        spread = self.deviation**2 * np.mean(predictive[:, 1] - predictive[:, 0] ** 2)
        return replace(self, noise=float(max(error - spread, error / 4)))

    def explained(self, predictive: Tensor, at: Tensor) -> Tensor:
        return self.mean + self.deviation * predictive[..., 0]

    def regressands(self, targets: NDArray[Any]) -> NDArray[np.float32]:
        return targets[:, None].copy()

    def scores(
        self, predictive: NDArray[np.float64], labels: NDArray[Any]
    ) -> dict[str, float | None]:
        from sklearn import metrics

        predicted = self.expected(predictive)
        return {
            "r2": float(metrics.r2_score(labels, predicted)) if np.ptp(labels) else None,
            "rmse": float(metrics.root_mean_squared_error(labels, predicted)),
            "mae": float(metrics.mean_absolute_error(labels, predicted)),
        }

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(record["mean"], record["deviation"], record["noise"])
