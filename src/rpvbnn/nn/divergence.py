"""Finds the KL of any network, whichever library its layers come from."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import torch
from torch import Tensor, nn

from rpvbnn.errors import InputError
from rpvbnn.nn.priors import Prior

# What libraries call a layer's KL, in order of preference.
_NAMES = ("kl", "kl_loss", "kl_divergence", "kl_div", "kld", "get_kl", "compute_kl", "KL")
_LIKE_A_KL = re.compile(r"(^|_)(kl|kld|kldiv|divergence)(_|$)", re.IGNORECASE)
_LIKE_A_DEVIATION = re.compile(r"rho|sigma|std|var|(log|raw)_?(alpha|scale)", re.IGNORECASE)


def kl_divergence(network: nn.Module) -> Tensor:
    """The KL of a whole network: its own if it has one, else the sum over its modules.

    A module's KL is its `kl`, `kl_loss`, `kl_divergence`, `kl_div`, `kld`, `get_kl`, `compute_kl`
    or `KL`: a method without arguments, or a tensor.
    """
    return summed_kl([network])


def summed_kl(modules: Iterable[nn.Module]) -> Tensor:
    return sum((kl() for _, kl in module_kls(modules) if kl), torch.zeros(()))


def has_kl(module: nn.Module) -> bool:
    return any(kl for _, kl in module_kls([module]))


def module_kls(
    modules: Iterable[nn.Module], seen: set[nn.Module] | None = None
) -> Iterator[tuple[nn.Module, Callable[[], Tensor] | None]]:
    """Yield each module with the function for its KL, or with None and then its own modules."""
    seen = set() if seen is None else seen
    for module in modules:
        # A layer that is used twice has one posterior.
        if module not in seen and not isinstance(module, Prior):
            seen.add(module)
            yield module, (kl := _own_kl(module))
            if kl is None:
                yield from module_kls(module.children(), seen)


def check_kl(modules: Iterable[nn.Module], *, noisy: bool) -> None:
    """Refuse a layer that seems to have a posterior, but whose KL would be counted as zero.

    `noisy` says whether they draw noise of their own.
    """
    for module, kl in module_kls(modules):
        name = type(module).__name__
        if kl is None:
            signs = [one for one in dir(module) if _LIKE_A_KL.search(one)]
            signs = [one for one in signs if inspect.ismethod(getattr(module, one, None))]
            own = (one for one, _ in module.named_parameters(recurse=False))
            signs += filter(_LIKE_A_DEVIATION.search, own) if noisy else []
            if signs:
                raise InputError(
                    f"{name} has {signs[0]}, but no KL that can be counted. Give it a method kl(), "
                    "without arguments, that returns its KL in nats, or zero if it has none."
                )
        elif torch.as_tensor(kl()).numel() != 1:
            raise InputError(f"The KL of {name} must be one number; sum it over the weights.")
        elif type(module).__module__.startswith("bayesian_torch."):
            warnings.warn(
                f"{name}.kl_loss() is a mean over the weights, so the ELBO is too high. "
                "Give the network a method kl() that returns the sum.",
                stacklevel=1,
            )


def _own_kl(module: nn.Module) -> Callable[[], Tensor] | None:
    for name in _NAMES:
        found = getattr(module, name, None)
        if isinstance(found, Tensor):
            return found.clone
        if callable(found) and not isinstance(found, nn.Module):
            is_method = inspect.ismethod(found)
            if _takes(found.__func__ if is_method else found, int(is_method)):
                return found  # and not a formula for any two distributions
    return None


@lru_cache
def _takes(function: Callable[..., object], count: int) -> bool:
    """Whether it can be called with so many arguments. Every step of training asks."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    return True
