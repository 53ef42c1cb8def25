"""CLIP's image tower, cut into a frozen trunk and a tail that learners may tune."""

from typing import Any

import torch
from open_clip.transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from despur.backbone.block import FrozenBlock, FrozenNorm, has_plain_blocks
from despur.backbone.linear import FrozenLinear


def has_plain_image_tower(visual: Any) -> bool:
    return (
        type(visual) is VisionTransformer
        and visual.pool_type == "tok"
        and visual.attn_pool is None
        and isinstance(visual.ln_pre, nn.LayerNorm)
        and has_plain_blocks(visual.transformer)
    )


def cut_into_patches(pixels: Tensor, patch_size: tuple[int, int]) -> Tensor:
    """[images, 3, height, width] -> [images, patches, 3 × patch height × patch width]"""
    height, width = patch_size
    return pixels.unfold(2, height, height).unfold(3, width, width).permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)


class ClassTokenBlock(FrozenBlock):
    """The last block, of which only the class token is read: no key or value is ever formed."""

    def __init__(self, block: Any, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(block, device, dtype)
        weights, biases = block.attn.in_proj_weight.chunk(3), block.attn.in_proj_bias.chunk(3)
        self.query = FrozenLinear(weights[0], biases[0], device, dtype)
        # [heads, head width, width]. The keys' bias shifts all scores alike, so softmax drops it.
        self.keys, self.values = (weight.to(device, dtype).unflatten(0, (self.heads, -1)) for weight in weights[1:])
        self.value_bias = biases[2].to(device)

    def __call__(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """[images, tokens, width] -> [images, width] in fp32."""
        tokens = self.norm_1(x).to(self.keys.dtype)
        return self.finish(x[:, 0].float(), self.pool(self.query(tokens[:, 0]), tokens))

    def pool(self, query: Tensor, tokens: Tensor) -> Tensor:
        query = query.to(tokens.dtype).unflatten(-1, (self.heads, -1)) * self.keys.shape[1] ** -0.5
        probes = torch.einsum("bhd,hdw->bhw", query, self.keys)
        mixed = (probes @ tokens.mT).softmax(-1) @ tokens  # [images, heads, width]
        return torch.einsum("bhw,hdw->bhd", mixed, self.values).flatten(1) + self.value_bias


class ImageTail:
    """The last blocks and the projection: from the trunk's activations to features, fp32 and not normalised."""

    def __init__(self, blocks: list[FrozenBlock], final_norm: FrozenNorm, projection: Tensor) -> None:
        self.blocks, self.final_norm, self.projection = blocks, final_norm, projection

    def __call__(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x)
        return self.final_norm(x) @ self.projection


class ImageTower:
    def __init__(self, visual: Any, device: torch.device, dtype: torch.dtype) -> None:
        self.patch_size: tuple[int, int] = visual.conv1.kernel_size
        patch_weight = visual.conv1.weight.flatten(1)
        # The patches and the residual stream stay in fp32, which halves bf16's error on images of low contrast.
        self.patches = FrozenLinear(patch_weight, torch.zeros(len(patch_weight)), device, torch.float32)
        self.offsets = visual.positional_embedding.to(device, copy=True)
        self.offsets[0] += visual.class_embedding.to(device)
        self.first_norm, self.final_norm = FrozenNorm(visual.ln_pre, device), FrozenNorm(visual.ln_post, device)
        *blocks, last = visual.transformer.resblocks
        self.blocks = [*(FrozenBlock(block, device, dtype) for block in blocks), ClassTokenBlock(last, device, dtype)]
        self.projection: Tensor = visual.proj.to(device)
        self.dtype = dtype

    def trunk(self, pixels: Tensor, tuned_blocks: int) -> Tensor:
        """[images, 3, height, width] -> [images, tokens, width], before the last `tuned_blocks` blocks."""
        patches = cut_into_patches(pixels, self.patch_size)
        x = self.first_norm(functional.pad(self.patches(patches), (0, 0, 1, 0)) + self.offsets)
        for block in self.blocks[:-tuned_blocks]:
            x = block(x)
        return x.to(self.dtype)

    def tail(self, tuned_blocks: int) -> ImageTail:
        return ImageTail(self.blocks[-tuned_blocks:], self.final_norm, self.projection)

    def __call__(self, pixels: Tensor) -> Tensor:
        return self.tail(1)(self.trunk(pixels, 1))
