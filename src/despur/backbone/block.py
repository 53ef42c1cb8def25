"""A transformer block with frozen weights, for every tower."""

from typing import Any

import torch
from open_clip.transformer import QuickGELU, ResidualAttentionBlock
from torch import Tensor, nn
from torch.nn import functional

from despur.backbone.frozen import keep_frozen
from despur.backbone.linear import FrozenLinear
from despur.backbone.onednn import softmax

_QUICK_GELU_SLOPE = 1.702


def has_plain_blocks(transformer: Any) -> bool:
    return all(
        type(block) is ResidualAttentionBlock
        and isinstance(block.ls_1, nn.Identity)
        and isinstance(block.ln_1, nn.LayerNorm)
        for block in transformer.resblocks
    )


class FrozenNorm(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, norm: nn.LayerNorm, device: torch.device) -> None:
        super().__init__()
        keep_frozen(self, device, weight=norm.weight, bias=norm.bias)
        self.eps = norm.eps

    def forward(self, x: Tensor) -> Tensor:
        # Only the CPU kernel takes fp32 parameters with a narrower input.
        return functional.layer_norm(x if x.is_cpu else x.float(), x.shape[-1:], self.weight, self.bias, self.eps)


class FrozenBlock(nn.Module):
    """Of open_clip's or timm's. The residual stream keeps the dtype it arrives in; products run in `dtype`."""

    linear_names = "qkv", "out", "expand", "contract"

    def __init__(self, block: Any, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        attention, mlp = block.attn, block.mlp
        if isinstance(block, ResidualAttentionBlock):
            norms, qkv, activation = (
                (block.ln_1, block.ln_2),
                (attention.in_proj_weight, attention.in_proj_bias),
                mlp.gelu,
            )
            out, expand, contract, gains = attention.out_proj, mlp.c_fc, mlp.c_proj, [1.0, 1.0]
        else:
            norms, qkv, activation = (block.norm1, block.norm2), (attention.qkv.weight, attention.qkv.bias), mlp.act
            out, expand, contract = attention.proj, mlp.fc1, mlp.fc2
            gains = [getattr(layer_scale, "gamma", 1.0) for layer_scale in (block.ls1, block.ls2)]
        self.heads = attention.num_heads
        self.norm_1, self.norm_2 = (FrozenNorm(norm, device) for norm in norms)
        self.qkv = FrozenLinear(*qkv, device, dtype)
        self.out = FrozenLinear((out.weight.T * gains[0]).T, out.bias * gains[0], device, dtype)
        # QuickGELU(x) = SiLU(sx)/s, so scaling the weights leaves one kernel in place of three.
        self.activation: nn.Module
        self.activation, slope = (
            (nn.SiLU(), _QUICK_GELU_SLOPE) if isinstance(activation, QuickGELU) else (activation, 1.0)
        )
        self.expand = FrozenLinear(expand.weight * slope, expand.bias * slope, device, dtype)
        self.contract = FrozenLinear((contract.weight.T * gains[1]).T / slope, contract.bias * gains[1], device, dtype)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.finish(x, self.attend(self.qkv(self.norm_1(x)), mask))

    def attend(self, qkv: Tensor, mask: Tensor | None = None) -> Tensor:
        """[batch, tokens, 3 × width] -> [batch, tokens, width]. `mask` is added to the scores."""
        parts = qkv.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = parts
        if qkv.is_cpu and qkv.dtype == torch.bfloat16:  # twice as fast as the fused kernel there
            query, key, value = parts.contiguous()
            scores = (query * query.shape[-1] ** -0.5) @ key.mT
            mixed = softmax(scores if mask is None else scores + mask) @ value
        else:
            mixed = functional.scaled_dot_product_attention(query, key, value, mask)
        return mixed.transpose(1, 2).flatten(2)

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        """All that follows attention works token by token, so a last block runs it on the pooled token alone."""
        x = x + self.out(attended)
        return x + self.mlp(self.norm_2(x))

    def mlp(self, x: Tensor) -> Tensor:
        return self.contract(self.expand.then(self.activation, x))
