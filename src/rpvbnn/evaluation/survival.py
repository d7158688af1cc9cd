"""Penalised Cox regression and a survival forest, from scikit-survival."""

import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rpvbnn.ensemble.targets import Targets
from rpvbnn.errors import InputError
from rpvbnn.evaluation.linear import Matrix, Predictor, in_row_span
from rpvbnn.likelihoods.survival import records

# Penalties, in units of one at which the fit has hardly begun to move.
_RIDGE_PENALTIES, _LASSO_PENALTIES = np.geomspace(10, 1e-4, 16), np.geomspace(1, 0.05, 16)
_NEARLY_RIDGE = 1e-8  # the library takes no l1_ratio of 0


def check_installed() -> None:
    if find_spec("sksurv") is None:
        raise InputError(
            'The baselines for survival need an extra: run pip install ".[survival]" in a clone, '
            "or go without them: --baselines none."
        )


def ridge(x: Matrix, targets: Targets, seed: int) -> Predictor:
    penalties = _RIDGE_PENALTIES * max(np.linalg.norm(x) ** 2, 1) / len(x)
    return in_row_span(lambda narrow: _tuned(narrow, targets, penalties, _NEARLY_RIDGE), x)


def lasso(x: Matrix, targets: Targets, seed: int) -> Predictor:
    pull = np.abs(targets.likelihood.regressands(targets.labels).T @ x).max() / len(x)
    return _tuned(x.astype(np.float64), targets, max(pull, 1e-6) * _LASSO_PENALTIES, 1.0)


def forest(x: Matrix, targets: Targets, seed: int) -> Predictor:
    """Its risk is a sum of cumulative hazards, so the logarithm stands for a log hazard ratio."""
    from sksurv.ensemble import RandomSurvivalForest

    model = RandomSurvivalForest(300, n_jobs=-1, random_state=seed, low_memory=True)
    model.fit(x, _records(targets.labels)).set_params(n_jobs=1)
    usual = model.predict(x).mean()
    return lambda rows: np.log((model.predict(rows) / usual).clip(1e-6))


def _tuned(x: Matrix, targets: Targets, penalties: Matrix, l1_ratio: float) -> Predictor:
    """By what each fold adds to the partial likelihood (Verweij and van Houwelingen, 1993)."""
    gains = np.zeros(len(penalties))
    for fold in np.unique(targets.folds):
        seen = targets.folds != fold
        if targets.labels[seen, 0].any():
            risks = (x @ _path(x[seen], targets.labels[seen], penalties, l1_ratio)).T
            gains += _partial(risks, targets, slice(None)) - _partial(risks, targets, seen)
    slopes = _path(x, targets.labels, penalties[: np.nanargmax(gains) + 1], l1_ratio)[:, -1]
    return lambda rows: rows @ slopes


def _path(x: Matrix, labels: Matrix, penalties: Matrix, l1_ratio: float) -> Matrix:
    """Slopes (features, penalties). Where the library stops early, its last ones stand."""
    from sksurv.linear_model import CoxnetSurvivalAnalysis

    for count in range(len(penalties), 0, -1):
        model = CoxnetSurvivalAnalysis(alphas=penalties[:count], l1_ratio=l1_ratio, max_iter=5000)
        try:
            with warnings.catch_warnings(action="ignore"):
                slopes = model.fit(x, _records(labels)).coef_
        except ArithmeticError:  # too weak a penalty lets the slopes overflow
            continue
        if slopes.size:
            return np.pad(slopes, ((0, 0), (0, len(penalties) - slopes.shape[1])), "edge")
    return np.zeros((x.shape[1], len(penalties)))


def _partial(risks: Matrix, targets: Targets, rows: Any) -> Matrix:
    own = torch.tensor(risks[:, rows, None]), torch.tensor(targets.labels[rows])
    return targets.likelihood.log_score(*own).sum(-1).numpy()


def _records(labels: Matrix) -> NDArray[Any]:
    """The encoded clock gives the risk sets that the times do, and nothing else counts."""
    return records(labels[:, 0], 1 + labels[:, 1].astype(np.float64))
