"""The estimator of a number."""

from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import column_or_1d

from rpvbnn.ensemble.calibration import prediction_intervals
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.errors import InputError
from rpvbnn.estimators.base import RPVBNNEstimator
from rpvbnn.likelihoods import Gaussian


class RPVBNNRegressor(RegressorMixin, RPVBNNEstimator):
    """Predicts a number. It has the parameters and attributes that all estimators have.

    Attributes:
        held_out_prediction_: Each training row's prediction by members that had not seen it; None
            if the method holds none out.
    """

    _task = "regression"

    def predict(self, X: Any, batches: ArrayLike | None = None) -> NDArray[np.float64]:
        prediction = self._predict(self._rows(X, batches))
        return cast(Gaussian, self._ensemble.likelihood).expected(prediction.predictive)

    def predict_interval(
        self, X: Any, alpha: float = 0.1, batches: ArrayLike | None = None
    ) -> NDArray[np.float64]:
        """The lower and upper ends (rows, 2). An unusual row's are infinite.

        With the guided method they are conformal, and miss about a share `alpha` of new rows.
        """
        rows = self._rows(X, batches)
        prediction, flagged = self._predict(rows), self._unusual(rows) != ""
        return prediction_intervals(self._ensemble, prediction, alpha, flagged)

    def _labels(self, y: Any) -> NDArray[np.float64]:
        labels = column_or_1d(np.asarray(y), warn=True)
        try:
            return labels.astype(np.float64)
        except (TypeError, ValueError):
            raise InputError("y must be numbers. Use RPVBNNClassifier for classes.") from None

    def _adopt(self, ensemble: Ensemble, metadata: Mapping[str, Any] | None = None) -> Self:
        held_out, likelihood = ensemble.findings.held_out, cast(Gaussian, ensemble.likelihood)
        self.held_out_prediction_ = held_out and likelihood.expected(held_out.predictive)
        return super()._adopt(ensemble, metadata)
