"""The estimator of a right-censored time."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from rpvbnn.ensemble.model import Ensemble
from rpvbnn.ensemble.risk import RISK_GROUPS, risk_groups, survival_curves
from rpvbnn.errors import InputError
from rpvbnn.estimators.base import RPVBNNEstimator
from rpvbnn.likelihoods.survival import concordance, records


class RPVBNNSurvival(RPVBNNEstimator):
    """Predicts the risk of an event. It has the parameters and attributes that all estimators have.

    `y` is a record array of two fields, the event and then the time, as scikit-survival's.

    Attributes:
        unique_times_: The times at which the survival curves step.
        held_out_risk_: Each training row's risk by members that had not seen it; None if the method
            holds none out.
    """

    _task = "survival"

    def predict(self, X: Any, batches: ArrayLike | None = None) -> NDArray[np.float64]:
        """The risk: a log hazard ratio, so that a higher one means an earlier event."""
        return self._predict(self._rows(X, batches)).predictive[:, 0]

    def predict_survival(
        self, X: Any, times: ArrayLike | None = None, batches: ArrayLike | None = None
    ) -> NDArray[np.float64]:
        """The probability (rows, times) of no event up to each time; by default `unique_times_`.

        It is NaN past the end of the training rows' follow-up.
        """
        prediction = self._predict(self._rows(X, batches))
        return survival_curves(
            self._ensemble, prediction, self.unique_times_ if times is None else times
        )

    def predict_risk_group(self, X: Any, batches: ArrayLike | None = None) -> NDArray[np.str_]:
        """The group "low", "middle" or "high", by the thirds of the held-out rows' risks."""
        prediction = self._predict(self._rows(X, batches))
        return np.array(RISK_GROUPS)[risk_groups(self._ensemble, prediction)]

    def score(self, X: Any, y: Any) -> float:
        """Harrell's concordance; NaN if no two rows can be compared."""
        found = concordance(self.predict(X), self._labels(y))
        return np.nan if found is None else found

    def _labels(self, y: Any) -> NDArray[Any]:
        y = y.to_records(index=False) if isinstance(y, pd.DataFrame) else np.asarray(y)
        fields = list(y.dtype.names or ())
        if y.ndim != 1 or len(fields) != 2:
            raise InputError(
                "y must be a record array of the event and then the time, as from "
                "np.rec.fromarrays([event, time]) or scikit-survival's Surv.from_arrays."
            )
        return records(y[fields[0]], y[fields[1]])

    def _adopt(self, ensemble: Ensemble, metadata: Mapping[str, Any] | None = None) -> Self:
        held_out = ensemble.findings.held_out
        self.unique_times_ = vars(ensemble.likelihood)["times"]
        self.held_out_risk_ = None if held_out is None else held_out.predictive[:, 0]
        return super()._adopt(ensemble, metadata)
