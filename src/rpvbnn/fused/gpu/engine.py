"""Keeps a stack's data on the device, and replays one captured step for the whole fit.

Whatever changes from step to step lies in tables on the device, and the step itself moves the
cursor through them. All but the capture also runs on the CPU, in Triton's interpreter.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from rpvbnn.fused.engine import Engine, ProjectedRows
from rpvbnn.fused.gpu.passes import Networks, ResidentData
from rpvbnn.fused.gpu.trial import Trial
from rpvbnn.fused.layout import UnsupportedError
from rpvbnn.fused.schedule import Schedule
from rpvbnn.fused.stack import FlatStack
from rpvbnn.nn import GaussianPrior

_PLANNED_ROWS = 1 << 22
# Bounds the ELBO pass's sampled weights, and its activations.
_FLOATS_AT_ONCE = 1 << 26


class GpuEngine(Engine):
    """Construction tries the kernels against autograd, and raises unless they agree."""

    def __init__(
        self, stack: FlatStack, moments: Tensor, rows: ProjectedRows, schedule: Schedule
    ) -> None:
        if stack.layout.learn_input_prior:
            raise UnsupportedError("the GPU engine does not learn input priors")
        super().__init__(stack, moments, rows, schedule)
        self._data = ResidentData(stack, rows)
        self._networks = Networks(
            stack,
            self._data,
            range(len(stack.dims)),
            schedule.trainer.mc_samples,
            int(np.diff(schedule.edges).max()),
        )
        self._gradient = self._networks.new_weights()

        self._window = max(2, min(schedule.epochs, _PLANNED_ROWS // schedule.rows))  # in epochs
        steps, integers = self._window * schedule.batches, rows.labels.new_zeros
        self._orders = integers(self._window * schedule.rows)
        # A step's first place in `_orders`, its count of rows and its number; then its factors.
        self._places, self._factors = integers(steps, 3), stack.mu.new_zeros(steps, 4)
        self._place, self._factor = integers(1, 3), stack.mu.new_zeros(1, 4)
        self._cursor = integers(1)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._verify()

    def train(self, epochs: range) -> NDArray[np.float64]:
        batches = self.schedule.batches
        for start in range(0, len(epochs), self._window):
            window = epochs[start : start + self._window]
            self._plan(window)
            for epoch in window:
                if epoch == epochs[-1]:
                    self._networks.totals.zero_()
                for _ in range(batches):
                    self._run_step()
        return self._networks.log_likelihood().cpu().numpy().mean(1)

    def log_likelihood(self, members: Sequence[int], draws: range) -> NDArray[np.float64]:
        return self._log_likelihood(members, draws, self.schedule.rows)

    def kl(self) -> NDArray[np.float64]:
        stack = self.stack
        mu, sigma = stack.mu.double(), F.softplus(stack.rho.double())
        terms = GaussianPrior(1).kl(mu / stack.prior_std, sigma / stack.prior_std)
        return terms.where(stack.mask, 0).sum(-1).cpu().numpy()

    def _log_likelihood(
        self, members: Sequence[int], draws: range, rows: int
    ) -> NDArray[np.float64]:
        """Of the first `rows` rows."""
        most = max(1, _FLOATS_AT_ONCE // (len(members) * self._gradient.stride(0)))
        at_once = math.ceil(len(draws) / math.ceil(len(draws) / most))
        units = 2 + sum(layer.outputs for layer in self.stack.layers)
        block = min(rows, max(1, _FLOATS_AT_ONCE // (len(members) * at_once * units * 64)) * 64)
        networks = Networks(self.stack, self._data, members, at_once, block)
        order = torch.arange(rows, device=self._orders.device)
        batches = order.new_tensor([(s, min(block, rows - s)) for s in range(0, rows, block)])
        parts = []
        for first_draw in draws[::at_once]:
            networks.sample(first_draw)
            networks.totals.zero_()
            for batch in batches:
                networks.forward(order, batch, exact=True)
            parts.append(networks.log_likelihood())
        return torch.cat(parts, dim=1).cpu().numpy()[:, : len(draws)]

    def _plan(self, epochs: range) -> None:
        """Load the tables for `epochs`, and sample the first step's weights."""
        schedule, samples = self.schedule, self.schedule.trainer.mc_samples
        steps = schedule.steps(epochs)
        firsts = (np.arange(len(epochs))[:, None] * schedule.rows + schedule.edges[:-1]).ravel()
        counts = np.tile(np.diff(schedule.edges), len(epochs))
        scales = schedule.rows / (counts * samples)
        factors = np.stack([*schedule.adam_factors(epochs), schedule.kl_weights(epochs), scales], 1)
        for table, values in (
            (self._orders, schedule.orders(epochs).ravel()),
            (self._places, np.stack([firsts, counts, np.array(steps)], axis=1)),
            (self._factors, factors),
        ):
            table[: len(values)].copy_(torch.from_numpy(values))
        self._cursor.zero_()
        self._networks.sample(steps.start * samples)

    def _run_step(self) -> None:
        if self._graph is None:
            self._launch_step()
        else:
            self._graph.replay()

    def _launch_step(self) -> None:
        torch.index_select(self._places, 0, self._cursor, out=self._place)
        torch.index_select(self._factors, 0, self._cursor, out=self._factor)
        self._cursor.add_(1)
        networks, batch, number = self._networks, self._place[0, :2], self._place[0, 2:]
        networks.forward(self._orders, batch, exact=False)
        networks.backward(self._orders, batch, self._gradient)
        networks.update(self.moments, self._gradient, number, self._factor)

    def _verify(self) -> None:
        """Check a launched step, which also compiles the kernels, then a replayed one."""
        with Trial(self) as trial:
            trial.check_likelihood(self._log_likelihood)
            self._plan(range(2))
            trial.check_step(0, self._run_step)
            if self._cursor.is_cuda:
                self._graph = self._capture()
            trial.check_step(1, self._run_step)

    def _capture(self) -> torch.cuda.CUDAGraph:
        # Not `torch.cuda.graph`, which stays on its side stream when a capture fails.
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._launch_step()
            finally:
                graph.capture_end()
        torch.cuda.synchronize()
        return graph
