"""Predictions of samples whose outcomes are known."""

from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from rpvbnn.ensemble.decision import decide_by
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.likelihoods import Categorical, Likelihood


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
        return cls(model.likelihood, *rows, "held-out rows", decided, model.positive)

    @property
    def classes(self) -> NDArray[Any]:
        return cast(Categorical, self.likelihood).classes

    @property
    def picks(self) -> NDArray[np.int64]:
        """The index of each row's predicted class."""
        return self.predictive.argmax(1) if self.decided is None else self.decided

    @property
    def target_class(self) -> int | None:
        """The positive one: as named, or else the second of two."""
        return 1 if self.positive is None and len(self.classes) == 2 else self.positive

    def take(self, rows: NDArray[Any]) -> Self:
        arrays = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)
