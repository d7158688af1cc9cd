"""Kernels over the posterior's parameters: sampling, and the fused KL + Adam + sampling update.

With w = μ + σε, g = ∂(-log-likelihood)/∂w, prior precision τ and KL weight β:
∂/∂μ = g + βτμ and ∂/∂ρ = (gε + β(τσ - 1/σ)) · sigmoid(ρ).

A network is one draw of one member. Parameters are (members, size); `weights` and `gradient` have
a row for each network, with a member's draws side by side. Padding is never written.
"""

import triton
import triton.language as tl

from rpvbnn.fused.gpu.scalar import normal, sigmoid, softplus
from rpvbnn.fused.schedule import BETA_1, BETA_2

_RATE_1, _RATE_2 = tl.constexpr(1 - BETA_1), tl.constexpr(1 - BETA_2)


@triton.jit(do_not_specialize=["size", "first_draw", "draws"])
def sample(
    mu: tl.tensor,
    rho: tl.tensor,
    seeds: tl.tensor,
    sizes: tl.tensor,
    members: tl.tensor,
    weights: tl.tensor,
    size: int,
    stride: int,
    first_draw: int,
    draws: int,
    block: tl.constexpr,
) -> None:
    """Grid: (networks, blocks of parameters)."""
    network = tl.program_id(0).to(tl.int64)
    member = tl.load(members + network // draws)
    index = tl.program_id(1) * block + tl.arange(0, block)
    live, at = index < tl.load(sizes + member), member * size + index
    noise = normal(tl.load(seeds + member), first_draw + network % draws, index)
    sampled = tl.load(mu + at, live, 0.0) + softplus(tl.load(rho + at, live, 0.0)) * noise
    tl.store(weights + network * stride + index, sampled, live)


@triton.jit(do_not_specialize=["size", "moment_stride"])
def update(
    mu: tl.tensor,
    rho: tl.tensor,
    moments: tl.tensor,
    prior_std: tl.tensor,
    seeds: tl.tensor,
    sizes: tl.tensor,
    gradient: tl.tensor,
    weights: tl.tensor,
    step: tl.tensor,
    factors: tl.tensor,
    size: int,
    moment_stride: tl.tensor,
    stride: int,
    draws: tl.constexpr,
    block: tl.constexpr,
) -> None:
    """Take Adam's step, and sample the next step's weights. Grid: (members, blocks of parameters).

    `step` points to the step number, and `factors` to Adam's a and b, β and the gradient's scale.
    """
    member = tl.program_id(0).to(tl.int64)
    index = tl.program_id(1) * block + tl.arange(0, block)
    live, at = index < tl.load(sizes + member), member * size + index
    seed, first_draw = tl.load(seeds + member), tl.load(step) * draws
    a, b = tl.load(factors), tl.load(factors + 1)
    beta, scale = tl.load(factors + 2), tl.load(factors + 3)

    # Every load precedes the first store, so that all are in flight together.
    apart = moment_stride.to(tl.int64)
    own = moments + at
    m_mu, v_mu = tl.load(own, live, 0.0), tl.load(own + apart, live, 0.0)
    m_rho, v_rho = tl.load(own + 2 * apart, live, 0.0), tl.load(own + 3 * apart, live, 0.0)
    mean, spread = tl.load(mu + at, live, 0.0), tl.load(rho + at, live, 0.0)
    prior = tl.load(prior_std + at, live, 1.0)

    sigma, precision = softplus(spread), 1 / (prior * prior)
    d_mu = beta * precision * mean
    d_sigma = beta * (precision * sigma - 1 / sigma)
    for draw in range(draws):
        g = scale * tl.load(gradient + (member * draws + draw) * stride + index, live, 0.0)
        d_mu += g
        d_sigma += g * normal(seed, first_draw + draw, index)

    mean -= _adam(d_mu, m_mu, v_mu, own, apart, live, a, b)
    spread -= _adam(d_sigma * sigmoid(spread), m_rho, v_rho, own + 2 * apart, apart, live, a, b)
    tl.store(mu + at, mean, live)
    tl.store(rho + at, spread, live)

    sigma = softplus(spread)
    for draw in range(draws):
        sampled = mean + sigma * normal(seed, first_draw + draws + draw, index)
        tl.store(weights + (member * draws + draw) * stride + index, sampled, live)


@triton.jit
def _adam(
    gradient: tl.tensor,
    m: tl.tensor,
    v: tl.tensor,
    target: tl.tensor,
    apart: tl.tensor,
    live: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
) -> tl.tensor:
    """Store the new moments; return what to subtract from the parameter."""
    m += _RATE_1 * (gradient - m)
    v += _RATE_2 * (gradient * gradient - v)
    tl.store(target, m, live)
    tl.store(target + apart, v, live)
    return a * m / (tl.sqrt(v) + b)
