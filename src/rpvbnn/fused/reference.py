"""The engines' interface on `rpvbnn.nn` and autograd: what the fused ones are checked against."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim.adam import adam

from rpvbnn.fused.engine import Engine
from rpvbnn.fused.schedule import ADAM_EPS, BETA_1, BETA_2
from rpvbnn.nn import BayesMLP, sampled
from rpvbnn.nn.posterior import assign, flatten, pad_stack, variational_parameters


class ReferenceEngine(Engine):
    def train(self, epochs: range) -> NDArray[np.float64]:
        schedule = self.schedule
        rates, kl_weights = schedule.learning_rates(epochs), schedule.kl_weights(epochs)
        steps = zip(schedule.steps(epochs), rates, kl_weights, strict=True)
        for order in torch.from_numpy(schedule.orders(epochs)).to(self.stack.mu.device):
            batches = (order[start:stop] for start, stop in pairwise(schedule.edges))
            fits = [self.step(batch, *next(steps)) for batch in batches]
        return torch.stack(fits).sum(0).cpu().numpy()

    @torch.no_grad()
    def log_likelihood(self, members: Sequence[int], draws: range) -> NDArray[np.float64]:
        return self._fit(self._current(), slice(None), draws).T[list(members)].cpu().numpy()

    @torch.no_grad()
    def kl(self) -> NDArray[np.float64]:
        return self._current().kl().double().cpu().numpy()

    def step(self, batch: Tensor, step: int, lr: float, kl_weight: float) -> Tensor:
        """Returns the batch's log-likelihood (members,)."""
        network, samples = self._current(), self.schedule.trainer.mc_samples
        with torch.enable_grad():
            fit = self._fit(network, batch, range(step * samples, (step + 1) * samples)).mean(0)
            network.zero_grad()
            (kl_weight * network.kl() - fit * (self.schedule.rows / len(batch))).sum().backward()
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
