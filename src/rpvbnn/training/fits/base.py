"""One run over some members, and what may watch it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rpvbnn.ensemble.members import Checkpoint, FittedMember, Member
from rpvbnn.fused.schedule import Schedule
from rpvbnn.nn.architecture import sample_outputs
from rpvbnn.nn.elbo import Elbo
from rpvbnn.nn.noise import HELD_OUT_DRAWS
from rpvbnn.nn.posterior import Posterior, pad_stack
from rpvbnn.projections.basis import project_all
from rpvbnn.training.batches import Rows
from rpvbnn.training.problem import Problem
from rpvbnn.training.tables import Table

if TYPE_CHECKING:
    import pytorch_lightning as pl
    from pytorch_lightning.loggers import Logger

    from rpvbnn.training.variational import VariationalModule

_CURVE_POINTS = 20


class Observer:
    """Hears of a fit whenever its state is whole. Unlike a callback, it couples no members."""

    def start(self, fit: "Fit") -> None:
        """May set `fit.logger` and `fit.saved`."""

    def advance(self, fit: "Fit") -> None:
        """`fit.epoch` has moved on."""

    def finish(self, fit: "Fit") -> None:
        """`fit.trained` and `fit.elbos` are final."""


class Fit(ABC):
    """Trains members that share their rows, from `initial` to `trained`, and measures `elbos`."""

    engine = "autograd"
    trainer: "pl.Trainer"
    trained: list[Posterior]
    elbos: list[Elbo]

    def __init__(
        self,
        problem: Problem,
        members: Sequence[Member],
        initial: Sequence[FittedMember],
        starts: Sequence[Checkpoint] = (),
    ) -> None:
        self.problem, self.members, self.initial, self.starts = problem, members, initial, starts
        self.fitting = problem.fitting_rows(members[0].fold)
        self.schedule = Schedule(problem.settings.trainer, len(self.fitting), problem.settings.seed)
        self.epoch = starts[0].epoch if starts else 0
        self.logger: Logger | None = None
        self.saved: Path | None = None  # one of Lightning's checkpoints, to go on from
        self.curves = np.empty((len(members), 0, 3))
        self.validation: dict[str, NDArray[np.float64]] = {}  # each (members, points)
        if starts:
            self.curves = np.stack([start.curve for start in starts])
            for name in starts[0].validation:
                self.validation[name] = np.stack([start.validation[name] for start in starts])
        marks = np.linspace(0, self.schedule.epochs, _CURVE_POINTS + 1)
        self.marks = set(np.ceil(marks).astype(int).tolist())
        self.observers: Sequence[Observer] = ()

    def run(self, observers: Sequence[Observer]) -> None:
        self.observers = observers
        for observer in observers:
            observer.start(self)
        self.train()
        for observer in observers:
            observer.finish(self)

    @abstractmethod
    def train(self) -> None: ...

    def checkpoints(self) -> dict[Member, Checkpoint] | None:
        """None if the state is more than Adam's. `trainer.save_checkpoint` then holds it."""
        return None

    def held_out(self, index: int) -> Tensor:
        """A trained member's last layer (draws, rows, width) for the rows of its fold."""
        inputs, posterior = self.projected[1][index], self.trained[index]
        network = self.problem.architecture(self.members[index]).restore(posterior).to(inputs)
        return sample_outputs(network, inputs, posterior.seed, HELD_OUT_DRAWS)

    def advance(self, epoch: int) -> None:
        self.epoch = epoch
        for observer in self.observers:
            observer.advance(self)

    def record(
        self, epoch: int, fit: NDArray[np.float64], kl: NDArray[np.float64], scored: Any = None
    ) -> dict[str, Any]:
        """Add a point to the curves, and return its values, each (members,), by their logged names.

        `scored` is the module that can score the validation rows, if there are any.
        """
        point = np.stack([np.full_like(kl, epoch), fit, kl], axis=1)
        self.curves = np.concatenate([self.curves, point[:, None]], axis=1)
        values = {"train/elbo": fit - kl, "train/log_likelihood": fit, "train/kl": kl}
        for name, scores in self._validate(scored).items():
            before = self.validation.get(name, np.empty((len(kl), 0)))
            self.validation[name], values[f"val/{name}"] = np.c_[before, scores], scores
        return values

    def rows(self, x: Tensor) -> Rows:
        """`x` holds the inputs of the fitting rows."""
        targets = self.problem.targets
        arrays = (array[self.fitting] for array in (targets.labels, targets.row_weights))
        return Rows(x, *(torch.from_numpy(array).to(x.device) for array in arrays))

    @cached_property
    def projected(self) -> tuple[list[Tensor], list[Tensor]]:
        """Each member's inputs for its fitting rows, and for those held out from it."""
        fold, fitting, unseen = self.members[0].fold, [], []
        held = np.flatnonzero(self.problem.targets.folds == fold)
        for inputs in self._project(lambda table: table.on(self.problem.device)):
            fitting.append(inputs if fold is None else inputs[self.fitting])
            unseen.append(inputs[held])
        return fitting, unseen

    @cached_property
    def validation_rows(self) -> Rows | None:
        """Projected and stacked."""
        if self.problem.validation is None:
            return None
        (encoded, labels), device = self.problem.validation, self.problem.device
        inputs = self._project(lambda table: torch.from_numpy(table.apply(encoded)).to(device))
        return Rows(pad_stack(inputs), torch.from_numpy(labels).to(device))

    def unstack(self, mu: Tensor, rho: Tensor) -> list[Posterior]:
        """Each member's row of (members, size), without its padding."""
        posteriors = []
        for start, *rows in zip(self.initial, mu.float().cpu(), rho.float().cpu(), strict=True):
            arrays = (row[: len(start.posterior.mu)].numpy().copy() for row in rows)
            posteriors.append(Posterior(start.posterior.dim, start.posterior.seed, *arrays))
        return posteriors

    def checkpoints_of(self, mu: Tensor, rho: Tensor, moments: Tensor) -> dict[Member, Checkpoint]:
        all_moments, states = moments.cpu().numpy(), {}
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
        """Adam's, of shape (4, members, size)."""
        if not self.starts:
            return torch.zeros(4, len(self.members), size, dtype=torch.float32)
        return pad_stack([start.moments for start in self.starts]).transpose(0, 1).contiguous()

    def _project(self, rows_of: Callable[[Table], Tensor]) -> list[Tensor]:
        """Each member's projection of some rows, which are prepared once for each view."""
        inputs: dict[int, Tensor] = {}
        for view in dict.fromkeys(member.view for member in self.members):
            own = [index for index, member in enumerate(self.members) if member.view == view]
            x = rows_of(self.problem.table(self.members[own[0]]))
            inputs |= zip(
                own, project_all((self.initial[i].projection for i in own), x), strict=True
            )
        return [inputs[index] for index in range(len(self.members))]

    def _validate(self, module: "VariationalModule | None") -> dict[str, NDArray[np.float64]]:
        if module is None or self.validation_rows is None:
            return {}
        totals: dict[str, Any] = {}
        for batch in self.validation_rows.blocks(self.problem.settings.trainer.batch_size):
            for name, mean in module.scores(batch).items():
                totals[name] = totals.get(name, 0) + mean.reshape(-1).double() * len(batch[1])
        return {k: total.cpu().numpy() / len(self.validation_rows) for k, total in totals.items()}
