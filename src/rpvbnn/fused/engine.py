"""What an engine does: optimiser steps and likelihood draws for one stack on one set of rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rpvbnn.fused.schedule import Schedule
from rpvbnn.fused.stack import FlatStack
from rpvbnn.likelihoods import Categorical, Gaussian, Likelihood, Survival
from rpvbnn.nn import sampled

# The likelihoods that each device's engine has compiled in.
COMPILED = {"cpu": (Categorical, Gaussian, Survival), "cuda": (Categorical,)}


@dataclass(frozen=True, eq=False)
class ProjectedRows:
    """The rows that a stack is fitted on, on the stack's device."""

    inputs: Sequence[Tensor]  # a (rows, dim) float32 tensor for each member
    labels: Tensor  # the likelihood's targets: (rows,) int64 for classes
    weights: Tensor  # (rows,) float32
    likelihood: Likelihood | None = None  # None for classes, whose number the layout gives


class Engine(ABC):
    """Minimises kl_weight · KL - (rows / batch rows) · batch log-likelihood with Adam.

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
    def train(self, epochs: range) -> NDArray[np.float64]:
        """Run `epochs`; return the log-likelihood summed over the last one's steps (members,)."""

    @abstractmethod
    def log_likelihood(self, members: Sequence[int], draws: range) -> NDArray[np.float64]:
        """The log-likelihood of all rows under each noise draw. Shape (members, draws)."""

    @abstractmethod
    def kl(self) -> NDArray[np.float64]:
        """Shape (members,)."""

    def outputs(self, member: int, inputs: Tensor, draws: range) -> Tensor:
        """One member's last layer (draws, rows, width) for other rows (rows, dim)."""
        posterior = self.stack.posterior(member)
        network = self.stack.layout.network(posterior.dim, seed=0).to(inputs)
        posterior.load_into(network)
        with torch.no_grad(), sampled(network, posterior.seed, draws):
            return network(inputs)


def engine_for(device: torch.device) -> type[Engine]:
    """Imported on demand, as Numba and Triton are slow to load."""
    if device.type == "cuda":
        from rpvbnn.fused.gpu.engine import GpuEngine

        return GpuEngine
    from rpvbnn.fused.cpu.engine import CpuEngine

    return CpuEngine
