"""A right-censored time: proportional hazards, with the network's output as the log hazard ratio.

Members fit Cox's model in Breslow's form, with the baseline held at its Nelson-Aalen estimate so
that each row has a term of its own. Predictions are scored by the partial likelihood, and the
ensemble's baseline is estimated anew from them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rpvbnn.arrays import Array, Floats, Floats32
from rpvbnn.likelihoods.base import ScalarLikelihood

# The hazard grows only linearly beyond this output, so that one outlier cannot overflow a fit.
STEEPEST = 8.0


@dataclass(frozen=True, eq=False)
class Survival(ScalarLikelihood):
    """Proportional hazards. A target holds a row's event and the `clock` at its time."""

    relative = True
    noisy = True

    times: Floats  # (times,): of the training rows' events, and the end of follow-up
    clock: Floats  # (times,): the cumulative hazard of all rows together
    baseline: Floats  # (times,): the cumulative hazard of a row whose risk is 0

    def encode(self, labels: Array) -> Floats32:
        return np.c_[labels["event"], self._at(self.clock, labels["time"])].astype(np.float32)

    def survival(self, risks: Floats, times: ArrayLike) -> Floats:
        """Return the probability (rows, times) of no event up to each time; NaN past follow-up."""
        at = np.atleast_1d(np.asarray(times, dtype=np.float64))
        hazard = np.where(at > self.times[-1], np.nan, self._at(self.baseline, at))
        return np.exp(-np.exp(risks)[:, None] * hazard)

    def expected_events(self, risks: Floats, times: Floats) -> Floats:
        """Return each row's cumulative hazard (rows,) at its own time."""
        return np.exp(risks) * self._at(self.baseline, times)

    def log_prob(self, outputs: Tensor, targets: Tensor) -> Tensor:
        risk = outputs[..., 0]
        ratio = risk.clamp(max=STEEPEST).exp() * (1 + (risk - STEEPEST).relu())
        return targets[:, 0] * risk - targets[:, 1] * ratio

    def log_score(self, predictive: Tensor, targets: Tensor) -> Tensor:
        """Return the terms of the partial likelihood, with Breslow's rule for ties."""
        # The clock moves at each event, so it orders the rows as their times do.
        risk = predictive[..., 0]
        (negated, order) = (-targets[:, 1]).sort()
        last = torch.searchsorted(negated, -targets[:, 1], right=True) - 1
        return targets[:, 0] * (risk - risk[..., order].logcumsumexp(-1)[..., last])

    def calibrated(self, predictive: Floats, labels: Array) -> Self:
        return replace(self, baseline=cumulative_hazard(labels, predictive[:, 0], self.times))

    def regressands(self, targets: Array) -> Floats32:
        """Return martingale residuals, whose covariance with a feature is Cox's score."""
        return targets[:, :1] - targets[:, 1:]

    def to_json(self) -> dict[str, Any]:
        return {name: array.tolist() for name, array in vars(self).items()}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(*(np.array(record[name]) for name in ("times", "clock", "baseline")))

    def _at(self, steps: Floats, times: Floats) -> Floats:
        return np.r_[0, steps][np.searchsorted(self.times, times, side="right")]


def cumulative_hazard(labels: Array, risks: Floats, times: Floats) -> Floats:
    """Return Breslow's estimate at `times`, which must include the time of every event."""
    place = np.searchsorted(times, labels["time"], side="right")
    at_risk = np.bincount(place, np.exp(risks), len(times) + 1)[::-1].cumsum()[::-1]
    events = np.bincount(place, labels["event"], len(times) + 1)
    return (events / np.where(at_risk > 0, at_risk, 1))[1:].cumsum()
