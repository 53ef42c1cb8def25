"""A frozen linear layer, on the processor's fastest kernel."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from despur.backbone.frozen import keep_frozen
from despur.backbone.onednn import has_kernels_for, packed_linear


class FrozenLinear(nn.Module):
    """x @ weight.T + bias in `dtype`. Gradients reach x only."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        keep_frozen(self, device, weight=weight.to(dtype), bias=bias.to(dtype))

    @property
    def dtype(self) -> torch.dtype:
        return self.weight.dtype

    def forward(self, x: Tensor) -> Tensor:
        product = packed_linear if has_kernels_for(self.weight) else functional.linear
        return product(x.to(self.dtype), self.weight, self.bias)

    def then(self, activation: nn.Module, x: Tensor) -> Tensor:
        """activation(self(x)), in one kernel where there is one."""
        if has_kernels_for(self.weight):
            return packed_linear(x.to(self.dtype), self.weight, self.bias, activation)
        return activation(self(x))
