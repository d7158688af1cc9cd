"""The networks that the engines cover, and where their weights lie in a flat vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import nn

from rpvbnn.nn import BayesMLP, GaussianPrior
from rpvbnn.nn.linear import INITIAL_BIAS_STD
from rpvbnn.nn.mlp import plain_arguments
from rpvbnn.nn.noise import initial_noise
from rpvbnn.nn.posterior import Posterior


class UnsupportedError(NotImplementedError):
    """The fused engines would not compute what was asked for. The message says why."""


@dataclass(frozen=True)
class Layer:
    """A row-major (1 + inputs, outputs) matrix whose first row is the bias."""

    start: int
    inputs: int
    outputs: int

    @property
    def stop(self) -> int:
        return self.start + (1 + self.inputs) * self.outputs


@dataclass(frozen=True)
class Layout:
    """A `BayesMLP` with a Gaussian prior, whatever its input dimension."""

    out_features: int
    hidden: int
    depth: int
    activation: str
    fan_in_prior: bool
    learn_input_prior: bool
    std: float

    @classmethod
    def of(cls, network: nn.Module) -> Self:
        arguments = plain_arguments(network)
        if arguments is None:
            raise UnsupportedError(
                f"the network, {type(network).__name__}, is not a plain BayesMLP"
            )
        prior = arguments.pop("prior")
        if type(prior) is not GaussianPrior:
            name = type(getattr(prior, "density", prior)).__name__
            raise UnsupportedError(f"the prior, {name}, is not GaussianPrior")
        return cls(**arguments, std=prior.std)

    def network(self, dims: Any, **more: Any) -> BayesMLP:
        """The inverse of `of`."""
        arguments = {name: value for name, value in vars(self).items() if name != "std"}
        return BayesMLP(dims, **arguments, prior=GaussianPrior(self.std), **more)

    def layers(self, dim: int) -> list[Layer]:
        """From input to output. As in `bayes_layers`, the first lies last."""
        widths = [dim, *[self.hidden] * self.depth, self.out_features]
        later, start = [], 0
        for inputs, outputs in pairwise(widths[1:]):
            later.append(Layer(start, inputs, outputs))
            start = later[-1].stop
        return [Layer(start, dim, widths[1]), *later]

    def size(self, dim: int) -> int:
        return self.layers(dim)[0].stop

    def initial(self, dims: Sequence[int], seeds: Sequence[int], rho: float) -> list[Posterior]:
        """Each that of `network(dim, seed=seed, init_rho=rho)`, without the time to build it."""
        posteriors, noise = [], initial_noise(seeds, self.size(max(dims))).numpy()
        for dim, seed, own in zip(dims, seeds, noise, strict=True):
            scale = np.full(self.size(dim), INITIAL_BIAS_STD)
            for layer in self.layers(dim):
                scale[layer.start + layer.outputs : layer.stop] = layer.inputs**-0.5
            mu = (own[: len(scale)] * scale).astype(np.float32)
            posteriors.append(Posterior(dim, seed, mu, np.full_like(mu, rho)))
        return posteriors

    def prior_std(self, dim: int) -> NDArray[np.float64]:
        """Shape (size,)."""
        scale = np.ones(self.size(dim))
        for layer in self.layers(dim) if self.fan_in_prior else ():
            scale[layer.start + layer.outputs : layer.stop] = layer.inputs**-0.5
        return self.std * scale
