"""Weights and temperatures chosen by how well candidates predict rows that they never saw."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from rpvbnn.ensemble.evidence import elbo_weights
from rpvbnn.ensemble.members import Member
from rpvbnn.ensemble.targets import Targets
from rpvbnn.likelihoods import Likelihood
from rpvbnn.projections.families import PORTABLE, RIDGES
from rpvbnn.seeds import generator

_SCALES = np.geomspace(1 / 16, 4, 19)
_SCALE_PRIOR_SD = 0.5
# With few rows, much of one candidate's lead over another is luck, so it counts for only a third.
_TEMPERING = 1 / 3
# A lead on a few cohorts says less of the next one than their many rows suggest.
_PORTABLE_ODDS = 20
_BOOTSTRAPS = 1000
_CELLS_AT_ONCE = 1 << 20


@dataclass(frozen=True, eq=False)
class Ranking:
    weights: NDArray[np.float64]  # (candidates,)
    scales: NDArray[np.float64]  # (candidates,): inverse temperatures
    losses: NDArray[np.float64]  # (candidates,): held-out log-loss
    best_shares: NDArray[np.float64]  # (candidates,): how often each wins a bootstrap of the rows
    held_out: NDArray[np.float64]  # (rows, classes), weighted by the other folds' scores


def rank_candidates(
    outputs: Sequence[NDArray[np.float32]],
    candidates: Sequence[Member],
    targets: Targets,
    dim_prior: NDArray[np.float64] | None = None,
) -> Ranking:
    """`outputs` holds each candidate's held-out draws, of shape (draws, rows, width).

    `dim_prior` is the user's log-prior of each candidate's dimension. Without it, the weights take
    all dimensions as equally likely, and the choice of the best one takes a prior of 1/d.
    """
    likelihood, folds = targets.likelihood, targets.folds
    scales = likelihood.sharpening * _SCALES
    if likelihood.relative and targets.by_cohort:
        outputs = [_levelled(z, folds) for z in outputs]
    scores = np.stack([targets.log_scores(_predictive(z, _SCALES, likelihood)) for z in outputs])
    evidence = targets.scoring_weights
    scores = scores * evidence  # (candidates, scales, rows)
    prior = _log_prior(candidates, targets)
    if dim_prior is None:
        dim_prior = -np.log([candidate.dim for candidate in candidates])
    else:
        prior += dim_prior
    held_out = np.zeros(_predictive(outputs[0], _SCALES[:1], likelihood).shape[1:])
    for fold in np.unique(folds):
        unseen = folds == fold
        weights, picks = _fit(likelihood.pooled(scores @ ~unseen, float(evidence @ ~unseen)), prior)
        for z, weight, pick in zip(outputs, weights, picks, strict=True):
            own = _predictive(z[:, unseen], scales[[pick]], likelihood, torch.float64)
            held_out[unseen] += weight * own[0]
    pooled = partial(likelihood.pooled, rows=float(evidence.sum()))
    weights, picks = _fit(pooled(scores.sum(-1)), prior)
    best = scores[np.arange(len(picks)), picks]
    losses = -pooled(best.sum(1)) / max(evidence.sum(), 1e-12)
    shares = _best_shares(pooled(best @ _resampled(targets.groups)), dim_prior)
    return Ranking(weights, scales[picks], losses, shares, held_out)


def _log_prior(candidates: Sequence[Member], targets: Targets) -> NDArray[np.float64]:
    """A view's family has one mass, however many dimensions it tries."""
    sizes = Counter(candidate.kind for candidate in candidates)
    families = [candidate.family for candidate in candidates]
    prior = -np.log([sizes[candidate.kind] for candidate in candidates])
    # Strong shrinkage pays only where there are many directions, and so not in a small panel.
    odds = np.minimum(targets.likelihood.ridge_odds, [candidate.dim for candidate in candidates])
    prior += np.log(odds) * np.isin(families, RIDGES)
    return prior + np.log(_PORTABLE_ODDS) * targets.by_cohort * np.isin(families, PORTABLE)


def _levelled(outputs: NDArray[np.float32], folds: NDArray[np.int64]) -> NDArray[np.float32]:
    """At one mean in every fold. A fit without the worst cohort would expect the best of it."""
    offsets = np.bincount(folds, outputs.mean((0, 2))) / np.bincount(folds) - outputs.mean()
    return outputs - offsets[folds, None].astype(np.float32)


def _predictive(
    outputs: NDArray[np.float32],
    scales: NDArray[np.float64],
    likelihood: Likelihood,
    dtype: torch.dtype = torch.float32,
) -> NDArray[np.floating]:
    """Shape (scales, rows, k), averaged over the draws."""
    z = torch.from_numpy(outputs).to(dtype)
    blocks = torch.tensor(scales).to(z).view(-1, 1, 1, 1).split(1 + _CELLS_AT_ONCE // z.numel())
    return torch.cat(
        [likelihood.predictive(likelihood.rescale(z, s)).mean(1) for s in blocks]
    ).numpy()


def _fit(
    totals: NDArray[np.float64], prior: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """From log-likelihoods (candidates, scales), each candidate's weight and best scale's index."""
    # The prior on the scale stops rows that happen to be all right from making it infinite.
    picks = (totals - (np.log(_SCALES) / _SCALE_PRIOR_SD) ** 2 / 2).argmax(1)
    return elbo_weights(prior + _TEMPERING * totals[np.arange(len(picks)), picks]), picks


def _resampled(groups: NDArray[np.int64]) -> NDArray[np.float32]:
    """Row weights (rows, bootstraps) of a Bayesian bootstrap of the groups."""
    rng = generator("bootstrap")
    draws = [rng.exponential(size=groups.max() + 1).astype(np.float32) for _ in range(_BOOTSTRAPS)]
    return np.stack([draw[groups] for draw in draws], axis=1)


def _best_shares(
    totals: NDArray[np.float64], log_prior: NDArray[np.float64]
) -> NDArray[np.float64]:
    """How often each candidate wins, from log-likelihoods (candidates, bootstraps)."""
    winners = (totals + log_prior[:, None]).argmax(0)
    return np.bincount(winners, minlength=len(totals)) / _BOOTSTRAPS
