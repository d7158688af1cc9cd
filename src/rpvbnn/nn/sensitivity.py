"""How a network's outputs respond to its inputs."""

from collections.abc import Callable

import torch
from torch import Tensor

_MOST_ROWS = 1024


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
