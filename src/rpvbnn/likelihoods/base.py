"""The protocol of a likelihood, and the training rows' outcomes as a likelihood encodes them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from rpvbnn.arrays import Array, Floats, Floats32, Ints, Mask, Reals
from rpvbnn.errors import InputError

Totals = TypeVar("Totals", Tensor, Floats)

# Stands for the infinite statistic of a feature that tells the outcome exactly.
PERFECT_SEPARATION = 1e12


class Likelihood(ABC):
    """The distribution of one row's outcome, given the network's outputs for it.

    A *predictive* is a vector that describes such a distribution, chosen so that the predictive of
    a mixture is the weighted mean of its parts': probabilities for classes, moments for a number.
    """

    needs_calibration: ClassVar[bool] = False  # whether it has its own `calibrated`
    relative: ClassVar[bool] = False  # whether only the differences between rows' outputs matter
    averaging_blurs: ClassVar[bool] = False  # whether a mean of calibrated members is too cautious
    noisy: ClassVar[bool] = False  # whether a row carries little information, as if censored
    output_size: ClassVar[float] = 1.0  # how large outputs get, when features predict well
    outputs: int  # the width of the network's last layer

    @abstractmethod
    def encode(self, labels: Array) -> Array:
        """Convert labels to the numbers that the other methods call `targets`."""

    @abstractmethod
    def link(self, raw: Tensor) -> Tensor:
        """Convert a network's last layer (..., rows, width) to `outputs`, or refuse its width."""

    @abstractmethod
    def log_prob(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return each row's term (..., rows) of the log-likelihood; see `pooled`."""

    def pooled(self, totals: Totals, rows: float) -> Totals:
        """Return the log-likelihood of `rows` rows whose terms sum to `totals`.

        That is the sum itself, unless the rows share a parameter that is integrated out.
        """
        return totals

    @abstractmethod
    def predictive(self, outputs: Tensor) -> Tensor:
        """Convert one draw of the outputs to a predictive (..., rows, k)."""

    @abstractmethod
    def log_score(self, predictive: Tensor, targets: Tensor) -> Tensor:
        """Return each row's log score (..., rows), given the predictives of all rows."""

    @abstractmethod
    def uncertainty(self, predictive: Tensor) -> Tensor:
        """Return each predictive's spread (..., rows), by a measure that mixing can only raise."""

    @abstractmethod
    def rescale(self, outputs: Tensor, scale: float | Tensor) -> Tensor:
        """Apply an inverse temperature: 1 changes nothing, and 0 ignores the features."""

    @abstractmethod
    def location(self, predictive: Floats) -> Floats:
        """Return the outputs (rows, width) that a predictive stands for."""

    @abstractmethod
    def moved(self, predictive: Floats, shift: Floats) -> Floats:
        """Return the predictive (..., rows, k) whose `location` is greater by `shift`."""

    def stated(self, predictive: Floats) -> Floats:
        """Convert predictives (..., rows, k) to what a user calls the prediction."""
        return predictive

    def calibrated(self, predictive: Floats, labels: Array) -> Self:
        """Return a copy with constants, such as the noise, fitted to held-out predictions."""
        return self

    def calibrated_in_sample(self, predictive: Floats, spread: Floats, labels: Array) -> Self:
        """The same from the model's own training rows, whose epistemic uncertainty is `spread`."""
        return self.calibrated(predictive, labels)

    @abstractmethod
    def contrasts(self, outputs: Tensor) -> Tensor:
        """Return the quantities (rows, k) whose gradients measure a feature's importance."""

    @abstractmethod
    def explained(self, predictive: Tensor, at: Tensor) -> Tensor:
        """Return the quantity (..., rows) that attributions explain, for rows predicted as `at`."""

    @abstractmethod
    def separation(self, x: Reals, targets: Array) -> Floats:
        """Return each column's association with the outcome, as a t² or F statistic."""

    @abstractmethod
    def regressands(self, targets: Array) -> Floats32:
        """Return the outcome as columns (rows, k) that least squares can fit."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self: ...

    def row_scores(self, predictive: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Return the scores (..., rows) whose means are logged for validation rows."""
        return {"log_loss": -self.log_score(predictive, targets)}

    def guess(self, rows: int) -> Floats:
        """Return the predictive (rows, k) of a model that knows nothing of the rows."""
        outputs = self.link(torch.zeros(rows, self.outputs, dtype=torch.float64))
        return self.predictive(self.rescale(outputs, 0)).numpy()

    def null_evidence(self, targets: Array, weights: Floats32) -> float:
        """The log evidence of the model without features, on the scale of members' ELBOs."""
        outputs = self.link(torch.zeros(len(targets), self.outputs, dtype=torch.float64))
        terms = self.log_prob(outputs, torch.tensor(targets)).numpy() @ weights
        return float(self.pooled(np.array(terms), len(targets)))

    def weighted(self, weights: Floats32) -> Self:
        """Adapt `pooled` to rows whose weights have a mean below 1."""
        return self

    def unit_weights(self, targets: Array, groups: Ints) -> Floats32:
        """Return row weights (rows,) under which each of the `units` counts once."""
        units = self.units(targets, groups)
        return (1 / np.bincount(units)[units]).astype(np.float32)

    def predictable(self, targets: Array, folds: Ints) -> Mask:
        """Mark the rows that a fit without their fold could predict."""
        return np.ones(len(folds), dtype=bool)

    def units(self, targets: Array, groups: Ints) -> Ints:
        """Number the independent observations. Rows of one unit count as one row together."""
        return groups


class ScalarLikelihood(Likelihood):
    """The base of likelihoods whose networks have one output: a mean, or a risk.

    An output of 0 is the prediction without features, and a predictive is its first two moments.
    """

    needs_calibration = True
    outputs = 1

    def link(self, raw: Tensor) -> Tensor:
        if raw.shape[-1] != 1:
            raise InputError(
                f"The network has {raw.shape[-1]} outputs, but this outcome needs 1. "
                "Give its last layer the width that it gets as its second argument."
            )
        return raw

    def predictive(self, outputs: Tensor) -> Tensor:
        return torch.cat([outputs, outputs.square()], dim=-1)

    def uncertainty(self, predictive: Tensor) -> Tensor:
        """Return the variance of the output."""
        return (predictive[..., 1] - predictive[..., 0].square()).clamp(min=0)

    def rescale(self, outputs: Tensor, scale: float | Tensor) -> Tensor:
        return scale * outputs

    def location(self, predictive: Floats) -> Floats:
        return predictive[:, :1]

    def moved(self, predictive: Floats, shift: Floats) -> Floats:
        first, second = np.hsplit(predictive, 2)
        return np.concatenate([first + shift, second + shift * (2 * first + shift)], axis=-1)

    def stated(self, predictive: Floats) -> Floats:
        """Return a number or a risk (..., rows)."""
        moments = torch.tensor(predictive)
        return self.explained(moments, moments).numpy()

    def contrasts(self, outputs: Tensor) -> Tensor:
        return outputs

    def explained(self, predictive: Tensor, at: Tensor) -> Tensor:
        return predictive[..., 0]

    def separation(self, x: Reals, targets: Array) -> Floats:
        """Return the t² of each column's correlation with the regressand."""
        from sklearn.feature_selection import f_regression

        if len(x) < 3:
            return np.zeros(x.shape[1])
        with np.errstate(all="ignore"):
            scores = f_regression(x.astype(np.float64), self.regressands(targets)[:, 0])[0]
        return np.where(np.ptp(x, axis=0) > 0, np.abs(scores), 0).clip(max=PERFECT_SEPARATION)


@dataclass(frozen=True, eq=False)
class Targets:
    """The training rows' encoded outcomes, with their weights, folds and groups."""

    likelihood: Likelihood
    labels: Array  # (rows,), as the likelihood encodes them
    row_weights: Floats32  # (rows,), from their classes and groups
    folds: Ints  # (rows,)
    groups: Ints  # (rows,): the user's, or sets of copies, or one for each row
    by_cohort: bool = False  # whether the folds are whole batches

    @cached_property
    def scoring_weights(self) -> Floats32:
        """Each row's weight in a held-out score; 0 if no fit without its fold can predict it."""
        weights = self.row_weights * self.likelihood.unit_weights(self.labels, self.groups)
        return weights * self.likelihood.predictable(self.labels, self.folds)

    @property
    def null_evidence(self) -> float:
        return self.likelihood.null_evidence(self.labels, self.row_weights)

    def log_scores(self, predictive: Reals, rows: Mask | slice = slice(None)) -> Reals:
        """Return the log scores (..., rows) of these rows, from their predictives (..., rows, k).

        No other row's label counts, even in a score that compares rows.
        """
        labels = torch.tensor(self.labels[rows])
        return self.likelihood.log_score(torch.tensor(predictive), labels).numpy()
