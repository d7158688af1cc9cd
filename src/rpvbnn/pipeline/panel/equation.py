"""Fits one linear model to a panel, and tells whether the networks are clearly better than it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from scipy.special import stdtrit

from rpvbnn.arrays import Floats, Ints, Mask
from rpvbnn.data.panel_values import PanelValues
from rpvbnn.methods import features_add
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.equation import Equation, Intervals
from rpvbnn.outcomes.adjustment import adjusters, regress
from rpvbnn.pipeline.influence import with_slopes
from rpvbnn.pipeline.panel.blocks import means_for, with_block_terms
from rpvbnn.pipeline.panel.ridge import Regression
from rpvbnn.seeds import generator
from rpvbnn.training.problem import Problem

# The held-out rows choose the prior deviation of a standardised feature's coefficient, and a factor
# on the whole fit. A strong prior finds the best direction, and the factor restores its confidence.
_DEVIATIONS = np.geomspace(0.02, 3, 10)
_STRETCHES = np.geomspace(1, 4, 7)
# Their log-normal priors.
_USUAL_DEVIATION = 0.25
_DEVIATION_SD = 0.6
_STRETCH_SD = 0.7
# Covariates and batches were not chosen by luck, so they are shrunk no more than this.
_KNOWN_DEVIATION = 1.0
_INTERCEPT_DEVIATION = 10.0
_WEAK_DEVIATION = 2.5  # for the intervals; it only keeps a perfect separation finite
_DRAWS = 32
_MISSES = 0.05
# The networks must lead by so many standard errors, and by so many nats in all and for each row.
_CLEAR_ERRORS = 2.5
_CLEAR_NATS = 3.0
_CLEAR_NATS_A_ROW = 0.01


def with_equation(problem: Problem, model: Ensemble) -> Ensemble:
    """Replace a panel's networks by one linear model, unless they are clearly better."""
    if PanelValues.name not in problem.views or model.held_out is None:
        return model
    targets, search = problem.targets, model.findings.panel
    assert search is not None
    fits = {fold: _FoldFit.of(problem, fold) for fold in np.unique(targets.folds).tolist()}
    shrinkage = _chosen_shrinkage(problem, fits)
    equations = {fold: fit.equation(*shrinkage[fold]) for fold, fit in fits.items()}

    def without(absent: Mask) -> Floats:
        found = problem.likelihood.guess(problem.rows)
        for fold, fit in fits.items():
            x = means_for(problem, fit.x[fit.unseen], fit.columns, absent)
            found[fit.unseen] = equations[fold].predict(problem.likelihood, x)[0].numpy()
        return found

    predictive = without(np.zeros(len(problem.inputs.blocks), dtype=bool))
    given = problem.train.labels, problem.batches
    rivals = [
        problem.outcome.summary(own, *given)[problem.outcome.headline]
        for own in (predictive, model.held_out.predictive)
    ]
    findings = replace(model.findings, panel=replace(search, rivals=np.array(rivals, dtype=float)))
    if _clearly_better(problem, model.held_out.predictive, predictive):
        return replace(model, findings=findings)

    final = _FoldFit.of(problem, None)
    equation = replace(final.equation(*shrinkage[None]), intervals=final.intervals(predictive))
    outcome = replace(model.outcome, held_out=replace(model.held_out, predictive=predictive))
    findings = replace(
        with_slopes(problem, findings, final.slopes(equation)),
        stability=search.chosen,
        signal_found=features_add(problem, replace(model.held_out, predictive=predictive)),
    )
    linear = replace(
        model,
        outcome=outcome,
        preparations=(problem.tables.get(PanelValues.name, None).preparation,),
        components=(),
        findings=findings,
        equation=equation,
    )
    return with_block_terms(problem, linear, without)


@dataclass(frozen=True, eq=False)
class _FoldFit:
    """The linear fits on one fold's panel, at each of the deviations.

    The terms are the intercept, the panel's columns, the covariates and the batches. The batches
    are centred, and left out of the equation, so that it is that of an average batch.
    """

    problem: Problem
    fold: int | None
    x: Floats  # (all training rows, the equation's terms less the intercept)
    columns: Ints  # the encoded column of each of those
    regression: Regression
    priors: Floats  # (deviations, terms)
    modes: Floats  # (deviations, terms, outputs)

    @classmethod
    def of(cls, problem: Problem, fold: int | None) -> "_FoldFit":
        targets, inputs = problem.targets, problem.inputs
        table = problem.tables.get(PanelValues.name, fold)
        rows = problem.fitting_rows(fold)
        weights = targets.row_weights * targets.likelihood.unit_weights(
            targets.labels, targets.groups
        )
        batches = adjusters(problem.rows, problem.batches)[rows]
        x = table.x.astype(np.float64)
        design = np.c_[np.ones(len(rows)), x[rows], batches - batches.mean(0)]
        sources = inputs.schema.sources[table.sources]
        promises = (problem.tables.panels or {})[fold]
        features = sources[: len(sources) - table.covariates]
        priors = np.tile(_DEVIATIONS.clip(_KNOWN_DEVIATION)[:, None], design.shape[1])
        priors[:, 0] = _INTERCEPT_DEVIATION
        factors = [promises[inputs.schema.names[source]] for source in features]
        priors[:, 1 : 1 + len(features)] = np.outer(_DEVIATIONS, factors)
        # A text column's commonest level is the baseline of its others.
        by_share = pd.Series(table.preparation.scaler.mean).groupby(sources)
        priors[:, 1 + by_share.idxmax()[by_share.size() > 1].to_numpy(int)] = 0
        regression = Regression(
            problem.likelihood, design, targets.labels[rows], weights[rows].astype(np.float64)
        )
        return cls(problem, fold, x, table.sources, regression, priors, regression.fit(priors))

    @property
    def unseen(self) -> Ints:
        return np.flatnonzero(self.problem.targets.folds == self.fold)

    @property
    def terms(self) -> int:
        return 1 + self.x.shape[1]

    def equation(self, index: int, stretch: float) -> Equation:
        """Make the equation of one deviation, with draws from its posterior."""
        likelihood, mode, regression = self.problem.likelihood, self.modes[index], self.regression
        fitted = likelihood.predictive(likelihood.link(torch.from_numpy(regression.x @ mode)))
        priors = self.priors[index].copy()
        priors[0] *= not likelihood.relative  # where an intercept has no meaning
        root = regression.covariance_root(mode, priors, regression.precision(fitted.numpy()))
        noise = root @ generator("equation").normal(size=(mode.size, _DRAWS))
        draws = mode + np.moveaxis(np.concatenate([noise, -noise], axis=2), 2, 0)
        shrinkage = np.array([_DEVIATIONS[index], stretch])
        return Equation(stretch * mode[: self.terms], stretch * draws[:, : self.terms], shrinkage)

    def intervals(self, held_out: Floats) -> Intervals:
        """Fit again without shrinkage, and widen the intervals for the choice of the features.

        Choosing k of m features leaves a share 0.05 · k / m for each to miss (Benjamini and
        Yekutieli, 2005). The noise is that of the `held_out` predictions, as the panel's own
        residuals are too small.
        """
        inputs, regression = self.problem.inputs, self.regression
        # No row counts more than once, whatever the class weights.
        regression = replace(
            regression, weights=regression.weights / max(regression.weights.max(), 1)
        )
        precision = regression.precision(held_out)
        priors = _WEAK_DEVIATION * (self.priors[0] > 0)
        priors[0] = _INTERCEPT_DEVIATION * (not self.problem.likelihood.relative)
        mode = regression.fit(priors[None], precision)[0]
        root = regression.covariance_root(mode, priors, precision)
        chosen = (~inputs.is_covariate[self.columns]).sum()
        misses = _MISSES * chosen / (~inputs.is_covariate & ~inputs.unused).sum()
        multiple = stdtrit(max(regression.weights.sum() - self.terms, 1), 1 - misses / 2)
        return Intervals(mode[: self.terms], root[: self.terms], np.array(multiple))

    def slopes(self, equation: Equation) -> Floats:
        """Return the contrasts' slopes (outputs, encoded columns) for a standard deviation."""
        likelihood = self.problem.likelihood
        scaler = self.problem.tables.get(PanelValues.name, self.fold).preparation.scaler
        own = likelihood.contrasts(likelihood.link(torch.tensor(equation.coefficients[1:])))
        sources = self.problem.inputs.schema.sources
        per_unit = pd.DataFrame(own.numpy() * scaler.factor[:, None])
        # A text column's levels are measured from their mean, so that the baseline has a slope too.
        levels = per_unit.groupby(sources[self.columns])
        per_unit -= levels.transform("mean") * (levels.transform("count") > 1)
        slopes = np.zeros((likelihood.outputs, len(sources)))
        slopes[:, self.columns] = per_unit.to_numpy().T * scaler.deviation
        return slopes


def _chosen_shrinkage(
    problem: Problem, fits: dict[int, _FoldFit]
) -> dict[int | None, tuple[int, float]]:
    """Pick a deviation's index and a stretch by the held-out rows; for a fold, by the others'."""
    likelihood, targets = problem.likelihood, problem.targets
    raw = np.empty((len(_DEVIATIONS), problem.rows, likelihood.outputs))
    for fit in fits.values():
        raw[:, fit.unseen] = fit.modes[:, :1] + fit.x[fit.unseen] @ fit.modes[:, 1 : fit.terms]
    outputs = likelihood.link(torch.tensor(raw))
    predictives = torch.stack([likelihood.predictive(s * outputs) for s in _STRETCHES], 1).numpy()
    prior = (
        -np.add.outer(
            np.square(np.log(_DEVIATIONS / _USUAL_DEVIATION) / _DEVIATION_SD),
            np.square(np.log(_STRETCHES) / _STRETCH_SD),
        )
        / 2
    )
    chosen = {}
    for fold in (None, *fits):
        rows = targets.folds != fold
        scores = targets.log_scores(predictives[..., rows, :], rows)
        weights = targets.scoring_weights[rows]
        posterior = prior + likelihood.pooled(scores @ weights, weights.sum())
        index, stretch = np.unravel_index(posterior.argmax(), posterior.shape)
        chosen[fold] = int(index), float(_STRETCHES[stretch])
    return chosen


def _clearly_better(problem: Problem, predictive: Floats, rival: Floats) -> bool:
    """Compare held-out log scores, once each has its best slope and each batch's own level."""
    likelihood, targets = problem.likelihood, problem.targets
    weights = targets.scoring_weights
    if (rows := float(weights.sum())) < 2:
        return False
    given = targets.labels, weights, likelihood.guess(problem.rows)
    batches = adjusters(problem.rows, problem.batches)
    scores = np.array(
        [
            targets.log_scores(regress(likelihood, *given, batches, likelihood.location(own))[0])
            for own in (predictive, rival)
        ]
    )
    lead = np.subtract(*likelihood.pooled(scores @ weights, rows))
    by_group = np.bincount(targets.groups, np.subtract(*scores) * weights)
    is_clear = by_group.sum() > _CLEAR_ERRORS * by_group.std() * np.sqrt(len(by_group))
    return bool(is_clear and lead > max(_CLEAR_NATS, _CLEAR_NATS_A_ROW * rows))
