"""Builds a member's network from the `model` settings, and evaluates its outputs and gradients."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rpvbnn import parts
from rpvbnn.errors import InputError
from rpvbnn.nn.layers import BayesMLP, bayes_layers, plain_arguments, sampled
from rpvbnn.nn.noise import PREDICTION_DRAWS, seeded
from rpvbnn.nn.posterior import Posterior
from rpvbnn.nn.priors import GaussianPrior, LearntScalePrior, as_prior
from rpvbnn.nn.stochastic import in_training, noisy_layers
from rpvbnn.settings import ModelSettings

_ACTIVATIONS_AT_ONCE = 1 << 20
_MORE_ON_A_GPU = 64  # which has no cache to stay within, and pays for every call
_WIDTH_OF_OTHERS = 512
_MOST_ROWS = 1024
_ONE_AT_A_TIME = threading.Lock()  # threads share PyTorch's generator, and a network's modes


@dataclass(frozen=True)
class Architecture:
    """What members share: everything but their input dimension and their seed."""

    model: ModelSettings
    outputs: int

    def build(self, dim: int, seed: int) -> nn.Module:
        """An untrained network for `dim` inputs."""
        spec = self.model.prior
        return self._build(dim, seed, parts.build("model.prior", spec) if spec else None)

    def restore(self, posterior: Posterior) -> nn.Module:
        """Rebuild a trained network to predict with, which needs none of the user's priors."""
        # A seed for our own network would only draw means that are about to be replaced.
        seed = posterior.seed if self.model.extras else None
        with seeded(posterior.seed):
            network = self._build(posterior.dim, seed, None)
        with parts.blaming(f"The network {type(network).__name__} cannot take the saved weights"):
            posterior.load_into(network)
        return network.eval().requires_grad_(False)

    @property
    def offers(self) -> dict[str, Any]:
        """The settings that a network gets if it has a parameter of their name."""
        return {name: getattr(self.model, name) for name in ModelSettings.model_fields}

    def _build(self, dim: int, seed: int | None, prior: Any) -> nn.Module:
        make = parts.factory("model", self.model.extras or {parts.TARGET: BayesMLP})
        kind = LearntScalePrior if self.model.learn_scale else GaussianPrior
        offers = self.offers | {"prior": kind(self.model.prior_std)}
        with parts.blaming(f"model: {parts.name_of(make.func)} cannot be built"):
            return build_network(make, dim, self.outputs, seed, prior, offers)


def build_network(
    make: Callable[..., Any] | nn.Module,
    dim: int,
    outputs: int,
    seed: int | None,
    prior: Any = None,
    offers: dict[str, Any] | None = None,
) -> nn.Module:
    """`make(dim, outputs)`, unless it is a network already, with `prior` on all its layers."""
    prior = None if prior is None else as_prior(prior)
    offers = {**(offers or {}), "seed": seed} | ({} if prior is None else {"prior": prior})
    if isinstance(make, nn.Module):
        network = make
        handed_over = False
    else:
        with seeded(seed):
            network = parts.call(make, dim, outputs, **offers)
        handed_over = prior is not None and "prior" in parts.open_parameters(make)
    if not isinstance(network, nn.Module):
        raise InputError(f"A network must be a torch.nn.Module; got {type(network).__name__}.")
    if prior is not None and not handed_over:
        if not (layers := bayes_layers(network)):
            raise InputError(
                f"{type(network).__name__} has no BayesLinear layer, so a prior would have no "
                "effect. Build it from rpvbnn.nn.BayesLinear, or leave the prior out."
            )
        for layer in layers:
            layer.prior = prior
    return network


def sample_outputs(network: nn.Module, inputs: Tensor, seed: int, draws: int) -> Tensor:
    """Outputs (draws, rows, width) for `inputs` (rows, dim).

    The draws are the same at every call, so a row's prediction never varies.
    """
    numbers = range(PREDICTION_DRAWS, PREDICTION_DRAWS + draws)
    if plain := plain_arguments(network, frozen=True):
        at_once = _ACTIVATIONS_AT_ONCE * (_MORE_ON_A_GPU if inputs.is_cuda else 1)
        rows = at_once // (draws * max(inputs.shape[1], plain["hidden"]))
        with sampled(network, seed, numbers):
            return torch.cat([network(chunk) for chunk in inputs.split(max(1, rows))], dim=1)
    # Another network may not take an axis of draws, and may draw noise of its own.
    outputs = []
    with _ONE_AT_A_TIME:
        noisy = noisy_layers(network, inputs.new_zeros(2, inputs.shape[1]), network)
        call = network if noisy is None else partial(_with_shared_noise, network, noisy)
        for number in numbers:
            chunks = []
            for chunk in inputs.split(_ACTIVATIONS_AT_ONCE // _WIDTH_OF_OTHERS):
                with sampled(network, seed, number), seeded(seed ^ number, inputs.device):
                    chunks.append(call(chunk))
            outputs.append(torch.cat(chunks))
    return torch.stack(outputs)


def _with_shared_noise(network: nn.Module, noisy: list[nn.Module], inputs: Tensor) -> Tensor:
    """Give all rows one draw, such as one dropout mask, so that none depends on its place."""
    with in_training(noisy):
        try:
            return torch.vmap(network, randomness="same")(inputs[:, None])[:, 0]
        except RuntimeError:  # vmap cannot run every operation
            return network(inputs)


def thinned(rows: Tensor) -> Tensor:
    """Evenly spaced rows, enough to average a gradient over."""
    return rows[:: 1 + (len(rows) - 1) // _MOST_ROWS]


def input_gradients(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Gradients (outputs, rows, dim) of `function`, from (rows, dim) to (rows, outputs).

    They are divided by the root of the rows, so that their squares sum to a mean.
    """
    with torch.inference_mode(False), torch.enable_grad():
        x = inputs.clone().requires_grad_()
        gradients = [torch.autograd.grad(y, x, retain_graph=True)[0] for y in function(x).sum(0)]
    return torch.stack(gradients) / len(x) ** 0.5
