"""The usual classifiers: logistic ridge and lasso, tuned by cross-validation, and two of trees."""

import warnings
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn import config_context, ensemble
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, make_scorer
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from threadpoolctl import ThreadpoolController, threadpool_limits

from rpvbnn.arrays import Ints, Mask, Reals
from rpvbnn.likelihoods.base import Targets
from rpvbnn.outcomes.base import Baseline, Predictor, in_row_span
from rpvbnn.seeds import generator

# Values of C, as multiples of the least at which the slopes leave zero.
_RIDGE_CS = np.geomspace(1, 1e7, 11)
_LASSO_CS = np.geomspace(1, 1e3, 8)
_TUNING_ROWS = 5000
_WORKING_SET = 200
# scikit-learn 1.8 replaced `penalty` by `l1_ratio`.
_L1: dict[str, Any] = {"l1_ratio": 1} if LogisticRegression().l1_ratio == 0 else {"penalty": "l1"}
_OPENMP = ThreadpoolController().select(user_api="openmp")
_THREADED_CELLS = 5_000_000


def ridge(x: Reals, targets: Targets, seed: int) -> Predictor:
    cs = _RIDGE_CS * 10 / max(np.linalg.norm(x) ** 2, 1)
    model = LogisticRegression(max_iter=300)
    return in_row_span(lambda narrow: _tuned(model, cs, narrow, targets, seed), x)


def lasso(x: Reals, targets: Targets, seed: int) -> Predictor:
    # The features are centred, so a class's sums are the gradient at zero slopes.
    gradient = max(np.abs(x[targets.labels == c].sum(0)).max() for c in np.unique(targets.labels))
    return _tuned(WideLasso(), _LASSO_CS / max(gradient, 1), x, targets, seed)


def forest(x: Reals, targets: Targets, seed: int) -> Predictor:
    model = ensemble.RandomForestClassifier(300, n_jobs=-1, random_state=seed)
    model.fit(x, targets.labels, targets.row_weights)
    # Threads would add the trees' votes in a varying order.
    return model.set_params(n_jobs=1).predict_proba


def boosting(x: Reals, targets: Targets, seed: int) -> Predictor:
    """Boost 100 rounds of trees. A wide table samples its features, as binning all is slow."""
    leaf = min(max(len(x) // 20, 1), 20)
    if len(x) < x.shape[1]:
        model = ensemble.GradientBoostingClassifier(
            max_features="sqrt", subsample=0.8, min_samples_leaf=leaf, random_state=seed
        )
    else:
        model = ensemble.HistGradientBoostingClassifier(
            min_samples_leaf=leaf, early_stopping=False, random_state=seed
        )
    # OpenMP's threads gain little on a small table, and stall each other on a busy machine.
    on_few_threads = _OPENMP.wrap(limits=1 if x.size < _THREADED_CELLS else None)
    # Binning is far slower with weights, even equal ones.
    weights = targets.row_weights if np.ptp(targets.row_weights) else None
    on_few_threads(model.fit)(x, targets.labels, weights)
    return on_few_threads(model.predict_proba)


BASELINES: dict[str, Baseline] = {
    "ridge": ridge,
    "lasso": lasso,
    "forest": forest,
    "boosting": boosting,
}


class WideLasso(ClassifierMixin, BaseEstimator):
    """A logistic lasso of each class against the rest, by liblinear on a working set.

    The set grows until no other feature would enter, so the solution is that on all features, at
    a small part of the cost on a wide table.
    """

    def __init__(self, C: float = 1.0) -> None:
        self.C = C

    def fit(self, x: Reals, y: Ints, sample_weight: Reals) -> Self:
        self.classes_ = np.unique(y)
        positives = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        solved = [self._solve(x, y == one, sample_weight) for one in positives]
        self.coef_, self.intercept_ = map(np.array, zip(*solved, strict=True))
        return self

    def predict_proba(self, x: Reals) -> Reals:
        odds = expit(x @ self.coef_.T + self.intercept_).clip(1e-300)
        if odds.shape[1] == 1:
            return np.hstack([1 - odds, odds])
        return odds / odds.sum(1, keepdims=True)

    def _solve(self, x: Reals, truth: Mask, weights: Reals) -> tuple[Reals, float]:
        model = LogisticRegression(
            C=self.C,
            solver="liblinear",
            intercept_scaling=10,
            tol=1e-3,
            max_iter=30,
            random_state=0,
            **_L1,
        )
        slopes = np.zeros(x.shape[1], dtype=x.dtype)
        intercept = 0.0
        working = np.zeros(x.shape[1], dtype=bool)
        while True:
            errors = weights * (expit(x @ slopes + intercept) - truth)
            gradient = np.where(working, 0, self.C * np.abs(errors.astype(x.dtype) @ x))
            if working.any() and gradient.max() <= 1:
                return slopes, intercept
            working[np.argsort(-gradient)[: max(_WORKING_SET, working.sum())]] = True
            model.fit(x[:, working], truth, weights)
            slopes[working] = model.coef_[0]
            intercept = float(model.intercept_[0])


def _tuned(model: Any, cs: Reals, x: Reals, targets: Targets, seed: int) -> Predictor:
    """Choose C by cross-validated log-loss. A class that lies in one fold is never held out."""
    rows = np.sort(generator(seed, "tuning").permutation(len(x))[:_TUNING_ROWS])
    labels, weights, folds = targets.labels[rows], targets.row_weights[rows], targets.folds[rows]
    held = np.where(targets.likelihood.predictable(labels, folds) & (weights > 0), folds, -1)
    scorer = make_scorer(
        log_loss, greater_is_better=False, response_method="predict_proba", labels=np.unique(labels)
    )
    # Threads only slow such small products down.
    threads = threadpool_limits(1 if len(x) <= _TUNING_ROWS else None)
    with warnings.catch_warnings(), threads, config_context(enable_metadata_routing=False):
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        # Of `C` and liblinear, which every release that pyproject.toml allows still has.
        warnings.filterwarnings("ignore", ".* deprecated in version 1.10", FutureWarning)
        if (held >= 0).any():
            search = GridSearchCV(
                model, {"C": cs}, scoring=scorer, cv=PredefinedSplit(held), refit=False
            )
            model.set_params(**search.fit(x[rows], labels, sample_weight=weights).best_params_)
        return model.fit(x, targets.labels, targets.row_weights).predict_proba
