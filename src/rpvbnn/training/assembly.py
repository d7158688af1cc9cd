"""Builds the model from weighed stages, loading only the networks that carry weight."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from rpvbnn.data.sketch import sketch
from rpvbnn.ensemble.findings import Findings, HeldOut
from rpvbnn.ensemble.members import FittedMember, Member
from rpvbnn.ensemble.mixture import Component, draws_for
from rpvbnn.ensemble.model import Ensemble, Rows
from rpvbnn.ensemble.targets import Targets
from rpvbnn.ensemble.unusual import Reference
from rpvbnn.ensemble.weights import WeightedStage
from rpvbnn.projections.families import is_linear
from rpvbnn.training.influence import Influence
from rpvbnn.training.plan import chosen_neighborhood
from rpvbnn.training.problem import Problem

# The lightest members are left out of the model, up to this much weight in all.
_NEGLIGIBLE_WEIGHT = 1e-4
_STABILITY_TEAMS = 5
_STABILITY_NEGLIGIBLE_WEIGHT = 0.2
_SIGNAL_ODDS = 50

Loader = Callable[[Member], FittedMember]


def assemble(
    problem: Problem,
    stages: Sequence[WeightedStage],
    load: Loader,
    covariates_only: NDArray[np.float64] | None = None,
) -> Ensemble:
    first, last, load = stages[0], stages[-1], cache(load)
    components, train = _components(last, load, _NEGLIGIBLE_WEIGHT), problem.train
    held_out = None
    if first.held_out is not None:
        batches = None if train.batches is None else np.asarray(train.batches).astype(str)
        rows = train.labels, problem.targets.groups, batches
        held_out = HeldOut(first.held_out, *rows, problem.targets.by_cohort, covariates_only)
    if problem.cross_fitted:
        searched = _components(first, load, _STABILITY_NEGLIGIBLE_WEIGHT)
        folds = {member.fold for member in searched}
        teams = [{m: c for m, c in searched.items() if m.fold == fold} for fold in folds]
    else:
        listed, count = list(components.items()), min(_STABILITY_TEAMS, len(components))
        teams = [dict(listed[i::_STABILITY_TEAMS]) for i in range(count)]
    influence = Influence(problem, components, teams)
    findings = Findings(
        best_dim=first.best_dim,
        neighborhood=chosen_neighborhood(problem, first),
        posterior=first.posterior,
        members=pd.concat([_table(stage) for stage in stages], ignore_index=True),
        curves=_padded_curves(stages),
        importances=influence.importances(components),
        stability=influence.stability(),
        held_out=held_out,
        signal_found=None if held_out is None else _beats_a_guess(held_out, problem.targets),
        effects=influence.effects(),
        panel=problem.panel_search,
        notes=problem.notes,
    )
    preparations = list(dict.fromkeys(influence.preparations[member] for member in components))
    model = Ensemble(
        problem.settings,
        problem.likelihood,
        problem.inputs,
        tuple(preparations),
        tuple(
            replace(c, preparation=preparations.index(influence.preparations[member]))
            for member, c in components.items()
        ),
        findings,
        panel=None if problem.tables.panels is None else tuple(problem.tables.panels[None]),
    )
    return _calibrated(problem, model)


def _calibrated(problem: Problem, model: Ensemble) -> Ensemble:
    """With what the likelihood learns last, and with what ordinary rows are like."""
    x, (inputs, columns), held_out = problem.encoded, model.needed, model.findings.held_out
    if model.panel is not None:
        x = x[:, columns]
    sketched = problem.sketch if model.panel is None else sketch(x, inputs.measured)
    folds = problem.targets.folds if problem.cross_fitted else problem.targets.groups % 5
    likelihood = problem.likelihood
    if likelihood.needs_calibration:
        predictive = (held_out or model.predict(Rows(x), "cpu")).predictive
        likelihood = likelihood.calibrated(predictive, problem.train.labels)
    return replace(model, likelihood=likelihood, reference=Reference.learn(x, sketched, folds))


def _components(stage: WeightedStage, load: Loader, negligible: float) -> dict[Member, Component]:
    ascending = np.argsort(stage.weights, kind="stable")
    lightest_kept = stage.weights[ascending[np.cumsum(stage.weights[ascending]) > negligible][0]]
    kept = np.flatnonzero(stage.weights >= lightest_kept)
    weights, components = stage.weights[kept] / stage.weights[kept].sum(), {}
    for index, weight in zip(kept.tolist(), weights.tolist(), strict=True):
        member, scale = stage.results[index].member, float(stage.scales[index])
        linear = is_linear(member.family)
        components[member] = Component(load(member), weight, scale, draws_for(weight), 0, linear)
    return components


def _beats_a_guess(held_out: HeldOut, targets: Targets) -> bool:
    """Whether the held-out labels are 50 times likelier than without any feature.

    For independent predictions, Markov's inequality would let noise reach 20 in at most one try of
    20. The folds share their training rows, which lengthens the tail, so the bar is higher.
    """
    likelihood, weights = targets.likelihood, targets.scoring_weights
    raw = torch.zeros(len(targets.labels), likelihood.outputs, dtype=torch.float64)
    blind = likelihood.predictive(likelihood.rescale(likelihood.link(raw), 0)).numpy()
    totals = targets.log_scores(np.stack([held_out.predictive, blind])) @ weights
    ours, guess = likelihood.pooled(totals, float(weights.sum()))
    # Unequal weights make the units worth fewer: the ratio is scaled by Σw / Σw².
    by_unit = np.bincount(likelihood.units(targets.labels, targets.groups), weights)
    return bool((ours - guess) * by_unit.sum() > np.log(_SIGNAL_ODDS) * (by_unit @ by_unit))


def _padded_curves(stages: Sequence[WeightedStage]) -> NDArray[np.float64]:
    """Members on fewer rows may run for more epochs; NaN fills the shorter curves."""
    curves = [result.curve for stage in stages for result in stage.results]
    padded = np.full((len(curves), max(map(len, curves)), 3), np.nan)
    for target, curve in zip(padded, curves, strict=True):
        target[: len(curve)] = curve
    return padded


def _table(stage: WeightedStage) -> pd.DataFrame:
    members = [result.member for result in stage.results]
    elbos = [result.elbo for result in stage.results]
    return pd.DataFrame(
        {
            "stage": [member.stage for member in members],
            "dim": [member.dim for member in members],
            "replicate": [member.replicate for member in members],
            "elbo": [elbo.value for elbo in elbos],
            "elbo_se": [elbo.se for elbo in elbos],
            "kl": [elbo.kl for elbo in elbos],
            "weight": stage.weights,
            "family": [member.family for member in members],
            "fold": pd.array([member.fold for member in members], dtype="Int64"),
            "log_likelihood": [elbo.log_likelihood for elbo in elbos],
            "held_out_loss": stage.losses,
            "diverged": [result.diverged for result in stage.results],
            "view": [member.view for member in members],
        }
    )
