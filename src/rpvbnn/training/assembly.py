"""Builds the model from weighed stages, loading only the networks that carry weight."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from rpvbnn.ensemble.importance import sensitivity, stability
from rpvbnn.ensemble.members import FittedMember, Member
from rpvbnn.ensemble.model import Component, Ensemble, Findings, HeldOut, draws_for
from rpvbnn.ensemble.weighing import Targets, Weighing
from rpvbnn.training.plan import chosen_neighborhood
from rpvbnn.training.problem import Problem

# The lightest members are left out of the model, up to this much weight in all.
_NEGLIGIBLE_WEIGHT = 1e-4
_STABILITY_GROUPS = 5
_STABILITY_NEGLIGIBLE_WEIGHT = 0.2
_IMPORTANCE_ROWS = 1024
_SIGNAL_ODDS = 20

Loader = Callable[[Member], FittedMember]


def assemble(problem: Problem, stages: Sequence[Weighing], load: Loader) -> Ensemble:
    first, last = stages[0], stages[-1]
    components = _components(last, load, _NEGLIGIBLE_WEIGHT)
    held_out = None if first.held_out is None else HeldOut(first.held_out, problem.targets.labels)
    if problem.cross_fitted:
        searched = _components(first, load, _STABILITY_NEGLIGIBLE_WEIGHT)
        folds = {member.fold for member in searched}
        groups = [[c for m, c in searched.items() if m.fold == fold] for fold in folds]
    else:
        listed = list(components.values())
        groups = [listed[i::_STABILITY_GROUPS] for i in range(min(_STABILITY_GROUPS, len(listed)))]
    importances = _importances(problem, components.values())
    findings = Findings(
        best_dim=first.best_dim,
        neighborhood=chosen_neighborhood(problem, first),
        posterior=first.posterior,
        members=pd.concat([_table(stage) for stage in stages], ignore_index=True),
        curves=_padded_curves(stages),
        importances=importances,
        stability=stability([_importances(problem, group) for group in groups], len(importances)),
        held_out=held_out,
        signal_found=None if held_out is None else _beats_the_prior(held_out, problem.targets),
    )
    return Ensemble(
        problem.settings,
        problem.classes,
        problem.targets.log_prior,
        problem.schema,
        problem.preprocessor,
        tuple(components.values()),
        findings,
    )


def _components(stage: Weighing, load: Loader, negligible: float) -> dict[Member, Component]:
    ascending = np.argsort(stage.weights, kind="stable")
    lightest_kept = stage.weights[ascending[np.cumsum(stage.weights[ascending]) > negligible][0]]
    kept = np.flatnonzero(stage.weights >= lightest_kept)
    weights = stage.weights[kept] / stage.weights[kept].sum()
    return {
        stage.results[index].member: Component(
            load(stage.results[index].member), weight, float(stage.scales[index]), draws_for(weight)
        )
        for index, weight in zip(kept.tolist(), weights.tolist(), strict=True)
    }


def _importances(problem: Problem, components: Iterable[Component]) -> NDArray[np.float64]:
    """The effect on the logits of one standard deviation of each input column, summing to 1."""
    x = torch.from_numpy(problem.x[:: 1 + (len(problem.x) - 1) // _IMPORTANCE_ROWS])
    slopes = sum(
        c.weight * c.scale * sensitivity(c.fitted, problem.architecture, x) for c in components
    )
    scaler, schema = problem.preprocessor, problem.schema
    effects = slopes * scaler.deviation * scaler.factor
    by_input = np.bincount(schema.sources[scaler.columns], effects, minlength=len(schema.names))
    return np.divide(by_input, by_input.sum() or 1, dtype=np.float64)


def _beats_the_prior(held_out: HeldOut, targets: Targets) -> bool:
    """Whether the held-out labels are 20 times likelier than under the class frequencies.

    Without a signal the expected likelihood ratio is about 1, so by Markov's inequality it seldom
    gets that far.
    """
    gains = np.log(held_out.own.clip(1e-12)) - targets.log_prior[held_out.labels]
    weights = targets.scoring_weights
    # Unequal weights make the rows worth fewer: the ratio is scaled by Σw / Σw².
    return bool((gains @ weights) * weights.sum() > np.log(_SIGNAL_ODDS) * (weights @ weights))


def _padded_curves(stages: Sequence[Weighing]) -> NDArray[np.float64]:
    """Members on fewer rows may run for more epochs; NaN fills the shorter curves."""
    curves = [result.curve for stage in stages for result in stage.results]
    padded = np.full((len(curves), max(map(len, curves)), 3), np.nan)
    for target, curve in zip(padded, curves, strict=True):
        target[: len(curve)] = curve
    return padded


def _table(stage: Weighing) -> pd.DataFrame:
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
        }
    )
