"""Turns one stage's results into weights and a posterior over the dimension."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rpvbnn.ensemble.evidence import dimension_posterior, elbo_weights, log_prior_over
from rpvbnn.ensemble.held_out import rank_candidates
from rpvbnn.ensemble.members import Member, MemberResult
from rpvbnn.ensemble.targets import Targets
from rpvbnn.errors import InputError
from rpvbnn.parts import Spec
from rpvbnn.settings import WeightingSettings

Candidate = tuple[str, str, int]  # view, family, dimension


@dataclass(frozen=True, eq=False)
class WeightedStage:
    """The arrays follow `results`."""

    results: Sequence[MemberResult]
    weights: NDArray[np.float64]
    scales: NDArray[np.float64]
    losses: NDArray[np.float64]  # held-out log-loss; NaN without held-out weights
    posterior: dict[int, float]
    held_out: NDArray[np.float64] | None = None  # predictives (rows, k)

    @property
    def best_dim(self) -> int:
        return max(self.posterior, key=lambda dim: self.posterior[dim])


def weigh(
    results: Sequence[MemberResult], weighting: WeightingSettings, targets: Targets
) -> WeightedStage:
    """`results` must come from one stage on the same training rows."""
    results = sorted(results, key=lambda result: result.member.order)
    if weighting.name == "held_out":
        return _by_held_out_rows(results, targets, weighting.prior)
    usable = _usable(results)
    dims = np.array([result.member.dim for result in results])
    prior = np.where(usable, log_prior_over(dims, weighting.prior), np.nan)
    evidence = elbo_weights(prior + [result.elbo.value for result in results])
    weights = evidence if weighting.name == "elbo" else elbo_weights(prior)
    posterior = dimension_posterior(dims[usable], evidence[usable])
    return WeightedStage(
        results, weights, np.ones(len(dims)), np.full(len(dims), np.nan), posterior
    )


def inherit(results: Sequence[MemberResult], first: WeightedStage) -> WeightedStage:
    """Weights for refits on all rows: a candidate keeps what its folds earned."""
    results = sorted(results, key=lambda result: result.member.order)
    usable, earned = _usable(results), shares(first)
    kinds = [_candidate(result.member) for result in results]
    alive = [kind for kind, ok in zip(kinds, usable, strict=True) if ok]
    weights = usable * np.array([earned[kind][0] / max(alive.count(kind), 1) for kind in kinds])
    scales = np.array([earned[kind][1] for kind in kinds])
    return WeightedStage(
        results, weights / weights.sum(), scales, weights * np.nan, first.posterior
    )


def shares(stage: WeightedStage) -> dict[Candidate, tuple[float, float]]:
    """The total weight and mean scale of each candidate that has weight."""
    totals: dict[Candidate, NDArray[np.float64]] = defaultdict(lambda: np.zeros(2))
    for result, weight, scale in zip(stage.results, stage.weights, stage.scales, strict=True):
        if weight > 0:
            totals[_candidate(result.member)] += (weight, weight * scale)
    return {kind: (float(w), float(ws / w)) for kind, (w, ws) in totals.items()}


def _candidate(member: Member) -> Candidate:
    return member.view, member.family, member.dim


def _usable(results: Sequence[MemberResult]) -> NDArray[np.bool_]:
    usable = np.array([not result.diverged for result in results], dtype=bool)
    if not usable.any():
        raise InputError("Every member diverged. Lower trainer.lr.")
    return usable


def _by_held_out_rows(
    results: Sequence[MemberResult], targets: Targets, prior: Spec
) -> WeightedStage:
    """A candidate is one member for each fold; together they predict every row once."""
    count = targets.folds.max() + 1
    by_candidate: dict[Member, list[int]] = defaultdict(list)
    for index in np.flatnonzero(_usable(results)).tolist():
        by_candidate[replace(results[index].member, fold=None)].append(index)
    whole = {key: indices for key, indices in by_candidate.items() if len(indices) == count}
    if not whole:
        raise InputError(
            "No projection finished on all folds. Resume the run, or lower trainer.lr."
        )
    row_order = np.argsort(np.argsort(targets.folds, kind="stable"))
    outputs = [
        np.concatenate([np.asarray(results[i].held_out) for i in indices], axis=1)[:, row_order]
        for indices in whole.values()
    ]
    dims = np.array([candidate.dim for candidate in whole])
    dim_prior = log_prior_over(dims, prior) if prior else None
    ranking = rank_candidates(outputs, list(whole), targets, dim_prior)

    def by_member(values: NDArray[np.float64], otherwise: float) -> NDArray[np.float64]:
        spread = np.full(len(results), otherwise, dtype=np.float64)
        spread[np.array(list(whole.values()))] = values[:, None]
        return spread

    return WeightedStage(
        results,
        by_member(ranking.weights / count, 0),
        by_member(ranking.scales, 1),
        by_member(ranking.losses, np.nan),
        {int(dim): float(ranking.best_shares[dims == dim].sum()) for dim in np.unique(dims)},
        ranking.held_out,
    )
