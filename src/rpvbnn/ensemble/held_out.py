"""Weights and temperatures chosen by how well candidates predict rows that they never saw."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from rpvbnn.ensemble.evidence import elbo_weights
from rpvbnn.ensemble.members import Member
from rpvbnn.ensemble.targets import Targets
from rpvbnn.likelihoods import Likelihood
from rpvbnn.seeds import generator

_SCALES = np.geomspace(1 / 16, 4, 19)
_SCALE_PRIOR_SD = 0.5
# With few rows, much of one candidate's lead over another is luck, so it counts for only a third.
_TEMPERING = 1 / 3
_BOOTSTRAPS = 1000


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
    scores = np.stack([targets.log_scores(_predictive(z, _SCALES, likelihood)) for z in outputs])
    scores = scores * targets.scoring_weights  # (candidates, scales, rows)
    # Every family has the same prior mass, however many dimensions it tries.
    sizes = Counter(candidate.family for candidate in candidates)
    prior = -np.log([sizes[candidate.family] for candidate in candidates])
    if dim_prior is None:
        dim_prior = -np.log([candidate.dim for candidate in candidates])
    else:
        prior += dim_prior
    held_out = np.zeros(_predictive(outputs[0], _SCALES[:1], likelihood).shape[1:])
    for fold in np.unique(folds):
        unseen = folds == fold
        weights, picks = _fit(scores @ ~unseen, prior)
        for z, weight, pick in zip(outputs, weights, picks, strict=True):
            held_out[unseen] += (
                weight * _predictive(z[:, unseen], _SCALES[[pick]], likelihood, torch.float64)[0]
            )
    weights, picks = _fit(scores.sum(-1), prior)
    best = scores[np.arange(len(picks)), picks]
    return Ranking(weights, _SCALES[picks], -best.mean(1), _best_shares(best, dim_prior), held_out)


def _predictive(
    outputs: NDArray[np.float32],
    scales: NDArray[np.float64],
    likelihood: Likelihood,
    dtype: torch.dtype = torch.float32,
) -> NDArray[np.floating]:
    """Shape (scales, rows, k), averaged over the draws."""
    z = torch.from_numpy(outputs).to(dtype)
    means = [likelihood.predictive(likelihood.rescale(z, s)).mean(0) for s in scales.tolist()]
    return torch.stack(means).numpy()


def _fit(
    totals: NDArray[np.float64], prior: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """From log-likelihoods (candidates, scales), each candidate's weight and best scale's index."""
    # The prior on the scale stops rows that happen to be all right from making it infinite.
    picks = (totals - (np.log(_SCALES) / _SCALE_PRIOR_SD) ** 2 / 2).argmax(1)
    return elbo_weights(prior + _TEMPERING * totals[np.arange(len(picks)), picks]), picks


def _best_shares(
    scores: NDArray[np.float64], log_prior: NDArray[np.float64]
) -> NDArray[np.float64]:
    """A Bayesian bootstrap of held-out log-likelihoods (candidates, rows)."""
    rng = generator("bootstrap")
    totals = [scores @ rng.exponential(size=scores.shape[1]) for _ in range(_BOOTSTRAPS)]
    winners = (np.array(totals) + log_prior).argmax(1)
    return np.bincount(winners, minlength=len(scores)) / _BOOTSTRAPS
