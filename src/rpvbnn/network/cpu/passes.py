"""One network's forward and backward pass over a block of rows that fits in cache.

`layers` is an int array of (start, inputs, outputs). `work` has shape (layers + 1, 2, capacity):
`work[l, 0]` holds layer l's input after a row of ones that carries the bias, and `work[l, 1]` the
activation's slope there, later the gradient. Both are (units, rows), so that loops run along rows;
only the projected input itself, `work[0, 0]`, is (rows, 1 + dim).
"""

from typing import Any

from numba import float32 as f32
from numba import int64 as i64

from rpvbnn.network.cpu.blas import matmul
from rpvbnn.network.cpu.scalar import ONE, ZERO, exp_of_minus, internal, log, sigmoid, softplus
from rpvbnn.settings import ACTIVATIONS

_SIGMOID, _TANH, _RELU = map(ACTIVATIONS.index, ("sigmoid", "tanh", "relu"))


@internal
def run_block(
    x: Any,
    labels: Any,
    row_weights: Any,
    rows: Any,
    weights: Any,
    layers: Any,
    activation: int,
    work: Any,
    gradient: Any,
    keep: int,
) -> float:
    """The log-likelihood of `rows`. Unless `gradient` is empty, also the gradient of minus it."""
    count, dim, depth = len(rows), x.shape[1], len(layers)
    no, yes = i64(0), i64(1)  # literals would each compile `matmul` anew
    for r in range(count):
        source, target = x[rows[r]], work[0, 0, r * (1 + dim) + 1 :]
        work[0, 0, r * (1 + dim)] = ONE
        for i in range(dim):
            target[i] = source[i]

    for layer in range(depth):
        start, inputs, outputs = layers[layer, 0], layers[layer, 1], layers[layer, 2]
        matrix, below, above = weights[start:], work[layer, 0], work[layer + 1, 0]
        if outputs == 1 and layer > 0:
            _weighted_sum(matrix, below, above[count : 2 * count], 1 + inputs)
        else:
            flip = i64(layer == 0)
            matmul(outputs, count, 1 + inputs, matrix, yes, below, flip, above[count:], no)
        if layer < depth - 1:
            for r in range(count):
                above[r] = ONE
            _activate(above[count : (1 + outputs) * count], work[layer + 1, 1], activation)

    classes = layers[depth - 1, 2]
    total = _score(work[depth, 0, count:], labels, row_weights, rows, classes, work[depth, 1])
    if len(gradient) == 0:
        return total

    for layer in range(depth - 1, -1, -1):
        start, inputs, outputs = layers[layer, 0], layers[layer, 1], layers[layer, 2]
        below, slope, delta = work[layer, 0], work[layer, 1], work[layer + 1, 1]
        if outputs == 1 and layer > 0:
            _back_from_one(
                weights[start:], below, slope, delta[:count], gradient[start:], inputs, keep
            )
            continue
        flip = i64(layer == 0)
        matmul(1 + inputs, outputs, count, below, flip, delta, yes, gradient[start:], keep)
        if layer > 0:
            matmul(inputs, count, outputs, weights[start + outputs :], no, delta, no, below, no)
            for i in range(inputs * count):
                slope[i] *= below[i]
    return total


@internal
def _activate(z: Any, slope: Any, activation: int) -> None:
    if activation == _RELU:
        for i in range(len(z)):
            slope[i] = ONE if z[i] > ZERO else ZERO
            z[i] *= slope[i]
    elif activation == _SIGMOID or activation == _TANH:  # noqa: SIM109
        gain = ONE if activation == _SIGMOID else f32(2)  # tanh z = 2 sigmoid(2z) - 1
        for i in range(len(z)):
            s = sigmoid(gain * z[i])
            z[i], slope[i] = gain * s + (ONE - gain), gain * gain * s * (ONE - s)
    else:
        for i in range(len(z)):
            s = sigmoid(z[i])
            z[i], slope[i] = z[i] * s, s + z[i] * s * (ONE - s)


@internal
def _score(
    logits: Any, labels: Any, row_weights: Any, rows: Any, outputs: int, delta: Any
) -> float:
    """The weighted log-likelihood; `delta` receives the gradient of minus it in the logits."""
    count, total = len(rows), 0.0
    target, weight = delta[outputs * count :], delta[(outputs + 1) * count :]
    for r in range(count):
        target[r], weight[r] = labels[rows[r]], row_weights[rows[r]]
    if outputs == 1:
        for r in range(count):
            sign = ONE - f32(2) * target[r]
            total -= weight[r] * softplus(sign * logits[r])
            delta[r] = weight[r] * sign * sigmoid(sign * logits[r])
        return total

    peak, mass = delta[(outputs + 2) * count :], delta[(outputs + 3) * count :]
    for r in range(count):
        peak[r], mass[r] = logits[r], ZERO
    for c in range(outputs):
        z = logits[c * count :]
        for r in range(count):
            peak[r] = z[r] if z[r] > peak[r] else peak[r]
    for c in range(outputs):
        z, e = logits[c * count :], delta[c * count :]
        for r in range(count):
            e[r] = exp_of_minus(peak[r] - z[r])
            mass[r] += e[r]
    for r in range(count):
        total += weight[r] * (logits[labels[rows[r]] * count + r] - peak[r] - log(mass[r]))
    for c in range(outputs):
        e = delta[c * count :]
        for r in range(count):
            e[r] = weight[r] * (e[r] / mass[r] - (ONE if target[r] == f32(c) else ZERO))
    return total


# BLAS wastes most of its time on padding when a layer has one output; these two do without it.
@internal
def _weighted_sum(weights: Any, below: Any, out: Any, units: int) -> None:
    for r in range(len(out)):
        out[r] = ZERO
    for unit in range(units):
        h, w = below[unit * len(out) :], weights[unit]
        for r in range(len(out)):
            out[r] += w * h[r]


@internal
def _back_from_one(
    weights: Any, below: Any, slope: Any, delta: Any, gradient: Any, inputs: int, keep: int
) -> None:
    count = len(delta)
    for unit in range(1 + inputs):
        h, total = below[unit * count :], gradient[unit] if keep else ZERO
        for r in range(count):
            total += h[r] * delta[r]
        gradient[unit] = total
    for unit in range(inputs):
        s, w = slope[unit * count :], weights[1 + unit]
        for r in range(count):
            s[r] *= w * delta[r]
