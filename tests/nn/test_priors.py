import math

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch.distributions import Laplace, Normal, kl_divergence

from rpvbnn import InputError
from rpvbnn.nn import BayesLinear, GaussianPrior, ScaleMixturePrior

POSTERIORS = [(0.0, 0.0025), (0.004, 0.003), (0.0, 1.0), (0.3, 0.2), (-2.0, 0.01), (1.0, 3.0)]


def tensors(*values):
    return [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values]


def integrated_kl(mu, sigma, log_prior, narrow):
    def integrand(w):
        return stats.norm.pdf(w, mu, sigma) * (stats.norm.logpdf(w, mu, sigma) - log_prior(w))

    low, high = mu - 9 * sigma, mu + 9 * sigma
    marks = [w for w in narrow * np.arange(-8, 9, 2) if low < w < high]
    return integrate.quad(integrand, low, high, points=marks or None, limit=200)[0]


@pytest.mark.parametrize(
    ("pi", "first", "second"), [(0.5, 1, math.exp(-6)), (0.25, 0.1, 2), (0.9, 1, 1)]
)
def test_the_scale_mixtures_kl_matches_numerical_integration(pi, first, second):
    def log_prior(w):
        parts = stats.norm.logpdf(w, scale=[first, second]) + np.log([pi, 1 - pi])
        return np.logaddexp(*parts)

    prior = ScaleMixturePrior(pi, first, second)
    for mu, sigma in POSTERIORS:
        wanted = integrated_kl(mu, sigma, log_prior, min(first, second))
        assert prior.kl(*tensors(mu, sigma)).item() == pytest.approx(wanted, abs=2e-4)


def test_the_sampled_kl_and_its_gradient_are_unbiased():
    prior, noise = (
        ScaleMixturePrior(0.5, 1, 0.1),
        torch.randn(400_000, generator=torch.manual_seed(0)),
    )
    mu, sigma = tensors(0.15, 0.2)
    exact, sampled = prior.kl(mu, sigma), prior.sampled_kl(mu, sigma, noise.double()).mean()
    assert sampled.item() == pytest.approx(exact.item(), abs=0.01)
    got, wanted = (torch.autograd.grad(value, (mu, sigma)) for value in (sampled, exact))
    np.testing.assert_allclose(got, wanted, atol=0.04)


def test_the_gaussians_kl_is_the_closed_form():
    mu, sigma = torch.tensor(POSTERIORS).T
    wanted = kl_divergence(Normal(mu, sigma), Normal(0, 0.7))
    torch.testing.assert_close(GaussianPrior(0.7).kl(mu, sigma), wanted)


def test_any_density_is_a_prior():
    layer = BayesLinear(3, 2, prior=Laplace(0.0, 0.5), init_rho=-1.0).double()
    parts = (
        kl_divergence(Normal(mu, rho.exp().log1p()), Laplace(0.0, 0.5))
        for mu, rho in layer.posteriors()
    )
    assert layer.kl().item() == pytest.approx(sum(part.sum().item() for part in parts), abs=2e-3)


def test_a_subclass_with_another_density_does_not_inherit_the_closed_form():
    class Shifted(GaussianPrior):
        def log_prob(self, weights):
            return super().log_prob(weights - 1)

    assert Shifted().kl(*tensors(1.0, 1.0)).item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    "make",
    [lambda: GaussianPrior(0), lambda: ScaleMixturePrior(pi=1), lambda: BayesLinear(1, 1, prior=3)],
)
def test_bad_priors_are_refused(make):
    with pytest.raises(InputError, match=r"prior|mixture"):
        make()
