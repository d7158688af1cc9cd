"""Fits one method or baseline on training rows and scores it on test rows."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rpvbnn.data.dataset import Dataset, numbered
from rpvbnn.data.preparation import large_batches
from rpvbnn.ensemble.calibration import prediction_intervals, prediction_sets
from rpvbnn.ensemble.model import Ensemble, Prediction
from rpvbnn.errors import InputError
from rpvbnn.evaluation import survival
from rpvbnn.evaluation.baselines import BASELINES
from rpvbnn.evaluation.linear import Predictor
from rpvbnn.likelihoods import Categorical, Gaussian, Likelihood
from rpvbnn.likelihoods.categorical import ClassWeight
from rpvbnn.methods import METHODS, method_settings
from rpvbnn.settings import Settings
from rpvbnn.training.pipeline import fit_ensemble
from rpvbnn.training.problem import Problem

TITLES = {
    "guided": "RPVBNN (guided)",
    "paper": "RPVBNN (paper)",
    "ridge": "Ridge logistic",
    "lasso": "Lasso logistic",
    "pls": "PLS",
    "forest": "Random forest",
    "boosting": "Gradient boosting",
    "vbnn": "VBNN",
    "covariates": "Covariates alone",
}
_LINEAR_MODELS = {"classification": "logistic", "regression": "regression", "survival": "Cox"}


@dataclass(frozen=True, eq=False)
class Result:
    likelihood: Likelihood  # of the training rows
    predictive: NDArray[np.float64]  # (test rows, k): for classes, their probabilities
    scores: dict[str, float | None]
    seconds: float  # of the fit, by the clock
    model: Ensemble | None = None  # a baseline has neither this
    prediction: Prediction | None = None  # nor this
    aligned: "Result | None" = None  # with each test batch aligned by its own rows


def title_of(name: str, task: str) -> str:
    return TITLES[name].replace("logistic", _LINEAR_MODELS[task])


def check_contender(name: str, task: str, settings: Settings) -> None:
    known = [*METHODS, *BASELINES[task], *["covariates"] * bool(settings.preprocess.covariates)]
    if name not in known:
        raise InputError(f"For {task}, a contender is one of {', '.join(known)}; got {name!r}.")
    if task == "survival" and name not in METHODS:
        survival.check_installed()


def baseline_settings(given: Settings) -> Settings:
    """All features, logged where their values call for it, with folds to tune on."""
    shared = {"seed": given.seed, "preprocess": given.preprocess.model_dump()}
    own = {"preprocess.views": ["log", "raw"], "preprocess.panel": None}
    return Settings().override(shared | own | {"weighting.name": "held_out"})


def run_contender(
    name: str,
    train: Dataset,
    test: Dataset,
    settings: Settings | None = None,
    *,
    class_weight: ClassWeight = None,
    score_train: bool = False,
    alpha: float | None = None,
) -> Result:
    """Fit on `train` and predict `test`, in silence.

    Args:
        name: A method, a key of the task's `BASELINES`, or "covariates" for a ridge on those alone.
        train: The only rows that encoding, scaling, tuning and fitting see.
        test: The rows that are scored, each alone. If they have batches, `aligned` is filled too.
        settings: A method's whole settings; by default its own, with seed 0. A baseline takes
            what `baseline_settings` keeps of them.
        class_weight: "balanced", or a weight for each class.
        score_train: Add train_accuracy, or for another task the training rows' headline score.
        alpha: Add the coverage of a method's sets or intervals at this level, and their set_size
            or interval_width.
    """
    settings = settings or (method_settings(name) if name in METHODS else Settings())
    check_contender(name, train.task, settings)
    start = time.perf_counter()
    if name in METHODS:
        predict = _fit_method(Problem(train, settings, class_weight), alpha)
    else:
        problem = Problem(train, baseline_settings(settings), class_weight)
        predict = _fit_baseline(name, problem, aligning=test.batches is not None)
    seconds = time.perf_counter() - start

    result = predict(replace(test, batches=None))
    if score_train:
        key = "accuracy" if train.task == "classification" else result.likelihood.headline
        result.scores[f"train_{key}"] = predict(replace(train, batches=None)).scores[key]
    aligned = None if test.batches is None else replace(predict(test), seconds=seconds)
    return replace(result, seconds=seconds, aligned=aligned)


def _fit_method(problem: Problem, alpha: float | None) -> Callable[[Dataset], Result]:
    model = fit_ensemble(problem)

    def predict(data: Dataset) -> Result:
        rows = model.rows(data.features, data.batches)
        prediction = model.predict(rows, model.settings.trainer.accelerator)
        scores = model.likelihood.scores(prediction.predictive, data.labels)
        scores |= {} if alpha is None else _coverage(model, prediction, data.labels, alpha)
        return Result(model.likelihood, prediction.predictive, scores, 0, model, prediction)

    return predict


def _coverage(
    model: Ensemble, prediction: Prediction, labels: NDArray[Any], alpha: float
) -> dict[str, float | None]:
    if isinstance(model.likelihood, Categorical):
        sets = prediction_sets(model, prediction, alpha)
        covered = (sets & (labels[:, None] == model.classes)).any(1)
        return {"coverage": float(covered.mean()), "set_size": float(sets.sum(1).mean())}
    if isinstance(model.likelihood, Gaussian):
        low, high = prediction_intervals(model, prediction, alpha).T
        covered = (low <= labels) & (labels <= high)
        return {"coverage": float(covered.mean()), "interval_width": float((high - low).mean())}
    return {}


def _fit_baseline(name: str, problem: Problem, *, aligning: bool) -> Callable[[Dataset], Result]:
    """As for a method, aligned batches are predicted by a fit on aligned training batches."""
    table, likelihood = problem.table(), problem.likelihood
    alone = _fit_table(name, problem)
    twin = problem.aligned() if aligning else None
    within = alone if twin is None else _fit_table(name, twin)

    def predict(data: Dataset) -> Result:
        encoded = problem.inputs.encode(data.features)
        found = np.array(alone(table.apply(encoded)), dtype=np.float64)
        for rows in () if data.batches is None else large_batches(numbered(data.batches)):
            preparation = (twin or problem).table().preparation
            own = preparation.aligned(encoded[rows], problem.settings.preprocess)
            found[rows] = within(own.apply(encoded[rows], np.float32))
        if not isinstance(likelihood, Categorical):
            found = likelihood.predictive(torch.from_numpy(found).reshape(-1, 1)).numpy()
        return Result(likelihood, found, likelihood.scores(found, data.labels), 0)

    return predict


def _fit_table(name: str, problem: Problem) -> Predictor:
    table, peers = problem.table(), BASELINES[problem.train.task]
    # The covariates are a table's last columns.
    fit, first = (peers["ridge"], -table.covariates) if name == "covariates" else (peers[name], 0)
    predict = fit(table.x[:, first:], problem.targets, problem.settings.seed)
    return lambda rows: predict(rows[:, first:])
