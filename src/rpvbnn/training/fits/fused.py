"""A fused engine as the accelerator of many members' modules."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import pytorch_lightning as pl
import torch

from rpvbnn.ensemble.members import Checkpoint, Member
from rpvbnn.fused.engine import ProjectedRows, engine_for
from rpvbnn.fused.layout import Layout
from rpvbnn.fused.stack import FlatStack
from rpvbnn.nn.elbo import final_elbos
from rpvbnn.training.building import posterior_of
from rpvbnn.training.fits.base import Fit
from rpvbnn.training.lightning import quiet, run_trainer, trainer_for
from rpvbnn.training.module import ProjectionModule
from rpvbnn.training.problem import Problem
from rpvbnn.training.stack import StackModule

# Long fits return to Lightning this often, so that progress shows and signals are heard.
_MULTIPLICATIONS_A_SPAN = 2e10


class FusedFit(Fit):
    """Construction raises if the engine cannot run here, or fails its own trial."""

    def __init__(
        self,
        problem: Problem,
        members: Sequence[Member],
        modules: Sequence[ProjectionModule],
        starts: Sequence[Checkpoint] = (),
    ) -> None:
        super().__init__(problem, members, modules, starts)
        device, targets = problem.device, problem.targets
        self.engine = "gpu" if device.type == "cuda" else "cpu"
        layout = Layout.of(modules[0].network)
        stack = FlatStack(layout, [posterior_of(module) for module in modules]).to(device)
        arrays = (array[self.fitting] for array in (targets.labels, targets.row_weights))
        rows = ProjectedRows(self.projected[0], *(torch.from_numpy(a).to(device) for a in arrays))
        moments = self.first_moments(stack.mu.shape[1]).to(device)
        self._fused = engine_for(device)(stack, moments, rows, self.schedule)

    def train(self) -> None:
        with quiet():
            self.trainer = trainer_for(self.problem.device, 1, [])
            run_trainer(self.trainer, _Spans(self), iter(self._spans()))
        fused = self._fused
        elbos = final_elbos(fused.log_likelihood, fused.kl(), self.problem.settings.elbo)
        posteriors = self.unstack(fused.stack.mu, fused.stack.rho)
        for module, posterior, elbo in zip(self.modules, posteriors, elbos, strict=True):
            posterior.load_into(module.network)
            module.final_elbos = [elbo]

    def take_span(self, epochs: range) -> None:
        fit = self._fused.train(epochs)
        if epochs.stop in self.marks:
            if self._scorer is not None:
                self._scorer.load(self._fused.stack.mu, self._fused.stack.rho)
            values = self.record(epochs.stop, fit, self._fused.kl(), self._scorer)
            if self.logger is not None:
                self.logger.log_metrics(values | {"epoch": epochs.stop - 1})
        self.advance(epochs.stop)

    def checkpoints(self) -> dict[Member, Checkpoint]:
        return self.checkpoints_of(self._fused.stack.mu, self._fused.stack.rho, self._fused.moments)

    @cached_property
    def _scorer(self) -> StackModule | None:
        if self.problem.validation is None:
            return None
        return StackModule(self.modules).to(self.problem.device)

    def _spans(self) -> list[range]:
        """The epochs still to run. Where they are cut changes no result."""
        work = self._fused.stack.mu.numel() * self.schedule.rows * self.schedule.trainer.mc_samples
        budget = _MULTIPLICATIONS_A_SPAN * (1 if self.engine == "cpu" else 100)
        cuts = {*range(self.epoch, self.schedule.epochs, max(1, int(budget / work)))}
        cuts |= {epoch for epoch in self.marks if epoch >= self.epoch}
        return [range(*ends) for ends in pairwise(sorted(cuts))] or [range(0)]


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
