"""What an engine does: optimiser steps and likelihood draws for one stack on one set of rows.

The `Schedule` of those steps is the same for every engine, and for autograd.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rpvbnn.arrays import Floats, Ints
from rpvbnn.engines.layout import FlatStack
from rpvbnn.likelihoods import Categorical, Gaussian, Likelihood, Survival
from rpvbnn.nn import sampled
from rpvbnn.seeds import generator
from rpvbnn.settings import TrainerSettings

BETA_1 = 0.9
BETA_2 = 0.999
ADAM_EPS = 1e-8
# The likelihoods whose gradients the fused engines know.
COMPILED = (Categorical, Gaussian, Survival)


@dataclass(frozen=True)
class Schedule:
    """Which rows, learning rate and KL weight each optimiser step of one round of training has.

    They depend on the step's number alone, so a round may be cut into spans of epochs anywhere.
    Unless the epochs are fixed, a member that is still rising trains on in another round. That
    doubles its epochs so far, with a fresh optimiser and a fresh cosine, and without warm-up.
    """

    trainer: TrainerSettings
    rows: int
    seed: int
    round: int = 0

    @property
    def minibatches(self) -> int:
        return math.ceil(self.rows / (self.trainer.batch_size or self.rows))

    @property
    def edges(self) -> Ints:
        """Where minibatches begin. They are evened out, as a tiny one would give a poor step."""
        return np.arange(self.minibatches + 1) * self.rows // self.minibatches

    @property
    def epochs(self) -> int:
        """The epoch at which this round ends."""
        trainer = self.trainer
        epochs = trainer.max_epochs or trainer.round_epochs
        steps = trainer.max_steps if trainer.is_fixed else trainer.round_steps
        return min(epochs, math.ceil(steps / self.minibatches) if steps else epochs) << self.round

    @property
    def first(self) -> int:
        """The epoch at which it begins."""
        return self.epochs // 2 if self.round else 0

    @property
    def kl_warmup(self) -> float:
        return 0.0 if self.round else self.trainer.kl_warmup

    @property
    def next_round(self) -> "Schedule | None":
        last = self.trainer.is_fixed or self.round + 1 >= self.trainer.max_rounds
        return None if last else replace(self, round=self.round + 1)

    def reaching(self, epoch: int) -> "Schedule":
        """The round in which a member has finished `epoch` epochs."""
        later = self.next_round
        return later.reaching(epoch) if later and epoch > self.epochs else self

    def steps(self, epochs: range) -> range:
        return range(epochs.start * self.minibatches, epochs.stop * self.minibatches)

    def orders(self, epochs: range) -> Ints:
        """Row orders (epochs, rows). Minibatch b is `order[edges[b] : edges[b + 1]]`."""
        if self.minibatches == 1:
            return np.tile(np.arange(self.rows), (len(epochs), 1))
        return np.stack([generator(self.seed, "order", e).permutation(self.rows) for e in epochs])

    def learning_rates(self, epochs: range) -> Floats:
        """Shape (steps,)."""
        return self.trainer.lr * cosine(self._progress(epochs), self.trainer.final_lr_ratio)

    def kl_weights(self, epochs: range) -> Floats:
        """Shape (steps,)."""
        return self.trainer.kl_weight * ramp(self._progress(epochs), self.kl_warmup)

    def adam_factors(self, epochs: range) -> tuple[Floats, Floats]:
        """(a, b) of each step, with which Adam's update is a · m / (√v + b)."""
        count = self.within_round(np.array(self.steps(epochs))) + 1
        root = np.sqrt(1 - BETA_2**count)
        return self.learning_rates(epochs) * root / (1 - BETA_1**count), ADAM_EPS * root

    def within_round(self, steps: Any) -> Any:
        """Steps as counted from the start of this round."""
        return steps - self.first * self.minibatches

    def _progress(self, epochs: range) -> Floats:
        done = self.within_round(np.array(self.steps(epochs)))
        return done / self.within_round(self.epochs * self.minibatches)


def cosine(progress: ArrayLike, final_ratio: float) -> Floats:
    """The share of the learning rate, which falls from 1 to `final_ratio` as progress goes to 1."""
    return final_ratio + (1 - final_ratio) * ((1 + np.cos(np.multiply(np.pi, progress))) / 2)


def ramp(progress: ArrayLike, warmup: float) -> Floats:
    """The share of the KL's weight, which rises from 0 to 1 over the first `warmup` of a fit."""
    return np.minimum(np.divide(progress, warmup), 1) if warmup else np.ones(np.shape(progress))


class EngineError(RuntimeError):
    """An engine cannot run on this machine, or disagrees with autograd there."""


@dataclass(frozen=True, eq=False)
class ProjectedRows:
    """The rows that a stack is fitted on, on the stack's device."""

    inputs: Sequence[Tensor]  # a (rows, dim) float32 tensor for each member
    labels: Tensor  # the likelihood's targets: (rows,) int64 for classes
    weights: Tensor  # (rows,) float32
    likelihood: Likelihood | None = None  # None for classes, whose number the layout gives


class Engine(ABC):
    """Minimises kl_weight · KL - (rows / minibatch rows) · minibatch log-likelihood with Adam.

    The stack's parameters and `moments` are updated in place, and are the whole state of a fit.
    `moments` has shape (4, members, size): Adam's m and v for mu, then for rho.
    Sample s of step t uses the noise draw t · mc_samples + s.
    """

    def __init__(
        self, stack: FlatStack, moments: Tensor, rows: ProjectedRows, schedule: Schedule
    ) -> None:
        self.stack, self.moments, self.rows, self.schedule = stack, moments, rows, schedule
        self.likelihood = rows.likelihood or Categorical.numbered(max(2, stack.layout.out_features))

    @abstractmethod
    def train(self, epochs: range) -> Floats:
        """Run `epochs`; return the log-likelihood summed over the last one's steps (members,)."""

    @abstractmethod
    def log_likelihood(self, members: Sequence[int], draws: range) -> Floats:
        """The log-likelihood of all rows under each noise draw. Shape (members, draws)."""

    @abstractmethod
    def kl(self) -> Floats:
        """Shape (members,)."""

    def outputs(self, member: int, inputs: Tensor, draws: range) -> Tensor:
        """One member's last layer (draws, rows, width) for other rows (rows, dim)."""
        posterior = self.stack.posterior(member)
        network = self.stack.layout.network(posterior.dim, seed=0).to(inputs)
        posterior.load_into(network)
        with torch.no_grad(), sampled(network, posterior.seed, draws):
            return network(inputs)
