"""Covariates, such as age and sex, go past a member's projection."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from rpvbnn.projections.base import Projection


@dataclass(frozen=True, eq=False)
class WithCovariates(Projection):
    """The last `count` columns follow the projection of the others."""

    inner: Projection
    count: int

    @property
    def dim(self) -> int:  # type: ignore[override]
        return self.inner.dim + self.count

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
        """Together they weigh at least half as much as the projection, however wide that is."""
        return max(1, self.inner.dim / (2 * self.count)) ** 0.5
