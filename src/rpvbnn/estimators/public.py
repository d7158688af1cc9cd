"""The three estimators: of classes, of a number, and of a right-censored time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from rpvbnn.arrays import Array, Floats, Mask
from rpvbnn.errors import InputError
from rpvbnn.estimators import labels
from rpvbnn.estimators.arguments import as_table, beside
from rpvbnn.estimators.base import RPVBNNEstimator
from rpvbnn.likelihoods import Gaussian
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.outcomes.base import ClassWeight, Request
from rpvbnn.outcomes.classes.outcome import Classes
from rpvbnn.outcomes.numbers.outcome import Numbers
from rpvbnn.outcomes.survival.outcome import SurvivalTimes, checked_times, concordance, records
from rpvbnn.outcomes.survival.report import RISK_GROUPS


@dataclass(eq=False, repr=False, kw_only=True)
class RPVBNNClassifier(ClassifierMixin, RPVBNNEstimator):
    """Predicts classes. It adds these to the parameters and attributes that all estimators have.

    Labels that differ only in case or spaces are one class, in its commonest spelling.

    Args:
        class_weight: "balanced", or a weight for each class.
        positive: The class that a test is to detect; of two, by default the one that is no control.
        specificity: Call that class above the probability that keeps this share of the other
            held-out rows negative, in place of the likeliest class.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        held_out_proba_: Each training row's probabilities (rows, classes) from members that had not
            seen it; None if the method holds none out.
        threshold_: The probability that `specificity` led to. None without one, or if the samples
            differ in their blocks.
    """

    _kind = Classes
    __metadata_request__predict_proba: ClassVar = {"batches": True}

    class_weight: ClassWeight = None
    positive: Any = None
    specificity: float | None = None

    def predict(self, X: Any, batches: ArrayLike | None = None) -> Array:
        prediction = self._predict(X, batches)
        return self.classes_[self._outcome.decide(prediction)]

    def predict_proba(self, X: Any, batches: ArrayLike | None = None) -> Floats:
        """Return each class's probability. Shape (rows, classes)."""
        return self._predict(X, batches).predictive

    def predict_set(self, X: Any, alpha: float = 0.1, batches: ArrayLike | None = None) -> Mask:
        """Mark the classes (rows, classes) that cannot be ruled out: for an unusual row, all.

        With the guided method the sets are conformal, and miss about a share `alpha` of each
        class's new rows. With the others they are the likeliest classes up to 1 - `alpha`.
        """
        prediction = self._predict(X, batches, flag=True)
        return self._outcome.sets(prediction, Request(alpha))

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy. A label may be any spelling of its class."""
        X = as_table(X)
        predicted = self.predict(X)
        truth = self._outcome.respelt(labels.class_labels(beside(X, y, "y")).tolist())
        weights = beside(X, sample_weight, "sample_weight")
        return accuracy_score(truth, predicted, sample_weight=weights)

    def _saved_parameters(self) -> dict[str, Any]:
        parameters = super()._saved_parameters()
        if isinstance(self.class_weight, Mapping):  # JSON's keys can only be text
            parameters["class_weight"] = list(self.class_weight.items())
        return parameters

    @classmethod
    def _loaded_parameters(cls, ensemble: Ensemble, metadata: Mapping[str, Any]) -> dict[str, Any]:
        outcome = cast(Classes, ensemble.outcome)
        positive = None if outcome.positive is None else outcome.classes.tolist()[outcome.positive]
        found = {"class_weight": metadata.get("class_weight"), "positive": positive}
        found |= {"specificity": outcome.specificity} | super()._loaded_parameters(
            ensemble, metadata
        )
        if isinstance(found["class_weight"], list):
            found["class_weight"] = dict(found["class_weight"])
        return found

    def _labels(self, y: Any) -> Array:
        return labels.in_one_spelling(labels.class_labels(y))

    def _set_fitted(self, ensemble: Ensemble, metadata: Mapping[str, Any] | None = None) -> Self:
        held_out = ensemble.held_out
        outcome = cast(Classes, ensemble.outcome)
        self.classes_ = outcome.classes
        self.held_out_proba_ = None if held_out is None else held_out.predictive
        self.threshold_ = None if ensemble.calibrates_by_blocks else outcome.threshold
        return super()._set_fitted(ensemble, metadata)


class RPVBNNRegressor(RegressorMixin, RPVBNNEstimator):
    """Predicts a number. It has the parameters and attributes that all estimators have.

    A `y` of timedeltas is taken, and predicted, in days.

    Attributes:
        held_out_prediction_: Each training row's prediction by members that had not seen it; None
            if the method holds none out.
    """

    _kind = Numbers

    def predict(self, X: Any, batches: ArrayLike | None = None) -> Floats:
        prediction = self._predict(X, batches)
        return self._outcome.expected(prediction)

    def predict_interval(
        self, X: Any, alpha: float = 0.1, batches: ArrayLike | None = None
    ) -> Floats:
        """Return the lower and upper ends (rows, 2). An unusual row's are infinite.

        With the guided method they are conformal, and miss about a share `alpha` of new rows.
        """
        prediction = self._predict(X, batches, flag=True)
        return self._outcome.intervals(prediction, Request(alpha))

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R², the share of the variance that the predictions explain."""
        X = as_table(X)
        truth = self._labels(beside(X, y, "y"))
        weights = beside(X, sample_weight, "sample_weight")
        return r2_score(truth, self.predict(X), sample_weight=weights)

    def _labels(self, y: Any) -> Floats:
        return labels.number_labels(y)

    def _set_fitted(self, ensemble: Ensemble, metadata: Mapping[str, Any] | None = None) -> Self:
        held_out = ensemble.held_out
        likelihood = cast(Gaussian, ensemble.likelihood)
        self.held_out_prediction_ = held_out and likelihood.expected(held_out.predictive)
        return super()._set_fitted(ensemble, metadata)


class RPVBNNSurvival(RPVBNNEstimator):
    """Predicts the risk of an event. It has the parameters and attributes that all estimators have.

    `y` is a record array, as scikit-survival's, or a table. Its two fields are the event and then
    the time. Timedeltas are taken in days. A first field named like `censored` is refused.

    Attributes:
        unique_times_: The times at which the survival curves step.
        held_out_risk_: Each training row's risk by members that had not seen it; None if the method
            holds none out.
    """

    _kind = SurvivalTimes

    def predict(self, X: Any, batches: ArrayLike | None = None) -> Floats:
        """Return the risk: a log hazard ratio, so that a higher one means an earlier event."""
        return self._predict(X, batches).predictive[:, 0]

    def predict_survival(
        self, X: Any, times: ArrayLike | None = None, batches: ArrayLike | None = None
    ) -> Floats:
        """Return the probability (rows, times) of no event by each time, or by `unique_times_`.

        It is NaN past the end of the training rows' follow-up. Timedeltas are taken in days.
        """
        prediction = self._predict(X, batches)
        at = self.unique_times_ if times is None else checked_times(labels.as_times(times))
        return self._outcome.curves(prediction, at)

    def predict_risk_group(self, X: Any, batches: ArrayLike | None = None) -> Array:
        """Return "low", "middle" or "high", by the tertiles of the held-out rows' risks."""
        prediction = self._predict(X, batches)
        if (groups := self._outcome.risk_groups(prediction)) is None:
            raise InputError("Risk groups are cut on held-out rows, so use the guided method.")
        return np.array(RISK_GROUPS)[groups]

    def score(self, X: Any, y: Any) -> float:
        """Return Harrell's concordance, or NaN if no two rows can be compared."""
        X = as_table(X)
        return concordance(self.predict(X), self._labels(beside(X, y, "y")))

    def _labels(self, y: Any) -> Array:
        return records(*labels.events_and_times(y))

    def _set_fitted(self, ensemble: Ensemble, metadata: Mapping[str, Any] | None = None) -> Self:
        held_out = ensemble.held_out
        self.unique_times_ = vars(ensemble.likelihood)["times"]
        self.held_out_risk_ = None if held_out is None else held_out.predictive[:, 0]
        return super()._set_fitted(ensemble, metadata)
