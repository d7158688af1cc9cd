"""How a network's logits respond to its inputs."""

import torch
from torch import Tensor

from rpvbnn.network.stack import BayesianStack

_MOST_ROWS = 1024


def input_gradients(stack: BayesianStack, inputs: Tensor) -> Tensor:
    """Gradients of the centred logits of a stack of one, at its posterior mean.

    `inputs` has shape (rows, dim). The result G, (k, dim), has GᵀG equal to the gradients' average
    outer product.
    """
    with torch.inference_mode(False), torch.enable_grad():
        x = inputs[:: 1 + (len(inputs) - 1) // _MOST_ROWS].clone().requires_grad_()
        logits = stack(x[None], stack.mu.detach())[0]
        centred = (logits - logits.mean(1, keepdim=True)).sum(0)[-stack.architecture.outputs :]
        gradients = [torch.autograd.grad(logit, x, retain_graph=True)[0] for logit in centred]
    return torch.cat(gradients) / len(x) ** 0.5
