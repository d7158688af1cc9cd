"""Fits a lasso, and a model of the covariates alone, on a problem's training rows.

The lasso is solved as in glmnet (Friedman et al., 2010): along a path of penalties, by Newton steps
that are each a weighted least-squares lasso on the few features that can enter. That serves every
outcome, at a small part of the cost of the tuned baselines of `evaluate`.
"""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import torch

from rpvbnn.arrays import Floats, Floats32, Ints, Mask
from rpvbnn.data.dataset import fitting_rows
from rpvbnn.data.preparation import CONDENSING, Preparation, natural_kind
from rpvbnn.data.views import View
from rpvbnn.likelihoods.base import Targets
from rpvbnn.model.comparators import ALIGNED_LASSO, COVARIATES_ALONE, LASSO, Comparator
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.outcomes.base import Outcome
from rpvbnn.projections.guide import strongest
from rpvbnn.training.problem import Problem

_PENALTIES = np.geomspace(1, 0.002, 25)  # as multiples of the least at which all slopes are 0
_PATIENCE = 2  # the path ends this many penalties after the best one so far
_LEAST_ENTERING = 30  # so many features may enter in a step, or as many as have a slope
_MOST_STEPS = 50
_LONGEST_STEP = 3.0  # in any row's output, as Newton's method can overshoot
_LEAST_CURVATURE = 1e-5
_CONVERGED = 1e-3
_WEAK_PRIOR = 10.0  # the deviation of a coefficient without a penalty, to keep a separation finite


def with_comparators(model: Ensemble, problem: Problem) -> Ensemble:
    """Give the model its comparators, unless its outcome has no linear model."""
    targets, outcome, inputs = problem.targets, problem.outcome, problem.inputs
    outputs = np.zeros((problem.rows, problem.likelihood.outputs))
    if outcome.linear_terms(outputs, targets.labels, np.ones(problem.rows)) is None:
        return model
    if not targets.folds.any():
        grouped = replace(problem.train, groups=targets.groups)
        folds = grouped.folds(problem.settings.weighting.folds, problem.settings.seed)
        targets = replace(targets, folds=folds)
    encoded, is_covariate = problem.encoded, inputs.is_covariate
    kind = natural_kind(encoded, inputs)
    preparation, x = Preparation.learn(encoded, kind, inputs.measured, CONDENSING)
    covariates = np.flatnonzero(is_covariate)

    def comparator(fit: LinearFit, preparation: Preparation) -> Comparator:
        # One feature is kept even if none has a slope, so that there is something to prepare.
        used = np.flatnonzero(fit.slopes.any(1) | (np.arange(len(fit.slopes)) == 0))
        likelihood = outcome.likelihood.calibrated(
            fit.predictive(fit.outputs), problem.train.labels
        )
        kept = preparation.keeping(np.r_[used, covariates])
        return Comparator(
            kept, likelihood, np.vstack([fit.slopes[used], fit.free[1:]]), fit.free[0]
        )

    known = x[:, is_covariate]
    x[:, is_covariate] = 0
    found = {LASSO: comparator(tuned_lasso(outcome, targets, x, known), preparation)}
    if len(covariates):
        alone = LinearFit.start(outcome, targets, x[:, :0], known, np.arange(problem.rows))
        found[COVARIATES_ALONE] = comparator(alone, replace(preparation, view=View()))
    for rows in problem.aligned_batches:
        own = preparation.aligned(encoded[rows], CONDENSING)
        x[rows] = own.apply(encoded[rows], np.float32) * ~is_covariate
    if problem.aligned_batches:
        found[ALIGNED_LASSO] = comparator(tuned_lasso(outcome, targets, x, known), preparation)
    return replace(model, comparators=found)


def tuned_lasso(outcome: Outcome, targets: Targets, x: Floats32, known: Floats32) -> "LinearFit":
    """Choose the penalty by the folds' likelihood. The `known` columns get no penalty."""
    folds = np.unique(targets.folds)
    whole = LinearFit.start(outcome, targets, x, known, np.arange(len(x)))
    fitting = (fitting_rows(targets.folds, targets.groups, fold) for fold in folds)
    fits = [LinearFit.start(outcome, targets, x, known, rows) for rows in fitting]
    penalties = _PENALTIES * max(whole.largest_gradient(), 1e-9)
    held_out = np.zeros_like(whole.outputs)
    likelihoods: list[float] = []
    for penalty in penalties:
        for fold, fit in zip(folds, fits, strict=True):
            fit.step(penalty)  # one is enough to compare penalties, as the last one was close
            # A Cox model has no level, so its intercept must not part one fold from another.
            outputs = fit.outputs - fit.free[0] * targets.likelihood.relative
            held_out[targets.folds == fold] = outputs[targets.folds == fold]
        scores = targets.log_scores(whole.predictive(held_out))
        likelihoods.append(float(scores @ targets.scoring_weights))
        if len(likelihoods) - np.argmax(likelihoods) > _PATIENCE:
            break
    best = np.argmax(likelihoods)
    for penalty in penalties[:best]:
        whole.step(penalty)
    whole.solve(penalties[best])
    return whole


@dataclass(eq=False)
class LinearFit:
    """A penalised generalised linear model, on its way to a solution."""

    outcome: Outcome
    targets: Targets
    x: Floats32  # (rows, features)
    known: Floats  # (rows, 1 + covariates): a constant, and the columns without a penalty
    weights: Floats  # (rows,), with 0 for a row that is only predicted
    slopes: Floats  # (features, outputs)
    free: Floats  # (1 + covariates, outputs): the coefficients of `known`
    outputs: Floats  # (rows, outputs)

    @classmethod
    def start(
        cls, outcome: Outcome, targets: Targets, x: Floats32, known: Floats32, rows: Ints
    ) -> "LinearFit":
        """Fit the `known` columns alone, on these rows."""
        weights = np.zeros(len(x))
        weights[rows] = targets.row_weights[rows]
        columns = np.c_[np.ones(len(x)), known]
        sizes = x.shape[1], columns.shape[1], len(x)
        zeros = (np.zeros((size, targets.likelihood.outputs)) for size in sizes)
        fit = cls(outcome, targets, x, columns, weights, *zeros)
        fit.solve(np.inf)
        return fit

    def predictive(self, outputs: Floats) -> Floats:
        likelihood = self.targets.likelihood
        return likelihood.predictive(likelihood.link(torch.tensor(outputs))).numpy()

    def largest_gradient(self) -> float:
        return max(self._gradient(errors).max(initial=0) for errors in self._terms()[0].T)

    def solve(self, penalty: float) -> None:
        for _ in range(_MOST_STEPS):
            if self.step(penalty) < _CONVERGED:
                return

    def step(self, penalty: float) -> float:
        """Take a Newton step for each output in turn. Returns the largest change in an output.

        The `penalty` on the slopes' absolute sum is for each unit of the rows' weight.
        """
        return max([self._step(index, penalty) for index in range(self.outputs.shape[1])])

    def _step(self, index: int, penalty: float) -> float:
        errors, curvature = (terms[:, index] for terms in self._terms())
        curvature = curvature.clip(_LEAST_CURVATURE)
        working = self._working(self.slopes[:, index] != 0, errors, penalty)
        x = self.x[:, working]
        root = np.sqrt(self.weights * curvature)[:, None]
        # The weak prior is a further row for each known column, and those are then projected out.
        count = self.known.shape[1]
        basis, triangle = np.linalg.qr(np.vstack([root * self.known, np.eye(count) / _WEAK_PRIOR]))
        both = np.zeros((len(basis), 1 + len(working)), order="F")
        both[:-count] = root * np.c_[self.outputs[:, index] + errors / curvature, x]
        along = basis.T @ both
        both -= basis @ along
        before = self.slopes[working, index]
        slopes = _least_squares_lasso(both, penalty * self.weights.sum(), before)
        free = np.linalg.solve(triangle, along[:, 0] - along[:, 1:] @ slopes)

        change = x @ slopes + self.known @ free - self.outputs[:, index]
        largest = float(np.abs(change[self.weights > 0]).max(initial=0))
        share = _LONGEST_STEP / max(largest, _LONGEST_STEP)
        self.slopes[working, index] += share * (slopes - before)
        self.free[:, index] += share * (free - self.free[:, index])
        self.outputs[:, index] += share * change
        return largest

    def _terms(self) -> tuple[Floats, Floats]:
        terms = self.outcome.linear_terms(self.outputs, self.targets.labels, self.weights)
        assert terms is not None
        return terms

    def _gradient(self, errors: Floats) -> Floats32:
        shares = self.weights * errors / (self.weights.sum() or 1)
        return np.abs(shares.astype(np.float32) @ self.x)

    def _working(self, active: Mask, errors: Floats, penalty: float) -> Ints:
        """List the features that have a slope, and the steepest of those that would get one."""
        if np.isinf(penalty):
            return np.flatnonzero(active)
        gradient = self._gradient(errors)
        entering = np.flatnonzero(~active & (gradient > penalty))
        steepest = entering[strongest(gradient[entering], max(_LEAST_ENTERING, active.sum()))]
        return np.r_[np.flatnonzero(active), steepest]


def _least_squares_lasso(both: Floats, penalty: float, start: Floats) -> Floats:
    """Regress the first column on the others, with this penalty on half the sum of squares."""
    from sklearn import config_context
    from sklearn.linear_model import lasso_path

    if not len(start):
        return start
    # A step need not converge, as the next one goes on from it.
    with warnings.catch_warnings(action="ignore"), config_context(skip_parameter_validation=True):
        path = lasso_path(
            both[:, 1:],
            both[:, 0],
            alphas=[penalty / len(both)],
            coef_init=start.copy(),
            precompute=False,
            check_input=False,
            max_iter=200,
            random_state=0,  # unused, but otherwise drawn from the global generator
        )
    return path[1][:, 0]
