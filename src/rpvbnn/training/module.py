"""The LightningModule: a stack of members on their fixed projected inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytorch_lightning as pl
import torch
from numpy.typing import NDArray

from rpvbnn.ensemble.members import FittedMember, Member
from rpvbnn.network.elbo import Elbo, final_elbos
from rpvbnn.network.engine import ProjectedRows
from rpvbnn.network.layout import Architecture
from rpvbnn.network.schedule import Schedule
from rpvbnn.network.selection import select_engine
from rpvbnn.network.stack import BayesianStack, pad_stack
from rpvbnn.settings import Settings

_CURVE_POINTS = 20
# Long fits return to Lightning this often, so that progress shows and signals are heard.
_MULTIPLICATIONS_A_SPAN = 2e10


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A member's whole state. Noise and batch order follow from the epoch."""

    fitted: FittedMember
    moments: NDArray[np.float32]  # (4, size)
    epoch: int
    curve: NDArray[np.float64]  # (points so far, 3): epoch, log-likelihood, KL


class StackModule(pl.LightningModule):
    """A Lightning batch is a span of epochs: one of our steps costs less than one of Lightning's.

    It records each member's log-likelihood and KL in `curves`, as Lightning's loggers take only
    scalars. Callbacks may read `members`, `epoch`, `schedule.epochs` and `checkpoints()` between
    batches.
    """

    moments: torch.Tensor

    def __init__(
        self,
        members: Sequence[Member],
        starts: Sequence[Checkpoint],
        rows: ProjectedRows,
        architecture: Architecture,
        settings: Settings,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.members, self.rows, self.settings = members, rows, settings
        self.projections = [start.fitted.projection for start in starts]
        self.stack = BayesianStack(architecture, [start.fitted.network for start in starts])
        moments = pad_stack([start.moments for start in starts])
        self.register_buffer("moments", moments.transpose(0, 1).contiguous())
        self.schedule = Schedule(settings.trainer, len(rows.labels), settings.seed)
        self.epoch = starts[0].epoch
        self.curves = np.stack([start.curve for start in starts])  # (members, points, 3)
        self.elbos: list[Elbo] = []
        marks = np.linspace(0, self.schedule.epochs, _CURVE_POINTS + 1)
        self._curve_epochs = set(np.ceil(marks).astype(int).tolist())

    def spans(self) -> list[range]:
        """The epochs still to run. Where they are cut changes no result."""
        work = self.stack.mu.numel() * self.schedule.rows * self.settings.trainer.mc_samples
        budget = _MULTIPLICATIONS_A_SPAN * (1 if self.rows.labels.is_cpu else 100)
        cuts = {*range(self.epoch, self.schedule.epochs, max(1, int(budget / work)))}
        cuts |= {epoch for epoch in self._curve_epochs if epoch >= self.epoch}
        return [range(*ends) for ends in pairwise(sorted(cuts))] or [range(0)]

    def checkpoints(self) -> dict[Member, Checkpoint]:
        moments, states = self.moments.cpu().numpy(), {}
        for index, member in enumerate(self.members):
            fitted = self.fitted(index)
            own = moments[:, index, : len(fitted.network.mu)].copy()
            states[member] = Checkpoint(fitted, own, self.epoch, self.curves[index])
        return states

    def fitted(self, index: int) -> FittedMember:
        return FittedMember(self.projections[index], self.stack.network(index))

    def configure_optimizers(self) -> None:
        """None: the engine fuses Adam into its step."""

    def transfer_batch_to_device(self, batch: range, device: torch.device, index: int) -> range:
        return batch

    def on_train_start(self) -> None:
        self.engine = select_engine(self.stack, self.moments, self.rows, self.schedule)

    def training_step(self, epochs: range) -> None:
        if not epochs:
            return
        log_likelihood = self.engine.train(epochs)
        self.epoch = epochs.stop
        if self.epoch in self._curve_epochs:
            kl = self.engine.kl()
            point = np.stack([np.full_like(kl, self.epoch), log_likelihood, kl], axis=1)
            self.curves = np.concatenate([self.curves, point[:, None]], axis=1)

    def on_train_end(self) -> None:
        self.elbos = final_elbos(self.engine, self.settings.elbo)
