"""The usual classifiers. Each maps scaled training rows to a function that gives probabilities."""

from collections.abc import Callable

import numpy as np
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from threadpoolctl import ThreadpoolController

from rpvbnn.ensemble.targets import Targets
from rpvbnn.evaluation.logistic import Matrix, Predictor, lasso, ridge

_OPENMP = ThreadpoolController().select(user_api="openmp")
_THREADED_CELLS = 5_000_000


def forest(x: Matrix, targets: Targets, seed: int) -> Predictor:
    model = RandomForestClassifier(300, n_jobs=-1, random_state=seed)
    model.fit(x, targets.labels, targets.row_weights)
    # Threads would add the trees' votes in a varying order.
    return model.set_params(n_jobs=1).predict_proba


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


BASELINES: dict[str, Callable[[Matrix, Targets, int], Predictor]] = {
    "ridge": ridge,
    "lasso": lasso,
    "forest": forest,
    "boosting": boosting,
}
