"""The reference engine: autograd and torch's own Adam, for any device and precision."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim.adam import adam

from rpvbnn.network.engine import Engine
from rpvbnn.network.schedule import ADAM_EPS, BETA_1, BETA_2
from rpvbnn.network.stack import log_likelihood, pad_stack

_ACTIVATIONS_AT_ONCE = 1 << 24


class AutogradEngine(Engine):
    @cached_property
    def inputs(self) -> Tensor:
        """Shape (members, rows, dim)."""
        return pad_stack(self.rows.inputs).to(self.stack.mu.dtype)

    def train(self, epochs: range) -> NDArray[np.float64]:
        schedule = self.schedule
        rates, kl_weights = schedule.learning_rates(epochs), schedule.kl_weights(epochs)
        steps = zip(schedule.steps(epochs), rates, kl_weights, strict=True)
        for order in torch.from_numpy(schedule.orders(epochs)).to(self.inputs.device):
            batches = (order[start:stop] for start, stop in pairwise(schedule.edges))
            fits = [self._step(batch, *next(steps)) for batch in batches]
        return torch.stack(fits).sum(0).cpu().numpy()

    @torch.no_grad()
    def log_likelihood(self, members: Sequence[int], draws: range) -> NDArray[np.float64]:
        chosen = list(members)
        width = max(max(layer.inputs, layer.outputs) for layer in self.stack.layers)
        block = max(1, _ACTIVATIONS_AT_ONCE // (len(chosen) * width))
        totals = self.inputs.new_zeros(len(chosen), len(draws), dtype=torch.float64)
        for column, draw in enumerate(draws):
            weights = self.stack.sample(range(draw, draw + 1))[0, chosen]
            for start in range(0, self.schedule.rows, block):
                rows = slice(start, start + block)
                totals[:, column] += self._fit(self.inputs[chosen, rows], weights, rows)
        return totals.cpu().numpy()

    def _fit(self, inputs: Tensor, weights: Tensor, rows: Tensor | slice) -> Tensor:
        logits = self.stack(inputs, weights)
        return log_likelihood(logits, self.rows.labels[rows], self.rows.weights[rows])

    def _step(self, batch: Tensor, step: int, lr: float, kl_weight: float) -> Tensor:
        stack, samples = self.stack, self.schedule.trainer.mc_samples
        with torch.enable_grad():
            weights = stack.sample(range(step * samples, (step + 1) * samples))
            fit = self._fit(self.inputs[:, batch], weights, batch).mean(0)
            loss = kl_weight * stack.kl() - fit * (self.schedule.rows / len(batch))
            gradients = torch.autograd.grad(loss.sum(), [stack.mu, stack.rho])
        adam(
            [stack.mu.data, stack.rho.data],
            list(gradients),
            exp_avgs=list(self.moments[0::2]),
            exp_avg_sqs=list(self.moments[1::2]),
            max_exp_avg_sqs=[],
            state_steps=[torch.tensor(float(step)) for _ in gradients],
            amsgrad=False,
            beta1=BETA_1,
            beta2=BETA_2,
            lr=float(lr),
            weight_decay=0,
            eps=ADAM_EPS,
            maximize=False,
        )
        return fit.detach()
