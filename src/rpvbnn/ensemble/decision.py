"""From probabilities to a class: the likeliest, or the positive one at a chosen specificity."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpvbnn.ensemble.model import Ensemble, Prediction
from rpvbnn.ensemble.targets import unit_weights
from rpvbnn.errors import InputError
from rpvbnn.io.cells import cell_text
from rpvbnn.io.names import examples


def positive_class(
    classes: NDArray[Any], positive: Any, specificity: float | None, cross_fitted: bool
) -> int | None:
    """The index of `positive`, if it is named. Raises if a threshold cannot be picked as asked."""
    names = [cell_text(name) for name in classes.tolist()]
    if positive is not None and cell_text(positive) not in names:
        raise InputError(f"The positive class {positive!r} is none of {examples(names)}.")
    if specificity is not None:
        if not 0 < specificity < 1:
            raise InputError(f"The specificity must lie between 0 and 1; got {specificity}.")
        if positive is None:
            raise InputError(f"A specificity needs the positive class: one of {examples(names)}.")
        if not cross_fitted:
            raise InputError("A specificity is set on held-out rows, so use the guided method.")
    return None if positive is None else names.index(cell_text(positive))


def deciding(model: Ensemble, positive: int | None, specificity: float | None) -> Ensemble:
    inner = model.for_batches and deciding(model.for_batches, positive, specificity)
    return replace(model, positive=positive, specificity=specificity, for_batches=inner)


def threshold(model: Ensemble) -> float | None:
    """The positive class is called above this probability; None if the likeliest class is."""
    held_out = model.findings.held_out
    if model.specificity is None or model.positive is None or held_out is None:
        return None
    codes = model.likelihood.encode(held_out.labels)
    weights = unit_weights(model.likelihood, codes, held_out.groups)[codes != model.positive]
    negatives = held_out.predictive[codes != model.positive, model.positive]
    order = np.argsort(negatives)
    # As for a conformal set: a new negative is as likely to take any place among these.
    needed = math.ceil(model.specificity * (round(float(weights.sum())) + 1) - 1e-9)
    place = np.searchsorted(weights[order].cumsum(), needed - 0.5)
    return float(negatives[order][min(place, len(order) - 1)])


def decide_by(model: Ensemble, probabilities: NDArray[np.float64]) -> NDArray[np.int64]:
    """The index (rows,) of each row's class, by this model's own threshold."""
    if (least := threshold(model)) is None:
        return probabilities.argmax(1)
    votes = probabilities.copy()
    votes[:, model.positive] = np.where(probabilities[:, model.positive] > least, np.inf, -np.inf)
    return votes.argmax(1)


def decide(model: Ensemble, prediction: Prediction) -> NDArray[np.int64]:
    return model.each(prediction, decide_by)
