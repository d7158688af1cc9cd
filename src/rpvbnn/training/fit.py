"""The base of all ways to train members that share their rows, and the way by a fused engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor

from rpvbnn.arrays import Floats, Mask
from rpvbnn.engines import engine_for
from rpvbnn.engines.base import ProjectedRows, Schedule
from rpvbnn.engines.layout import FlatStack, Layout
from rpvbnn.model.members import Checkpoint, FittedMember, Member
from rpvbnn.nn.architecture import sample_outputs
from rpvbnn.nn.noise import HELD_OUT_DRAWS, PREDICTION_DRAWS
from rpvbnn.nn.posterior import Elbo, Posterior, final_elbos, pad_stack
from rpvbnn.projections.basis import project_all
from rpvbnn.settings import ElboSettings
from rpvbnn.training.convergence import CURVE_POINTS, late_rise
from rpvbnn.training.minibatches import Minibatch, RowTensors
from rpvbnn.training.problem import Problem
from rpvbnn.training.tables import ScaledRows

if TYPE_CHECKING:
    import pytorch_lightning as pl

_UNSEEN_DRAWS = range(PREDICTION_DRAWS, PREDICTION_DRAWS + HELD_OUT_DRAWS)
# Gives the mean scores of a minibatch by their names, each of shape () or (members,).
Scorer: TypeAlias = Callable[[Minibatch], dict[str, Tensor]]
# Long fits pause this often, so that progress shows and signals are handled.
_MULTIPLICATIONS_A_SPAN = 2e10
_POINTS_ON_A_FOLD = 5


class FitLogger(Protocol):
    """Takes a fit's metrics. It is no logger of Lightning's, as a fused fit never imports that."""

    folder: Path  # of the run
    member: str  # the name of the fit's first member

    def log_metrics(self, metrics: Mapping[str, Any]) -> None: ...


class Observer:
    """Follows a fit's progress. Unlike a Lightning callback, it lets members share a fit."""

    def start(self, fit: "Fit") -> None:
        """Called before each round of training. It may set `fit.logger` and `fit.saved`."""

    def advance(self, fit: "Fit") -> None:
        """Called whenever `fit.epoch` has grown."""

    def finish(self, fit: "Fit") -> None:
        """Called after each round. It was the last for all members but `fit.unfinished`."""


class Fit(ABC):
    """Trains members that share their rows, from `initial` to `trained`, and measures `elbos`."""

    engine = "autograd"
    trainer: "pl.Trainer | None" = None  # a fused engine needs none
    may_go_on = True  # to another round; not if the user's own parts decide when training ends
    trained: list[Posterior]
    elbos: list[Elbo]

    def __init__(
        self,
        problem: Problem,
        members: Sequence[Member],
        initial: Sequence[FittedMember],
        starts: Sequence[Checkpoint] = (),
    ) -> None:
        self.problem = problem
        self.members = members
        self.initial = initial
        self.starts = starts
        self.fitting = problem.fitting_rows(members[0].fold)
        self.epoch = starts[0].epoch if starts else 0
        schedule = Schedule(problem.settings.trainer, len(self.fitting), problem.settings.seed)
        self.schedule = schedule.reaching(self.epoch)
        self.logger: FitLogger | None = None
        self.saved: Path | None = None  # one of Lightning's checkpoints, to resume from
        self.curves = np.empty((len(members), 0, 3))
        self.validation: dict[str, Floats] = {}  # each (members, points)
        if starts:
            self.curves = np.stack([start.curve for start in starts])
            for name in starts[0].validation:
                self.validation[name] = np.stack([start.validation[name] for start in starts])
        self.observers: Sequence[Observer] = ()

    @property
    def marks(self) -> set[int]:
        """The epochs of this round after which the curves get a point."""
        # Members on folds are many and brief, so each point costs them much of their time.
        few = self.members[0].fold is not None and not self.schedule.next_round
        count = _POINTS_ON_A_FOLD if few else CURVE_POINTS
        marks = np.linspace(self.schedule.first, self.schedule.epochs, count + 1)
        return set(np.ceil(marks).astype(int).tolist())

    @property
    def unfinished(self) -> list[int]:
        """After a round, the members that are still rising and may train on."""
        if not self.may_go_on or not self.schedule.next_round or self.epoch < self.schedule.epochs:
            return []
        sound = (index for index, elbo in enumerate(self.elbos) if np.isfinite(elbo.value))
        return [index for index in sound if late_rise(self.curves[[index]])]

    def go_on(self, kept: list[int]) -> None:
        """Get ready for the next round of these members."""
        self.schedule = self.schedule.next_round or self.schedule
        self.members = [self.members[i] for i in kept]
        self.initial = [FittedMember(self.initial[i].projection, self.trained[i]) for i in kept]
        self.starts = ()
        self.saved = None
        self.curves = self.curves[kept]
        self.validation = {name: scores[kept] for name, scores in self.validation.items()}
        for name in ("projected", "validation_rows"):
            vars(self).pop(name, None)

    def run(self, observers: Sequence[Observer]) -> None:
        self.observers = observers
        for observer in observers:
            observer.start(self)
        self.train()
        for observer in observers:
            observer.finish(self)

    @abstractmethod
    def train(self) -> None:
        """Run the current round."""

    @abstractmethod
    def measure_elbos(self, settings: ElboSettings) -> list[Elbo]:
        """The ELBOs at the current weights."""

    def checkpoints(self) -> dict[Member, Checkpoint] | None:
        """Return each member's state, or None if only `trainer.save_checkpoint` can hold it."""
        return None

    def points(self, index: int) -> Mask:
        """Mark the points of the curves that belong to a member."""
        return np.ones(self.curves.shape[1], dtype=bool)

    def held_out(self, index: int) -> Tensor:
        """Return a trained member's raw outputs (draws, rows, width) for its held-out rows."""
        inputs, posterior = self.projected[1][index], self.trained[index]
        network = self.problem.architecture(self.members[index]).restore(posterior).to(inputs)
        return sample_outputs(network, inputs, posterior.seed, HELD_OUT_DRAWS)

    def advance(self, epoch: int) -> None:
        self.epoch = epoch
        for observer in self.observers:
            observer.advance(self)

    def record(self, epoch: int, fit: Floats, kl: Floats, score: Scorer) -> dict[str, Any]:
        """Add a point to the curves, and return its values, each (members,), by their logged names.

        `score` is applied to any validation rows.
        """
        point = np.stack([np.full_like(kl, epoch), fit, kl], axis=1)
        self.curves = np.concatenate([self.curves, point[:, None]], axis=1)
        values = {"train/elbo": fit - kl, "train/log_likelihood": fit, "train/kl": kl}
        for name, scores in self.validate(score).items():
            before = self.validation.get(name, np.empty((len(kl), 0)))
            self.validation[name], values[f"val/{name}"] = np.c_[before, scores], scores
        return values

    def rows(self, x: Tensor) -> RowTensors:
        """Pair `x`, the inputs of the fitting rows, with their labels and weights."""
        return RowTensors(x, *self._labels_and_weights(x.device))

    @cached_property
    def projected(self) -> tuple[list[Tensor], list[Tensor]]:
        """Each member's inputs for its fitting rows, and for those held out from it."""
        fold = self.members[0].fold
        fitting = []
        unseen = []
        held = np.flatnonzero(self.problem.targets.folds == fold)
        for inputs in self._project(lambda table: table.on(self.problem.device)):
            fitting.append(inputs if fold is None else inputs[self.fitting])
            unseen.append(inputs[held])
        return fitting, unseen

    @cached_property
    def validation_rows(self) -> RowTensors | None:
        """Any validation rows, projected for each member and stacked."""
        if self.problem.validation is None:
            return None
        (encoded, labels), device = self.problem.validation, self.problem.device
        inputs = self._project(lambda table: torch.from_numpy(table.apply(encoded)).to(device))
        return RowTensors(pad_stack(inputs), torch.from_numpy(labels).to(device))

    def unstack(self, mu: Tensor, rho: Tensor) -> list[Posterior]:
        """Split stacked parameters (members, size) into each member's posterior, unpadded."""
        posteriors = []
        for start, *rows in zip(self.initial, mu.float().cpu(), rho.float().cpu(), strict=True):
            arrays = (row[: len(start.posterior.mu)].numpy().copy() for row in rows)
            posteriors.append(Posterior(start.posterior.dim, start.posterior.seed, *arrays))
        return posteriors

    def checkpoints_of(self, mu: Tensor, rho: Tensor, moments: Tensor) -> dict[Member, Checkpoint]:
        all_moments = moments.cpu().numpy()
        states = {}
        for index, posterior in enumerate(self.unstack(mu, rho)):
            states[self.members[index]] = Checkpoint(
                FittedMember(self.initial[index].projection, posterior),
                all_moments[:, index, : len(posterior.mu)].copy(),
                self.epoch,
                self.curves[index],
                {name: scores[index] for name, scores in self.validation.items()},
            )
        return states

    def first_moments(self, size: int) -> Tensor:
        """Return Adam's moments at the start of this fit. Shape (4, members, size)."""
        if not self.starts:
            return torch.zeros(4, len(self.members), size, dtype=torch.float32)
        return pad_stack([start.moments for start in self.starts]).transpose(0, 1).contiguous()

    def _labels_and_weights(self, device: torch.device) -> list[Tensor]:
        arrays = self.problem.targets.labels, self.problem.targets.row_weights
        return [torch.from_numpy(array[self.fitting]).to(device) for array in arrays]

    def _project(self, rows_of: Callable[[ScaledRows], Tensor]) -> list[Tensor]:
        """Project some rows for each member, preparing them only once for each view."""
        inputs: dict[int, Tensor] = {}
        for view in dict.fromkeys(member.view for member in self.members):
            own = [index for index, member in enumerate(self.members) if member.view == view]
            x = rows_of(self.problem.table(self.members[own[0]]))
            projected = project_all((self.initial[i].projection for i in own), x)
            inputs |= zip(own, projected, strict=True)
        return [inputs[index] for index in range(len(self.members))]

    def validate(self, score: Scorer) -> dict[str, Floats]:
        """Return the mean scores (members,) of any validation rows."""
        if self.validation_rows is None:
            return {}
        totals: dict[str, Any] = {}
        for minibatch in self.validation_rows.in_order(self.problem.settings.trainer.batch_size):
            for name, mean in score(minibatch).items():
                totals[name] = totals.get(name, 0) + mean.reshape(-1).double() * len(minibatch[1])
        return {k: total.cpu().numpy() / len(self.validation_rows) for k, total in totals.items()}


class FusedFit(Fit):
    """Trains the members by a fused engine. Raises `EngineError` if that cannot run here."""

    def __init__(
        self,
        problem: Problem,
        members: Sequence[Member],
        initial: Sequence[FittedMember],
        layout: Layout,
        starts: Sequence[Checkpoint] = (),
    ) -> None:
        super().__init__(problem, members, initial, starts)
        self.engine = "gpu" if problem.device.type == "cuda" else "cpu"
        self._start(layout)

    def go_on(self, kept: list[int]) -> None:
        super().go_on(kept)
        layout = self._fused.stack.layout
        del self._fused  # to free its memory first
        self._start(layout)

    def measure_elbos(self, settings: ElboSettings) -> list[Elbo]:
        return final_elbos(self._fused.log_likelihood, self._fused.kl(), settings)

    def _start(self, layout: Layout) -> None:
        problem, device = self.problem, self.problem.device
        stack = FlatStack(layout, [start.posterior for start in self.initial]).to(device)
        labels, weights = self._labels_and_weights(device)
        rows = ProjectedRows(self.projected[0], labels, weights, problem.likelihood)
        moments = self.first_moments(stack.mu.shape[1]).to(device)
        self._fused = engine_for(device)(stack, moments, rows, self.schedule)

    def train(self) -> None:
        for epochs in self._spans():
            self._take_span(epochs)
        self.elbos = self.measure_elbos(self.problem.settings.elbo)
        self.trained = self.unstack(self._fused.stack.mu, self._fused.stack.rho)

    def _take_span(self, epochs: range) -> None:
        fit = self._fused.train(epochs)
        if epochs.stop in self.marks:
            values = self.record(epochs.stop, fit, self._fused.kl(), self._scores)
            if self.logger is not None:
                self.logger.log_metrics(values | {"epoch": epochs.stop - 1})
        self.advance(epochs.stop)

    def held_out(self, index: int) -> torch.Tensor:
        return self._fused.outputs(index, self.projected[1][index], _UNSEEN_DRAWS)

    def checkpoints(self) -> dict[Member, Checkpoint]:
        return self.checkpoints_of(self._fused.stack.mu, self._fused.stack.rho, self._fused.moments)

    def _scores(self, minibatch: Minibatch) -> dict[str, Tensor]:
        likelihood = self.problem.likelihood
        raw = [
            self._fused.outputs(index, minibatch[0][index, :, :dim], _UNSEEN_DRAWS)
            for index, dim in enumerate(self._fused.stack.dims)
        ]
        predictive = likelihood.predictive(likelihood.link(torch.stack(raw))).mean(1)
        by_row = likelihood.row_scores(predictive, minibatch[1])
        return {name: values.mean(-1) for name, values in by_row.items()}

    def _spans(self) -> list[range]:
        """Cut the remaining epochs into spans. Where they are cut changes no result."""
        work = self._fused.stack.mu.numel() * self.schedule.rows * self.schedule.trainer.mc_samples
        budget = _MULTIPLICATIONS_A_SPAN * (1 if self.engine == "cpu" else 100)
        cuts = {*range(self.epoch, self.schedule.epochs, max(1, int(budget / work)))}
        cuts |= {epoch for epoch in self.marks if epoch >= self.epoch}
        return [range(*ends) for ends in pairwise(sorted(cuts))]
