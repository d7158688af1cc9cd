"""Ridge and lasso logistic regression, with the penalty chosen by cross-validation."""

import warnings
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from rpvbnn.ensemble.weighing import Targets
from rpvbnn.seeds import generator

Matrix = NDArray[np.floating]
Predictor = Callable[[Matrix], Matrix]

# Values of C, in units of the least at which the fit begins to move.
_RIDGE_CS, _LASSO_CS = np.geomspace(1, 1e8, 17), np.geomspace(1, 1e4, 12)
_TUNING_ROWS = 5000
# The search for C ends after this many steps that gain less than _LEAST_GAIN.
_PATIENCE, _LEAST_GAIN = 3, 1e-3
_WORKING_SET = 200
# scikit-learn 1.8 replaced `penalty` by `l1_ratio`.
_L1: dict[str, Any] = {"penalty": "l1"} if LogisticRegression().penalty == "l2" else {"l1_ratio": 1}


class _Path(Protocol):
    """Fits for rising values of C on fixed rows, each starting from the last."""

    def __init__(self, x: Matrix, labels: NDArray[np.int64], weights: Matrix) -> None: ...

    def fit(self, c: float) -> Predictor: ...


def ridge(x: Matrix, targets: Targets, seed: int) -> Predictor:
    cs = _RIDGE_CS * 10 / max(np.linalg.norm(x) ** 2, 1)
    if len(x) >= x.shape[1]:
        return _tuned(RidgePath, cs, x, targets, seed)
    # The solution lies in the span of the rows, so nothing is lost by fitting it there.
    span = np.linalg.qr(x.T.astype(np.float64))[0]
    predict = _tuned(RidgePath, cs, x @ span, targets, seed)
    return lambda rows: predict(rows @ span)


def lasso(x: Matrix, targets: Targets, seed: int) -> Predictor:
    # The features are centred, so a class's sums are its pull on their slopes at zero.
    pull = max(np.abs(x[targets.labels == c].sum(0)).max() for c in np.unique(targets.labels))
    return _tuned(LassoPath, _LASSO_CS / max(pull, 1), x, targets, seed)


class RidgePath:
    def __init__(self, x: Matrix, labels: NDArray[np.int64], weights: Matrix) -> None:
        self._rows = x.astype(np.float64), labels, weights
        self._model = LogisticRegression(warm_start=True, max_iter=300)

    def fit(self, c: float) -> Predictor:
        return self._model.set_params(C=c).fit(*self._rows).predict_proba


class LassoPath:
    """Each class against the rest, by liblinear on a working set of features.

    The set grows until no other feature would enter, so the solution is that on all features, at
    a small part of the cost on a wide table.
    """

    def __init__(self, x: Matrix, labels: NDArray[np.int64], weights: Matrix) -> None:
        self._x, self._weights = x, weights
        classes = np.unique(labels)
        self._truths = labels == (classes[1:] if len(classes) == 2 else classes)[:, None]
        self._slopes = np.zeros((len(self._truths), x.shape[1]), dtype=x.dtype)
        self._intercepts = np.zeros(len(self._truths))

    def fit(self, c: float) -> Predictor:
        for index in range(len(self._truths)):
            self._solve(index, c)
        return self._predict

    def _solve(self, index: int, c: float) -> None:
        x, truth, slopes = self._x, self._truths[index], self._slopes[index]
        model = LogisticRegression(
            C=c,
            solver="liblinear",
            intercept_scaling=10,
            tol=1e-3,
            max_iter=30,
            random_state=0,
            **_L1,
        )
        working, solved = slopes != 0, False
        while True:
            errors = self._weights * (expit(x @ slopes + self._intercepts[index]) - truth)
            pull = np.where(working, 0, c * np.abs(errors.astype(x.dtype) @ x))
            if solved and pull.max() <= 1:
                return
            more = max(_WORKING_SET, working.sum())
            working[np.argsort(-pull)[:more]] = True
            model.fit(x[:, working], truth, self._weights)
            slopes[working], self._intercepts[index] = model.coef_[0], model.intercept_[0]
            solved = True

    def _predict(self, x: Matrix) -> Matrix:
        odds = expit(x @ self._slopes.T + self._intercepts).clip(1e-300)
        if odds.shape[1] == 1:
            return np.hstack([1 - odds, odds])
        return odds / odds.sum(1, keepdims=True)


def _tuned(path: type[_Path], cs: Matrix, x: Matrix, targets: Targets, seed: int) -> Predictor:
    # Threads only slow such small products down.
    with warnings.catch_warnings(), threadpool_limits(1 if len(x) <= _TUNING_ROWS else None):
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        best = _best_c(path, cs, x, targets, seed)
        return path(x, targets.labels, targets.row_weights).fit(best)


def _best_c(path: type[_Path], cs: Matrix, x: Matrix, targets: Targets, seed: int) -> float:
    """By log-loss over the folds. A row whose class is in no other fold does not count."""
    labels, weights = targets.labels, targets.row_weights
    rows = np.sort(generator(seed, "tuning").permutation(len(x))[:_TUNING_ROWS])
    folds = []
    for fold in np.unique(targets.folds):
        fitting = rows[targets.folds[rows] != fold]
        seen = np.unique(labels[fitting])
        held = rows[(targets.folds[rows] == fold) & np.isin(labels[rows], seen)]
        if len(seen) > 1 and weights[held].any():
            fits = path(x[fitting], labels[fitting], weights[fitting])
            folds.append((fits, held, np.searchsorted(seen, labels[held])))
    if not folds:
        return 1.0
    scored = np.concatenate([held for _, held, _ in folds])
    losses: list[float] = []
    for c in cs:
        own = [fits.fit(c)(x[held])[np.arange(len(held)), at] for fits, held, at in folds]
        losses.append(np.average(-np.log(np.concatenate(own).clip(1e-6)), weights=weights[scored]))
        if min(losses) > min(losses[:-_PATIENCE], default=np.inf) - _LEAST_GAIN:
            break
    return float(cs[np.argmin(losses)])
