"""Members' modules in a Trainer, with a fused engine taking their steps."""

from collections.abc import Sequence

import pytorch_lightning as pl
import torch

from rpvbnn.ensemble.members import Checkpoint, Member
from rpvbnn.fused.layout import Layout
from rpvbnn.training.building import state_of
from rpvbnn.training.fits.fused import FusedFit
from rpvbnn.training.lightning import quiet, run_trainer, trainer_for
from rpvbnn.training.module import ProjectionModule
from rpvbnn.training.problem import Problem
from rpvbnn.training.stack import StackModule


class AcceleratedFit(FusedFit):
    def __init__(
        self,
        problem: Problem,
        members: Sequence[Member],
        modules: Sequence[ProjectionModule],
        starts: Sequence[Checkpoint] = (),
    ) -> None:
        layout = Layout.of(modules[0].network)
        super().__init__(problem, members, [*map(state_of, modules)], layout, starts)
        if problem.validation is not None:
            self.scorer = StackModule(modules).to(problem.device)

    def drive(self, spans: Sequence[range]) -> None:
        with quiet():
            self.trainer = trainer_for(self.problem.device, 1, [])
            run_trainer(self.trainer, _Spans(self), iter(spans or [range(0)]))


class _Spans(pl.LightningModule):
    """A Lightning batch is a span of epochs: one fused step costs less than one of Lightning's."""

    def __init__(self, fit: FusedFit) -> None:
        super().__init__()
        self.automatic_optimization, self._fit = False, fit

    def configure_optimizers(self) -> None:
        """None: the engine fuses Adam into its step."""

    def transfer_batch_to_device(self, batch: range, device: torch.device, index: int) -> range:
        return batch

    def training_step(self, epochs: range) -> None:
        if epochs:
            self._fit.take_span(epochs)
