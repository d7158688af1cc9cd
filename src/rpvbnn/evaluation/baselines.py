"""The usual peers for each task. Each maps scaled training rows to a function that predicts."""

from collections.abc import Callable

import numpy as np
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from threadpoolctl import ThreadpoolController

from rpvbnn.ensemble.targets import Targets
from rpvbnn.evaluation import logistic, regression, survival
from rpvbnn.evaluation.linear import Matrix, Predictor

_OPENMP = ThreadpoolController().select(user_api="openmp")
_THREADED_CELLS = 5_000_000
_MOST_TRIED = 500


def forest(x: Matrix, targets: Targets, seed: int) -> Predictor:
    model = RandomForestClassifier(300, n_jobs=-1, random_state=seed)
    model.fit(x, targets.labels, targets.row_weights)
    # Threads would add the trees' votes in a varying order.
    return model.set_params(n_jobs=1).predict_proba


def regression_forest(x: Matrix, targets: Targets, seed: int) -> Predictor:
    """A split tries a third of the features, as is usual, but at most a few hundred."""
    tried = min(max(x.shape[1] // 3, 1), _MOST_TRIED)
    model = RandomForestRegressor(
        300, max_features=tried, min_samples_leaf=2, n_jobs=-1, random_state=seed
    )
    return model.fit(x, targets.labels).set_params(n_jobs=1).predict


def boosting(x: Matrix, targets: Targets, seed: int) -> Predictor:
    """100 rounds of trees. On a wide table, histograms of all features would take minutes."""
    leaf = min(max(len(x) // 20, 1), 20)
    if len(x) < x.shape[1]:
        model = GradientBoostingClassifier(
            max_features="sqrt", subsample=0.8, min_samples_leaf=leaf, random_state=seed
        )
    else:
        model = HistGradientBoostingClassifier(
            min_samples_leaf=leaf, early_stopping=False, random_state=seed
        )
    # OpenMP's threads gain little on a small table, and stall each other on a busy machine.
    on_few_threads = _OPENMP.wrap(limits=1 if x.size < _THREADED_CELLS else None)
    # Binning is far slower with weights, even equal ones.
    weights = targets.row_weights if np.ptp(targets.row_weights) else None
    on_few_threads(model.fit)(x, targets.labels, weights)
    return on_few_threads(model.predict_proba)


BASELINES: dict[str, dict[str, Callable[[Matrix, Targets, int], Predictor]]] = {
    "classification": {
        "ridge": logistic.ridge,
        "lasso": logistic.lasso,
        "forest": forest,
        "boosting": boosting,
    },
    "regression": {
        "ridge": regression.ridge,
        "lasso": regression.lasso,
        "pls": regression.pls,
        "forest": regression_forest,
    },
    "survival": {"ridge": survival.ridge, "lasso": survival.lasso, "forest": survival.forest},
}
