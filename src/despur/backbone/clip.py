"""A frozen CLIP on its device."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from open_clip.transform import PreprocessCfg, image_transform_v2
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from despur.backbone.cache import KEY_BYTES, RowCache
from despur.backbone.frozen import StockModule, computing_in, own_copy
from despur.backbone.hardware import choose_device, choose_dtype
from despur.backbone.image_tower import ImageTower, ImageTrunk, has_plain_image_tower
from despur.backbone.names import PAPERS_BACKBONE
from despur.backbone.text_tower import (
    BidirectionalTextTower,
    TextTower,
    has_plain_bidirectional_tower,
    has_plain_text_tower,
)
from despur.backbone.timm_tower import TimmHead, TimmTower, is_plain_timm_tower
from despur.backbone.weights import fingerprint_of, load_weights
from despur.errors import DespurError
from despur.files import cache_root
from despur.terminal import activity, progress

_TEXTS_PER_BATCH, _PADDED_TEXTS_PER_BATCH = 256, 16


class _UnitLength(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return functional.normalize(features, dim=-1)


class Backbone:
    """Each tower is prepared on first use. Those of another make than OpenAI's run as open_clip has them."""

    def __init__(self, name: str, model: Any, tokenizer: Any, device: torch.device, dtype: torch.dtype) -> None:
        self.name, self.model, self.tokenizer, self.device, self.dtype = name, model, tokenizer, device, dtype
        self.dim: int = model.embed_dim
        self.logit_scale = float(model.logit_scale.exp())
        self.preprocessing = PreprocessCfg(**model.visual.preprocess_cfg)
        self.image_size: int = max(self.preprocessing.input_size[1:])
        self.pixels: Callable[[Image.Image], Tensor] = image_transform_v2(self.preprocessing, is_train=False)
        trunk: Any = getattr(model.visual, "trunk", None)
        grid = (
            trunk.patch_embed.grid_size if is_plain_timm_tower(trunk) else getattr(model.visual, "grid_size", (14, 14))
        )
        self.tokens_per_image: int = grid[0] * grid[1] + 1
        self._text_features: dict[str, Tensor] = {}

    @cached_property
    def fingerprint(self) -> str:
        """Of the image tower's weights, activation and preprocessing, whatever their name or place."""
        quick_gelu = any(type(module).__name__ == "QuickGELU" for module in self.model.visual.modules())
        settings = self.preprocessing
        recipe = [quick_gelu, settings.input_size, *settings.mean, *settings.std]
        return fingerprint_of(
            [*recipe, settings.interpolation, settings.resize_mode], self.model.visual.state_dict().values()
        )

    @cached_property
    def text_fingerprint(self) -> str:
        """Of the text tower's weights and activation."""
        activations = {type(module).__name__ for module in self.model.modules() if "GELU" in type(module).__name__}
        weights = (tensor for name, tensor in self.model.state_dict().items() if not name.startswith("visual."))
        return fingerprint_of(sorted(activations), weights)

    @property
    def text_tower(self) -> TextTower:
        """The caller's own, like `image_tower` and `image_module`: moving it leaves the backbone where it is."""
        return own_copy(self._text_tower)

    @property
    def image_tower(self) -> ImageTower:
        return own_copy(self._image_tower)

    def image_module(self, tuned_blocks: int = 0) -> nn.Module:
        """`image_encoder`, to hold, move or export. For ONNX, load the backbone in fp32."""
        return own_copy(self.image_encoder(tuned_blocks))

    @cached_property
    def _text_tower(self) -> TextTower:
        if not has_plain_text_tower(self.model):
            raise DespurError(f"Prompts cannot be learned on {self.name}'s text tower. Use a head, or ViT-B/16.")
        return TextTower(self.model, self.device, self.dtype)

    @cached_property
    def _image_tower(self) -> ImageTower:
        if not has_plain_image_tower(self.model.visual):
            raise DespurError(f"{self.name}'s image tower cannot be tuned. Use prompts or a head, or ViT-B/16.")
        return ImageTower(self.model.visual, self.device, self.dtype)

    def image_encoder(self, tuned_blocks: int = 0) -> nn.Module:
        """From normalised pixels to unit fp32 features, or to the activations before the last `tuned_blocks`."""
        if not tuned_blocks:
            return self._whole_image_tower
        if tuned_blocks > (blocks := len(self._image_tower.blocks)):
            raise DespurError(f"{self.name} has {blocks} blocks. Tune at most that many.")
        return ImageTrunk(self._image_tower, tuned_blocks)

    @cached_property
    def _whole_image_tower(self) -> nn.Module:
        visual, place = self.model.visual, (self.device, self.dtype)
        if has_plain_image_tower(visual):
            return nn.Sequential(self._image_tower, _UnitLength())
        if is_plain_timm_tower(getattr(visual, "trunk", None)):
            return nn.Sequential(TimmTower(visual.trunk, *place), TimmHead(visual, *place), _UnitLength())
        return nn.Sequential(StockModule(visual, *place), _UnitLength())

    @torch.no_grad()
    def encode_texts(self, texts: Sequence[str]) -> Tensor:
        """[texts, dim]: unit fp32 features on the CPU."""
        # Sorted neighbours share the longest prefixes.
        if new := sorted(set(texts) - self._text_features.keys()):
            encode = self._encode_packed if has_plain_text_tower(self.model) else self._encode_padded
            self._text_features.update(zip(new, functional.normalize(encode(new), dim=-1), strict=True))
        return torch.stack([self._text_features[text] for text in texts]) if texts else torch.empty(0, self.dim)

    def _encode_packed(self, texts: list[str]) -> Tensor:
        rows = []
        with progress("Encoding words", len(texts)) as advance:
            for start in range(0, len(texts), _TEXTS_PER_BATCH):
                rows.append(self._text_tower.encode(self.tokenizer(texts[start : start + _TEXTS_PER_BATCH])).cpu())
                advance(len(rows[-1]))
        return torch.cat(rows)

    def _encode_padded(self, texts: list[str]) -> Tensor:
        """A tower that reads the padding too spends a third of an image's time on each text, so these are cached."""
        keys = [hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:KEY_BYTES] for text in texts]
        wanted = dict(zip(keys, texts, strict=True))

        def make(missing: list[bytes]) -> Iterator[Tensor]:
            for tokens in self.tokenizer([wanted[key] for key in missing]).split(_PADDED_TEXTS_PER_BATCH):
                yield self._padded_text_tower(tokens).cpu()

        return self._text_cache.get(keys, make, "Encoding words")[:]

    @cached_property
    def _text_cache(self) -> RowCache:
        precision = str(self.dtype).removeprefix("torch.")
        return RowCache(cache_root() / "texts" / f"{self.text_fingerprint}-{precision}")

    @cached_property
    def _padded_text_tower(self) -> Callable[[Tensor], Tensor]:
        if has_plain_bidirectional_tower(self.model):
            return BidirectionalTextTower(self.model.text, self.device, self.dtype)
        model = self.model.to(self.device)

        def encode(tokens: Tensor) -> Tensor:
            with computing_in(self.device, self.dtype):
                return model.encode_text(tokens.to(self.device)).float()

        return encode


def load_backbone(
    name: str = PAPERS_BACKBONE, device: str | torch.device | None = None, precision: str = "auto"
) -> Backbone:
    chosen = choose_device(device)
    dtype = choose_dtype(chosen, precision)
    with activity(f"Loading {name}"):
        model, tokenizer = load_weights(name)
    return Backbone(name, model, tokenizer, chosen, dtype)
