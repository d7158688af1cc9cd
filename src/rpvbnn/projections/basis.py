"""Projections on the leading directions of an ordered basis, which many members share."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Basis:
    """Directions over some of the features, the most useful first."""

    features: int
    columns: NDArray[np.int64]  # (used,)
    directions: NDArray[np.float32] | None  # (rank, used); None: each column is a direction
    center: NDArray[np.float32]  # (rank,): the mean of the coordinates on the rows it was learnt on
    variance: NDArray[np.float32]  # (rank,): their variance

    @property
    def rank(self) -> int:
        return len(self.center)

    @cached_property
    def digest(self) -> str:
        """Names the content, so that a shared basis is stored once."""
        digest = hashlib.sha256(str(self.features).encode())
        for array in (self.columns, self.directions, self.center):
            digest.update(b"" if array is None else array.tobytes())
        return digest.hexdigest()[:20]

    def scores(self, x: Tensor, dim: int) -> Tensor:
        """(rows, features) to the centred coordinates (rows, min(dim, rank))."""
        center = torch.tensor(self.center[:dim]).to(x)
        if self.directions is None:
            return x[:, torch.tensor(self.columns[:dim])] - center
        used = x if self._uses_all else x[:, torch.tensor(self.columns)]
        return used @ torch.tensor(self.directions[:dim]).to(x).T - center

    @cached_property
    def _uses_all(self) -> bool:
        return np.array_equal(self.columns, np.arange(self.features))


@dataclass(frozen=True, eq=False)
class BasisProjection:
    """The first `dim` directions of a basis, times `gain`. Those past its rank are zero."""

    basis: Basis
    dim: int
    gain: float = 1.0

    def apply(self, x: Tensor) -> Tensor:
        """(rows, features) to (rows, dim)."""
        scores = self.gain * self.basis.scores(x, self.dim)
        return F.pad(scores, (0, self.dim - scores.shape[1]))

    def pull_back(self, vectors: Tensor) -> Tensor:
        """Each feature's squared length in `vectors` · A: (k, dim) to (features,)."""
        basis, rank = self.basis, min(self.dim, self.basis.rank)
        used, columns = self.gain * vectors[:, :rank].float(), basis.columns[:rank]
        if basis.directions is not None:
            used, columns = used @ torch.tensor(basis.directions[:rank]), basis.columns
        out = torch.zeros(basis.features, dtype=torch.float64)
        out[torch.tensor(columns)] = used.square().sum(0).double()
        return out


def identity(features: int) -> BasisProjection:
    """A = I: the paper's VBNN baseline."""
    zeros = np.zeros(features, dtype=np.float32)
    return BasisProjection(Basis(features, np.arange(features), None, zeros, zeros + 1), features)
