"""Priors on weights, each with its KL from a Gaussian posterior."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rpvbnn.errors import InputError

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# In deviations of the posterior: beyond this lies 2e-9 of its mass.
_REACH = 6.0
_NODES, _NODES_AT_ONCE = 256, 16
_SPIKE_NODES, _SPIKE_WEIGHTS = np.polynomial.legendre.leggauss(48)


class Prior(nn.Module):
    """An independent prior on each weight. A subclass defines `log_prob`, or else `kl`.

    Examples:
        >>> class Laplace(Prior):
        ...     def log_prob(self, weights):
        ...         return -weights.abs() - math.log(2)
        >>> Laplace().kl(torch.zeros(1), torch.ones(1)).round(decimals=3)
        tensor([0.0720])
    """

    def __init_subclass__(cls) -> None:
        # A parent's closed forms are those of the parent's density.
        if "log_prob" in vars(cls):
            for name in {"kl", "expected_log_prob"} - vars(cls).keys():
                setattr(cls, name, getattr(Prior, name))

    def log_prob(self, weights: Tensor) -> Tensor:
        """The normalised log-density of each entry, in the shape of `weights`."""
        raise NotImplementedError(f"{type(self).__name__} must define log_prob or kl")

    def kl(self, mu: Tensor, sigma: Tensor) -> Tensor:
        """KL(N(mu, sigma²) ‖ prior) of each entry; by quadrature, unless it is overridden."""
        return -_entropy(sigma) - self.expected_log_prob(mu, sigma)

    def expected_log_prob(self, mu: Tensor, sigma: Tensor) -> Tensor:
        """The mean of `log_prob` under N(mu, sigma²). An even grid copes with kinks."""
        grid = torch.linspace(-_REACH, _REACH, _NODES, dtype=torch.float64)
        masses = (-(grid**2) / 2).softmax(0)
        total = torch.zeros_like(mu)
        for z, mass in zip(grid.split(_NODES_AT_ONCE), masses.split(_NODES_AT_ONCE), strict=True):
            densities = self.log_prob(torch.stack([mu + node * sigma for node in z.tolist()]))
            total = total + torch.tensordot(mass.to(densities), densities, dims=1)
        return total

    def sampled_kl(self, mu: Tensor, sigma: Tensor, noise: Tensor) -> Tensor:
        """The closed form if there is one, else its unbiased estimate at mu + sigma · noise."""
        if type(self).kl is not Prior.kl:
            return self.kl(mu, sigma)
        return -_entropy(sigma) - self.log_prob(mu + sigma * noise)


class GaussianPrior(Prior):
    """N(0, std²), whose KL has a closed form."""

    def __init__(self, std: float = 1.0) -> None:
        super().__init__()
        if not std > 0:
            raise InputError(f"A prior's std must be greater than 0; got {std}.")
        self.std = std

    @property
    def arguments(self) -> dict[str, Any]:
        return {"std": self.std}

    def log_prob(self, weights: Tensor) -> Tensor:
        return _log_normal(weights**2, self.std)

    def kl(self, mu: Tensor, sigma: Tensor) -> Tensor:
        constant = math.log(self.std) - 0.5
        return (constant - sigma.log()).add(mu * mu + sigma * sigma, alpha=0.5 / self.std**2)

    def extra_repr(self) -> str:
        return f"std={self.std}"


class LearntScalePrior(Prior):
    """A Gaussian whose variance each layer learns, and is charged for.

    The variance has an inverse-gamma hyperprior of shape 1 and scale std², and is integrated out.
    By Jensen's inequality the KL is then at most the sum of `kl` over the layer's weights plus
    `shared_kl`, so the ELBO is still a lower bound on the evidence.
    """

    def __init__(self, std: float = 1.0) -> None:
        super().__init__()
        self.std = GaussianPrior(std).std

    @property
    def arguments(self) -> dict[str, Any]:
        return {"std": self.std}

    def kl(self, mu: Tensor, sigma: Tensor) -> Tensor:
        return -sigma.log() - 0.5

    def shared_kl(self, squares: Tensor, count: Tensor) -> Tensor:
        """The term that `count` weights share, given their sum of mu² + sigma²."""
        shape = 1 + count / 2
        return shape * (self.std**2 + squares / 2).log() - shape.lgamma() - 2 * math.log(self.std)

    def variance(self, squares: Tensor, count: Tensor) -> Tensor:
        """The variance of the plain Gaussian prior that would give the same gradients."""
        return (self.std**2 + squares / 2) / (1 + count / 2)

    def extra_repr(self) -> str:
        return f"std={self.std}"


class ScaleMixturePrior(Prior):
    """pi · N(0, sigma1²) + (1 − pi) · N(0, sigma2²): a wide slab and a narrow spike.

    From Blundell et al., "Weight Uncertainty in Neural Networks" (2015). Training estimates the KL
    from the sampled weights, as they do; the final ELBO integrates it.
    """

    def __init__(self, pi: float = 0.5, sigma1: float = 1.0, sigma2: float = math.exp(-6)) -> None:
        super().__init__()
        if not (0 < pi < 1 and sigma1 > 0 and sigma2 > 0):
            raise InputError(
                f"A scale mixture needs pi between 0 and 1, and deviations above 0; got pi={pi}, "
                f"sigma1={sigma1}, sigma2={sigma2}."
            )
        self.pi, self.sigma1, self.sigma2 = pi, sigma1, sigma2

    @property
    def arguments(self) -> dict[str, Any]:
        return {"pi": self.pi, "sigma1": self.sigma1, "sigma2": self.sigma2}

    def log_prob(self, weights: Tensor) -> Tensor:
        squares = weights**2
        first, second = (_log_normal(squares, std) for std in (self.sigma1, self.sigma2))
        return torch.logaddexp(first + math.log(self.pi), second + math.log1p(-self.pi))

    def expected_log_prob(self, mu: Tensor, sigma: Tensor) -> Tensor:
        """log p(w) = log slab(w) + softplus(height − decay · w²), and the slab's mean is known.

        The rest is a bump that a grid over the posterior would miss, so it is integrated where
        both it and the posterior have mass.
        """
        (narrow, spike), (wide, slab) = sorted([(self.sigma1, self.pi), (self.sigma2, 1 - self.pi)])
        height = math.log(spike * wide / (slab * narrow))
        decay = (narrow**-2 - wide**-2) / 2
        edge = math.sqrt((max(height, 0) + 16) / decay) if decay else math.inf
        with torch.no_grad():  # the integrand vanishes at both ends, so they need no gradient
            low, high = (((end - mu) / sigma).clamp(-_REACH, _REACH) for end in (-edge, edge))
            half = (high - low) / 2
        total = math.log(slab) + _log_normal(mu**2 + sigma**2, wide)
        for node, weight in zip(_SPIKE_NODES.tolist(), _SPIKE_WEIGHTS.tolist(), strict=True):
            z = low + half * (1 + node)
            bump = F.softplus(height - decay * (mu + sigma * z) ** 2)
            total = total + weight * half * _log_normal(z**2, 1).exp() * bump
        return total

    def extra_repr(self) -> str:
        return f"pi={self.pi}, sigma1={self.sigma1}, sigma2={self.sigma2}"


class _Density(Prior):
    """Any object with a `log_prob`, such as one of `torch.distributions`."""

    def __init__(self, density: Any) -> None:
        super().__init__()
        self.density = density

    def log_prob(self, weights: Tensor) -> Tensor:
        return self.density.log_prob(weights)


class _Divergence(_Density):
    """Such an object that also knows its `kl`."""

    def kl(self, mu: Tensor, sigma: Tensor) -> Tensor:
        return self.density.kl(mu, sigma)


def as_prior(prior: Any) -> Prior:
    if isinstance(prior, type):
        raise InputError(f"A prior must be an object, not a class: write {prior.__name__}().")
    if isinstance(prior, Prior):
        return prior
    if hasattr(prior, "kl") or hasattr(prior, "log_prob"):
        return _Divergence(prior) if hasattr(prior, "kl") else _Density(prior)
    raise InputError(f"A prior needs a method log_prob(weights); {type(prior).__name__} has none.")


def _log_normal(squares: Tensor, std: float) -> Tensor:
    return -squares / (2 * std**2) - (math.log(std) + _LOG_ROOT_TWO_PI)


def _entropy(sigma: Tensor) -> Tensor:
    return sigma.log() + (0.5 + _LOG_ROOT_TWO_PI)
