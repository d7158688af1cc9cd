"""Builds the model from weighed stages, loading only the networks that carry weight."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from rpvbnn.ensemble.importance import sensitivity, stability
from rpvbnn.ensemble.members import FittedMember, Member
from rpvbnn.ensemble.model import Component, Ensemble, Findings, HeldOut, draws_for
from rpvbnn.ensemble.targets import Targets
from rpvbnn.ensemble.weights import WeightedStage
from rpvbnn.nn.sensitivity import thinned
from rpvbnn.training.plan import chosen_neighborhood
from rpvbnn.training.problem import Problem

# The lightest members are left out of the model, up to this much weight in all.
_NEGLIGIBLE_WEIGHT = 1e-4
_STABILITY_TEAMS = 5
_STABILITY_NEGLIGIBLE_WEIGHT = 0.2
_SIGNAL_ODDS = 20

Loader = Callable[[Member], FittedMember]


def assemble(problem: Problem, stages: Sequence[WeightedStage], load: Loader) -> Ensemble:
    first, last, load = stages[0], stages[-1], cache(load)
    components = _components(last, load, _NEGLIGIBLE_WEIGHT)
    held_out = None if first.held_out is None else HeldOut(first.held_out, problem.targets.labels)
    x = thinned(torch.from_numpy(problem.x))

    @cache
    def slopes(member: Member) -> NDArray[np.float64]:
        return sensitivity(load(member), problem.architecture(member.stage), problem.likelihood, x)

    def importances_of(chosen: Iterable[tuple[Member, Component]]) -> NDArray[np.float64]:
        return _by_input(
            problem, np.sum([c.weight * c.scale * slopes(m) for m, c in chosen], axis=0)
        )

    if problem.cross_fitted:
        searched = _components(first, load, _STABILITY_NEGLIGIBLE_WEIGHT)
        folds = {member.fold for member in searched}
        teams = [[(m, c) for m, c in searched.items() if m.fold == fold] for fold in folds]
    else:
        listed = list(components.items())
        teams = [listed[i::_STABILITY_TEAMS] for i in range(min(_STABILITY_TEAMS, len(listed)))]
    importances = importances_of(components.items())
    findings = Findings(
        best_dim=first.best_dim,
        neighborhood=chosen_neighborhood(problem, first),
        posterior=first.posterior,
        members=pd.concat([_table(stage) for stage in stages], ignore_index=True),
        curves=_padded_curves(stages),
        importances=importances,
        stability=stability([importances_of(team) for team in teams], len(importances)),
        held_out=held_out,
        signal_found=None if held_out is None else _beats_the_prior(held_out, problem.targets),
    )
    return Ensemble(
        problem.settings,
        problem.likelihood,
        problem.inputs.schema,
        problem.inputs.preprocessor,
        tuple(components.values()),
        findings,
    )


def _components(stage: WeightedStage, load: Loader, negligible: float) -> dict[Member, Component]:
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


def _by_input(problem: Problem, slopes: NDArray[np.float64]) -> NDArray[np.float64]:
    """The effect on the outputs of one standard deviation of each input column, summing to 1."""
    scaler, schema = problem.inputs.preprocessor, problem.inputs.schema
    effects = slopes * scaler.deviation * scaler.factor
    by_input = np.bincount(schema.sources[scaler.columns], effects, minlength=len(schema.names))
    return np.divide(by_input, by_input.sum() or 1, dtype=np.float64)


def _beats_the_prior(held_out: HeldOut, targets: Targets) -> bool:
    """Whether the held-out labels are 20 times likelier than under the class frequencies.

    Without a signal the expected likelihood ratio is about 1, so by Markov's inequality it seldom
    gets that far.
    """
    likelihood, raw = (
        targets.likelihood,
        torch.zeros(len(targets.labels), targets.likelihood.outputs),
    )
    blind = likelihood.predictive(likelihood.rescale(likelihood.link(raw.double()), 0)).numpy()
    gains = targets.log_scores(held_out.probabilities) - targets.log_scores(blind)
    weights = targets.scoring_weights
    # Unequal weights make the rows worth fewer: the ratio is scaled by Σw / Σw².
    return bool((gains @ weights) * weights.sum() > np.log(_SIGNAL_ODDS) * (weights @ weights))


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
        }
    )
