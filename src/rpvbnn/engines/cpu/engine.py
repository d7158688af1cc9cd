"""Runs each member's compiled kernel on a pool of threads.

A member keeps one core for a whole span of steps, so its state stays in that core's cache and no
arithmetic is spent on padding.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rpvbnn.arrays import Floats
from rpvbnn.engines.base import COMPILED, Engine
from rpvbnn.engines.cpu import kernels
from rpvbnn.likelihoods import Gaussian
from rpvbnn.settings import ACTIVATIONS
from rpvbnn.threads import map_in_threads


class CpuEngine(Engine):
    def train(self, epochs: range) -> Floats:
        schedule = self.schedule
        factors = np.stack([*schedule.adam_factors(epochs), schedule.kl_weights(epochs)], axis=1)
        plan = (schedule.orders(epochs), schedule.edges, factors.astype(np.float32))
        counts = (schedule.steps(epochs).start, schedule.trainer.mc_samples)

        def run(member: int) -> float:
            return kernels.train(*self._arguments(member), *plan, *counts)

        # Sweeps list dimensions upwards; starting with the widest keeps every core busy to the end.
        terms = np.array(map_in_threads(run, range(len(self.stack.dims))[::-1]))[::-1]
        return self.likelihood.pooled(terms, schedule.rows)

    def log_likelihood(self, members: Sequence[int], draws: range) -> Floats:
        terms = np.stack(map_in_threads(lambda member: self._evaluate(member, draws)[0], members))
        return self.likelihood.pooled(terms, self.schedule.rows)

    def kl(self) -> Floats:
        return np.array([self._evaluate(m, range(0))[1] for m in range(len(self.stack.dims))])

    def outputs(self, member: int, inputs: Tensor, draws: range) -> Tensor:
        (_, labels, _, *likelihood), *model = self._arguments(member)
        chunks = []
        for chunk in inputs.split(min(kernels.CHUNK_ROWS, self.schedule.rows)):
            count = len(chunk)
            blank = np.zeros((count, labels.shape[1]), np.float32), np.zeros(count, np.float32)
            chunks.append(np.empty((len(draws), self.stack.layout.out_features, count), np.float32))
            data = (chunk.contiguous().numpy(), *blank, *likelihood)
            kernels.predict(data, *model, np.arange(count), draws.start, chunks[-1])
        return torch.from_numpy(np.concatenate(chunks, axis=2)).mT

    def _evaluate(self, member: int, draws: range) -> tuple[Floats, float]:
        out = np.empty(len(draws))
        rows = np.arange(self.schedule.rows)
        return out, kernels.evaluate(*self._arguments(member), rows, draws.start, out)

    def _arguments(self, member: int) -> tuple[Any, ...]:
        *arguments, (buffers, work) = self._members[member]
        return *arguments, (np.empty(buffers, np.float32), np.empty(work, np.float32))

    @cached_property
    def _members(self) -> list[tuple[Any, ...]]:
        """Each one's data, network, state (a view of the stack's) and shapes of scratch space."""
        stack, layout = self.stack, self.stack.layout
        labels = self.rows.labels.float().reshape(self.schedule.rows, -1).contiguous().numpy()
        likelihood, counted = self.likelihood, float(self.schedule.rows)
        if isinstance(likelihood, Gaussian):
            counted *= likelihood.mean_weight
        kind = COMPILED.index(type(likelihood))
        outcome = (labels, self.rows.weights.numpy(), kind, counted)
        tensors = [tensor.numpy() for tensor in (stack.mu, stack.rho, *self.moments)]
        members = []
        for member, (dim, seed) in enumerate(zip(stack.dims, stack.seeds.tolist(), strict=True)):
            data = (self.rows.inputs[member].contiguous().numpy(), *outcome)
            layers = np.array([(one.start, one.inputs, one.outputs) for one in layout.layers(dim)])
            precision = (layout.prior_std(dim) ** -2).astype(np.float32)
            network = (
                layers,
                ACTIVATIONS.index(layout.activation),
                seed,
                precision,
                layout.learn_input_prior,
                precision * layout.scale_sets(dim),
            )
            size = layout.size(dim)
            state = tuple(tensor[member, :size] for tensor in tensors)
            # Four spare rows hold the labels, weights and softmax sums of a chunk.
            chunk = (layers[:, 1:].max() + 4) * min(kernels.CHUNK_ROWS, self.schedule.rows)
            capacity = layers[1:, 1:].prod(1).max(initial=chunk)  # or a later layer's transpose
            scratch = (kernels.BUFFERS, size), (len(layers) + 2, 2, int(capacity))
            members.append((data, network, state, scratch))
        return members
