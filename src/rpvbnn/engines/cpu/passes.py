"""One network's forward and backward pass over a chunk of rows that fits in cache.

`layers` is an int array of (start, inputs, outputs). `work` has shape (layers + 2, 2, capacity):
`work[l, 0]` holds layer l's input, and `work[l, 1]` the activation's slope there, later the
gradient. Both are (rows, units). Only the logits and their gradient are (classes, rows), so that
the softmax runs along rows. The last pair of buffers is for a linear path, whose weights are the
first layer's last columns.
"""

import math
from typing import Any

import numpy as np
from numba import float32 as f32
from numba import int64 as i64

from rpvbnn.engines.base import COMPILED
from rpvbnn.engines.cpu.products import TILE_COLUMNS, matmul, tiled_matmul
from rpvbnn.engines.cpu.scalar import (
    HALF,
    ONE,
    ZERO,
    exp_of_minus,
    internal,
    log,
    sigmoid,
    softplus,
)
from rpvbnn.likelihoods import Categorical, Gaussian
from rpvbnn.likelihoods.survival import STEEPEST
from rpvbnn.settings import ACTIVATIONS

CATEGORICAL, GAUSSIAN = map(COMPILED.index, (Categorical, Gaussian))
_SIGMOID, _TANH, _RELU, _EVEN = map(ACTIVATIONS.index, ("sigmoid", "tanh", "relu", "even_silu"))
_NO, _YES = np.int64(0), np.int64(1)  # plain literals would each compile a product anew
_WIDEST_TILED = 128


@internal
def run_chunk(
    x: Any,
    labels: Any,
    row_weights: Any,
    kind: int,
    rows: Any,
    weights: Any,
    layers: Any,
    activation: int,
    work: Any,
    gradient: Any,
) -> float:
    """The log-likelihood of `rows`. Minus its gradient is added to `gradient`, unless empty."""
    count, last = len(rows), len(layers) - 1
    chunk = _gather(x, rows, work[0, 0])
    hidden, width = layers[min(1, last), 1], layers[0, 2]
    has_path, with_path = last > 0 and width > hidden, work[last + 2, 0]
    for layer in range(last):
        start, inputs, outputs = layers[layer, 0], layers[layer, 1], layers[layer, 2]
        below, above = work[layer, 0] if layer else chunk, work[layer + 1, 0]
        bias, matrix = weights[start:], weights[start + outputs :]
        if layer == 0 and has_path:
            _product(count, outputs, inputs, below, _NO, matrix, bias, i64(0), with_path)
            _copy_columns(with_path, outputs, above, hidden, hidden, count)
            outputs = hidden
        else:
            _product(count, outputs, inputs, below, _NO, matrix, bias, i64(0), above)
        _activate(above[: count * outputs], work[layer + 1, 1], activation)

    start, inputs, classes = layers[last, 0], layers[last, 1], layers[last, 2]
    below, logits = work[last, 0] if last else chunk, work[last + 1, 0]
    _output_layer(weights[start:], below, logits, count, inputs, classes)
    for c in range(classes if has_path else 0):
        for r in range(count):
            logits[c * count + r] += with_path[r * width + hidden + c]
    if kind == CATEGORICAL:
        total = _score(logits, labels, row_weights, rows, classes, work[last + 1, 1])
    else:
        total = _score_scalar(logits, labels, row_weights, rows, kind, work[last + 1, 1])
    if len(gradient) == 0:
        return total

    # The logits are spent, and the input has no slope, so their buffers are free.
    constants, transposed = work[0, 1], logits
    for layer in range(last, -1, -1):
        start, inputs, outputs = layers[layer, 0], layers[layer, 1], layers[layer, 2]
        below, delta = work[layer, 0] if layer else chunk, work[layer + 1, 1]
        d_bias, d_matrix = gradient[start:], gradient[start + outputs :]
        if layer == 0 and has_path:
            _copy_columns(delta, hidden, with_path, width, hidden, count)
            for c in range(classes):
                for r in range(count):
                    with_path[r * width + hidden + c] = work[last + 1, 1, c * count + r]
            delta = with_path
        if layer < last:
            for r in range(count):
                constants[r] = ONE
            _product(i64(1), outputs, count, constants, _NO, delta, d_bias, outputs, d_bias)
            _product(inputs, outputs, count, below, _YES, delta, d_matrix, outputs, d_matrix)
        else:
            _output_gradient(below, delta, d_bias, count, inputs, outputs)
        if layer > 0:
            matrix, slope = weights[start + outputs :], work[layer, 1]
            for i in range(inputs):
                constants[i] = ZERO
                for j in range(outputs):
                    transposed[j * inputs + i] = matrix[i * outputs + j]
            flip = i64(layer == last)
            _product(count, inputs, outputs, delta, flip, transposed, constants, i64(0), below)
            for i in range(count * inputs):
                slope[i] *= below[i]
    return total


@internal
def _product(
    m: int, n: int, k: int, a: Any, flip_a: int, b: Any, start: Any, start_stride: int, c: Any
) -> None:
    """As `tiled_matmul`, for any n."""
    if n % TILE_COLUMNS == 0 and n <= _WIDEST_TILED:
        tiled_matmul(m, n, k, a, flip_a, b, start, start_stride, c)
        return
    if start_stride == 0:  # otherwise `start` is `c` itself
        for i in range(m):
            target = c[i * n :]
            for j in range(n):
                target[j] = start[j]
    matmul(m, n, k, a, flip_a, b, _NO, c)


@internal
def _copy_columns(
    source: Any, source_width: int, target: Any, target_width: int, columns: int, rows: int
) -> None:
    for r in range(rows):
        for j in range(columns):
            target[r * target_width + j] = source[r * source_width + j]


@internal
def _output_layer(
    weights: Any, below: Any, logits: Any, count: int, inputs: int, outputs: int
) -> None:
    matrix = weights[outputs:]
    if outputs == 1:  # BLAS would spend most of its time on padding
        for r in range(count):
            row, total = below[r * inputs :], weights[0]
            for i in range(inputs):
                total += row[i] * matrix[i]
            logits[r] = total
        return
    for c in range(outputs):
        z, bias = logits[c * count :], weights[c]
        for r in range(count):
            z[r] = bias
    matmul(outputs, count, inputs, matrix, _YES, below, _YES, logits)


@internal
def _output_gradient(
    below: Any, delta: Any, gradient: Any, count: int, inputs: int, outputs: int
) -> None:
    for c in range(outputs):
        d, total = delta[c * count :], ZERO
        for r in range(count):
            total += d[r]
        gradient[c] += total
    d_matrix = gradient[outputs:]
    if outputs == 1:
        _product(outputs, inputs, count, delta, _NO, below, d_matrix, inputs, d_matrix)
    else:
        matmul(inputs, outputs, count, below, _YES, delta, _YES, d_matrix)


@internal
def _gather(x: Any, rows: Any, buffer: Any) -> Any:
    """An array at whose start `x[rows]` lies: `x` itself when the rows are consecutive."""
    dim, scattered = x.shape[1], False
    for r in range(len(rows)):
        scattered |= rows[r] != rows[0] + r
    if not scattered:
        return x.ravel()[rows[0] * dim :]
    for r in range(len(rows)):
        source, target = x[rows[r]], buffer[r * dim :]
        for i in range(dim):
            target[i] = source[i]
    return buffer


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
    elif activation == _EVEN:
        for i in range(len(z)):
            s = sigmoid(z[i])
            z[i], slope[i] = z[i] * (s - HALF), s - HALF + z[i] * s * (ONE - s)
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
        target[r], weight[r] = labels[rows[r], 0], row_weights[rows[r]]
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
        total += weight[r] * (logits[i64(target[r]) * count + r] - peak[r] - log(mass[r]))
    for c in range(outputs):
        e = delta[c * count :]
        for r in range(count):
            e[r] = weight[r] * (e[r] / mass[r] - (ONE if target[r] == f32(c) else ZERO))
    return total


@internal
def _score_scalar(
    outputs: Any, targets: Any, row_weights: Any, rows: Any, kind: int, delta: Any
) -> float:
    """As `_score`, for the `log_prob` of `Gaussian` or of `Survival`."""
    total = 0.0
    for r in range(len(rows)):
        output, target, weight = outputs[r], targets[rows[r]], row_weights[rows[r]]
        if kind == GAUSSIAN:
            term, slope = -f32(0.5) * (output - target[0]) ** 2, output - target[0]
        else:
            hazard = target[1] * math.exp(min(output, f32(STEEPEST)))
            term = target[0] * output - hazard * (ONE + max(output - f32(STEEPEST), ZERO))
            slope = hazard - target[0]
        total, delta[r] = total + weight * term, weight * slope
    return total
