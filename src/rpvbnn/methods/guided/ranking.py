"""Weights and temperatures, from how well candidates predict held-out rows."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import torch

from rpvbnn.arrays import Array, Floats, Floats32, Ints, Mask, Reals
from rpvbnn.errors import InputError
from rpvbnn.likelihoods import Likelihood
from rpvbnn.likelihoods.base import Targets
from rpvbnn.methods.base import Stage
from rpvbnn.methods.guided import constants
from rpvbnn.methods.stacking import stacking_weights
from rpvbnn.methods.weights import log_prior_over, normalised, usable
from rpvbnn.model.members import Member, MemberResult
from rpvbnn.seeds import generator
from rpvbnn.settings import WeightingSettings

_CELLS_AT_ONCE = 1 << 20
SCALE_LOG_PRIOR = -((np.log(constants.SCALES) / constants.SCALE_PRIOR_SD) ** 2) / 2

Candidate: TypeAlias = tuple[str, str, int]  # view, family, dimension


@dataclass(frozen=True, eq=False)
class Ranking:
    stage: Stage
    posterior: dict[int, float]  # how often each dimension wins a bootstrap of the rows
    held_out: Floats  # (rows, k): each fold, with the weights that the others give
    shortlist: dict[Candidate, float]  # those worth a refit, with their weights before any stacking


def rank(
    results: Sequence[MemberResult],
    targets: Targets,
    settings: WeightingSettings,
    cohorts: Ints | None = None,
    kept: Mapping[int, set[Candidate]] | None = None,
) -> Ranking:
    """Weigh the members of stage 1, to suit a new cohort if the rows' `cohorts` are given.

    Without the user's prior, the weights take all dimensions as equally likely, and the choice of
    the best dimension takes a prior of 1/d. Only a candidate that some trial fold has `kept` gets
    weight.
    """
    dim_prior = settings.prior
    likelihood, folds = targets.likelihood, targets.folds
    places, outputs = _by_candidate(results, folds)
    candidates = [results[own[0]].member for own in places]
    dims = np.array([candidate.dim for candidate in candidates])
    prior = _log_prior(candidates, results, targets) + log_prior_over(dims, dim_prior)
    if likelihood.relative and targets.by_cohort:
        outputs = [_levelled(z, folds) for z in outputs]
    row_weights = targets.scoring_weights
    tempering = constants.TEMPERING * _worth(row_weights, cohorts, settings.cohort_correlation)

    def row_scores(rows: Mask | slice) -> Array:
        """The weighted log scores (candidates, scales, rows) of these rows, taken on their own."""
        tried = (at_scales(z[:, rows], constants.SCALES, likelihood) for z in outputs)
        return np.stack([targets.log_scores(own, rows) for own in tried]) * row_weights[rows]

    scores = row_scores(slice(None))
    scales = constants.SCALES * (constants.SHARPENING if likelihood.averaging_blurs else 1.0)

    def weigh(fold: int | None) -> tuple[Floats, Ints, dict[Candidate, float]]:
        """Without this fold, each candidate's weight and scale's index, and the shortlist."""
        rows = folds != fold
        if fold is None:
            sums = scores.sum(-1)
        else:  # a relative score compares a row with the others, which must not be the fold's
            sums = row_scores(rows).sum(-1) if likelihood.relative else scores @ rows
        totals = likelihood.pooled(sums, float(row_weights @ rows))
        weights, picks = _weigh(totals, prior + _barred(candidates, kept, fold), tempering)
        shortlist = _shortlist(candidates, weights)
        if settings.name == "stacking":  # among the shortlist, so that it needs no other refits
            some = [i for i, one in enumerate(candidates) if candidate_of(one) in shortlist]
            parts = np.vstack([at_scales(outputs[i], scales[[picks[i]]], likelihood) for i in some])
            weights = np.zeros_like(weights)
            given = targets.labels[rows], row_weights[rows]
            weights[some] = stacking_weights(parts[:, rows], likelihood, *given)
        return weights, picks, shortlist

    held_out = np.zeros(at_scales(outputs[0], scales[:1], likelihood).shape[1:])
    for fold in np.unique(folds):
        unseen = folds == fold
        weights, picks, _ = weigh(fold)
        for i in np.flatnonzero(weights):
            own = at_scales(outputs[i][:, unseen], scales[[picks[i]]], likelihood, torch.float64)
            held_out[unseen] += weights[i] * own[0]

    weights, picks, shortlist = weigh(None)
    pooled = partial(likelihood.pooled, rows=float(row_weights.sum()))
    best = scores[np.arange(len(picks)), picks]
    losses = -pooled(best.sum(1)) / max(row_weights.sum(), 1e-12)
    barred = _barred(candidates, kept, None)
    losses[barred < 0] = np.nan  # as if they had not been trained further, which a sweep does
    preference = barred + (log_prior_over(dims, dim_prior) if dim_prior else -np.log(dims))
    winners = dims[(pooled(best @ _resampled(targets.groups)) + preference[:, None]).argmax(0)]

    def by_member(values: Floats, otherwise: float) -> Floats:
        spread = np.full(len(results), otherwise, dtype=np.float64)
        spread[places] = values[:, None]
        return spread

    stage = Stage(
        results,
        by_member(weights / places.shape[1], 0),
        by_member(scales[picks], 1),
        by_member(losses, np.nan),
    )
    tried_dims = sorted({result.member.dim for result in results if not result.diverged})
    posterior = {dim: float(np.mean(winners == dim)) for dim in tried_dims}
    return Ranking(stage, posterior, held_out, shortlist)


def candidate_of(member: Member) -> Candidate:
    return member.view, member.family, member.dim


def _shortlist(members: Sequence[Member], weights: Floats) -> dict[Candidate, float]:
    """Keep the candidates that are heavy enough to matter, in the heaviest views and families."""
    totals: dict[Candidate, float] = defaultdict(float)
    for member, weight in zip(members, weights.tolist(), strict=True):
        totals[candidate_of(member)] += weight
    least = min(constants.LEAST_WEIGHT, max(totals.values()))
    kinds = dict.fromkeys(key[:2] for key in sorted(totals, key=lambda key: -totals[key]))
    heaviest = list(kinds)[: constants.MOST_KINDS]
    return {key: total for key, total in totals.items() if total >= least and key[:2] in heaviest}


def _by_candidate(results: Sequence[MemberResult], folds: Ints) -> tuple[Ints, list[Floats32]]:
    """The candidates that finished on all folds.

    Returns their members' places (candidates, folds) among `results`, and each one's held-out
    outputs (draws, rows, width).
    """
    found: dict[Member, list[int]] = defaultdict(list)
    for index in np.flatnonzero(usable(results)).tolist():
        found[replace(results[index].member, fold=None)].append(index)
    places = [own for own in found.values() if len(own) == folds.max() + 1]
    if not places:
        raise InputError(
            "No projection finished on all folds. Resume the run, or lower trainer.lr."
        )
    row_order = np.argsort(np.argsort(folds, kind="stable"))
    outputs = [np.hstack([np.asarray(results[i].held_out) for i in own]) for own in places]
    return np.array(places), [z[:, row_order] for z in outputs]


def _barred(
    candidates: Sequence[Member], kept: Mapping[int, set[Candidate]] | None, without: int | None
) -> Floats:
    """A log-prior of -inf for each candidate that no trial fold but `without` has kept, else 0."""
    allowed = set[Candidate]().union(
        *(own for fold, own in (kept or {}).items() if fold != without)
    )
    barred = np.array([candidate_of(one) not in allowed for one in candidates])
    return np.where(barred & ~barred.all(), -np.inf, 0)


def _log_prior(
    candidates: Sequence[Member], results: Sequence[MemberResult], targets: Targets
) -> Floats:
    """Each pair of view and family has the same mass, however many dimensions it tries."""
    tried = {replace(result.member, fold=None) for result in results if not result.diverged}
    sizes = Counter(candidate.kind for candidate in tried)
    families = [candidate.family for candidate in candidates]
    prior = -np.log([sizes[candidate.kind] for candidate in candidates])
    if targets.likelihood.noisy:
        # Strong shrinkage pays only where there are many directions, and so not in a small panel.
        odds = np.minimum(constants.NOISY_RIDGE_ODDS, [candidate.dim for candidate in candidates])
        prior += np.log(odds) * np.isin(families, constants.RIDGES)
    return prior


def _levelled(outputs: Floats32, folds: Ints) -> Floats32:
    """Give every fold the same mean risk. A fit without the worst cohort would underrate it."""
    offsets = np.bincount(folds, outputs.mean((0, 2))) / np.bincount(folds) - outputs.mean()
    return outputs - offsets[folds, None].astype(np.float32)


def at_scales(
    outputs: Floats32, scales: Floats, likelihood: Likelihood, dtype: torch.dtype = torch.float32
) -> Reals:
    """The predictive (scales, rows, k) at each inverse temperature, averaged over the draws."""
    z = torch.from_numpy(outputs).to(dtype)
    chunks = torch.tensor(scales).to(z).view(-1, 1, 1, 1).split(1 + _CELLS_AT_ONCE // z.numel())
    return torch.cat(
        [likelihood.predictive(likelihood.rescale(z, s)).mean(1) for s in chunks]
    ).numpy()


def _worth(row_weights: Floats32, cohorts: Ints | None, correlation: float) -> float:
    """Return what a row tells of a new cohort, beside an independent row.

    A cohort's k rows favour the same candidates, so they are worth k / (1 + (k − 1)ρ) (Kish, 1965).
    """
    if cohorts is None or not row_weights.any():
        return 1.0
    sizes = np.bincount(cohorts, row_weights)
    return (sizes / (1 + (sizes - 1).clip(0) * correlation)).sum() / sizes.sum()


def _weigh(totals: Floats, prior: Floats, tempering: float) -> tuple[Floats, Ints]:
    """From log-likelihoods (candidates, scales), each candidate's weight and best scale's index."""
    picks = (totals + SCALE_LOG_PRIOR).argmax(1)
    return normalised(prior + tempering * totals[np.arange(len(picks)), picks]), picks


def _resampled(groups: Ints) -> Array:
    """Row weights (rows, bootstraps) of a Bayesian bootstrap of the groups."""
    rng = generator("bootstrap")
    draws = [
        rng.exponential(size=groups.max() + 1).astype(np.float32)
        for _ in range(constants.BOOTSTRAPS)
    ]
    return np.stack([draw[groups] for draw in draws], axis=1)
