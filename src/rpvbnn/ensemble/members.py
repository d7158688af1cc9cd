"""The records of one member: which it is, how it scored, and what it learnt."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rpvbnn.nn.elbo import Elbo
from rpvbnn.nn.posterior import Posterior
from rpvbnn.projections.base import Projection
from rpvbnn.seeds import derive_seed


@dataclass(frozen=True)
class Member:
    """With the run's seed, this fixes a member's projection, initial weights and noise."""

    stage: int
    family: str
    dim: int
    replicate: int = 0
    fold: int | None = None  # the fold held out from it; None: it sees every training row
    view: str = "raw"

    def seed(self, run_seed: int) -> int:
        return derive_seed(run_seed, self.stage, self.kind, self.dim, self.replicate, self.fold)

    @property
    def kind(self) -> str:
        """Its family, after its view unless that is the table as given."""
        return self.family if self.view == "raw" else f"{self.view}.{self.family}"

    @property
    def name(self) -> str:
        fold = "" if self.fold is None else f"-f{self.fold}"
        return f"s{self.stage}-{self.kind}-d{self.dim}-r{self.replicate}{fold}"

    @property
    def order(self) -> tuple[int, int, str, int, int]:
        fold = -1 if self.fold is None else self.fold
        return self.stage, self.dim, self.kind, self.replicate, fold


@dataclass(frozen=True, eq=False)
class MemberResult:
    """All that weighting needs. It is small, so thousands can be read without their networks."""

    member: Member
    elbo: Elbo
    curve: NDArray[np.float64]  # (points, 3): epoch, log-likelihood, KL
    held_out: NDArray[np.float32] | None  # outputs (draws, rows of its fold, classes)
    # At the curve's points, by the names of the scores; none without validation rows.
    validation: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    engine: str | None = None  # cpu, gpu or autograd; the first release kept no record

    @property
    def diverged(self) -> bool:
        finite_logits = self.held_out is None or np.isfinite(self.held_out).all()
        return not (math.isfinite(self.elbo.value + self.elbo.se) and finite_logits)


@dataclass(frozen=True, eq=False)
class FittedMember:
    projection: Projection
    posterior: Posterior


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A member's whole state under Adam, for any engine. Its noise follows from the epoch."""

    fitted: FittedMember
    moments: NDArray[np.float32]  # (4, size)
    epoch: int
    curve: NDArray[np.float64]  # (points so far, 3): epoch, log-likelihood, KL
    validation: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
