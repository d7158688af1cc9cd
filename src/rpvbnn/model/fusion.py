"""Weighs the parts of a model of several blocks, for whichever of them a sample can use.

Each part was fitted on one set of blocks. A *choice* marks the parts that a sample has all the
blocks for. Every choice gets its own weights and its own calibration, from the training rows.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import scipy  # which loads scipy.optimize when it is first used
import torch
from scipy.special import softmax

from rpvbnn.arrays import Floats, Floats32, Ints, Mask
from rpvbnn.likelihoods import Likelihood
from rpvbnn.outcomes.base import HeldOut, Outcome

# How far a weight may stray from its prior, as a standard deviation. A part that predicts well is
# worth keeping even if another has more luck on the held-out rows.
_WEIGHT_DEVIATION = 0.2
_LEAST_CALIBRATION_ROWS = 30


def pooled(likelihood: Likelihood, predictives: Floats, weights: Floats) -> Floats:
    """Add up what each part (parts, rows, k) says beyond a guess, on the scale of the outputs.

    A number keeps the variance of the parts' mixture.
    """
    guess = likelihood.guess(predictives.shape[1])
    if not weights.any():
        return guess
    beyond = np.array([likelihood.location(p) - likelihood.location(guess) for p in predictives])
    mixture = np.tensordot(weights / weights.sum(), predictives, 1)
    wanted = likelihood.location(guess) + np.tensordot(weights, beyond, 1)
    return likelihood.moved(mixture, wanted - likelihood.location(mixture))


@dataclass(frozen=True, eq=False)
class Fusion:
    """What the training rows show of the parts."""

    sets: Mask  # (parts, blocks): the blocks that each part reads
    fitted: Mask  # (rows, parts): the rows that each was fitted on
    log_factors: Floats  # (parts,): log Bayes factors against no features, by the ELBOs
    folds: Ints  # (rows,)
    row_weights: Floats32  # (rows,)
    held_out: Floats | None = None  # (parts, rows, k), with a guess for a row that lacks the blocks
    _known: dict[bytes, Floats] = field(default_factory=dict, init=False, repr=False)

    def choices(self, present: Mask) -> Mask:
        """Mark the parts (rows, parts) that rows with these blocks (rows, blocks) can use."""
        return np.all(present[:, None] >= self.sets, axis=2)

    def weights(self, outcome: Outcome, choice: Mask, without: int = -1) -> Floats:
        """Weigh the chosen parts on the rows that can use them all, but for the fold `without`.

        With held-out rows the weights need not sum to 1, as blocks that agree add up to more than
        either. Without, they are the parts' posterior probabilities.
        """
        key = np.r_[choice, without].tobytes()
        if key not in self._known:
            rows = self._complete(choice) & (self.folds != without)
            weights = self._known[key] = np.zeros(len(choice))
            weights[choice] = self._prior(choice)
            if choice.sum() > 1 and self.held_out is None:
                evidence = self.log_factors * rows.sum() / self.fitted.sum(0)
                weights[choice] = softmax(np.log(weights[choice]) + evidence[choice])
            elif choice.sum() > 1 and rows.any():
                weights[choice] = self._fit(outcome, choice, rows, weights[choice])
        return self._known[key]

    def cross_fitted(self, outcome: Outcome, choices: Mask) -> Floats:
        """Predict each training row by its own choice of parts, with the other folds' weights."""
        assert self.held_out is not None
        assert outcome.held_out is not None
        plain = outcome.held_out.covariates_only  # for a row without any part
        found = outcome.likelihood.guess(len(choices)) if plain is None else plain.copy()
        for case in np.unique(np.c_[choices, self.folds][choices.any(1)], axis=0):
            choice, fold = case[:-1] > 0, case[-1]
            rows = (choices == choice).all(1) & (self.folds == fold)
            weights = self.weights(outcome, choice, fold)
            found[rows] = pooled(outcome.likelihood, self.held_out[:, rows], weights)
        return found

    def calibrated(self, outcome: Outcome, choice: Mask) -> Outcome:
        """Calibrate on the training rows as if they had only these parts."""
        held = outcome.held_out
        assert held is not None
        rows = self._complete(choice)
        if (
            rows.sum() < _LEAST_CALIBRATION_ROWS
            or outcome.restoring_weights(held.labels, rows) is None
        ):
            rows = np.any(self.fitted[:, choice], axis=1)
        predictive = self.cross_fitted(outcome, self.fitted & choice)[rows]
        own = HeldOut(predictive, held.labels[rows], held.groups[rows])
        likelihood = outcome.likelihood
        if not likelihood.relative:  # or the baseline hazard would be that of who has the blocks
            likelihood = likelihood.calibrated(predictive, own.labels)
        return replace(outcome, likelihood=likelihood, held_out=own)

    def _complete(self, choice: Mask) -> Mask:
        """Mark the training rows that can use all of these parts."""
        return np.all(self.fitted[:, choice], axis=1)

    def _prior(self, choice: Mask) -> Floats:
        """The single blocks share as much weight as the joint fits."""
        joint = self.sets[choice].sum(1) > 1
        shares = 1 / np.bincount(joint, minlength=2)[joint.astype(int)]
        return shares / shares.sum()

    def _fit(self, outcome: Outcome, choice: Mask, rows: Mask, prior: Floats) -> Floats:
        assert self.held_out is not None
        assert outcome.held_out is not None
        likelihood, labels = outcome.likelihood, outcome.held_out.labels
        complete = self._complete(choice)
        if (factors := outcome.restoring_weights(labels, complete)) is None:
            return prior
        guess = likelihood.location(likelihood.guess(rows.sum()))
        beyond = [likelihood.location(p[rows]) - guess for p in self.held_out[choice]]
        parts = torch.tensor(np.array(beyond))
        targets = torch.tensor(likelihood.encode(labels[rows]))
        counts = torch.tensor(self.row_weights[rows] * factors[rows[complete]], dtype=torch.float64)

        def loss(values: Floats) -> tuple[float, Floats]:
            weights = torch.tensor(values, requires_grad=True)
            outputs = torch.tensor(guess) + torch.tensordot(weights, parts, dims=1)
            fit = likelihood.log_score(likelihood.predictive(outputs), targets) @ counts
            penalty = ((weights - torch.tensor(prior)) / _WEIGHT_DEVIATION).square().sum() / 2
            value = penalty - likelihood.pooled(fit, float(counts.sum()))
            return value.item(), torch.autograd.grad(value, weights)[0].numpy()

        with torch.inference_mode(False), torch.enable_grad():
            bounds = [(0, None)] * len(prior)
            return scipy.optimize.minimize(
                loss, prior, jac=True, bounds=bounds, method="L-BFGS-B"
            ).x
