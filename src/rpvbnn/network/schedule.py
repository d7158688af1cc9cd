"""Which rows, learning rate and KL weight each optimiser step has; the same for every engine."""

import math

import numpy as np
from numpy.typing import NDArray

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
        """A cosine from `lr` down to `lr * final_lr_ratio`. Shape (steps,)."""
        ratio = self.trainer.final_lr_ratio
        cosine = (1 + np.cos(np.pi * self._progress(epochs))) / 2
        return self.trainer.lr * (ratio + (1 - ratio) * cosine)

    def kl_weights(self, epochs: range) -> NDArray[np.float64]:
        """A ramp over the first `kl_warmup` of the fit, then `kl_weight`. Shape (steps,)."""
        progress, warmup = self._progress(epochs), self.trainer.kl_warmup
        ramp = np.minimum(progress / warmup, 1) if warmup else np.ones_like(progress)
        return self.trainer.kl_weight * ramp

    def adam_factors(self, epochs: range) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """(a, b) of each step, with which Adam's update is a · m / (√v + b)."""
        count = np.array(self.steps(epochs)) + 1
        root = np.sqrt(1 - BETA_2**count)
        return self.learning_rates(epochs) * root / (1 - BETA_1**count), ADAM_EPS * root

    def _progress(self, epochs: range) -> NDArray[np.float64]:
        return np.array(self.steps(epochs)) / (self.epochs * self.batches)
