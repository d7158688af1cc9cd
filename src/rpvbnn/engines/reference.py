"""The engines' interface on autograd, and the trial that an engine must pass against it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from rpvbnn.arrays import Floats, Ints
from rpvbnn.engines.base import ADAM_EPS, BETA_1, BETA_2, Engine, ProjectedRows, Schedule
from rpvbnn.engines.layout import FlatStack
from rpvbnn.nn import BayesMLP, sampled
from rpvbnn.nn.noise import ELBO_DRAWS
from rpvbnn.nn.posterior import Posterior, assign, flatten, pad_stack, variational_parameters

# TF32 keeps ten bits, and its rounding may put a ReLU's input on the other side of zero.
_STEP_TOLERANCE = 0.04
_RELU_STEP_TOLERANCE = 0.1
_LIKELIHOOD_TOLERANCE = 1e-4
_ROUNDING = 1e-6
_LIKELIHOOD_ROWS = 1024
_TRIAL_RHO = -3.0
_STATE = ("mu", "rho", "Adam's m for mu", "Adam's v for mu", "Adam's m for rho", "Adam's v for rho")


class ReferenceEngine(Engine):
    def train(self, epochs: range) -> Floats:
        schedule = self.schedule
        rates = schedule.learning_rates(epochs)
        kl_weights = schedule.kl_weights(epochs)
        steps = zip(schedule.steps(epochs), rates, kl_weights, strict=True)
        for order in torch.from_numpy(schedule.orders(epochs)).to(self.stack.mu.device):
            minibatches = (order[start:stop] for start, stop in pairwise(schedule.edges))
            fits = [self.step(minibatch, *next(steps)) for minibatch in minibatches]
        return torch.stack(fits).sum(0).cpu().numpy()

    @torch.no_grad()
    def log_likelihood(self, members: Sequence[int], draws: range) -> Floats:
        return self._fit(self._current(), slice(None), draws).T[list(members)].cpu().numpy()

    @torch.no_grad()
    def kl(self) -> Floats:
        return self._current().kl().double().cpu().numpy()

    def step(self, minibatch: Tensor, step: int, lr: float, kl_weight: float) -> Tensor:
        """Returns the minibatch's log-likelihood (members,)."""
        network = self._current()
        samples = self.schedule.trainer.mc_samples
        with torch.enable_grad():
            fit = self._fit(network, minibatch, range(step * samples, (step + 1) * samples)).mean(0)
            network.zero_grad()
            (
                kl_weight * network.kl() - fit * (self.schedule.rows / len(minibatch))
            ).sum().backward()
        gradients = [
            flatten([p.grad for p in part if p.grad is not None], stacked=True)
            for part in variational_parameters(network)
        ]
        adam(
            [self.stack.mu, self.stack.rho],
            gradients,
            exp_avgs=list(self.moments[0::2]),
            exp_avg_sqs=list(self.moments[1::2]),
            max_exp_avg_sqs=[],
            state_steps=[torch.tensor(float(self.schedule.within_round(step))) for _ in gradients],
            amsgrad=False,
            beta1=BETA_1,
            beta2=BETA_2,
            lr=float(lr),
            weight_decay=0,
            eps=ADAM_EPS,
            maximize=False,
        )
        return fit.detach()

    @cached_property
    def _network(self) -> BayesMLP:
        return self.stack.layout.network(self.stack.dims, seed=0).to(self.stack.mu)

    def _current(self) -> BayesMLP:
        means, rhos = variational_parameters(self._network)
        assign(means, self.stack.mu)
        assign(rhos, self.stack.rho)
        return self._network

    def _fit(self, network: BayesMLP, rows: Tensor | slice, draws: range) -> Tensor:
        """Shape (draws, members)."""
        likelihood, total = self.likelihood, self.schedule.rows
        inputs = pad_stack([x[rows] for x in self.rows.inputs]).to(self.stack.mu)
        with sampled(network, self.stack.seeds, draws):
            by_row = likelihood.log_prob(likelihood.link(network(inputs)), self.rows.labels[rows])
        share = by_row.shape[-1] / total
        terms = (by_row.double() * self.rows.weights[rows]).sum(-1)
        return share * likelihood.pooled(terms / share, total)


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

    def check_likelihood(self, evaluate: Callable[[Sequence[int], range, int], Floats]) -> None:
        """`evaluate` takes members, draws and a count of leading rows."""
        engine = self._engine
        draws = range(ELBO_DRAWS, ELBO_DRAWS + 2)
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
        epoch, minibatch = divmod(step, schedule.minibatches)
        order = schedule.orders(range(epoch, epoch + 1))[0]
        rows = order[schedule.edges[minibatch] : schedule.edges[minibatch + 1]]
        # From v = 0, Adam would step by the gradient's sign, which rounding can flip.
        engine.moments[0::2] = 0
        engine.moments[1::2] = 1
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
    def of(cls, engine: Engine, member: int, rows: Ints, schedule: Schedule) -> Self:
        """A copy of one member that holds only `rows`."""
        stack = FlatStack(engine.stack.layout, [engine.stack.posterior(member)]).double()
        moments = engine.moments[:, member : member + 1, : stack.mu.shape[1]].cpu().double()
        index = torch.from_numpy(rows).to(engine.moments.device)
        whole = engine.rows.inputs[member], engine.rows.labels, engine.rows.weights
        inputs, labels, weights = (tensor[index].cpu() for tensor in whole)
        held = ProjectedRows([inputs], labels, weights, engine.likelihood)
        return cls(stack, moments, held, schedule)

    def take(self, step: int) -> tuple[Floats, Floats]:
        """The state (6, size) before and after a step whose minibatch is all the rows held."""
        epoch, minibatch = divmod(step, self.schedule.minibatches)
        epochs = range(epoch, epoch + 1)
        before = self._snapshot()
        lr = self.schedule.learning_rates(epochs)
        kl_weight = self.schedule.kl_weights(epochs)
        self.step(torch.arange(len(self.rows.labels)), step, lr[minibatch], kl_weight[minibatch])
        return before, self._snapshot()

    def _snapshot(self) -> Floats:
        return torch.cat([self.stack.mu, self.stack.rho, *self.moments]).numpy()


def _require(what: str, difference: Floats, allowed: float | np.floating) -> None:
    error = np.linalg.norm(difference)
    if not error <= allowed:
        raise ArithmeticError(
            f"{what} differs from autograd's by {error:.3g}, where {allowed:.3g} is allowed"
        )
