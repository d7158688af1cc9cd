"""What training, the projections and the ensemble need to know about an outcome."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Totals = TypeVar("Totals", Tensor, NDArray[np.float64])

# Stands for the infinite statistic of a feature that tells the outcome exactly.
PERFECT_SEPARATION = 1e12


class Likelihood(ABC):
    """The distribution of one row's outcome, given the network's outputs for it.

    A *predictive* is a vector that describes such a distribution, chosen so that the predictive of
    a mixture is the weighted mean of its parts': probabilities for classes, moments for a number.
    """

    task: ClassVar[str]  # its name in flags, configs and saved models
    headline: ClassVar[str]  # the one of `scores` that needs no calibration; higher is better
    needs_calibration: ClassVar[bool] = False  # whether it has its own `calibrated`
    relative: ClassVar[bool] = False  # whether only the differences between rows' outputs matter
    # An average of calibrated members is too timid, so each one's scale is raised by this.
    sharpening: ClassVar[float] = 1.0
    # Where rows say little, the ridge families' inputs are shrunk further, and their odds raised.
    ridge_gain: ClassVar[float] = 1.0
    ridge_odds: ClassVar[float] = 1.0
    outputs: int  # the width of the network's last layer

    @classmethod
    @abstractmethod
    def learn(cls, labels: NDArray[Any], weighting: Any) -> tuple[Self, NDArray[np.float32]]:
        """The likelihood for these training labels, and the rows' weights, which have mean 1."""

    @classmethod
    @abstractmethod
    def strata(cls, labels: NDArray[Any]) -> NDArray[np.int64]:
        """The kinds of rows that splits and folds should share out evenly, numbered from 0."""

    @abstractmethod
    def encode(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Labels as the numbers that the other methods call `targets`."""

    @abstractmethod
    def link(self, raw: Tensor) -> Tensor:
        """A network's last layer (..., rows, width) as `outputs`. A wrong width is refused."""

    @abstractmethod
    def log_prob(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Each row's term (..., rows) of the log-likelihood; see `pooled`."""

    def pooled(self, totals: Totals, rows: float) -> Totals:
        """The log-likelihood of `rows` rows whose terms sum to `totals`.

        That is the sum itself, unless the rows share a parameter that is integrated out.
        """
        return totals

    @abstractmethod
    def predictive(self, outputs: Tensor) -> Tensor:
        """Shape (..., rows, k)."""

    @abstractmethod
    def log_score(self, predictive: Tensor, targets: Tensor) -> Tensor:
        """Each row's term (..., rows) under a predictive of all rows."""

    @abstractmethod
    def uncertainty(self, predictive: Tensor) -> Tensor:
        """How wide a predictive is, by a measure that mixing can only raise. Shape (..., rows)."""

    @abstractmethod
    def rescale(self, outputs: Tensor, scale: float | Tensor) -> Tensor:
        """Calibration: 1 changes nothing, and 0 predicts as if there were no features."""

    def calibrated(self, predictive: NDArray[np.float64], labels: NDArray[Any]) -> Self:
        """With whatever it learns from the ensemble's predictions of the training rows."""
        return self

    @abstractmethod
    def contrasts(self, outputs: Tensor) -> Tensor:
        """The numbers (rows, k) whose slopes say how much a feature matters."""

    @abstractmethod
    def explained(self, predictive: Tensor, at: Tensor) -> Tensor:
        """The number (..., rows) that features share out, for rows whose prediction is `at`."""

    @abstractmethod
    def separation(self, x: NDArray[np.floating], targets: NDArray[Any]) -> NDArray[np.float64]:
        """How strongly each column of `x` alone goes with the outcome, as a t² or F statistic."""

    @abstractmethod
    def regressands(self, targets: NDArray[Any]) -> NDArray[np.float32]:
        """The outcome as columns (rows, k) for least squares."""

    @abstractmethod
    def scores(
        self, predictive: NDArray[np.float64], labels: NDArray[Any]
    ) -> dict[str, float | None]:
        """The usual scores by their names; None where these rows leave one undefined."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self: ...

    def row_scores(self, predictive: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """The scores (..., rows) whose means are logged for validation rows."""
        return {"log_loss": -self.log_score(predictive, targets)}

    def predictable(self, targets: NDArray[Any], folds: NDArray[np.int64]) -> NDArray[np.bool_]:
        """The rows that a fit without their fold could predict."""
        return np.ones(len(folds), dtype=bool)

    def units(self, targets: NDArray[Any], groups: NDArray[np.int64]) -> NDArray[np.int64]:
        """Numbers each row's unit of evidence. The rows of one unit count as one together."""
        return groups
