"""Your own projection: a function that returns a matrix, or a module, which may learn from rows.

python train.py projection.dim=15 +projection._target_=examples.own_projection.count_sketch
python train.py projection.dim=10 +projection._target_=examples.own_projection.Whitened
"""

import torch


def count_sketch(features: int, dim: int) -> torch.Tensor:
    """Each feature goes to one dimension, with a random sign. The member's seed draws them."""
    signs = torch.randint(2, (features,)) * 2.0 - 1
    buckets = torch.nn.functional.one_hot(torch.randperm(features) % dim, dim)
    return buckets.T * signs / (features / dim) ** 0.5


class Whitened(torch.nn.Module):
    """The leading principal components, each with variance 1."""

    matrix: torch.Tensor

    def __init__(self, features: int, dim: int) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.zeros(features, dim))

    def fit(self, x: torch.Tensor, y: torch.Tensor) -> None:
        """Sees only the rows that its member is fitted on."""
        _, values, vectors = torch.linalg.svd(x, full_matrices=False)
        dim = self.matrix.shape[1]
        self.matrix = vectors[:dim].T / values[:dim] * len(x) ** 0.5

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x @ self.matrix
