"""The model: a stack of mean-field Gaussian networks. The fast engines are tested against it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from rpvbnn.network.layout import Architecture, Layer
from rpvbnn.network.noise import INITIAL_DRAW, standard_normal

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "silu": F.silu,
}


@dataclass(frozen=True, eq=False)
class Network:
    """One member's posterior, N(mu, softplus(rho)²), and the seed of its noise."""

    dim: int
    seed: int
    mu: NDArray[np.float32]  # (size,)
    rho: NDArray[np.float32]  # (size,)

    @classmethod
    def initial(cls, architecture: Architecture, dim: int, seed: int) -> Self:
        scale = architecture.fan_in_scale(dim, bias=0.1)
        draw = range(INITIAL_DRAW, INITIAL_DRAW + 1)
        seeds = torch.tensor([seed], dtype=torch.int32)
        mu = standard_normal(seeds, draw, len(scale), torch.float64)[0, 0].numpy() * scale
        rho = np.full(len(scale), architecture.model.init_rho, dtype=np.float32)
        return cls(dim, seed, mu.astype(np.float32), rho)


class BayesianStack(nn.Module):
    """Networks of one architecture, zero-padded to the widest input. Members never interact."""

    seeds: Tensor  # (members,)
    mask: Tensor  # (members, size), False on padding
    prior_std: Tensor  # (members, size)

    def __init__(self, architecture: Architecture, networks: Sequence[Network]) -> None:
        super().__init__()
        self.architecture = architecture
        self.dims = [network.dim for network in networks]
        self.layers = architecture.layers(max(self.dims))
        self.mu = nn.Parameter(pad_stack([network.mu for network in networks]))
        self.rho = nn.Parameter(pad_stack([network.rho for network in networks]))
        prior_std = pad_stack([architecture.prior_std(dim) for dim in self.dims]).float()
        self.register_buffer("seeds", torch.tensor([n.seed for n in networks], dtype=torch.int32))
        self.register_buffer("mask", prior_std > 0)
        self.register_buffer("prior_std", prior_std.where(self.mask, 1))

    def network(self, member: int) -> Network:
        """A copy of one member, without its padding."""
        dim = self.dims[member]
        size = self.architecture.size(dim)
        mu, rho = (p[member, :size].detach().cpu().numpy() for p in (self.mu, self.rho))
        return Network(dim, int(self.seeds[member]), mu.astype(np.float32), rho.astype(np.float32))

    def sample(self, draws: range) -> Tensor:
        """Reparameterised weights, of shape (draws, members, size)."""
        noise = standard_normal(self.seeds, draws, self.mu.shape[1], self.mu.dtype)
        return self.mu + F.softplus(self.rho) * noise

    def forward(self, inputs: Tensor, weights: Tensor) -> Tensor:
        """Logits (..., members, rows, classes) under `weights` (..., members, size).

        `inputs` has shape (members, rows, dim), with zeros past a member's own dimension.
        """
        activation = _ACTIVATIONS[self.architecture.model.activation]
        x = _linear(inputs, weights, self.layers[0])
        for layer in self.layers[1:]:
            x = _linear(activation(x), weights, layer)
        # Two classes have one logit; the first class's is fixed at 0.
        return F.pad(x, (1, 0)) if self.architecture.outputs == 1 else x

    def kl(self) -> Tensor:
        """KL(posterior ‖ prior) in closed form, in float64. Shape (members,)."""
        mu, sigma = self.mu.double(), F.softplus(self.rho.double())
        second_moment = mu**2 + sigma**2
        prior_variance = self.prior_std.double() ** 2
        if self.architecture.learn_input_prior:
            first = self.layers[0]
            start = first.start + first.outputs
            by_input = second_moment[:, start:].unflatten(1, (first.inputs, first.outputs))
            optimum = by_input.mean(-1).repeat_interleave(first.outputs, dim=1)
            prior_variance = torch.cat([prior_variance[:, :start], optimum], dim=1)
        terms = (second_moment / prior_variance - 1 + prior_variance.log()) / 2 - sigma.log()
        return terms.where(self.mask, 0).sum(-1)


def log_likelihood(logits: Tensor, labels: Tensor, row_weights: Tensor) -> Tensor:
    """Σ over rows of weight · log p(label), in float64: (..., rows, classes) to (...)."""
    index = labels[:, None].expand(*logits.shape[:-1], 1)
    by_row = logits.log_softmax(-1).gather(-1, index)[..., 0]
    return (by_row.double() * row_weights).sum(-1)


def pad_stack(arrays: Sequence[NDArray[np.floating] | Tensor]) -> Tensor:
    """Stack along a new first axis, padding the last axis with zeros."""
    tensors = [a if isinstance(a, Tensor) else torch.tensor(a) for a in arrays]
    width = max(tensor.shape[-1] for tensor in tensors)
    stacked = tensors[0].new_zeros(len(tensors), *tensors[0].shape[:-1], width)
    for target, tensor in zip(stacked, tensors, strict=True):
        target[..., : tensor.shape[-1]] = tensor
    return stacked


def _linear(x: Tensor, weights: Tensor, layer: Layer) -> Tensor:
    shape = (1 + layer.inputs, layer.outputs)
    matrix = weights[..., layer.start : layer.stop].unflatten(-1, shape)
    return x @ matrix[..., 1:, :] + matrix[..., :1, :]
