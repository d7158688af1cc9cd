"""Keeps a stack's data on the device, and replays one captured step for the whole fit.

Whatever changes from step to step lies in tables on the device, and the step itself moves the
cursor through them. All but the capture also runs on the CPU, in Triton's interpreter.
"""

import gc
import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from triton import cdiv, next_power_of_2

from rpvbnn.arrays import Floats
from rpvbnn.engines.base import Engine, EngineError, ProjectedRows, Schedule
from rpvbnn.engines.gpu import elementwise, layers, scalar
from rpvbnn.engines.layout import FlatStack
from rpvbnn.engines.reference import Trial
from rpvbnn.likelihoods.base import ScalarLikelihood
from rpvbnn.nn import GaussianPrior, LearntScalePrior
from rpvbnn.parts import first_line

# Triton vectorises loads only where it knows that addresses and strides are multiples of this.
_ALIGNMENT = 16
_PARAMETER_BLOCK = 512
_ROW_BLOCK = 64
_LOGITS_BLOCK = 1024
_PLANNED_ROWS = 1 << 22
# Bounds the ELBO pass's sampled weights, and its activations.
_FLOATS_AT_ONCE = 1 << 26


class ResidentData:
    """What the kernels read of a stack's rows and shapes."""

    def __init__(self, stack: FlatStack, rows: ProjectedRows) -> None:
        self.rows = rows
        self.labels = rows.labels.contiguous()
        self.row_weights = rows.weights.contiguous()
        self.width = _aligned(1 + max(stack.dims))
        # (members, rows, width): a one for the bias, the member's inputs, then zeros.
        self.inputs = stack.mu.new_zeros(len(stack.dims), len(rows.labels), self.width)
        self.inputs[..., 0] = 1
        for target, own in zip(self.inputs, rows.inputs, strict=True):
            target[:, 1 : 1 + own.shape[1]] = own
        sizes = [stack.layout.size(dim) for dim in stack.dims]
        self.sizes = torch.tensor(sizes, dtype=torch.int32, device=stack.mu.device)
        self.set_sizes = stack.scale_sets.sum(-1).double()  # (members, sets)


class Networks:
    """`draws` sampled networks for each of `members`, with room for `rows` rows at a time.

    The passes read their rows from tensors and never synchronise, so a CUDA graph can hold them:
    `minibatch` is (first, count), which selects `order[first : first + count]`.
    """

    def __init__(
        self,
        stack: FlatStack,
        data: ResidentData,
        members: Sequence[int],
        draws: int,
        rows: int,
    ) -> None:
        self.stack, self.data, self.draws = stack, data, draws
        self.members = torch.tensor(members, dtype=torch.int64, device=stack.mu.device)
        self.count = len(members) * draws
        self.capacity = _aligned(rows)
        self.weights = self.new_weights()
        shape = (self.count, self.capacity)
        self.z = [stack.mu.new_zeros(*shape, layer.outputs) for layer in stack.layers]
        self.totals = stack.mu.new_zeros(shape, dtype=torch.float64)

    def new_weights(self) -> Tensor:
        """Zeros (networks, padded size), placed so that the first layer's matrix is aligned."""
        first = self.stack.layers[0]
        shift = -first.start % _ALIGNMENT
        stride = _aligned(shift + first.start + self.data.width * first.outputs)
        return self.stack.mu.new_zeros(self.count, stride)[:, shift:]

    def sample(self, first_draw: int) -> None:
        stack, size = self.stack, self.stack.mu.shape[1]
        elementwise.sample[self.count, cdiv(size, _PARAMETER_BLOCK)](
            *(stack.mu, stack.rho, stack.seeds, self.data.sizes),
            *(self.members, self.weights, size, self.weights.stride(0), first_draw, self.draws),
            block=_PARAMETER_BLOCK,
        )

    def forward(self, order: Tensor, minibatch: Tensor, *, exact: bool) -> None:
        """Add each row's `log_prob` to `totals`. Unless `exact`, products are in TF32."""
        for index, layer in enumerate(self.stack.layers):
            arguments = self._product(index, order, minibatch)
            tiles = cdiv(self.capacity, _ROW_BLOCK), cdiv(layer.outputs, arguments["out_block"])
            layers.forward[self.count, *tiles](
                matrix=self.weights[:, layer.start :],
                precision="ieee" if exact else "tf32",
                row_block=_ROW_BLOCK,
                in_block=16 if exact else 32,
                **arguments,
            )
        outputs = self.stack.layout.out_features
        if self.stack.layout.linear_path:
            self.z[-1].add_(self.z[0][..., -outputs:])
        if isinstance(self.data.rows.likelihood, ScalarLikelihood):
            scalar.score(self.z[-1], self.totals, self.data.rows, order, minibatch)
            return
        out_block = next_power_of_2(outputs)
        row_block = max(1, _LOGITS_BLOCK // max(out_block, 8))
        layers.score[self.count, cdiv(self.capacity, row_block)](
            *(self.z[-1], self.totals, self.data.labels, self.data.row_weights, order, minibatch),
            *(self.capacity, outputs, row_block, out_block),
        )

    def backward(self, order: Tensor, minibatch: Tensor, gradient: Tensor) -> None:
        """After `forward`, fill `gradient` with that of minus the log-likelihood in the weights."""
        if self.stack.layout.linear_path:
            self.z[0][..., -self.stack.layout.path :].copy_(self.z[-1])
        for index, layer in reversed(list(enumerate(self.stack.layers))):
            arguments = self._product(index, order, minibatch)
            in_block = _block(arguments["width"])
            out_block = arguments["out_block"]
            tiles = cdiv(arguments["width"], in_block), cdiv(layer.outputs, out_block)
            layers.matrix_gradient[self.count, *tiles](
                gradient=gradient[:, layer.start :], row_block=32, in_block=in_block, **arguments
            )
            if index > 0:
                in_block = _block(layer.inputs)
                tiles = cdiv(self.capacity, _ROW_BLOCK), cdiv(layer.inputs, in_block)
                layers.backward[self.count, *tiles](
                    *(self.z[index - 1], self.weights[:, layer.start :], self.z[index], minibatch),
                    *(self.weights.stride(0), self.capacity, layer.inputs, arguments["columns"]),
                    layer.outputs,
                    *(arguments["activation"], _ROW_BLOCK, in_block, min(out_block, 32)),
                )

    def update(self, moments: Tensor, gradient: Tensor, step: Tensor, factors: Tensor) -> None:
        """Take Adam's step for the whole stack, and sample the next step's weights."""
        stack, (members, size) = self.stack, self.stack.mu.shape
        elementwise.update[members, cdiv(size, _PARAMETER_BLOCK)](
            *(stack.mu, stack.rho, moments, self._prior_std(), stack.seeds),
            *(self.data.sizes, gradient, self.weights, step, factors),
            *(size, moments.stride(0), self.weights.stride(0), self.draws),
            block=_PARAMETER_BLOCK,
        )

    def log_likelihood(self) -> Tensor:
        """What `forward` has added up since `totals` was zeroed. Shape (members, draws)."""
        return self.totals.sum(1).view(-1, self.draws)

    def _prior_std(self) -> Tensor:
        """Each weight's prior deviation (members, size), at the scales that are best just now."""
        stack = self.stack
        if not stack.layout.learn_scale:
            return stack.prior_std
        # A captured step holds this, so nothing here may copy from the host or wait for the device.
        squares = _set_squares(stack, stack.mu, F.softplus(stack.rho))
        scales = LearntScalePrior(1).variance(squares, self.data.set_sizes).sqrt().float()
        std = stack.prior_std
        for inside, scale in zip(stack.scale_sets.unbind(1), scales.split(1, dim=1), strict=True):
            std = torch.where(inside, std * scale, std)
        return std

    def _product(self, index: int, order: Tensor, minibatch: Tensor) -> dict[str, Any]:
        """The arguments that a layer's forward product and its matrix's gradient share."""
        layer = self.stack.layers[index]
        source = self.z[index - 1] if index else self.data.inputs
        return {
            "source": source,
            "z": self.z[index],
            "members": self.members,
            "order": order,
            "minibatch": minibatch,
            "source_stride": source.stride(0),
            "stride": self.weights.stride(0),
            "capacity": self.capacity,
            "draws": self.draws,
            "width": 1 + layer.inputs if index else self.data.width,
            "columns": source.shape[-1],
            "outputs": layer.outputs,
            "activation": self.stack.layout.activation if index else "input",
            "out_block": _block(layer.outputs),
        }


def _set_squares(stack: FlatStack, mu: Tensor, sigma: Tensor) -> Tensor:
    """The sum of the standardised squares of each learnt scale's weights. Shape (members, sets).

    The order of a sum depends on the stack's padding. Double precision keeps that from the result.
    """
    squares = ((mu**2 + sigma**2) / stack.prior_std**2).double()
    return torch.stack([(squares * inside).sum(-1) for inside in stack.scale_sets.unbind(1)], dim=1)


def _aligned(count: int) -> int:
    return cdiv(count, _ALIGNMENT) * _ALIGNMENT


def _block(count: int) -> int:
    """A tile's side; Triton's products need 16 at least."""
    return min(max(next_power_of_2(count), 16), 64)


class GpuEngine(Engine):
    """Construction tries the kernels against autograd, and raises unless they agree."""

    def __init__(
        self, stack: FlatStack, moments: Tensor, rows: ProjectedRows, schedule: Schedule
    ) -> None:
        if stack.layout.learn_input_prior:
            raise EngineError("the GPU engine does not learn input priors")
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
        steps = self._window * schedule.minibatches
        integers = partial(stack.mu.new_zeros, dtype=torch.int64)
        self._orders = integers(self._window * schedule.rows)
        # A step's first place in `_orders`, its count of rows and its number; then its factors.
        self._places = integers(steps, 3)
        self._factors = stack.mu.new_zeros(steps, 4)
        self._place = integers(1, 3)
        self._factor = stack.mu.new_zeros(1, 4)
        self._cursor = integers(1)
        self._graph: torch.cuda.CUDAGraph | None = None
        try:
            self._verify()
        # Triton, its compiler and the driver each fail with exceptions of their own.
        except Exception as error:
            raise EngineError(f"the GPU engine failed its trial ({first_line(error)})") from error

    def train(self, epochs: range) -> Floats:
        minibatches = self.schedule.minibatches
        for start in range(0, len(epochs), self._window):
            window = epochs[start : start + self._window]
            self._plan(window)
            for epoch in window:
                if epoch == epochs[-1]:
                    self._networks.totals.zero_()
                for _ in range(minibatches):
                    self._run_step()
        terms = self._networks.log_likelihood().cpu().numpy().mean(1)
        return self.likelihood.pooled(terms, self.schedule.rows)

    def log_likelihood(self, members: Sequence[int], draws: range) -> Floats:
        return self._log_likelihood(members, draws, self.schedule.rows)

    def kl(self) -> Floats:
        stack = self.stack
        mu = stack.mu.double()
        sigma = F.softplus(stack.rho.double())
        prior = LearntScalePrior(1) if stack.layout.learn_scale else GaussianPrior(1)
        kl = prior.kl(mu / stack.prior_std, sigma / stack.prior_std).where(stack.mask, 0).sum(-1)
        if isinstance(prior, LearntScalePrior):
            kl += prior.shared_kl(_set_squares(stack, mu, sigma), self._data.set_sizes).sum(-1)
        return kl.cpu().numpy()

    def _log_likelihood(self, members: Sequence[int], draws: range, rows: int) -> Floats:
        """Of the first `rows` rows."""
        most = max(1, _FLOATS_AT_ONCE // (len(members) * self._gradient.stride(0)))
        at_once = math.ceil(len(draws) / math.ceil(len(draws) / most))
        units = 2 + sum(layer.outputs for layer in self.stack.layers)
        block = min(rows, max(1, _FLOATS_AT_ONCE // (len(members) * at_once * units * 64)) * 64)
        networks = Networks(self.stack, self._data, members, at_once, block)
        order = torch.arange(rows, device=self._orders.device)
        minibatches = order.new_tensor([(s, min(block, rows - s)) for s in range(0, rows, block)])
        parts = []
        for first_draw in draws[::at_once]:
            networks.sample(first_draw)
            networks.totals.zero_()
            for minibatch in minibatches:
                networks.forward(order, minibatch, exact=True)
            parts.append(networks.log_likelihood())
        terms = torch.cat(parts, dim=1).cpu().numpy()[:, : len(draws)]
        return self.likelihood.pooled(terms, rows)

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
        networks, minibatch, number = self._networks, self._place[0, :2], self._place[0, 2:]
        networks.forward(self._orders, minibatch, exact=False)
        networks.backward(self._orders, minibatch, self._gradient)
        networks.update(self.moments, self._gradient, number, self._factor)

    def _verify(self) -> None:
        """Check a launched step, which also compiles the kernels, then a replayed one."""
        with Trial(self) as trial:
            trial.check_likelihood(self._log_likelihood)
            self._plan(range(self.schedule.first, self.schedule.first + 2))
            step = self.schedule.first * self.schedule.minibatches
            trial.check_step(step, self._run_step)
            if self._cursor.is_cuda:
                self._graph = self._capture()
            trial.check_step(step + 1, self._run_step)

    def _capture(self) -> torch.cuda.CUDAGraph:
        # Not `torch.cuda.graph`, which stays on its side stream when a capture fails.
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()), ExitStack() as closing:
            if gc.isenabled():  # collecting an older graph would spoil the capture
                gc.disable()
                closing.callback(gc.enable)
            graph.capture_begin(capture_error_mode="thread_local")
            closing.callback(graph.capture_end)
            self._launch_step()
        torch.cuda.synchronize()
        return graph
