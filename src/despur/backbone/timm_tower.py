"""timm's vision transformers, such as SigLIP and DINOv2, on the fast blocks and on any choice of patches."""

from typing import Any

import torch
from timm.layers import Attention, Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from despur.backbone.block import FrozenBlock, FrozenNorm
from despur.backbone.frozen import StockModule, keep_frozen
from despur.backbone.image_tower import cut_into_patches
from despur.backbone.linear import FrozenLinear


def is_plain_timm_tower(model: Any) -> bool:
    if type(model) is not VisionTransformer or model.pos_embed is None or model.patch_embed.proj.bias is None:
        return False
    block = model.blocks[0]
    return (
        (type(block), type(block.attn), type(block.mlp)) == (Block, Attention, Mlp)
        and block.attn.qkv.bias is not None
        and all(isinstance(norm, nn.LayerNorm) for norm in (block.norm1, model.norm))
        and all(
            isinstance(part, nn.Identity)
            for part in (model.norm_pre, model.patch_embed.norm, block.attn.q_norm, block.attn.norm, block.mlp.norm)
        )
    )


class TimmTower(nn.Module):
    """From normalised pixels to every token, after the final norm."""

    prefix: Tensor
    positions: Tensor

    def __init__(self, model: Any, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.patch_size: tuple[int, int] = model.patch_embed.patch_size
        projection = model.patch_embed.proj
        self.project = FrozenLinear(projection.weight.flatten(1), projection.bias, device, torch.float32)
        # What timm adds to blank patches: the class and register tokens before them, and every position.
        grid = model.patch_embed.grid_size if model.dynamic_img_size else [model.patch_embed.num_patches]
        blank = model.pos_embed.new_zeros(1, *grid, model.embed_dim)
        offsets, count = model._pos_embed(blank)[0], model.num_prefix_tokens
        keep_frozen(self, device, prefix=offsets[:count], positions=offsets[count:])
        self.blocks: Any = nn.ModuleList(FrozenBlock(block, device, dtype) for block in model.blocks)
        self.final_norm = FrozenNorm(model.norm, device)

    def embed(self, pixels: Tensor, kept: Tensor | None = None) -> Tensor:
        """[images, tokens, width]. `kept` [images, count] names the only patches that the tower will see."""
        patches, positions = cut_into_patches(pixels, self.patch_size), self.positions
        if kept is not None:
            patches, positions = patches.gather(1, kept[:, :, None].expand(-1, -1, patches.shape[2])), positions[kept]
        return torch.cat([self.prefix.expand(pixels.shape[0], -1, -1), self.project(patches) + positions], 1)

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.embed(pixels)
        for block in self.blocks:
            x = block(x)
        return self.final_norm(x)

    def class_token(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Its features [images, width], and its attention in the last block [images, patches]."""
        *blocks, last = self.blocks
        for block in blocks:
            x = block(x)
        query, key, value = last.qkv(last.norm_1(x)).float().unflatten(-1, (3, last.heads, -1)).permute(2, 0, 3, 1, 4)
        attention = (query[:, :, :1] @ key.mT * query.shape[-1] ** -0.5).softmax(-1)  # [images, heads, 1, tokens]
        features = self.final_norm(last.finish(x[:, 0], (attention @ value).flatten(1)))
        return features, attention.mean(1)[:, 0, len(self.prefix) :]


class TimmHead(StockModule):
    """What follows the blocks in open_clip's wrapper of a timm tower: from tokens to features."""

    def __init__(self, visual: Any, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(visual, device, dtype, without=[visual.trunk.patch_embed, visual.trunk.blocks])

    def compute(self, x: Tensor) -> Tensor:
        return self.module.head(self.module.trunk.forward_head(x))
