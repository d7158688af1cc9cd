"""What training, the projections and the ensemble need to know about an outcome."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor


class Likelihood(ABC):
    """The distribution of one row's outcome, given the network's outputs for it.

    A *predictive* is a vector that describes such a distribution, chosen so that the predictive of
    a mixture is the weighted mean of its parts': probabilities for classes, moments for a number.
    """

    outputs: int  # the width of the network's last layer

    @classmethod
    @abstractmethod
    def learn(cls, labels: NDArray[Any], weighting: Any) -> tuple[Self, NDArray[np.float32]]:
        """The likelihood for these training labels, and the rows' weights, which have mean 1."""

    @abstractmethod
    def encode(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Labels as the numbers that the other methods call `targets`."""

    @abstractmethod
    def link(self, raw: Tensor) -> Tensor:
        """A network's last layer (..., rows, width) as `outputs`. A wrong width is refused."""

    @abstractmethod
    def log_prob(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """log p(target | outputs), of shape (..., rows)."""

    @abstractmethod
    def predictive(self, outputs: Tensor) -> Tensor:
        """Shape (..., rows, k)."""

    @abstractmethod
    def log_score(self, predictive: Tensor, targets: Tensor) -> Tensor:
        """log p(target) under a predictive, of shape (..., rows)."""

    @abstractmethod
    def uncertainty(self, predictive: Tensor) -> Tensor:
        """How wide a predictive is, by a measure that mixing can only raise. Shape (..., rows)."""

    @abstractmethod
    def rescale(self, outputs: Tensor, scale: float) -> Tensor:
        """Calibration: 1 changes nothing, and 0 predicts as if there were no features."""

    @abstractmethod
    def contrasts(self, outputs: Tensor) -> Tensor:
        """The numbers (rows, k) whose slopes say how much a feature matters."""

    @abstractmethod
    def separation(self, x: NDArray[np.floating], targets: NDArray[Any]) -> NDArray[np.float64]:
        """How strongly each column of `x` alone goes with the outcome, as a t² or F statistic."""

    @abstractmethod
    def regressands(self, targets: NDArray[Any]) -> NDArray[np.float32]:
        """The outcome as columns (rows, k) for least squares."""

    @abstractmethod
    def strata(self, targets: NDArray[Any]) -> NDArray[np.int64]:
        """The kinds of rows that folds should share out evenly."""

    def row_scores(self, predictive: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """The scores (..., rows) whose means are logged for validation rows."""
        return {"log_loss": -self.log_score(predictive, targets)}

    def predictable(self, targets: NDArray[Any], folds: NDArray[np.int64]) -> NDArray[np.bool_]:
        """The rows that a fit without their fold could predict."""
        return np.ones(len(folds), dtype=bool)
