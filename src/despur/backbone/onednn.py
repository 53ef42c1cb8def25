"""oneDNN's kernels, with weights packed once: the only user of torch's private operators.

torch's public product packs the weight anew on every call, and gives fp32 to a BLAS that is slow on AMD.
"""

from functools import cache
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

_FUSED: dict[type, str] = {nn.SiLU: "swish", nn.GELU: "gelu"}
_LEAST_PRODUCTS = 2**26  # with fewer, preparing a kernel for a new shape costs more than it saves
# Kept beside the modules, which could neither move nor copy a packed tensor. An entry goes when its weight does.
_packed, _packed_transposed = WeakIdKeyDictionary(), WeakIdKeyDictionary()
_packing = Lock()


def has_kernels_for(tensor: Tensor) -> bool:
    """Not in a graph that is being exported or compiled, which must hold public operators only."""
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return not is_traced and tensor.is_cpu and bool(torch.backends.mkldnn.enabled) and _supports(tensor.dtype)


def packed_linear(x: Tensor, weight: Tensor, bias: Tensor, activation: nn.Module | None = None) -> Tensor:
    """activation(x @ weight.T + bias), in one kernel where there is one. `weight` must never change."""
    if x.requires_grad:
        x = _PackedProduct.apply(x, weight, bias)
    elif fused := _FUSED.get(type(activation)):
        return _product(x, _pack(weight), bias, fused, getattr(activation, "approximate", ""))
    else:
        x = _product(x, _pack(weight), bias)
    return x if activation is None else activation(x)


def times_transposed(first: Tensor, second: Tensor) -> Tensor:
    """first @ second.T, without a gradient."""
    is_worth_it = first.numel() * len(second) >= _LEAST_PRODUCTS and has_kernels_for(first)
    return _product(first, second, None) if is_worth_it else first @ second.T


def softmax(scores: Tensor) -> Tensor:
    """Over the last dimension. In bf16, oneDNN's takes half the time of torch's, but it has no gradient."""
    if scores.requires_grad or not has_kernels_for(scores):
        return scores.softmax(-1)
    return scores.to_mkldnn().softmax(-1).to_dense()


@cache
def _supports(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def _pack(weight: Tensor, transposed: bool = False) -> Tensor:
    known = _packed_transposed if transposed else _packed
    with _packing:
        if weight not in known:
            plain = weight.T.contiguous() if transposed else weight
            known[weight] = torch.ops.mkldnn._reorder_linear_weight(plain, None)
        return known[weight]


def _product(x: Tensor, packed: Tensor, bias: Tensor | None, activation: str = "none", form: str = "") -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), packed, bias, activation, [], form)


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.weight = weight
        return _product(x, _pack(weight), bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradients[0], _pack(ctx.weight, transposed=True), None), None, None
