"""Your own network. It is called with the number of inputs and of outputs.

python train.py projection.dim=15 +model._target_=examples.own_network.SkipNetwork
"""

import torch

from rpvbnn.nn import BayesLinear, Prior


class SkipNetwork(torch.nn.Module):
    """`hidden` and `prior` come from the config, as they have the names of its keys."""

    def __init__(
        self, inputs: int, outputs: int, hidden: int = 32, prior: Prior | None = None
    ) -> None:
        super().__init__()
        self.first = BayesLinear(inputs, hidden, prior=prior)
        self.second = BayesLinear(hidden, outputs, prior=prior)
        self.skip = BayesLinear(inputs, outputs, bias=False, prior=prior)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.second(torch.nn.functional.gelu(self.first(x))) + self.skip(x)
