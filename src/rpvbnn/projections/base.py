"""What every projection does."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor


class Projection(ABC):
    """A fixed map from the scaled features to `dim` numbers."""

    dim: int

    @abstractmethod
    def apply(self, x: Tensor) -> Tensor:
        """(rows, features) to (rows, dim)."""

    @abstractmethod
    def squared_slopes(self, x: Tensor, gradients: Tensor) -> Tensor:
        """Carry gradients (k, rows, dim) at the rows `x` back to each feature's sum of squares."""

    def prepared(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        """`apply` for many calls on tensors of this type and device, at some cost in memory."""
        return self.apply


class LinearProjection(Projection):
    @abstractmethod
    def pull_back(self, vectors: Tensor) -> Tensor:
        """Each feature's squared length in `vectors` · A: (k, dim) to (features,)."""

    def squared_slopes(self, x: Tensor, gradients: Tensor) -> Tensor:
        # R has the gradients' outer product, in at most `dim` rows.
        return self.pull_back(torch.linalg.qr(gradients.flatten(end_dim=1), mode="r").R)
