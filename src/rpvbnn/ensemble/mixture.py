"""The weighted average of members, on rows that have been prepared for them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from rpvbnn.ensemble.members import FittedMember
from rpvbnn.likelihoods import Likelihood
from rpvbnn.nn.architecture import Architecture, sample_outputs
from rpvbnn.projections.basis import project_all


@dataclass(frozen=True, eq=False)
class Component:
    fitted: FittedMember
    weight: float
    scale: float  # the inverse temperature
    draws: int
    preparation: int = 0  # which of the model's it takes its rows from
    linear: bool = False


def draws_for(weight: float) -> int:
    """More posterior draws for the members that count for more."""
    return min(max(math.ceil(256 * weight), 8), 64)


class Mixture:
    def __init__(
        self,
        components: Sequence[Component],
        architecture: Callable[[bool], Architecture],
        likelihood: Likelihood,
        rule: str,
        device: torch.device,
    ) -> None:
        """`architecture` takes whether a member is linear."""
        self._likelihood, self._rule = likelihood, rule
        # In float64, a row's result does not depend on the rows beside it.
        self._networks = {
            c: architecture(c.linear).restore(c.fitted.posterior).to(device, torch.float64)
            for c in components
        }

    def __call__(self, rows: Iterable[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The predictive, and its total and aleatoric uncertainty. `rows` are by preparation."""
        likelihood = self._likelihood
        mean_outputs = mixture = aleatoric = torch.zeros((), dtype=torch.float64)
        for preparation, x in enumerate(rows):
            own = [c for c in self._networks if c.preparation == preparation]
            for c, inputs in zip(
                own, project_all((c.fitted.projection for c in own), x), strict=True
            ):
                raw = sample_outputs(self._networks[c], inputs, c.fitted.posterior.seed, c.draws)
                outputs = likelihood.rescale(likelihood.link(raw), c.scale)
                draws = likelihood.predictive(outputs)  # (draws, rows, k)
                mean_outputs = mean_outputs + c.weight * outputs.mean(0)
                mixture = mixture + c.weight * draws.mean(0)
                aleatoric = aleatoric + c.weight * likelihood.uncertainty(draws).mean(0)
        predictive = likelihood.predictive(mean_outputs) if self._rule == "logits" else mixture
        return predictive, likelihood.uncertainty(mixture), aleatoric
