"""The protocol of a projection, and projections on an ordered basis that many members share."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rpvbnn.arrays import Floats32, Ints
from rpvbnn.errors import InputError
from rpvbnn.nn.posterior import to_array
from rpvbnn.threads import map_products

# A fixed width, so that a member's rounding does not depend on which others share its basis.
_DIRECTIONS_AT_ONCE = 256
_ROUNDING = 1e-10  # of a square, as a share of the largest
_WIDE = 16  # with so many features for each dimension, it pays to factorise the gradients


class Projection(ABC):
    """A fixed map from the scaled features to `dim` numbers."""

    dim: int

    @property
    def whole_basis(self) -> str | None:
        """The digest of the basis that it spans in full, if it is such a sketch."""
        return None

    @abstractmethod
    def apply(self, x: Tensor) -> Tensor:
        """Project (rows, features) to (rows, dim)."""

    @abstractmethod
    def squared_slopes(self, x: Tensor, gradients: Tensor) -> Tensor:
        """Sum each feature's squared gradients over the rows `x`. Shape (features,).

        `gradients` (k, rows, dim) are with respect to the projected rows.
        """

    def prepared(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        """Return a faster `apply` for tensors of this type and device, which uses more memory."""
        return self.apply


class LinearProjection(Projection):
    @abstractmethod
    def pull_back(self, vectors: Tensor) -> Tensor:
        """Return each column's sum of squares in `vectors` · A: (k, dim) to (features,)."""

    def squared_slopes(self, x: Tensor, gradients: Tensor) -> Tensor:
        if (gradients == gradients[:, :1]).all():  # as of a linear network
            return self.pull_back(gradients[:, 0] * gradients.shape[1] ** 0.5)
        rows = gradients.flatten(end_dim=1)
        if x.shape[1] > _WIDE * self.dim:
            # A root of their outer product has no more rows than the first layer has units.
            values, vectors = torch.linalg.eigh((rows.T.double() @ rows.double()).nan_to_num())
            kept = values >= _ROUNDING * values[-1]
            rows = (vectors[:, kept] * values[kept].sqrt()).T.to(rows)
        return self.pull_back(rows)


@dataclass(frozen=True, eq=False)
class WithCovariates(Projection):
    """Projects all but the last `count` columns, and appends those unprojected."""

    inner: Projection
    count: int

    @property
    def dim(self) -> int:  # type: ignore[override]
        return self.inner.dim + self.count

    @property
    def whole_basis(self) -> str | None:
        return self.inner.whole_basis

    def apply(self, x: Tensor) -> Tensor:
        return self.beside(self.inner.apply, x)

    def prepared(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        return partial(self.beside, self.inner.prepared(like))

    def beside(self, project: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return torch.cat([project(x[:, : -self.count]), self._gain * x[:, -self.count :]], dim=1)

    def squared_slopes(self, x: Tensor, gradients: Tensor) -> Tensor:
        projected, own = gradients.split([self.inner.dim, self.count], dim=-1)
        inner = self.inner.squared_slopes(x[:, : -self.count], projected)
        return torch.cat([inner, (self._gain * own).square().sum((0, 1)).to(inner)])

    @property
    def _gain(self) -> float:
        """The factor that gives the covariates at least half the projection's total variance."""
        return max(1, self.inner.dim / (2 * self.count)) ** 0.5


@dataclass(frozen=True, eq=False)
class Basis:
    """A list of directions over some of the features, ordered from most to least useful."""

    features: int
    columns: Ints  # (used,)
    directions: Floats32 | None  # (rank, used); None: each column is a direction
    center: Floats32  # (rank,): the mean of the coordinates on the rows it was learnt on
    variance: Floats32  # (rank,): their variance

    @classmethod
    def fixed(cls, features: int, columns: Ints, directions: Floats32 | None = None) -> "Basis":
        """Make a basis that was not learnt from rows, so that it centres nothing."""
        zeros = np.zeros(len(columns if directions is None else directions), dtype=np.float32)
        return cls(features, columns, directions, zeros, zeros + 1)

    @property
    def rank(self) -> int:
        return len(self.center)

    @cached_property
    def digest(self) -> str:
        """A hash of the content, under which a basis that members share is stored once."""
        digest = hashlib.sha256(str(self.features).encode())
        for array in (self.columns, self.directions, self.center):
            digest.update(b"" if array is None else array.tobytes())
        return digest.hexdigest()[:20]

    def leading(self, count: int) -> "Basis":
        """Return the basis of its first `count` directions."""
        columns = self.columns[:count] if self.directions is None else self.columns
        directions = None if self.directions is None else self.directions[:count]
        return Basis(self.features, columns, directions, self.center[:count], self.variance[:count])

    def scores(self, x: Tensor, dim: int) -> Tensor:
        """Convert (rows, features) to centred coordinates (rows, min(dim, rank))."""
        center = torch.tensor(self.center[:dim]).to(x)
        if self.directions is None:
            return x[:, torch.tensor(self.columns[:dim])] - center
        columns = torch.tensor(self.columns, device=x.device)
        # Several times as fast as indexing.
        used = x if self._uses_all else x.gather(1, columns.expand(len(x), -1))
        return used @ _as_tensor(self.directions[:dim]).to(x).T - center

    @cached_property
    def _uses_all(self) -> bool:
        return np.array_equal(self.columns, np.arange(self.features))


@dataclass(frozen=True, eq=False)
class BasisProjection(LinearProjection):
    """The first `dim` directions of a basis, or `dim` mixtures of all of them, times `gain`.

    Dimensions past the basis's rank are zero.
    """

    basis: Basis
    dim: int
    gain: float = 1.0
    mixtures: Floats32 | None = None  # (at most dim, rank)

    @property
    def needed(self) -> int:
        """How many of the basis's coordinates it reads."""
        return self.dim if self.mixtures is None else self.basis.rank

    @property
    def whole_basis(self) -> str | None:
        spans = self.mixtures is not None and len(self.mixtures) == self.basis.rank
        return self.basis.digest if spans else None

    def apply(self, x: Tensor) -> Tensor:
        return self.from_scores(self.basis.scores(x, self.needed))

    def from_scores(self, scores: Tensor) -> Tensor:
        """Project from the basis's coordinates, of which there may be more than it needs."""
        scores = self.gain * scores[:, : self.needed]
        if self.mixtures is not None:
            scores = scores @ _as_tensor(self.mixtures).to(scores).T
        return F.pad(scores, (0, self.dim - scores.shape[1]))

    def pull_back(self, vectors: Tensor) -> Tensor:
        if self.mixtures is not None:
            vectors = vectors[:, : len(self.mixtures)].float() @ _as_tensor(self.mixtures)
        basis = self.basis.leading(self.needed)
        used = self.gain * vectors[:, : basis.rank].float()
        if basis.directions is not None:
            used = used @ _as_tensor(basis.directions)
        out = torch.zeros(basis.features, dtype=torch.float64)
        out[torch.tensor(basis.columns)] = used.square().sum(0).double()
        return out


def _as_tensor(array: Floats32) -> Tensor:
    """Convert without a copy, unless the array is read-only, as in a memory-mapped model."""
    return torch.from_numpy(np.require(array, requirements="W"))


def project_all(projections: Iterable[Projection], x: Tensor) -> Iterator[Tensor]:
    """Apply each projection to `x`, computing the coordinates in a shared basis only once."""
    projections = list(projections)
    needs = list(dict.fromkeys(filter(None, map(_shared_directions, projections))))

    def scores(need: tuple[Basis, int]) -> Tensor:
        basis, width = need
        return basis.scores(x[:, : basis.features], width)  # any covariates come last

    # Autograd would sum the gradients of several threads in any order.
    found = map(scores, needs) if x.requires_grad else map_products(scores, needs)
    shared = dict(zip(needs, found, strict=True))

    def project(projection: Projection, x: Tensor) -> Tensor:
        if isinstance(projection, WithCovariates):
            return projection.beside(partial(project, projection.inner), x)
        if isinstance(projection, BasisProjection) and (need := _shared_directions(projection)):
            return projection.from_scores(shared[need])
        return projection.apply(x)

    return (project(projection, x) for projection in projections)


def _shared_directions(projection: Projection) -> tuple[Basis, int] | None:
    """Return the basis that a projection multiplies by, and how many directions to take of it."""
    if isinstance(projection, WithCovariates):
        return _shared_directions(projection.inner)
    if not isinstance(projection, BasisProjection) or projection.basis.directions is None:
        return None
    rounds = math.ceil(projection.needed / _DIRECTIONS_AT_ONCE)
    return projection.basis, rounds * _DIRECTIONS_AT_ONCE


def basis_of(projection: Projection) -> Basis | None:
    inner = projection.inner if isinstance(projection, WithCovariates) else projection
    return inner.basis if isinstance(inner, BasisProjection) else None


def identity(features: int) -> BasisProjection:
    """Return the projection A = I, which gives the paper's VBNN baseline."""
    return BasisProjection(Basis.fixed(features, np.arange(features)), features)


def from_matrix(matrix: Any, dim: int, features: int) -> BasisProjection:
    """Make a projection from the user's matrix A, of shape (dim, features)."""
    values = to_array(matrix) if isinstance(matrix, Tensor) else np.asarray(matrix)
    if values.shape != (dim, features):
        got = f"shape {values.shape}" if values.shape else type(matrix).__name__
        raise InputError(
            f"A projection must be a module, or a matrix of shape ({dim}, {features}); got {got}."
        )
    directions = values.astype(np.float32, order="C")
    return BasisProjection(Basis.fixed(features, np.arange(features), directions), dim)
