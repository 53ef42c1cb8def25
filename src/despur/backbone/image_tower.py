"""CLIP's image tower, cut into a frozen trunk and a tail that learners may tune."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from open_clip.transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from despur.backbone.block import FrozenBlock, FrozenNorm, has_plain_blocks
from despur.backbone.frozen import keep_frozen, own_copy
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
    rows, columns = pixels.shape[2] // height, pixels.shape[3] // width
    grid = pixels[:, :, : rows * height, : columns * width].reshape(-1, 3, rows, height, columns, width)
    return grid.permute(0, 2, 4, 1, 3, 5).flatten(3).flatten(1, 2)


class ClassTokenBlock(FrozenBlock):
    """The last block, of which only the class token is read: no key or value is ever formed."""

    linear_names = "query", "out", "expand", "contract"
    keys: Tensor
    values: Tensor
    value_bias: Tensor

    def __init__(self, block: Any, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(block, device, dtype)
        del self.qkv
        weights, biases = block.attn.in_proj_weight.chunk(3), block.attn.in_proj_bias.chunk(3)
        self.query = FrozenLinear(weights[0], biases[0], device, dtype)
        # [heads, head width, width]. The keys' bias shifts all scores alike, so softmax drops it.
        keys, values = (weight.to(dtype).unflatten(0, (self.heads, -1)) for weight in weights[1:])
        keep_frozen(self, device, keys=keys, values=values, value_bias=biases[2])

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """[images, tokens, width] -> [images, width] in fp32."""
        tokens = self.norm_1(x).to(self.keys.dtype)
        return self.finish(x[:, 0].float(), self.pool(self.query(tokens[:, 0]), tokens))

    def pool(self, query: Tensor, tokens: Tensor) -> Tensor:
        query = query.to(tokens.dtype).unflatten(-1, (self.heads, -1)) * self.keys.shape[1] ** -0.5
        probes = torch.einsum("bhd,hdw->bhw", query, self.keys)
        mixed = (probes @ tokens.mT).softmax(-1) @ tokens  # [images, heads, width]
        return torch.einsum("bhw,hdw->bhd", mixed, self.values).flatten(1) + self.value_bias


class _StandIn(nn.Module):
    """Calls a layer that is registered elsewhere, so that `state_dict()` lists its weights once."""

    layer: Any

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        vars(self)["layer"] = layer

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x)

    def then(self, activation: nn.Module, x: Tensor) -> Tensor:
        return activation(self(x))


class ImageTail(nn.Module):
    """The last blocks and the projection: from the trunk's activations to features, fp32 and not normalised."""

    projection: Tensor

    def __init__(self, blocks: nn.ModuleList, final_norm: FrozenNorm, projection: Tensor) -> None:
        super().__init__()
        self.blocks: Any = blocks
        self.final_norm = final_norm
        keep_frozen(self, projection.device, projection=projection)

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x)
        return self.final_norm(x) @ self.projection

    def wrap_linears(self, wrap: Callable[[FrozenLinear], nn.Module]) -> nn.ModuleDict:
        """Call `wrap(linear)` in place of each linear layer.

        The wrappers are returned as `qkv_0`, `out_0` and so on. The caller holds them, and moves them with the tail.
        """
        wrappers = nn.ModuleDict()
        for number, block in enumerate(self.blocks):
            for name in block.linear_names:
                wrappers[f"{name}_{number}"] = wrapper = wrap(getattr(block, name))
                setattr(block, name, _StandIn(wrapper))
        return wrappers


class ImageTower(nn.Module):
    """From normalised pixels to features, fp32 and not normalised."""

    offsets: Tensor
    projection: Tensor

    def __init__(self, visual: Any, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.patch_size: tuple[int, int] = visual.conv1.kernel_size
        patch_weight = visual.conv1.weight.flatten(1)
        # The patches and the residual stream stay in fp32, which halves bf16's error on images of low contrast.
        self.patches = FrozenLinear(patch_weight, torch.zeros(len(patch_weight)), device, torch.float32)
        offsets = visual.positional_embedding.clone()
        offsets[0] += visual.class_embedding
        keep_frozen(self, device, offsets=offsets, projection=visual.proj)
        self.first_norm, self.final_norm = FrozenNorm(visual.ln_pre, device), FrozenNorm(visual.ln_post, device)
        *blocks, last = visual.transformer.resblocks
        self.blocks: Any = nn.ModuleList(FrozenBlock(block, device, dtype) for block in blocks)
        self.blocks.append(ClassTokenBlock(last, device, dtype))

    def embed(self, pixels: Tensor) -> Tensor:
        patches = cut_into_patches(pixels, self.patch_size)
        return self.first_norm(functional.pad(self.patches(patches), (0, 0, 1, 0)) + self.offsets)

    def prompted(self, pixels: Tensor, prompts: Sequence[Tensor]) -> Tensor:
        """As `forward`. The first of `prompts`, [n, width], follows the patches; each block's replaces the last's."""
        x = self.embed(pixels)
        own_tokens, prompts = x.shape[1], [self.first_norm(prompts[0]), *prompts[1:]]
        for number, block in enumerate(self.blocks):
            if number < len(prompts):
                x = torch.cat([x[:, :own_tokens], prompts[number].expand(x.shape[0], -1, -1)], 1)
            x = block(x)
        return self.final_norm(x) @ self.projection

    def trunk(self, pixels: Tensor, tuned_blocks: int) -> Tensor:
        """[images, 3, height, width] -> [images, tokens, width], before the last `tuned_blocks` blocks."""
        x = self.embed(pixels)
        for block in list(self.blocks)[:-tuned_blocks]:
            x = block(x)
        return x.to(self.blocks[-1].keys.dtype)

    def tail(self, tuned_blocks: int) -> ImageTail:
        """The caller's own: wrapping or moving it leaves this tower as it is."""
        return own_copy(ImageTail(self.blocks[-tuned_blocks:], self.final_norm, self.projection))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.final_norm(self.blocks[-1](self.trunk(pixels, 1))) @ self.projection


class ImageTrunk(nn.Module):
    """From normalised pixels to the activations that `tower.tail(tuned_blocks)` takes."""

    def __init__(self, tower: ImageTower, tuned_blocks: int) -> None:
        super().__init__()
        self.tower, self.tuned_blocks = tower, tuned_blocks

    def forward(self, pixels: Tensor) -> Tensor:
        return self.tower.trunk(pixels, self.tuned_blocks)
