"""Many members' modules as one, with an axis of members, for autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rpvbnn.nn import BayesMLP
from rpvbnn.nn.mlp import plain_arguments
from rpvbnn.nn.posterior import assign, flatten, pad_stack, variational_parameters
from rpvbnn.training.module import ProjectionModule
from rpvbnn.training.variational import VariationalModule


class StackModule(VariationalModule):
    """Takes projected inputs (members, rows, dim), padded with zeros. The loss is the members' sum.

    `acceleration.why_not_stacked` says whether that trains each as it would be trained alone.
    """

    def __init__(self, modules: Sequence[ProjectionModule]) -> None:
        super().__init__()
        first = modules[0]
        self.hparams.update(first.hparams)
        self.likelihood = first.likelihood
        self.make_optimizer, self.make_scheduler = first.make_optimizer, first.make_scheduler
        self.seed = torch.tensor([module.seed for module in modules], dtype=torch.int32)
        dims = [module.hparams["dim"] for module in modules]
        self.network = BayesMLP(dims, **plain_arguments(first.network) or {}, seed=0).float()
        own = zip(*(variational_parameters(module.network) for module in modules), strict=True)
        self.load(*(pad_stack([flatten(tensors) for tensors in part]) for part in own))
        self._steps_done, self._moments = 0, torch.empty(0)

    def load(self, mu: Tensor, rho: Tensor) -> None:
        """Both have shape (members, size)."""
        for tensors, flat in zip(variational_parameters(self.network), (mu, rho), strict=True):
            assign(tensors, flat)

    def flat(self) -> list[Tensor]:
        """The inverse of `load`."""
        return [flatten(part, stacked=True) for part in variational_parameters(self.network)]

    def moments(self) -> Tensor:
        """Adam's, of shape (4, members, size), as the fused engines keep them."""
        state = self.trainer.optimizers[0].state
        return torch.stack(
            [flatten([state[p][name] for p in part], stacked=True) for part, name in self._slots()]
        )

    def go_on_from(self, step: int, moments: Tensor) -> None:
        """Make the next fit continue one that Adam has taken to `step`."""
        self._steps_done, self._moments = step, moments
        self.draws = step * self.hparams["mc_samples"]

    def configure_optimizers(self) -> Any:
        configured = super().configure_optimizers()
        state = configured["optimizer"].state
        for (part, name), flat in zip(self._slots(), self._moments, strict=False):
            for parameter in part:
                state[parameter]["step"] = torch.tensor(float(self._steps_done))
                state[parameter][name] = torch.empty_like(parameter)
            assign([state[parameter][name] for parameter in part], flat)
        return configured

    def progress(self, step: int) -> float:
        total = self._steps_done + self.trainer.estimated_stepping_batches
        return (self._steps_done + step) / max(total, 1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["draws"] = self.draws

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.draws = checkpoint["draws"]

    def _slots(self) -> list[tuple[list[Tensor], str]]:
        parts = variational_parameters(self.network)
        return [(part, name) for part in parts for name in ("exp_avg", "exp_avg_sq")]
