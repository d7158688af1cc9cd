"""The buffers of many sampled networks, and the kernel launches that run them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from rpvbnn.fused.engine import ProjectedRows
from rpvbnn.fused.gpu import layers, variational
from rpvbnn.fused.stack import FlatStack

# Triton vectorises loads only where it knows that addresses and strides are multiples of this.
_ALIGNMENT = 16
_PARAMETER_BLOCK = 512
_ROW_BLOCK = 64
_LOGITS_BLOCK = 1024


class ResidentData:
    """What the kernels read of a stack's rows and shapes."""

    def __init__(self, stack: FlatStack, rows: ProjectedRows) -> None:
        self.labels, self.row_weights = rows.labels.contiguous(), rows.weights.contiguous()
        self.width = _aligned(1 + max(stack.dims))
        # (members, rows, width): a one for the bias, the member's inputs, then zeros.
        self.inputs = stack.mu.new_zeros(len(stack.dims), len(rows.labels), self.width)
        self.inputs[..., 0] = 1
        for target, own in zip(self.inputs, rows.inputs, strict=True):
            target[:, 1 : 1 + own.shape[1]] = own
        sizes = [stack.layout.size(dim) for dim in stack.dims]
        self.sizes = torch.tensor(sizes, dtype=torch.int32, device=stack.mu.device)


class Networks:
    """`draws` sampled networks for each of `members`, with room for `rows` rows at a time.

    The passes allocate nothing and read their rows from tensors, so a CUDA graph can hold them:
    `batch` is (first, count), which selects `order[first : first + count]`.
    """

    def __init__(
        self,
        stack: FlatStack,
        data: ResidentData,
        members: Sequence[int],
        draws: int,
        rows: int,
    ) -> None:
        self.stack, self.data, self.draws = stack, data, draws
        self.members = torch.tensor(members, dtype=torch.int64, device=stack.mu.device)
        self.count, self.capacity = len(members) * draws, _aligned(rows)
        self.weights = self.new_weights()
        shape = (self.count, self.capacity)
        self.z = [stack.mu.new_zeros(*shape, layer.outputs) for layer in stack.layers]
        self.totals = stack.mu.new_zeros(shape, dtype=torch.float64)

    def new_weights(self) -> Tensor:
        """Zeros (networks, padded size), placed so that the first layer's matrix is aligned."""
        first = self.stack.layers[0]
        shift = -first.start % _ALIGNMENT
        stride = _aligned(shift + first.start + self.data.width * first.outputs)
        return self.stack.mu.new_zeros(self.count, stride)[:, shift:]

    def sample(self, first_draw: int) -> None:
        stack, size = self.stack, self.stack.mu.shape[1]
        variational.sample[self.count, cdiv(size, _PARAMETER_BLOCK)](
            *(stack.mu, stack.rho, stack.seeds, self.data.sizes),
            *(self.members, self.weights, size, self.weights.stride(0), first_draw, self.draws),
            block=_PARAMETER_BLOCK,
        )

    def forward(self, order: Tensor, batch: Tensor, *, exact: bool) -> None:
        """Add the rows' log-likelihood to `totals`. Unless `exact`, products are in TF32."""
        for index, layer in enumerate(self.stack.layers):
            arguments = self._product(index, order, batch)
            tiles = cdiv(self.capacity, _ROW_BLOCK), cdiv(layer.outputs, arguments["out_block"])
            layers.forward[self.count, *tiles](
                matrix=self.weights[:, layer.start :],
                precision="ieee" if exact else "tf32",
                row_block=_ROW_BLOCK,
                in_block=16 if exact else 32,
                **arguments,
            )
        outputs = self.stack.layout.out_features
        out_block = next_power_of_2(outputs)
        row_block = max(1, _LOGITS_BLOCK // max(out_block, 8))
        layers.score[self.count, cdiv(self.capacity, row_block)](
            *(self.z[-1], self.totals, self.data.labels, self.data.row_weights, order, batch),
            *(self.capacity, outputs, row_block, out_block),
        )

    def backward(self, order: Tensor, batch: Tensor, gradient: Tensor) -> None:
        """After `forward`, fill `gradient` with that of minus the log-likelihood in the weights."""
        for index, layer in reversed(list(enumerate(self.stack.layers))):
            arguments = self._product(index, order, batch)
            in_block, out_block = _block(arguments["width"]), arguments["out_block"]
            tiles = cdiv(arguments["width"], in_block), cdiv(layer.outputs, out_block)
            layers.matrix_gradient[self.count, *tiles](
                gradient=gradient[:, layer.start :], row_block=32, in_block=in_block, **arguments
            )
            if index > 0:
                in_block = _block(layer.inputs)
                tiles = cdiv(self.capacity, _ROW_BLOCK), cdiv(layer.inputs, in_block)
                layers.backward[self.count, *tiles](
                    *(self.z[index - 1], self.weights[:, layer.start :], self.z[index], batch),
                    *(self.weights.stride(0), self.capacity, layer.inputs, layer.outputs),
                    *(arguments["activation"], _ROW_BLOCK, in_block, min(out_block, 32)),
                )

    def update(self, moments: Tensor, gradient: Tensor, step: Tensor, factors: Tensor) -> None:
        """Take Adam's step for the whole stack, and sample the next step's weights."""
        stack, (members, size) = self.stack, self.stack.mu.shape
        variational.update[members, cdiv(size, _PARAMETER_BLOCK)](
            *(stack.mu, stack.rho, moments, stack.prior_std, stack.seeds),
            *(self.data.sizes, gradient, self.weights, step, factors),
            *(size, moments.stride(0), self.weights.stride(0), self.draws),
            block=_PARAMETER_BLOCK,
        )

    def log_likelihood(self) -> Tensor:
        """What `forward` has added up since `totals` was zeroed. Shape (members, draws)."""
        return self.totals.sum(1).view(-1, self.draws)

    def _product(self, index: int, order: Tensor, batch: Tensor) -> dict[str, Any]:
        """The arguments that a layer's forward product and its matrix's gradient share."""
        layer = self.stack.layers[index]
        source = self.z[index - 1] if index else self.data.inputs
        return {
            "source": source,
            "z": self.z[index],
            "members": self.members,
            "order": order,
            "batch": batch,
            "source_stride": source.stride(0),
            "stride": self.weights.stride(0),
            "capacity": self.capacity,
            "draws": self.draws,
            "width": 1 + layer.inputs if index else self.data.width,
            "outputs": layer.outputs,
            "activation": self.stack.layout.activation if index else "input",
            "out_block": _block(layer.outputs),
        }


def _aligned(count: int) -> int:
    return cdiv(count, _ALIGNMENT) * _ALIGNMENT


def _block(count: int) -> int:
    """A tile's side; Triton's products need 16 at least."""
    return min(max(next_power_of_2(count), 16), 64)
