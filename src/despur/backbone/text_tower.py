"""CLIP's causal text tower, without the work that cannot change its output.

Padding is dropped, a prefix that all prompts share is computed once, and the last block ends at the end tokens.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from open_clip import CLIP
from torch import Tensor, nn

from despur.backbone.block import FrozenBlock, FrozenNorm, has_plain_blocks

# Attention grows with the square of this, while each row pays for the shared prefix once.
_TOKENS_PER_ROW = 256


@dataclass(frozen=True)
class Packing:
    """Prompts laid end to end in rows, each row starting with the shared prefix."""

    prompts: Tensor  # [rows, tokens], the prompt that a token comes from
    positions: Tensor  # [rows, tokens], its place in that prompt
    mask: Tensor  # [rows, 1, tokens, tokens]
    ends: Tensor  # [prompts], flat index of each end token


def has_plain_text_tower(model: Any) -> bool:
    return (
        type(model) is CLIP
        and model.text_pool_type == "argmax"
        and model.attn_mask is not None
        and isinstance(model.text_projection, nn.Parameter)
        and has_plain_blocks(model.transformer)
    )


class TextTower:
    def __init__(self, model: Any, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype
        self.token_embeddings: Tensor = model.token_embedding.weight
        self.position_embeddings: Tensor = model.positional_embedding.to(device)
        self.blocks = [FrozenBlock(block, device, dtype) for block in model.transformer.resblocks]
        self.final_norm = FrozenNorm(model.ln_final, device)
        self.projection: Tensor = model.text_projection.to(device)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.token_embeddings[tokens].to(self.device)

    def pack(self, lengths: list[int], shared: int) -> Packing:
        """`lengths` count up to and with the end token. The first `shared` tokens of all prompts are the same."""
        own_tokens = sum(lengths) - shared * len(lengths)
        row_count = math.ceil(own_tokens / max(_TOKENS_PER_ROW - shared, 1))
        rows: list[list[tuple[int, int]]] = [[(0, place) for place in range(shared)] for _ in range(row_count)]
        ends = {}
        for prompt in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
            row = min(range(row_count), key=lambda index: len(rows[index]))
            rows[row] += [(prompt, place) for place in range(shared, lengths[prompt])]
            ends[prompt] = row, len(rows[row]) - 1
        width = max(map(len, rows))
        prompts, positions = torch.tensor([row + [(0, 0)] * (width - len(row)) for row in rows]).unbind(-1)

        related = (prompts[:, :, None] == prompts[:, None, :]) | (positions[:, None, :] < shared)
        real = torch.arange(width) < torch.tensor([len(row) for row in rows])[:, None]
        visible = (related & real[:, None, :]).tril() | torch.eye(width, dtype=torch.bool)
        mask = torch.zeros(visible.shape, dtype=self.dtype).masked_fill(~visible, -torch.inf)[:, None]
        flat_ends = torch.tensor([row * width + place for _, (row, place) in sorted(ends.items())])
        return Packing(*(tensor.to(self.device) for tensor in (prompts, positions, mask, flat_ends)))

    def __call__(self, embeddings: Tensor, packing: Packing) -> Tensor:
        """[prompts, tokens, width] -> [prompts, dim] in fp32, not normalised."""
        x = embeddings[packing.prompts, packing.positions] + self.position_embeddings[packing.positions]
        *blocks, last = self.blocks
        for block in blocks:
            x = block(x, packing.mask)
        attended = last.attend(last.qkv(last.norm_1(x)), packing.mask)
        x = last.finish(x.flatten(0, 1)[packing.ends], attended.flatten(0, 1)[packing.ends])
        return self.final_norm(x) @ self.projection

    def encode(self, tokens: Tensor) -> Tensor:
        lengths = (tokens.argmax(1) + 1).tolist()  # the end token has the highest id
        shared = int((tokens == tokens[0]).all(0).cumprod(0).sum())
        packing = self.pack(lengths, min(shared, min(lengths) - 1))
        return self(self.embed(tokens[:, : max(lengths)]), packing)
