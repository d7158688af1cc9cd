"""Conformal prediction sets and intervals, from the held-out predictions."""

import math
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtri

from rpvbnn.ensemble.decision import decide
from rpvbnn.ensemble.model import Ensemble, Prediction
from rpvbnn.ensemble.targets import unit_weights
from rpvbnn.errors import InputError
from rpvbnn.likelihoods import Gaussian

# So few rows that the least of them is missed more often than alpha may still set the threshold,
# up to this multiple of alpha. Otherwise a class of eight would be in every 90% set.
_LENIENCE = 1.5

Mask = NDArray[np.bool_]


def prediction_sets(
    model: Ensemble, prediction: Prediction, alpha: float, unusual: Mask | None = None
) -> Mask:
    """Which classes (rows, classes) to keep so that each is missed with probability `alpha`.

    Without held-out rows, the set is the model's own: the likeliest classes up to 1 - alpha.
    The predicted class is always kept, and for an unusual row every class.
    """
    _check(alpha)

    def sets_of(own: Ensemble, probabilities: NDArray[np.float64]) -> Mask:
        if own.findings.held_out is not None:
            return probabilities >= class_thresholds(own, alpha)[0]
        likelier = probabilities[:, None, :] > probabilities[:, :, None]
        return (probabilities[:, None, :] * likelier).sum(2) < 1 - alpha

    sets = model.each(prediction, sets_of)
    sets[np.arange(len(sets)), decide(model, prediction)] = True
    return sets if unusual is None else sets | unusual[:, None]


def class_thresholds(model: Ensemble, alpha: float) -> tuple[NDArray[np.float64], Mask]:
    """The least probability that keeps each class, and which classes had to share theirs."""
    _check(alpha)
    held_out = model.findings.held_out
    assert held_out is not None
    codes = model.likelihood.encode(held_out.labels)
    weights = unit_weights(model.likelihood, codes, held_out.groups)
    own = held_out.predictive[np.arange(len(codes)), codes]
    counts = np.bincount(codes, weights, len(model.classes)).round()
    small = alpha * (counts + 1) < 1 - 1e-9
    sharing = small | (not model.sets_by_class)
    rows = [sharing[codes] if shares else codes == c for c, shares in enumerate(sharing)]
    return np.array([_low_quantile(own[r], weights[r], alpha) for r in rows]).clip(0), small


def prediction_intervals(
    model: Ensemble, prediction: Prediction, alpha: float, unusual: Mask | None = None
) -> NDArray[np.float64]:
    """The ends (rows, 2) of intervals that miss the outcome with probability `alpha`.

    Without held-out rows they are the model's own. An unusual row's has no ends.
    """
    _check(alpha)

    def multiple_of(own: Ensemble, predictive: NDArray[np.float64]) -> NDArray[np.float64]:
        held_out, likelihood = own.findings.held_out, cast(Gaussian, own.likelihood)
        if held_out is None:
            return np.full(len(predictive), ndtri(1 - alpha / 2))
        spread = likelihood.uncertainty(torch.tensor(held_out.predictive)).sqrt().numpy()
        errors = np.abs(likelihood.expected(held_out.predictive) - held_out.labels) / spread
        weights = unit_weights(likelihood, held_out.labels, held_out.groups)
        return np.full(len(predictive), -_low_quantile(-errors, weights, alpha))

    reach = model.each(prediction, multiple_of) * np.sqrt(prediction.total)
    reach = reach if unusual is None else np.where(unusual, np.inf, reach)
    centre = cast(Gaussian, model.likelihood).expected(prediction.predictive)
    return np.stack([centre - reach, centre + reach], axis=1)


def _low_quantile(values: NDArray[np.float64], weights: NDArray[Any], alpha: float) -> float:
    """The value that a new one falls below with probability `alpha`; -inf if they are too few."""
    places = alpha * (round(float(weights.sum())) + 1) + 1e-9
    if _LENIENCE * places < 1 or not len(values):
        return -np.inf
    order = np.argsort(values)
    place = np.searchsorted(weights[order].cumsum(), max(math.floor(places), 1) - 0.5)
    return float(values[order][min(int(place), len(values) - 1)])


def _check(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise InputError(f"alpha must lie between 0 and 1; got {alpha}.")
