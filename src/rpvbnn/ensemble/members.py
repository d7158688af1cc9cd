"""The records of one member: which it is, how it scored, and what it learnt."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rpvbnn.network.elbo import Elbo
from rpvbnn.network.layout import Architecture
from rpvbnn.network.noise import PREDICTION_DRAWS
from rpvbnn.network.stack import BayesianStack, Network
from rpvbnn.projections.families import Projection
from rpvbnn.seeds import derive_seed

_ACTIVATIONS_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class Member:
    """With the run's seed, this fixes a member's projection, initial weights and noise."""

    stage: int
    family: str
    dim: int
    replicate: int = 0
    fold: int | None = None  # the fold held out from it; None: it sees every training row

    def seed(self, run_seed: int) -> int:
        return derive_seed(run_seed, self.stage, self.family, self.dim, self.replicate, self.fold)

    @property
    def name(self) -> str:
        fold = "" if self.fold is None else f"-f{self.fold}"
        return f"s{self.stage}-{self.family}-d{self.dim}-r{self.replicate}{fold}"

    @property
    def order(self) -> tuple[int, int, str, int, int]:
        fold = -1 if self.fold is None else self.fold
        return self.stage, self.dim, self.family, self.replicate, fold


@dataclass(frozen=True, eq=False)
class MemberResult:
    """All that weighting needs. It is small, so thousands can be read without their networks."""

    member: Member
    elbo: Elbo
    curve: NDArray[np.float64]  # (points, 3): epoch, log-likelihood, KL
    held_out: NDArray[np.float32] | None  # logits (draws, rows of its fold, classes)

    @property
    def diverged(self) -> bool:
        finite_logits = self.held_out is None or np.isfinite(self.held_out).all()
        return not (math.isfinite(self.elbo.value + self.elbo.se) and finite_logits)


@dataclass(frozen=True, eq=False)
class FittedMember:
    projection: Projection
    network: Network

    @torch.no_grad()
    def sample_logits(self, architecture: Architecture, inputs: Tensor, draws: int) -> Tensor:
        """Logits (draws, rows, classes) for projected `inputs` (rows, dim).

        The draws are the same at every call, so a row's prediction never varies.
        """
        stack = BayesianStack(architecture, [self.network]).to(inputs)
        weights = stack.sample(range(PREDICTION_DRAWS, PREDICTION_DRAWS + draws))
        width = max(self.network.dim, architecture.model.hidden)
        blocks = inputs.split(max(1, _ACTIVATIONS_AT_ONCE // (draws * width)))
        return torch.cat([stack(block[None], weights)[:, 0] for block in blocks], dim=1)
