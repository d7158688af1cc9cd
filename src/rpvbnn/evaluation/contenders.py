"""Fits one method or baseline on training rows and scores it on test rows."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rpvbnn.data.dataset import Dataset, Features
from rpvbnn.ensemble.calibration import prediction_sets
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.errors import InputError
from rpvbnn.evaluation.baselines import BASELINES
from rpvbnn.likelihoods.categorical import ClassWeight
from rpvbnn.likelihoods.class_scores import score
from rpvbnn.methods import METHODS, method_settings
from rpvbnn.settings import Settings
from rpvbnn.training.pipeline import fit_ensemble
from rpvbnn.training.problem import Problem

TITLES = {
    "guided": "RPVBNN (guided)",
    "paper": "RPVBNN (paper)",
    "ridge": "Ridge logistic",
    "lasso": "Lasso logistic",
    "forest": "Random forest",
    "boosting": "Gradient boosting",
    "vbnn": "VBNN",
}


@dataclass(frozen=True, eq=False)
class Outcome:
    probabilities: NDArray[np.float64]  # (test rows, classes)
    classes: NDArray[Any]
    scores: dict[str, float | None]
    seconds: float  # of the fit, by the clock
    model: Ensemble | None  # None for a baseline


def run_contender(
    name: str,
    train: Dataset,
    test: Dataset,
    settings: Settings | None = None,
    *,
    class_weight: ClassWeight = None,
    score_train: bool = False,
    alpha: float | None = None,
) -> Outcome:
    """Fit on `train` and predict `test`, in silence.

    Args:
        name: A key of `TITLES`.
        train: The only rows that encoding, scaling, tuning and fitting see.
        test: The rows that are scored: accuracy, balanced_accuracy, auc and log_loss.
        settings: A method's whole settings; by default its own, with seed 0. A baseline takes
            the seed and the preprocessing from them.
        class_weight: "balanced", or a weight for each class.
        score_train: Add train_accuracy to the scores.
        alpha: Add the coverage and set_size of a method's prediction sets at this level.
    """
    if name not in TITLES:
        raise InputError(f"The contender must be one of {', '.join(TITLES)}; got {name!r}.")
    start, model = time.perf_counter(), None
    predict: Callable[[Features], NDArray[np.float64]]
    if name in METHODS:
        problem = Problem(train, settings or method_settings(name), class_weight)
        model = fit_ensemble(problem)
        predict = _predictor(model)
    else:
        given = settings or Settings()
        # The folds of held-out weights serve the baselines' tuning.
        shared = {"seed": given.seed, "preprocess": given.preprocess, "weighting.name": "held_out"}
        problem = Problem(train, Settings().override(shared), class_weight)
        predict = _fit_baseline(name, problem)
    seconds = time.perf_counter() - start

    probabilities, classes = predict(test.features), np.unique(train.labels)
    scores = score(probabilities, test.labels, classes)
    if score_train:
        scores["train_accuracy"] = score(predict(train.features), train.labels, classes)["accuracy"]
    if alpha is not None and model is not None:
        sets = prediction_sets(model, model.predict(test.features), alpha)
        scores["coverage"] = float((sets & (test.labels[:, None] == classes)).any(1).mean())
        scores["set_size"] = float(sets.sum(1).mean())
    return Outcome(probabilities, classes, scores, seconds, model)


def _predictor(model: Ensemble) -> Callable[[Features], NDArray[np.float64]]:
    return lambda rows: model.predict(rows, model.settings.trainer.accelerator).predictive


def _fit_baseline(name: str, problem: Problem) -> Callable[[Features], NDArray[np.float64]]:
    predict = BASELINES[name](problem.table().x, problem.targets, problem.settings.seed)

    def predict_features(features: Features) -> NDArray[np.float64]:
        return np.asarray(
            predict(problem.table().apply(problem.inputs.encode(features))), dtype=np.float64
        )

    return predict_features
