"""A fused engine as the accelerator of many members."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import torch

from rpvbnn.ensemble.members import Checkpoint, FittedMember, Member
from rpvbnn.fused.engine import ProjectedRows, engine_for
from rpvbnn.fused.layout import Layout
from rpvbnn.fused.stack import FlatStack
from rpvbnn.nn.elbo import final_elbos
from rpvbnn.nn.noise import HELD_OUT_DRAWS, PREDICTION_DRAWS
from rpvbnn.training.fits.base import Fit
from rpvbnn.training.problem import Problem

if TYPE_CHECKING:
    from rpvbnn.training.stack import StackModule

# Long fits pause this often, so that progress shows and signals are heard.
_MULTIPLICATIONS_A_SPAN = 2e10


class FusedFit(Fit):
    """Construction raises if the engine cannot run here, or fails its own trial."""

    scorer: "StackModule | None" = None  # for validation rows

    def __init__(
        self,
        problem: Problem,
        members: Sequence[Member],
        initial: Sequence[FittedMember],
        layout: Layout,
        starts: Sequence[Checkpoint] = (),
    ) -> None:
        super().__init__(problem, members, initial, starts)
        device, targets = problem.device, problem.targets
        self.engine = "gpu" if device.type == "cuda" else "cpu"
        stack = FlatStack(layout, [start.posterior for start in initial]).to(device)
        arrays = (array[self.fitting] for array in (targets.labels, targets.row_weights))
        labels, weights = (torch.from_numpy(array).to(device) for array in arrays)
        rows = ProjectedRows(self.projected[0], labels, weights, problem.likelihood)
        moments = self.first_moments(stack.mu.shape[1]).to(device)
        self._fused = engine_for(device)(stack, moments, rows, self.schedule)

    def train(self) -> None:
        self.drive(self._spans())
        fused = self._fused
        self.elbos = final_elbos(fused.log_likelihood, fused.kl(), self.problem.settings.elbo)
        self.trained = self.unstack(fused.stack.mu, fused.stack.rho)

    def drive(self, spans: Sequence[range]) -> None:
        for epochs in spans:
            self.take_span(epochs)

    def take_span(self, epochs: range) -> None:
        fit = self._fused.train(epochs)
        if epochs.stop in self.marks:
            if self.scorer is not None:
                self.scorer.load(self._fused.stack.mu, self._fused.stack.rho)
            values = self.record(epochs.stop, fit, self._fused.kl(), self.scorer)
            if self.logger is not None:
                self.logger.log_metrics(values | {"epoch": epochs.stop - 1})
        self.advance(epochs.stop)

    def held_out(self, index: int) -> torch.Tensor:
        draws = range(PREDICTION_DRAWS, PREDICTION_DRAWS + HELD_OUT_DRAWS)
        return self._fused.outputs(index, self.projected[1][index], draws)

    def checkpoints(self) -> dict[Member, Checkpoint]:
        return self.checkpoints_of(self._fused.stack.mu, self._fused.stack.rho, self._fused.moments)

    def _spans(self) -> list[range]:
        """The epochs still to run. Where they are cut changes no result."""
        work = self._fused.stack.mu.numel() * self.schedule.rows * self.schedule.trainer.mc_samples
        budget = _MULTIPLICATIONS_A_SPAN * (1 if self.engine == "cpu" else 100)
        cuts = {*range(self.epoch, self.schedule.epochs, max(1, int(budget / work)))}
        cuts |= {epoch for epoch in self.marks if epoch >= self.epoch}
        return [range(*ends) for ends in pairwise(sorted(cuts))]
