"""Weights and temperatures chosen by how well candidates predict rows that they never saw."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from rpvbnn.ensemble.calibration import rescale
from rpvbnn.ensemble.evidence import elbo_weights
from rpvbnn.ensemble.members import Member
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
    logits: Sequence[NDArray[np.float32]],
    candidates: Sequence[Member],
    labels: NDArray[np.int64],
    row_weights: NDArray[np.float32],
    folds: NDArray[np.int64],
    log_prior: NDArray[np.float64],
) -> Ranking:
    """`logits` holds each candidate's held-out draws, of shape (draws, rows, classes)."""
    truth = (slice(None), np.arange(len(labels)), labels)
    likelihood = np.stack([_predictive(z, _SCALES, log_prior)[truth] for z in logits])
    scores = np.log(likelihood.clip(1e-12)) * row_weights  # (candidates, scales, rows)
    # Every family has the same prior mass, however many dimensions it tries.
    sizes = Counter(candidate.family for candidate in candidates)
    prior = -np.log([sizes[candidate.family] for candidate in candidates])
    held_out = np.zeros((len(labels), len(log_prior)))
    for fold in np.unique(folds):
        unseen = folds == fold
        weights, picks = _fit(scores @ ~unseen, prior)
        for z, weight, pick in zip(logits, weights, picks, strict=True):
            held_out[unseen] += weight * _predictive(z[:, unseen], _SCALES[[pick]], log_prior)[0]
    weights, picks = _fit(scores.sum(-1), prior)
    best = scores[np.arange(len(picks)), picks]
    dims = np.array([candidate.dim for candidate in candidates])
    held_out /= held_out.sum(1, keepdims=True)
    return Ranking(weights, _SCALES[picks], -best.mean(1), _best_shares(best, dims), held_out)


def _predictive(
    logits: NDArray[np.float32], scales: NDArray[np.float64], log_prior: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Probabilities (scales, rows, classes), averaged over the draws."""
    z, prior = torch.from_numpy(logits), torch.from_numpy(log_prior).float()
    means = [rescale(z, scale, prior).softmax(-1).mean(0) for scale in scales.tolist()]
    return torch.stack(means).numpy()


def _fit(
    totals: NDArray[np.float64], prior: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """From log-likelihoods (candidates, scales), each candidate's weight and best scale's index."""
    # The prior on the scale stops rows that happen to be all right from making it infinite.
    picks = (totals - (np.log(_SCALES) / _SCALE_PRIOR_SD) ** 2 / 2).argmax(1)
    return elbo_weights(prior + _TEMPERING * totals[np.arange(len(picks)), picks]), picks


def _best_shares(scores: NDArray[np.float64], dims: NDArray[np.int64]) -> NDArray[np.float64]:
    """A Bayesian bootstrap of held-out log-likelihoods (candidates, rows), under a 1/d prior."""
    rng = generator("bootstrap")
    totals = [scores @ rng.exponential(size=scores.shape[1]) for _ in range(_BOOTSTRAPS)]
    winners = (np.array(totals) - np.log(dims)).argmax(1)
    return np.bincount(winners, minlength=len(dims)) / _BOOTSTRAPS
