"""Many members' posteriors as the rows of two matrices, which the engines update in place."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rpvbnn.fused.layout import Layout
from rpvbnn.nn.posterior import Posterior, pad_stack, to_array


class FlatStack(nn.Module):
    """Zero-padded to the widest input. It is a module only so that it moves between devices."""

    mu: Tensor  # (members, size)
    rho: Tensor  # (members, size)
    seeds: Tensor  # (members,)
    mask: Tensor  # (members, size), False on padding
    prior_std: Tensor  # (members, size)

    def __init__(self, layout: Layout, posteriors: Sequence[Posterior]) -> None:
        super().__init__()
        self.layout, self.dims = layout, [posterior.dim for posterior in posteriors]
        self.layers = layout.layers(max(self.dims))
        prior_std = pad_stack([layout.prior_std(dim) for dim in self.dims]).float()
        self.register_buffer("mu", pad_stack([posterior.mu for posterior in posteriors]))
        self.register_buffer("rho", pad_stack([posterior.rho for posterior in posteriors]))
        self.register_buffer("seeds", torch.tensor([p.seed for p in posteriors], dtype=torch.int32))
        self.register_buffer("mask", prior_std > 0)
        self.register_buffer("prior_std", prior_std.where(self.mask, 1))

    def posterior(self, member: int) -> Posterior:
        """A copy of one member, without its padding."""
        dim = self.dims[member]
        mu, rho = (to_array(p[member, : self.layout.size(dim)]) for p in (self.mu, self.rho))
        return Posterior(dim, int(self.seeds[member]), mu, rho)
