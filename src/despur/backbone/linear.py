"""A frozen linear layer, laid out once for the processor's fastest kernel."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_FUSED: dict[type, str] = {nn.SiLU: "swish", nn.GELU: "gelu"}


class FrozenLinear:
    """x @ weight.T + bias in `dtype`. Gradients reach x only."""

    def __init__(self, weight: Tensor, bias: Tensor, device: torch.device, dtype: torch.dtype) -> None:
        self._source = weight
        self.bias = bias.to(device, dtype)
        self.dtype = dtype
        # oneDNN re-packs a plain weight on every call, and torch gives fp32 to a BLAS that is slow on AMD.
        self.packed = device.type == "cpu" and _onednn_supports(dtype)
        self.weight = self._lay_out(weight)

    def _lay_out(self, weight: Tensor) -> Tensor:
        weight = weight.to(self.bias).contiguous()
        return torch.ops.mkldnn._reorder_linear_weight(weight, None) if self.packed else weight

    @cached_property
    def transposed(self) -> Tensor:
        return self._lay_out(self._source.T)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        return _PackedProduct.apply(x, self) if self.packed else functional.linear(x, self.weight, self.bias)

    def then(self, activation: nn.Module, x: Tensor) -> Tensor:
        """activation(self(x)), in one kernel where there is one."""
        if self.packed and not x.requires_grad and (fused := _FUSED.get(type(activation))):
            form = getattr(activation, "approximate", "")
            return _onednn_linear(x.to(self.dtype), self.weight, self.bias, fused, form)
        return activation(self(x))


def _onednn_supports(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str = "none", form: str = "") -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, activation, [], form)


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: FrozenLinear) -> Tensor:
        ctx.layer = layer
        return _onednn_linear(x, layer.weight, layer.bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _onednn_linear(gradients[0], ctx.layer.transposed, None), None
