"""Weights and temperatures chosen by how well candidates predict rows that they never saw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from rpvbnn.ensemble.calibration import rescale
from rpvbnn.seeds import generator

_SCALES = np.geomspace(1 / 16, 4, 19)
_SCALE_PRIOR_SD = 0.7
_BOOTSTRAPS = 1000
_EM_STEPS = 50


@dataclass(frozen=True, eq=False)
class Stacking:
    weights: NDArray[np.float64]  # (candidates,)
    scales: NDArray[np.float64]  # (candidates,): inverse temperatures
    losses: NDArray[np.float64]  # (candidates,): held-out log-loss
    best_shares: NDArray[np.float64]  # (candidates,): how often each wins a bootstrap of the rows
    held_out: NDArray[np.float64]  # (rows, classes), from weights that never saw the row either


def stack_candidates(
    logits: Sequence[NDArray[np.float32]],
    dims: NDArray[np.int64],
    labels: NDArray[np.int64],
    row_weights: NDArray[np.float32],
    folds: NDArray[np.int64],
    log_prior: NDArray[np.float64],
) -> Stacking:
    """`logits` holds each candidate's held-out draws, of shape (draws, rows, classes)."""
    rows = np.arange(len(labels))
    # (candidates, scales, rows): the probability of the true class
    likelihood = np.stack(
        [[_predictive(z, scale, log_prior)[rows, labels] for scale in _SCALES] for z in logits]
    ).clip(1e-12)
    held_out = np.zeros((len(labels), len(log_prior)))
    for fold in np.unique(folds):
        unseen = folds == fold
        weights, picks = _fit(likelihood[..., ~unseen], row_weights[~unseen])
        for z, weight, pick in zip(logits, weights, picks, strict=True):
            held_out[unseen] += weight * _predictive(z[:, unseen], _SCALES[pick], log_prior)
    weights, picks = _fit(likelihood, row_weights)
    scores = np.log(likelihood[np.arange(len(picks)), picks]) * row_weights
    return Stacking(weights, _SCALES[picks], -scores.mean(1), _best_shares(scores, dims), held_out)


def _predictive(
    logits: NDArray[np.float32], scale: float, log_prior: NDArray[np.float64]
) -> NDArray[np.float64]:
    scaled = rescale(torch.from_numpy(logits), scale, torch.from_numpy(log_prior))
    return scaled.softmax(-1).mean(0).numpy()


def _fit(
    likelihood: NDArray[np.float64], row_weights: NDArray[np.float32]
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Each candidate's weight and the index of its scale."""
    penalty = (np.log(_SCALES) / _SCALE_PRIOR_SD) ** 2 / 2
    picks = (np.log(likelihood) @ row_weights - penalty).argmax(1)
    chosen = likelihood[np.arange(len(picks)), picks]
    weights = np.full(len(chosen), 1 / len(chosen))
    for _ in range(_EM_STEPS):
        weights *= chosen @ (row_weights / (weights @ chosen))
        weights /= weights.sum()
    return weights, picks


def _best_shares(scores: NDArray[np.float64], dims: NDArray[np.int64]) -> NDArray[np.float64]:
    """A Bayesian bootstrap of held-out log-likelihoods (candidates, rows), under a 1/d prior."""
    rng = generator("bootstrap")
    totals = [scores @ rng.exponential(size=scores.shape[1]) for _ in range(_BOOTSTRAPS)]
    winners = (np.array(totals) - np.log(dims)).argmax(1)
    return np.bincount(winners, minlength=len(dims)) / _BOOTSTRAPS
