"""Which rows, learning rate and KL weight each optimiser step has; the same for every engine."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rpvbnn.seeds import generator
from rpvbnn.settings import TrainerSettings

BETA_1, BETA_2, ADAM_EPS = 0.9, 0.999, 1e-8


class Schedule:
    """A function of the step number alone, so a fit may be cut into spans of epochs anywhere."""

    def __init__(self, trainer: TrainerSettings, rows: int, seed: int) -> None:
        self.trainer, self.rows, self.seed = trainer, rows, seed
        self.batches = math.ceil(rows / (trainer.batch_size or rows))
        self.epochs = trainer.max_epochs
        if trainer.max_steps is not None:
            self.epochs = min(self.epochs, math.ceil(trainer.max_steps / self.batches))
        # Batches are evened out: a last one of a few rows would give a wild step.
        self.edges = np.arange(self.batches + 1) * rows // self.batches

    def steps(self, epochs: range) -> range:
        return range(epochs.start * self.batches, epochs.stop * self.batches)

    def orders(self, epochs: range) -> NDArray[np.int64]:
        """Row orders (epochs, rows). Batch b is `order[edges[b] : edges[b + 1]]`."""
        if self.batches == 1:
            return np.tile(np.arange(self.rows), (len(epochs), 1))
        return np.stack([generator(self.seed, "order", e).permutation(self.rows) for e in epochs])

    def learning_rates(self, epochs: range) -> NDArray[np.float64]:
        """Shape (steps,)."""
        return self.trainer.lr * cosine(self._progress(epochs), self.trainer.final_lr_ratio)

    def kl_weights(self, epochs: range) -> NDArray[np.float64]:
        """Shape (steps,)."""
        return self.trainer.kl_weight * ramp(self._progress(epochs), self.trainer.kl_warmup)

    def adam_factors(self, epochs: range) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """(a, b) of each step, with which Adam's update is a · m / (√v + b)."""
        count = np.array(self.steps(epochs)) + 1
        root = np.sqrt(1 - BETA_2**count)
        return self.learning_rates(epochs) * root / (1 - BETA_1**count), ADAM_EPS * root

    def _progress(self, epochs: range) -> NDArray[np.float64]:
        return np.array(self.steps(epochs)) / (self.epochs * self.batches)


def cosine(progress: ArrayLike, final_ratio: float) -> NDArray[np.float64]:
    """The share of the learning rate, which falls from 1 to `final_ratio` as progress goes to 1."""
    return final_ratio + (1 - final_ratio) * ((1 + np.cos(np.multiply(np.pi, progress))) / 2)


def ramp(progress: ArrayLike, warmup: float) -> NDArray[np.float64]:
    """The share of the KL's weight, which rises from 0 to 1 over the first `warmup` of a fit."""
    return np.minimum(np.divide(progress, warmup), 1) if warmup else np.ones(np.shape(progress))
