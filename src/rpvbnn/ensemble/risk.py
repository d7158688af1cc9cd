"""What follows from a survival model's risks: curves, and groups."""

from typing import cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rpvbnn.ensemble.model import Ensemble, Prediction
from rpvbnn.errors import InputError
from rpvbnn.likelihoods import Survival

RISK_GROUPS = ("low", "middle", "high")


def survival_curves(
    model: Ensemble, prediction: Prediction, times: ArrayLike
) -> NDArray[np.float64]:
    """Shape (rows, times)."""
    return model.each(
        prediction, lambda own, p: cast(Survival, own.likelihood).survival(p[:, 0], times)
    )


def risk_cuts(model: Ensemble) -> NDArray[np.float64]:
    """Where the held-out rows' risks fall into equally large groups."""
    if (held_out := model.findings.held_out) is None:
        raise InputError("Risk groups are cut on held-out rows, so use the guided method.")
    return np.quantile(held_out.predictive[:, 0], np.arange(1, len(RISK_GROUPS)) / len(RISK_GROUPS))


def risk_groups(model: Ensemble, prediction: Prediction) -> NDArray[np.int64]:
    """Each row's index in `RISK_GROUPS`."""
    return model.each(prediction, lambda own, p: np.searchsorted(risk_cuts(own), p[:, 0]))
