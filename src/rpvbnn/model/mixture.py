"""The weighted average of a model's members."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rpvbnn.devices import cpu_seconds, resolve_device
from rpvbnn.likelihoods import Likelihood
from rpvbnn.model.members import FittedMember
from rpvbnn.nn.architecture import Architecture, sample_outputs
from rpvbnn.projections.basis import basis_of, project_all

MOST_DRAWS = 64
_GPU_START_SECONDS = 2  # prediction compiles no kernels


@dataclass(frozen=True, eq=False)
class Component:
    """A member that the model keeps, with its share in the average."""

    fitted: FittedMember
    weight: float
    scale: float  # the inverse temperature
    draws: int
    preparation: int = 0  # an index into `Ensemble.preparations`
    linear: bool = False


def draws_for(weight: float) -> int:
    """Choose a member's number of posterior draws, which grows with its weight."""
    return min(max(math.ceil(256 * weight), 8), MOST_DRAWS)


def prediction_device(
    accelerator: str, components: Sequence[Component], rows: int, features: int
) -> torch.device:
    """With `auto`, choose a GPU only if the CPU would take longer than one takes to start."""
    products = 0
    for c in components:
        projection = c.fitted.projection
        # Members share the product with a basis, so it hardly counts.
        own_matrix = 0 if basis_of(projection) else features * projection.dim
        products += own_matrix + c.draws * len(c.fitted.posterior.mu)
    return resolve_device(accelerator, small=cpu_seconds(rows * products) < _GPU_START_SECONDS)


def precision_on(device: torch.device) -> torch.dtype:
    """In float64 a row's result does not depend on the rows beside it, but most GPUs are slow."""
    return torch.float64 if device.type == "cpu" else torch.float32


class Mixture:
    """The weighted average of the members' predictions (the paper's equations 7 and 8)."""

    def __init__(
        self,
        components: Sequence[Component],
        architecture: Callable[[bool], Architecture],
        likelihood: Likelihood,
        rule: str,
        device: torch.device,
    ) -> None:
        """`architecture(linear)` gives the architecture of a linear member, or of any other."""
        self._likelihood = likelihood
        self._rule = rule
        self._networks = {
            c: architecture(c.linear).restore(c.fitted.posterior).to(device, precision_on(device))
            for c in components
        }

    def __call__(self, rows: Iterable[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the predictive, and its total and aleatoric uncertainty.

        `rows` holds the same rows once for each of the model's preparations.
        """
        likelihood = self._likelihood
        mean_outputs = mixture = aleatoric = torch.zeros((), dtype=torch.float64)
        for preparation, x in enumerate(rows):
            own = [c for c in self._networks if c.preparation == preparation]
            projected = project_all((c.fitted.projection for c in own), x)
            for c, inputs in zip(own, projected, strict=True):
                raw = sample_outputs(self._networks[c], inputs, c.fitted.posterior.seed, c.draws)
                # A variance is a difference of moments, so these are always in float64.
                outputs = likelihood.rescale(likelihood.link(raw.double()), c.scale)
                draws = likelihood.predictive(outputs)  # (draws, rows, k)
                mean_outputs = mean_outputs + c.weight * outputs.mean(0)
                mixture = mixture + c.weight * draws.mean(0)
                aleatoric = aleatoric + c.weight * likelihood.uncertainty(draws).mean(0)
        predictive = likelihood.predictive(mean_outputs) if self._rule == "logits" else mixture
        return predictive, likelihood.uncertainty(mixture), aleatoric
