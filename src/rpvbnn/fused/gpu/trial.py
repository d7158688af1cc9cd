"""Compares an engine with autograd in float64, on the CPU, before it is trusted with a fit."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rpvbnn.fused.engine import Engine, ProjectedRows
from rpvbnn.fused.reference import ReferenceEngine
from rpvbnn.fused.schedule import Schedule
from rpvbnn.fused.stack import FlatStack
from rpvbnn.nn.noise import ELBO_DRAWS
from rpvbnn.nn.posterior import Posterior

# TF32 keeps ten bits, and its rounding may put a ReLU's input on the other side of zero.
_STEP_TOLERANCE, _RELU_STEP_TOLERANCE = 0.04, 0.1
_LIKELIHOOD_TOLERANCE = 1e-4
_ROUNDING = 1e-6
_LIKELIHOOD_ROWS = 1024
_TRIAL_RHO = -3.0
_STATE = ("mu", "rho", "Adam's m for mu", "Adam's v for mu", "Adam's m for rho", "Adam's v for rho")


class Trial:
    """A context that puts the engine's state back on leaving, whatever happened.

    The members checked start afresh, with a wide posterior so that wrong noise shows. A resumed
    fit's own gradients may be too near zero to tell from rounding.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine, stack = engine, engine.stack
        self._state = [stack.mu, stack.rho, *engine.moments]
        self._members = sorted({0, int(np.argmax(stack.dims)), len(stack.dims) - 1})
        self._saved: list[Tensor] = []

    def __enter__(self) -> Self:
        stack, (mu, rho) = self._engine.stack, self._state[:2]
        self._saved = [tensor.clone() for tensor in self._state]
        for member in self._members:
            dim = stack.dims[member]
            fresh = Posterior.of(stack.layout.network(dim, seed=member), dim, member).mu
            mu[member, : len(fresh)].copy_(torch.from_numpy(fresh))
            rho[member, : len(fresh)] = _TRIAL_RHO
        return self

    def __exit__(self, *error: object) -> None:
        for tensor, saved in zip(self._state, self._saved, strict=True):
            tensor.copy_(saved)

    def check_likelihood(
        self, evaluate: Callable[[Sequence[int], range, int], NDArray[np.float64]]
    ) -> None:
        """`evaluate` takes members, draws and a count of leading rows."""
        engine, draws = self._engine, range(ELBO_DRAWS, ELBO_DRAWS + 2)
        count = min(engine.schedule.rows, _LIKELIHOOD_ROWS)
        schedule = Schedule(engine.schedule.trainer, count, 0)
        for member, got in zip(self._members, evaluate(self._members, draws, count), strict=True):
            reference = _Reference.of(engine, member, np.arange(count), schedule)
            wanted = reference.log_likelihood([0], draws)[0]
            allowed = _LIKELIHOOD_TOLERANCE * np.linalg.norm(wanted)
            _require("the log-likelihood", got - wanted, allowed)

    def check_step(self, step: int, run: Callable[[], None]) -> None:
        """`run` must take the schedule's step number `step`."""
        engine, schedule = self._engine, self._engine.schedule
        epoch, batch = divmod(step, schedule.batches)
        order = schedule.orders(range(epoch, epoch + 1))[0]
        rows = order[schedule.edges[batch] : schedule.edges[batch + 1]]
        # From v = 0, Adam would step by the gradient's sign, which rounding can flip.
        engine.moments[0::2], engine.moments[1::2] = 0, 1
        expected = [_Reference.of(engine, m, rows, schedule).take(step) for m in self._members]
        run()
        relu = engine.stack.layout.activation == "relu"
        tolerance = _RELU_STEP_TOLERANCE if relu else _STEP_TOLERANCE
        for member, (before, after) in zip(self._members, expected, strict=True):
            for name, tensor, start, wanted in zip(_STATE, self._state, before, after, strict=True):
                got = tensor[member, : len(wanted)].cpu().numpy()
                change, size = np.linalg.norm(wanted - start), np.linalg.norm(wanted)
                _require(
                    f"{name} after step {step}", got - wanted, tolerance * change + _ROUNDING * size
                )


class _Reference(ReferenceEngine):
    @classmethod
    def of(cls, engine: Engine, member: int, rows: NDArray[np.int64], schedule: Schedule) -> Self:
        """A copy of one member that holds only `rows`."""
        stack = FlatStack(engine.stack.layout, [engine.stack.posterior(member)]).double()
        moments = engine.moments[:, member : member + 1, : stack.mu.shape[1]].cpu().double()
        index = torch.from_numpy(rows).to(engine.moments.device)
        whole = engine.rows.inputs[member], engine.rows.labels, engine.rows.weights
        inputs, labels, weights = (tensor[index].cpu() for tensor in whole)
        return cls(stack, moments, ProjectedRows([inputs], labels, weights), schedule)

    def take(self, step: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The state (6, size) before and after a step whose batch is all the rows held."""
        epoch, batch = divmod(step, self.schedule.batches)
        epochs, before = range(epoch, epoch + 1), self._snapshot()
        lr, kl_weight = self.schedule.learning_rates(epochs), self.schedule.kl_weights(epochs)
        self.step(torch.arange(len(self.rows.labels)), step, lr[batch], kl_weight[batch])
        return before, self._snapshot()

    def _snapshot(self) -> NDArray[np.float64]:
        return torch.cat([self.stack.mu, self.stack.rho, *self.moments]).numpy()


def _require(what: str, difference: NDArray[np.float64], allowed: float | np.floating) -> None:
    error = np.linalg.norm(difference)
    if not error <= allowed:
        raise ArithmeticError(
            f"{what} differs from autograd's by {error:.3g}, where {allowed:.3g} is allowed"
        )
