"""Elementwise Triton functions. They avoid libdevice, which Triton's interpreter lacks."""

import math

import triton
import triton.language as tl

from rpvbnn.nn.noise import ANGLE_BITS, MIX_1, MIX_2, RADIUS_BITS

_MIX_1, _MIX_2 = tl.constexpr(MIX_1), tl.constexpr(MIX_2)
_ANGLE_BITS, _ANGLE_MASK = tl.constexpr(ANGLE_BITS), tl.constexpr(2**ANGLE_BITS - 1)
_ANGLE_STEP, _RADIUS_STEP = tl.constexpr(2.0**-ANGLE_BITS), tl.constexpr(2.0**-RADIUS_BITS)
_PI = tl.constexpr(math.pi)


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    e = tl.exp(-tl.abs(x))
    return tl.where(x > 0, 1.0, e) / (1 + e)


@triton.jit
def softplus(x: tl.tensor) -> tl.tensor:
    e = tl.exp(-tl.abs(x))
    # log(1 + e), corrected for what the sum loses of a small e.
    total = 1 + e
    return tl.where(x > 0, x, 0.0) + (tl.log(total) + (e - (total - 1)) / total)


@triton.jit
def activate(z: tl.tensor, activation: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The activation and its slope."""
    if activation == "relu":
        slope = (z > 0).to(tl.float32)
        value = z * slope
    elif activation == "sigmoid":
        value = sigmoid(z)
        slope = value * (1 - value)
    elif activation == "tanh":
        value = 2 * sigmoid(2 * z) - 1
        slope = 1 - value * value
    else:
        gate = sigmoid(z)
        value = z * gate
        slope = gate + value * (1 - gate)
    return value, slope


@triton.jit
def _mix(x: tl.tensor) -> tl.tensor:
    x = x.to(tl.uint32)
    x = (x ^ (x >> 16)) * _MIX_1
    x = (x ^ (x >> 13)) * _MIX_2
    return x ^ (x >> 16)


@triton.jit
def normal(seed: tl.tensor, draw: tl.tensor, index: tl.tensor) -> tl.tensor:
    """Entries of `noise.standard_normal`."""
    bits = _mix(_mix(index) ^ _mix(seed.to(tl.uint32) ^ _mix(draw)))
    radius = ((bits >> _ANGLE_BITS).to(tl.float32) + 0.5) * _RADIUS_STEP
    turn = ((bits & _ANGLE_MASK).to(tl.float32) + 0.5) * _ANGLE_STEP
    return tl.sqrt(tl.abs(2 * tl.log(radius))) * tl.sin((turn - 0.5) * _PI)
