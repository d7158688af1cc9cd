"""Random projections with orthonormal rows, which are stored as a seed and generated in chunks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rpvbnn.arrays import Floats
from rpvbnn.errors import InputError
from rpvbnn.projections.basis import Basis, BasisProjection, LinearProjection
from rpvbnn.seeds import derive_seed

LAWS = ("ternary", "gaussian", "very_sparse")

# Saved models hold only the recipe, so these, like the laws, are part of their format.
_CHUNK_COLUMNS = 4096
_LEVELS = 1 << 16

_MOST_DRAWS = 1000
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class RandomProjection(LinearProjection):
    """A (dim, features) matrix of independent entries, after Gram-Schmidt over its rows."""

    law: str
    a: float
    seed: int
    dim: int
    features: int

    @classmethod
    def draw(cls, law: str, a: float, seed: int, dim: int, features: int) -> Self:
        """Draw matrices until one has full rank, and return that one."""
        for attempt in range(_MOST_DRAWS):
            projection = cls(law, a, derive_seed(seed, attempt), dim, features)
            if _orthonormaliser(projection, _CPU) is not None:
                return projection
        raise InputError(
            f"No {law} projection of rank {dim} turned up in {_MOST_DRAWS} draws. "
            "Lower projection.dim, or use projection=gaussian."
        )

    def entries(self, device: torch.device = _CPU) -> Iterator[tuple[slice, Tensor]]:
        """Yield each chunk of columns with its raw entries (dim, chunk), in float64."""
        quantiles = _quantiles(self.law, self.a, self.features)
        for chunk, start in enumerate(range(0, self.features, _CHUNK_COLUMNS)):
            size = self.dim * min(_CHUNK_COLUMNS, self.features - start)
            # NumPy promises never to change a bit generator's raw stream, unlike its samplers.
            words = np.random.PCG64([self.seed, chunk]).random_raw(size // 4 + 1)
            levels = words.astype("<u8", copy=False).view("<u2")[:size].reshape(self.dim, -1)
            entries = torch.from_numpy(quantiles.take(levels)).to(device)
            yield slice(start, start + _CHUNK_COLUMNS), entries

    def chunks(self, device: torch.device = _CPU) -> Iterator[tuple[slice, Tensor]]:
        """Yield each chunk of columns with its part (dim, chunk) of the orthonormal matrix."""
        mix = _orthonormaliser(self, device)
        assert mix is not None, "only draws of full rank are kept"
        return ((columns, mix @ entries) for columns, entries in self.entries(device))

    def apply(self, x: Tensor) -> Tensor:
        out = x.new_zeros(len(x), self.dim)
        for columns, chunk in self.chunks(x.device):
            out.addmm_(x[:, columns], chunk.to(x).T)
        return out

    def prepared(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        matrix = torch.cat([chunk.to(like) for _, chunk in self.chunks(like.device)], dim=1)
        return partial(F.linear, weight=matrix)

    def pull_back(self, vectors: Tensor) -> Tensor:
        return torch.cat([(vectors.to(c) @ c).square().sum(0) for _, c in self.chunks()])


@lru_cache(maxsize=16)
def _orthonormaliser(projection: RandomProjection, device: torch.device) -> Tensor | None:
    """Return the matrix that does Gram-Schmidt over the rows, or None if they are dependent.

    It is the inverse of the Cholesky factor of the rows' Gram matrix.
    """
    gram = torch.zeros(projection.dim, projection.dim, dtype=torch.float64, device=device)
    for _, entries in projection.entries(device):
        gram.addmm_(entries, entries.T)
    factor, failed = torch.linalg.cholesky_ex(gram)
    if failed or (factor.diagonal() ** 2 <= 1e-8 * gram.diagonal()).any():
        return None
    identity = torch.eye(len(gram), dtype=torch.float64, device=device)
    return torch.linalg.solve_triangular(factor, identity, upper=False)


@lru_cache(maxsize=8)
def _quantiles(law: str, a: float, features: int) -> Floats:
    """Return the law's values at evenly spaced probabilities. Shape (levels,)."""
    u = (np.arange(_LEVELS) + 0.5) / _LEVELS
    if law == "gaussian":
        return torch.special.ndtri(torch.from_numpy(u)).numpy()
    if law == "ternary":  # Guhaniyogi and Dunson (2015), as in the paper
        negative = a**2
        positive = (1 - a) ** 2
        size = a**-0.5
    else:  # Li, Hastie and Church (2006)
        negative = positive = features**-0.5 / 2
        size = features**0.25
    return size * ((u > 1 - positive).astype(np.float64) - (u < negative))


def first_columns(a: float, seed: int, dim: int, features: int) -> BasisProjection:
    """Rotate the first `dim` columns at random and ignore the rest. This is not for real data.

    Gram-Schmidt over the p rows of a (p, d) matrix, in place of its d columns, leaves this. One
    experiment in docs/reproduction.md uses it.
    """
    square = RandomProjection.draw("ternary", a, seed, dim, dim)
    rotation = square.apply(torch.eye(dim, dtype=torch.float32)).numpy()
    return BasisProjection(Basis.fixed(features, np.arange(dim), rotation), dim)
