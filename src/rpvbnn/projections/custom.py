"""The user's own projection, named by `projection._target_`: a matrix, or a frozen module."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rpvbnn import parts
from rpvbnn.errors import InputError
from rpvbnn.nn.noise import seeded
from rpvbnn.nn.posterior import to_array
from rpvbnn.projections.base import Projection
from rpvbnn.projections.basis import from_matrix
from rpvbnn.projections.guide import Guide

_TRIAL_ROWS = 8


@dataclass(frozen=True, eq=False)
class ModuleProjection(Projection):
    """Kept as its recipe and its state dict, from which the module is built when it is needed."""

    spec: parts.Spec
    features: int
    dim: int
    seed: int
    state: Mapping[str, NDArray[Any]]

    def prepared(self, like: Tensor) -> Callable[[Tensor], Tensor]:
        module = _build(self.spec, self.features, self.dim, self.seed)
        module.load_state_dict({name: torch.tensor(array) for name, array in self.state.items()})
        return module.to(like).eval().requires_grad_(False)

    def apply(self, x: Tensor) -> Tensor:
        return self.prepared(x)(x)

    def squared_slopes(self, x: Tensor, gradients: Tensor) -> Tensor:
        with torch.inference_mode(False), torch.enable_grad():
            x = x.clone().requires_grad_()
            projected = self.apply(x)
            slopes = (torch.autograd.grad(projected, x, g, retain_graph=True)[0] for g in gradients)
            return torch.stack([slope.double().square().sum(0) for slope in slopes]).sum(0)


def custom_projection(spec: parts.Spec, dim: int, guide: Guide, seed: int) -> Projection:
    """A module with a method `fit(x, y)` is shown the guide's rows, and no others."""
    made, features = _build(spec, guide.features, dim, seed), guide.features
    if not isinstance(made, nn.Module):
        return from_matrix(made, dim, features)
    name = f"The projection {type(made).__name__}"
    if (fit := getattr(made, "fit", None)) is not None:
        with parts.blaming(f"{name} cannot be fitted"), seeded(seed):
            fit(torch.tensor(guide.take(slice(None))), torch.tensor(guide.labels))
    state = {key: to_array(tensor) for key, tensor in made.state_dict().items()}
    projection = ModuleProjection(spec, features, dim, seed, state)
    x = torch.randn(_TRIAL_ROWS, features, generator=torch.Generator().manual_seed(0))
    with parts.blaming(f"{name} cannot take {features} features"), torch.no_grad():
        wanted = made.eval()(x)
    if wanted.shape != (len(x), dim):
        raise InputError(f"{name} must give (rows, {dim}); it gave {tuple(wanted.shape)}.")
    with parts.blaming(f"{name} must keep its state in buffers that its constructor registers"):
        torch.testing.assert_close(projection.apply(x), wanted, rtol=1e-3, atol=1e-4)
    with parts.blaming(f"{name} must be made of differentiable torch operations, in any precision"):
        projection.squared_slopes(x.double(), torch.ones(1, len(x), dim, dtype=torch.float64))
    if not np.allclose(projection.apply(x[:2]), wanted[:2], rtol=1e-3, atol=1e-4):
        raise InputError(f"{name} must treat each row on its own; learn any statistic in fit().")
    return projection


def _build(spec: parts.Spec, features: int, dim: int, seed: int) -> Any:
    with seeded(seed):
        return parts.build("projection", spec, features, dim, seed=seed)
