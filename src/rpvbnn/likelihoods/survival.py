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
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from rpvbnn.errors import InputError
from rpvbnn.likelihoods.scalar import ScalarLikelihood

RECORD = np.dtype([("event", bool), ("time", np.float64)])
# The hazard grows only linearly beyond this output, so that one wild row cannot overflow a fit.
STEEPEST = 8.0
_PAIRS_AT_ONCE = 1 << 22


@dataclass(frozen=True, eq=False)
class Survival(ScalarLikelihood):
    """Labels are records of `RECORD`. Targets (rows, 2) are the event and `clock` at the time."""

    task = "survival"
    headline = "concordance"
    relative = True
    # Censored times are too noisy for held-out rows to tell the candidates apart on their own.
    ridge_gain, ridge_odds = 0.35, 20.0

    times: NDArray[np.float64]  # (times,): of the training rows' events, and the end of follow-up
    clock: NDArray[np.float64]  # (times,): the cumulative hazard of all rows together
    baseline: NDArray[np.float64]  # (times,): that of a row whose risk is 0

    @classmethod
    def learn(cls, labels: NDArray[Any], weighting: Any) -> tuple[Self, NDArray[np.float32]]:
        if weighting is not None:
            raise InputError("Survival has no classes to weigh. Leave the weights out.")
        if not labels["event"].any():
            raise InputError(
                "No training row has an event: all are censored. Check the event column."
            )
        if labels["event"].all() and not np.ptp(labels["time"]):
            raise InputError("All times are equal, so there is nothing to predict. Check them.")
        times = np.unique(np.r_[labels["time"][labels["event"]], labels["time"].max()])
        clock = cumulative_hazard(labels, np.zeros(len(labels)), times)
        return cls(times, clock, clock), np.ones(len(labels), np.float32)

    @classmethod
    def strata(cls, labels: NDArray[Any]) -> NDArray[np.int64]:
        return np.unique(labels["event"], return_inverse=True)[1]

    def encode(self, labels: NDArray[Any]) -> NDArray[np.float32]:
        return np.c_[labels["event"], self._at(self.clock, labels["time"])].astype(np.float32)

    def survival(self, risks: NDArray[np.float64], times: ArrayLike) -> NDArray[np.float64]:
        """The probability (rows, times) of no event up to each time; NaN past the follow-up."""
        at = np.atleast_1d(np.asarray(times, dtype=np.float64))
        hazard = np.where(at > self.times[-1], np.nan, self._at(self.baseline, at))
        return np.exp(-np.exp(risks)[:, None] * hazard)

    def log_prob(self, outputs: Tensor, targets: Tensor) -> Tensor:
        risk = outputs[..., 0]
        ratio = risk.clamp(max=STEEPEST).exp() * (1 + (risk - STEEPEST).relu())
        return targets[:, 0] * risk - targets[:, 1] * ratio

    def log_score(self, predictive: Tensor, targets: Tensor) -> Tensor:
        """The terms of the partial likelihood, with Breslow's rule for ties."""
        # The clock moves at each event, so it orders the rows as their times do.
        risk, (negated, order) = predictive[..., 0], (-targets[:, 1]).sort()
        last = torch.searchsorted(negated, -targets[:, 1], right=True) - 1
        return targets[:, 0] * (risk - risk[..., order].logcumsumexp(-1)[..., last])

    def calibrated(self, predictive: NDArray[np.float64], labels: NDArray[Any]) -> Self:
        return replace(self, baseline=cumulative_hazard(labels, predictive[:, 0], self.times))

    def regressands(self, targets: NDArray[Any]) -> NDArray[np.float32]:
        """Martingale residuals, whose covariance with a feature is the score of Cox's test."""
        return targets[:, :1] - targets[:, 1:]

    def scores(
        self, predictive: NDArray[np.float64], labels: NDArray[Any]
    ) -> dict[str, float | None]:
        """The log-loss is minus the partial log-likelihood, for each row."""
        order = np.unique(labels["time"], return_inverse=True)[1]
        targets = torch.tensor(np.c_[labels["event"], order], dtype=torch.float64)
        loss = -self.log_score(torch.tensor(predictive), targets).mean().item()
        return {"concordance": concordance(predictive[:, 0], labels), "log_loss": loss}

    def to_json(self) -> dict[str, Any]:
        return {name: array.tolist() for name, array in vars(self).items()}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        return cls(*(np.array(record[name]) for name in ("times", "clock", "baseline")))

    def _at(self, steps: NDArray[np.float64], times: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.r_[0, steps][np.searchsorted(self.times, times, side="right")]


def records(events: ArrayLike, times: ArrayLike) -> NDArray[Any]:
    """Survival's labels. An event must be true or false, or 1 or 0."""
    flags = np.asarray(events)
    try:
        spans = np.asarray(times, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError("The times must be numbers, such as days since diagnosis.") from None
    if not np.isfinite(spans).all() or (spans < 0).any():
        wrong = spans[~(np.isfinite(spans) & (spans >= 0))]
        raise InputError(
            f"Times must be 0 or more; {len(wrong)} are not, such as {wrong[0]:g}. "
            "Correct or leave out those rows."
        )
    if not (values := set(flags.tolist())) <= {0, 1}:
        shown = ", ".join(sorted(map(str, values))[:5])
        raise InputError(
            f"An event must be 1 or true if it happened, and 0 or false if the row is censored; "
            f"got {shown}. Recode them."
        )
    return np.rec.fromarrays([flags.astype(bool), spans], dtype=RECORD).view(RECORD, np.ndarray)


def cumulative_hazard(
    labels: NDArray[Any], risks: NDArray[np.float64], times: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Breslow's estimate at `times`, which hold every event's. For equal risks, Nelson-Aalen's."""
    place = np.searchsorted(times, labels["time"], side="right")
    at_risk = np.bincount(place, np.exp(risks), len(times) + 1)[::-1].cumsum()[::-1]
    return (np.bincount(place, labels["event"], len(times) + 1) / at_risk)[1:].cumsum()


def concordance(risks: NDArray[np.float64], labels: NDArray[Any]) -> float | None:
    """Harrell's C. A row that is censored at the time of an event counts as outliving it."""
    time, event, agree, pairs = labels["time"], labels["event"], 0.0, 0
    events = np.flatnonzero(event)
    for block in np.array_split(events, 1 + len(events) * len(time) // _PAIRS_AT_ONCE):
        later = (time > time[block, None]) | ((time == time[block, None]) & ~event)
        agree += ((np.sign(risks[block, None] - risks) + 1) / 2).sum(where=later)
        pairs += later.sum()
    return float(agree / pairs) if pairs else None
