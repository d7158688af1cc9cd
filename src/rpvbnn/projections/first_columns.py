"""A projection for one experiment (docs/reproduction.md), and not for use on real data."""

import numpy as np
import torch

from rpvbnn.projections.basis import Basis, BasisProjection
from rpvbnn.projections.random import RandomProjection


def first_columns(a: float, seed: int, dim: int, features: int) -> BasisProjection:
    """A random rotation of the first `dim` columns, blind to all others.

    Gram-Schmidt over the p rows of a (p, d) matrix, in place of its d columns, leaves this.
    """
    square = RandomProjection.draw("ternary", a, seed, dim, dim)
    rotation = square.apply(torch.eye(dim, dtype=torch.float32)).numpy()
    zeros = np.zeros(dim, dtype=np.float32)
    return BasisProjection(Basis(features, np.arange(dim), rotation, zeros, zeros + 1), dim)
