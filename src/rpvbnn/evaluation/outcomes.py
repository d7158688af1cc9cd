"""Predictions of samples whose outcomes are known."""

from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray

from rpvbnn.ensemble.decision import decide, decide_by
from rpvbnn.ensemble.model import Ensemble, Prediction
from rpvbnn.io.names import fold
from rpvbnn.likelihoods import Categorical, Likelihood

HELD_OUT = "held-out rows"
_CONTROLS = {"benign", "control", "controls", "ctrl", "ctr", "hc", "healthy", "negative", "normal"}


@dataclass(frozen=True, eq=False)
class Outcomes:
    """A sample may have been predicted more than once; its predictions then share a group."""

    likelihood: Likelihood
    predictive: NDArray[np.float64]  # (rows, k): for classes, their probabilities
    labels: NDArray[Any]  # (rows,)
    samples: NDArray[Any]  # (rows,): their names
    groups: NDArray[np.int64]  # (rows,), numbered from 0: the units that are independent
    kind: str  # such as "test rows"
    decided: NDArray[np.int64] | None = None  # (rows,): each row's class, if not its likeliest
    positive: int | None = None  # the class that the user named so
    splits: NDArray[np.int64] | None = None  # (rows,): if given, scores are means over these

    @classmethod
    def held_out(cls, model: Ensemble, samples: NDArray[Any] | None = None) -> Self | None:
        if (held := model.findings.held_out) is None:
            return None
        samples = np.arange(1, len(held.labels) + 1) if samples is None else samples
        decided = None if model.specificity is None else decide_by(model, held.predictive)
        rows = held.predictive, held.labels, samples, held.groups
        return cls(model.likelihood, *rows, HELD_OUT, decided, model.positive)

    @classmethod
    def predicted(
        cls,
        model: Ensemble,
        prediction: Prediction,
        labels: NDArray[Any],
        samples: NDArray[Any],
        groups: NDArray[np.int64],
        kind: str,
    ) -> Self:
        decided = None if model.specificity is None else decide(model, prediction)
        rows = prediction.predictive, labels, samples, groups
        return cls(model.likelihood, *rows, kind, decided, model.positive)

    @property
    def classes(self) -> NDArray[Any]:
        return cast(Categorical, self.likelihood).classes

    @property
    def picks(self) -> NDArray[np.int64]:
        """The index of each row's predicted class."""
        return self.predictive.argmax(1) if self.decided is None else self.decided

    @property
    def target_class(self) -> int | None:
        return target_class(self.likelihood, self.positive)

    def take(self, rows: NDArray[Any]) -> Self:
        arrays: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)


def target_class(likelihood: Likelihood, positive: int | None) -> int | None:
    """The positive class: as named, or else the second of two, unless that is named a control."""
    if positive is not None or not isinstance(likelihood, Categorical):
        return positive
    controls = [fold(str(name)) in _CONTROLS for name in likelihood.classes]
    return int(controls != [False, True]) if len(controls) == 2 else None


def as_prediction(likelihood: Likelihood, predictive: NDArray[np.float64]) -> Prediction:
    """For rows of which only the predictive was kept, so that their uncertainty is not split."""
    total = likelihood.uncertainty(torch.tensor(predictive)).numpy()
    return Prediction(predictive, total, total, np.zeros(len(total), dtype=bool))
