"""The network of the paper: a multilayer perceptron of Bayes-by-backprop layers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rpvbnn.errors import InputError
from rpvbnn.nn.linear import DEFAULTS, INITIAL_BIAS_STD, BayesLinear, bayes_layers, unflatten
from rpvbnn.nn.noise import initial_noise, seeded

ACTIVATION_TYPES: dict[str, type[nn.Module]] = {
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
    "silu": nn.SiLU,
}


class BayesMLP(nn.Module):
    """`depth` hidden layers of `hidden` units, all of them [`BayesLinear`][rpvbnn.nn.BayesLinear].

    Args:
        in_features: The number of inputs, or one for each member.
        out_features: The number of outputs. A classifier of two classes needs only one.
        hidden: The width of the hidden layers.
        depth: Their number; 0 is a linear model.
        activation: "silu", "relu", "tanh", "sigmoid", or a module.
        prior: For all layers; see `BayesLinear`.
        init_rho: For all layers.
        fan_in_prior: For all layers.
        learn_input_prior: For the first layer.
        members: Makes this many independent networks, for inputs (members, rows, in).
        seed: Draws the initial means. Without it, PyTorch's generator does.

    Examples:
        >>> network = BayesMLP(10, 3, hidden=16)
        >>> x, y = torch.randn(50, 10), torch.randint(3, (50,))
        >>> loss = nn.functional.cross_entropy(network(x), y, reduction="sum") + network.kl()
        >>> loss.backward()
    """

    def __init__(
        self,
        in_features: int | Sequence[int],
        out_features: int,
        hidden: int = DEFAULTS.hidden,
        depth: int = DEFAULTS.depth,
        activation: str | nn.Module = DEFAULTS.activation,
        *,
        prior: Any = None,
        init_rho: float = DEFAULTS.init_rho,
        fan_in_prior: bool = False,
        learn_input_prior: bool = False,
        members: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        if isinstance(activation, str) and activation not in ACTIVATION_TYPES:
            known = ", ".join(ACTIVATION_TYPES)
            raise InputError(
                f"The activation must be a module or one of {known}; got {activation!r}."
            )
        self.activation = (
            ACTIVATION_TYPES[activation]() if isinstance(activation, str) else activation
        )
        self.hidden = hidden
        members = len(in_features) if isinstance(in_features, Sequence) else members
        inputs, outputs = [in_features, *[hidden] * depth], [*[hidden] * depth, out_features]
        with seeded(seed):
            self.layers = nn.ModuleList(
                BayesLinear(
                    *shape,
                    prior=prior,
                    init_rho=init_rho,
                    fan_in_prior=fan_in_prior,
                    learn_input_prior=learn_input_prior and index == 0,
                    members=members,
                )
                for index, shape in enumerate(zip(inputs, outputs, strict=True))
            )
        if seed is not None and members is None:
            self._draw_means(seed)

    def forward(self, x: Tensor) -> Tensor:
        """(..., rows, in) to (..., rows, out)."""
        first, *later = self.layers
        x = first(x)
        for layer in later:
            x = layer(self.activation(x))
        return x

    def kl(self) -> Tensor:
        """KL(posterior ‖ prior) in nats: a scalar, or (members,)."""
        return torch.stack([layer.kl() for layer in bayes_layers(self)]).sum(0)

    @torch.no_grad()
    def _draw_means(self, seed: int) -> None:
        """From the counter-based noise, which unlike PyTorch's is the same in every version."""
        means = [mu for layer in bayes_layers(self) for mu, _ in layer.posteriors()]
        noise = initial_noise([seed], sum(map(torch.numel, means)))[0]
        for mu, own in zip(means, unflatten(noise, [mu.shape for mu in means]), strict=True):
            mu.copy_(own * (INITIAL_BIAS_STD if mu.dim() == 1 else len(mu) ** -0.5))


def plain_arguments(network: nn.Module) -> dict[str, Any] | None:
    """The arguments that build `network` again, or None if it is more than a plain `BayesMLP`.

    A subclass, a swapped layer, a hook or a frozen weight makes it more. Its inputs are left out.
    """
    if type(network) is not BayesMLP or any(map(is_altered, network.modules())):
        return None
    names = [name for name, kind in ACTIVATION_TYPES.items() if type(network.activation) is kind]
    layers = bayes_layers(network)
    first, last = network.layers[0], network.layers[-1]
    plain = (
        names
        and list(network.children()) == [network.activation, network.layers]
        and all(type(layer) is BayesLinear for layer in network.layers)
        and all(layer.bias_mu is not None and layer.members is None for layer in layers)
        and all(layer.out_features == network.hidden for layer in layers if layer is not last)
        and all(layer.fan_in_prior == first.fan_in_prior for layer in layers)
        and not any(layer.learn_input_prior for layer in layers[:-1])
        and len({prior_identity(layer.prior) for layer in layers}) == 1
        and all(parameter.requires_grad for parameter in network.parameters())
    )
    if not plain:
        return None
    return {
        "out_features": last.out_features,
        "hidden": network.hidden,
        "depth": len(network.layers) - 1,
        "activation": names[0],
        "prior": first.prior,
        "fan_in_prior": first.fan_in_prior,
        "learn_input_prior": first.learn_input_prior,
    }


def prior_identity(prior: nn.Module) -> Any:
    """Equal for priors that are the same function, as far as their attributes tell."""
    source = getattr(prior, "density", prior)
    public = {
        name: value for name, value in vars(source).items() if name[0] != "_" and name != "training"
    }
    state = {name: tensor.tolist() for name, tensor in prior.state_dict().items()}
    return type(source), repr(public), repr(state)


def is_altered(module: nn.Module) -> bool:
    """Whether it has hooks, which PyTorch lists only privately, or a replaced method."""
    hooks = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return any(getattr(module, name) for name in hooks) or any(
        hasattr(type(module), name) and callable(value) for name, value in vars(module).items()
    )
