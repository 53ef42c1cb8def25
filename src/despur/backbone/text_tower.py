"""CLIP's causal text tower, without the work that cannot change its output.

Padding is dropped, a beginning that prompts share is computed once, and the last block ends at the end tokens.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from open_clip import CLIP
from open_clip.transformer import TextTransformer
from torch import Tensor, nn

from despur.backbone.block import FrozenBlock, FrozenNorm, has_plain_blocks
from despur.backbone.frozen import StockModule, keep_frozen

# Attention grows with the square of this, while each row pays for the shared prefix once.
_TOKENS_PER_ROW = 256


class Packing(NamedTuple):
    """Sorted prompts laid end to end in rows. Within a row, each leaves out what it shares with the one before."""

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


class TextTower(nn.Module):
    token_embeddings: Tensor
    position_embeddings: Tensor
    projection: Tensor

    def __init__(self, model: Any, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.blocks: Any = nn.ModuleList(FrozenBlock(block, device, dtype) for block in model.transformer.resblocks)
        self.final_norm = FrozenNorm(model.ln_final, device)
        keep_frozen(
            self,
            device,
            token_embeddings=model.token_embedding.weight,
            position_embeddings=model.positional_embedding,
            projection=model.text_projection,
        )

    @property
    def device(self) -> torch.device:
        return self.projection.device

    @property
    def dtype(self) -> torch.dtype:
        return self.blocks[0].out.dtype

    def embed(self, tokens: Tensor) -> Tensor:
        return self.token_embeddings[tokens.to(self.device)]

    def pack(self, keys: list[list[int]]) -> Packing:
        """A key for each token up to and with the end token. Prompts are the same as far as their keys are."""
        order = sorted(range(len(keys)), key=keys.__getitem__)
        shared = [0, *(_common_length(keys[before], keys[after]) for before, after in pairwise(order))]
        own_tokens = sum(map(len, keys)) - sum(shared)
        prefix = _common_length(keys[order[0]], keys[order[-1]])
        row_count = math.ceil(own_tokens / max(_TOKENS_PER_ROW - prefix, 1))
        rows: list[list[tuple[int, int]]] = []
        ends, placed = {}, 0
        for prompt, start in zip(order, shared, strict=True):
            if is_first := placed * row_count >= own_tokens * len(rows):
                rows.append([])
            rows[-1] += [(prompt, place) for place in range(0 if is_first else start, len(keys[prompt]))]
            ends[prompt] = len(rows) - 1, len(rows[-1]) - 1
            placed += len(keys[prompt]) - start
        width = max(map(len, rows))
        prompts, positions = torch.tensor([row + [(0, 0)] * (width - len(row)) for row in rows]).unbind(-1)

        # A token is seen by those after it, until one takes its place or an earlier one.
        replaced = (positions[:, :, None] <= positions[:, None, :]).tril(-1).cumsum(1, dtype=torch.int16) > 0
        mask = torch.zeros(replaced.shape, dtype=self.dtype).masked_fill(~(~replaced).tril(), -torch.inf)[:, None]
        flat_ends = torch.tensor([row * width + place for _, (row, place) in sorted(ends.items())])
        return Packing(*(tensor.to(self.device) for tensor in (prompts, positions, mask, flat_ends)))

    def forward(self, embeddings: Tensor, packing: Packing, deeper: Sequence[Tensor] = ()) -> Tensor:
        """[prompts, tokens, width] -> [prompts, dim] in fp32, not normalised.

        Each of `deeper`, [n, width], replaces the n tokens after the start token as one more block has run.
        """
        x = embeddings[packing.prompts, packing.positions] + self.position_embeddings[packing.positions]
        *blocks, last = self.blocks
        for number, block in enumerate(blocks):
            x = block(x, packing.mask)
            if number < len(deeper):
                # One-hot, so that the gradient is a product and its sums have a fixed order.
                places = packing.positions[..., None] == torch.arange(1, len(deeper[number]) + 1, device=x.device)
                x = torch.where(places.any(-1, keepdim=True), places.to(x) @ deeper[number], x)
        attended = last.attend(last.qkv(last.norm_1(x)), packing.mask)
        x = last.finish(x.flatten(0, 1)[packing.ends], attended.flatten(0, 1)[packing.ends])
        return self.final_norm(x) @ self.projection

    def encode(self, tokens: Tensor) -> Tensor:
        lengths = (tokens.argmax(1) + 1).tolist()  # the end token has the highest id
        packing = self.pack([row[:length] for row, length in zip(tokens.tolist(), lengths, strict=True)])
        return self(self.embed(tokens[:, : max(lengths)]), packing)


def has_plain_bidirectional_tower(model: Any) -> bool:
    text: Any = getattr(model, "text", None)
    return (
        type(text) is TextTransformer
        and text.pool_type == "last"
        and text.attn_mask is None
        and text.cls_emb is None
        and not text.use_pad_mask
        and isinstance(text.text_projection, nn.Linear)
        and has_plain_blocks(text.transformer)
    )


class BidirectionalTextTower(nn.Module):
    """SigLIP's. Every token sees the padding, so none can be dropped before the last block."""

    token_embeddings: Tensor
    position_embeddings: Tensor

    def __init__(self, text: Any, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        # SigLIP 2's table would take 0.8 GB of a GPU, to look up a few rows.
        keep_frozen(self, torch.device("cpu"), token_embeddings=text.token_embedding.weight)
        keep_frozen(self, device, position_embeddings=text.positional_embedding)
        self.blocks: Any = nn.ModuleList(FrozenBlock(block, device, dtype) for block in text.transformer.resblocks)
        self.final_norm = FrozenNorm(text.ln_final, device)
        self.projection = StockModule(text.text_projection, device, torch.float32)

    def forward(self, tokens: Tensor) -> Tensor:
        table, positions = self.token_embeddings, self.position_embeddings
        x = table[tokens.to(table.device)].to(positions.device) + positions
        *blocks, last = self.blocks
        for block in blocks:
            x = block(x)
        return self.projection(self.final_norm(last.finish(x[:, -1], last.attend(last.qkv(last.norm_1(x)))[:, -1])))


def _common_length(some: list[int], others: list[int]) -> int:
    """Short of the end token, so that each prompt has its own."""
    most = min(len(some), len(others)) - 1
    return next((place for place in range(most) if some[place] != others[place]), most)
