"""What an engine does: optimiser steps and likelihood draws for one stack on one set of rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from rpvbnn.network.schedule import Schedule
from rpvbnn.network.stack import BayesianStack


@dataclass(frozen=True, eq=False)
class ProjectedRows:
    """The rows that a stack is fitted on, on the stack's device."""

    inputs: Sequence[Tensor]  # a (rows, dim) float32 tensor for each member
    labels: Tensor  # (rows,) int64
    weights: Tensor  # (rows,) float32


class Engine(ABC):
    """Minimises kl_weight · KL - (rows / batch rows) · batch log-likelihood with Adam.

    The stack's parameters and `moments` are updated in place, and are the whole state of a fit.
    `moments` has shape (4, members, size): Adam's m and v for mu, then for rho.
    Sample s of step t uses the noise draw t · mc_samples + s.
    """

    def __init__(
        self, stack: BayesianStack, moments: Tensor, rows: ProjectedRows, schedule: Schedule
    ) -> None:
        self.stack, self.moments, self.rows, self.schedule = stack, moments, rows, schedule

    @abstractmethod
    def train(self, epochs: range) -> NDArray[np.float64]:
        """Run `epochs`; return the log-likelihood summed over the last one's steps (members,)."""

    @abstractmethod
    def log_likelihood(self, members: Sequence[int], draws: range) -> NDArray[np.float64]:
        """The log-likelihood of all rows under each noise draw. Shape (members, draws)."""

    def kl(self) -> NDArray[np.float64]:
        """Shape (members,)."""
        return self.stack.kl().detach().cpu().numpy()
