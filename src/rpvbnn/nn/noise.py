"""Counter-based Gaussian noise: a pure function of (member seed, draw, parameter index).

There is no generator state to share, save or advance. So a member's noise is the same in any
stack, engine or device, and a fit resumes from its step number. Saved models depend on this
function; the CPU and GPU kernels repeat it and are tested against it.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

# Training counts its draws up from 0; the other uses start at these.
ELBO_DRAWS = 1 << 30
PREDICTION_DRAWS = 3 << 29
INITIAL_DRAW = (1 << 31) - 1
HELD_OUT_DRAWS = 8  # how many predict a held-out or validation row

# The multipliers of MurmurHash3's finaliser.
MIX_1, MIX_2 = 0x85EBCA6B, 0xC2B2AE35
ANGLE_BITS = 10
RADIUS_BITS = 32 - ANGLE_BITS


def standard_normal(seeds: Tensor, draws: range, size: int | Tensor, dtype: torch.dtype) -> Tensor:
    """Noise of shape (draws, members, size), for int32 `seeds` of shape (members,).

    In place of `size`, it takes the parameters' indices: (size,) or (members, size).
    """
    counters = torch.arange(draws.start, draws.stop, device=seeds.device).int()
    index = (torch.arange(size, device=seeds.device) if isinstance(size, int) else size).int()
    keys = _mix(seeds ^ _mix(counters)[:, None])  # (draws, members)
    bits = _mix(_mix(index) ^ keys[..., None])
    # Box-Muller, with both uniforms cut from one word.
    radius = _shift(bits, ANGLE_BITS).to(dtype).add_(0.5).mul_(2**-RADIUS_BITS)
    angle = (bits & ((1 << ANGLE_BITS) - 1)).to(dtype).add_(0.5 - (1 << ANGLE_BITS - 1))
    return radius.log_().mul_(-2).sqrt_().mul_(angle.mul_(math.pi / (1 << ANGLE_BITS)).sin_())


def initial_noise(seeds: Sequence[int], size: int) -> Tensor:
    """The noise (members, size) from which networks' initial means are made, in float64."""
    draw = range(INITIAL_DRAW, INITIAL_DRAW + 1)
    return standard_normal(torch.tensor(seeds, dtype=torch.int32), draw, size, torch.float64)[0]


def _mix(x: Tensor) -> Tensor:
    x = _shift(x, 16).bitwise_xor_(x).mul_(MIX_1 - (1 << 32))
    x = _shift(x, 13).bitwise_xor_(x).mul_(MIX_2 - (1 << 32))
    return _shift(x, 16).bitwise_xor_(x)


def _shift(x: Tensor, bits: int) -> Tensor:
    """A logical right shift; torch has only the arithmetic one."""
    return (x >> bits).bitwise_and_((1 << (32 - bits)) - 1)


@contextmanager
def seeded(seed: int | None, device: torch.device | None = None) -> Iterator[None]:
    """Seed PyTorch's own generator inside the block only, for users' code that draws from it."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(gpus, enabled=seed is not None):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu.index].manual_seed(seed)
        yield
