"""Where each layer's weights lie in a member's flat parameter vector."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rpvbnn.settings import ModelSettings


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
class Architecture:
    """What the members of a stack share: everything but the input dimension.

    The first layer lies last in the vector. A narrow member's parameters are then a prefix of a
    wide member's, and padding moves nothing.

    With `learn_input_prior`, each input's weights have their own prior variance, held at its
    optimum mean(μ² + σ²): automatic relevance determination.
    """

    model: ModelSettings
    classes: int
    learn_input_prior: bool = False

    @property
    def outputs(self) -> int:
        return 1 if self.classes == 2 else self.classes

    def layers(self, dim: int) -> list[Layer]:
        """From input to output."""
        widths = [dim, *[self.model.hidden] * self.model.depth, self.outputs]
        later, start = [], 0
        for inputs, outputs in pairwise(widths[1:]):
            later.append(Layer(start, inputs, outputs))
            start = later[-1].stop
        return [Layer(start, dim, widths[1]), *later]

    def size(self, dim: int) -> int:
        return self.layers(dim)[0].stop

    def fan_in_scale(self, dim: int, *, bias: float) -> NDArray[np.float64]:
        """1/√inputs for each weight, and `bias` for each bias. Shape (size,)."""
        scale = np.full(self.size(dim), bias, dtype=np.float64)
        for layer in self.layers(dim):
            scale[layer.start + layer.outputs : layer.stop] = layer.inputs**-0.5
        return scale

    def prior_std(self, dim: int) -> NDArray[np.float64]:
        """Shape (size,)."""
        if self.model.fan_in_prior:
            return self.model.prior_std * self.fan_in_scale(dim, bias=1)
        return np.full(self.size(dim), self.model.prior_std)
