"""The estimator of classes."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from rpvbnn.ensemble.calibration import prediction_sets
from rpvbnn.ensemble.decision import decide, deciding, positive_class, threshold
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.errors import InputError
from rpvbnn.estimators.base import RPVBNNEstimator
from rpvbnn.likelihoods.categorical import ClassWeight
from rpvbnn.training.problem import Problem


class RPVBNNClassifier(ClassifierMixin, RPVBNNEstimator):
    """Predicts classes. It adds these to the parameters and attributes that all estimators have.

    Args:
        class_weight: "balanced", or a weight for each class.
        positive: The class that a test is to detect.
        specificity: Call that class above the probability that keeps this share of the other
            held-out rows negative, in place of the likeliest class.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        held_out_proba_: Each training row's probabilities (rows, classes) from members that had not
            seen it; None if the method holds none out.
        threshold_: The probability that `specificity` led to; or None.
    """

    _task = "classification"
    __metadata_request__predict_proba: ClassVar = {"batches": True}

    def __init__(
        self,
        method: str = "guided",
        *,
        hidden: int | None = None,
        max_epochs: int | None = None,
        max_dim: int | None = None,
        panel_size: int | None = None,
        covariates: Iterable[str | int] | None = None,
        class_weight: ClassWeight = None,
        positive: Any = None,
        specificity: float | None = None,
        accelerator: str = "auto",
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        super().__init__(
            method,
            hidden=hidden,
            max_epochs=max_epochs,
            max_dim=max_dim,
            panel_size=panel_size,
            covariates=covariates,
            accelerator=accelerator,
            settings=settings,
            random_state=random_state,
        )
        self.class_weight = class_weight
        self.positive = positive
        self.specificity = specificity

    def predict(self, X: Any, batches: ArrayLike | None = None) -> NDArray[Any]:
        prediction = self._predict(self._rows(X, batches))
        return self.classes_[decide(self._ensemble, prediction)]

    def predict_proba(self, X: Any, batches: ArrayLike | None = None) -> NDArray[np.float64]:
        """Shape (rows, classes)."""
        return self._predict(self._rows(X, batches)).predictive

    def predict_set(
        self, X: Any, alpha: float = 0.1, batches: ArrayLike | None = None
    ) -> NDArray[np.bool_]:
        """The classes (rows, classes) that cannot be ruled out: for an unusual row, all.

        With the guided method the sets are conformal, and miss about a share `alpha` of each
        class's new rows. With the others they are the likeliest classes up to 1 - `alpha`.
        """
        rows = self._rows(X, batches)
        return prediction_sets(
            self._ensemble, self._predict(rows), alpha, self._unusual(rows) != ""
        )

    @classmethod
    def _parameters(cls, ensemble: Ensemble, metadata: Mapping[str, Any]) -> dict[str, Any]:
        positive = (
            None if ensemble.positive is None else ensemble.classes.tolist()[ensemble.positive]
        )
        found = {"class_weight": metadata.get("class_weight"), "positive": positive}
        found |= {"specificity": ensemble.specificity} | super()._parameters(ensemble, metadata)
        if isinstance(found["class_weight"], list):
            found["class_weight"] = dict(found["class_weight"])
        return found

    def _labels(self, y: Any) -> NDArray[Any]:
        labels = column_or_1d(np.asarray(y), warn=True)
        # As objects, since NumPy turns a NaN among texts into "nan".
        if (missing := pd.isna(np.asarray(y, dtype=object))).any():
            raise InputError(f"y is NaN or missing in {missing.sum()} rows. Leave those rows out.")
        if labels.dtype == object:
            if len({isinstance(label, str) for label in labels}) > 1:
                raise InputError("y mixes text with other types. Convert all labels to text.")
            labels = pd.Series(labels).infer_objects().to_numpy()
        if labels.dtype.kind == "f" and np.isfinite(labels).all() and (labels % 1).any():
            raise InputError(
                "Unknown label type: y is continuous. Use RPVBNNRegressor for numbers."
            )
        check_classification_targets(labels)
        return labels

    def _fit(self, problem: Problem) -> Ensemble:
        classes = np.unique(problem.train.labels)
        positive = positive_class(classes, self.positive, self.specificity, problem.cross_fitted)
        return deciding(super()._fit(problem), positive, self.specificity)

    def _adopt(self, ensemble: Ensemble, metadata: Mapping[str, Any] | None = None) -> Self:
        held_out = ensemble.findings.held_out
        self.classes_ = ensemble.classes
        self.held_out_proba_ = None if held_out is None else held_out.predictive
        self.threshold_ = threshold(ensemble)
        return super()._adopt(ensemble, metadata)
