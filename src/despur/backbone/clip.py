"""A frozen CLIP on its device."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from open_clip.transform import PreprocessCfg, image_transform_v2
from PIL import Image
from torch import Tensor
from torch.nn import functional

from despur.backbone.hardware import choose_device, choose_dtype
from despur.backbone.image_tower import ImageTower, has_plain_image_tower
from despur.backbone.text_tower import TextTower, has_plain_text_tower
from despur.backbone.weights import load_weights
from despur.errors import DespurError

DEFAULT_BACKBONE = "ViT-B/16"
_TEXTS_PER_BATCH = 256


class Backbone:
    """Each tower is prepared on first use. Those of another make than OpenAI's run as open_clip has them."""

    def __init__(self, name: str, model: Any, tokenizer: Any, device: torch.device, dtype: torch.dtype) -> None:
        self.name, self.model, self.tokenizer, self.device, self.dtype = name, model, tokenizer, device, dtype
        self.dim: int = model.embed_dim
        self.logit_scale = float(model.logit_scale.exp())
        self.preprocessing = PreprocessCfg(**model.visual.preprocess_cfg)
        self.image_size: int = max(self.preprocessing.input_size[1:])
        self.pixels: Callable[[Image.Image], Tensor] = image_transform_v2(self.preprocessing, is_train=False)
        self._text_features: dict[str, Tensor] = {}

    @cached_property
    def fingerprint(self) -> str:
        """Of the image tower's weights, activation and preprocessing, whatever their name or place."""
        quick_gelu = any(type(module).__name__ == "QuickGELU" for module in self.model.visual.modules())
        settings = self.preprocessing
        recipe = [quick_gelu, settings.input_size, *settings.mean, *settings.std]
        digest = hashlib.sha256(repr([*recipe, settings.interpolation, settings.resize_mode]).encode())
        for tensor in self.model.visual.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy())
        return digest.hexdigest()[:24]

    @cached_property
    def text_tower(self) -> TextTower:
        if not has_plain_text_tower(self.model):
            raise DespurError(f"Prompts cannot be learned on {self.name}'s text tower. Use a head, or ViT-B/16.")
        return TextTower(self.model, self.device, self.dtype)

    @cached_property
    def image_tower(self) -> ImageTower:
        if not has_plain_image_tower(self.model.visual):
            raise DespurError(f"{self.name}'s image tower cannot be tuned. Use prompts or a head, or ViT-B/16.")
        return ImageTower(self.model.visual, self.device, self.dtype)

    def image_encoder(self, tuned_blocks: int = 0) -> Callable[[Tensor], Tensor]:
        """From pixels on the device to unit fp32 features, or to the activations before the last `tuned_blocks`."""
        if tuned_blocks:
            tower = self.image_tower
            if tuned_blocks > len(tower.blocks):
                raise DespurError(f"{self.name} has {len(tower.blocks)} blocks. Tune at most that many.")
            return lambda pixels: tower.trunk(pixels, tuned_blocks)
        encode = self.image_tower if has_plain_image_tower(self.model.visual) else self._stock("encode_image")
        return lambda pixels: functional.normalize(encode(pixels), dim=-1)

    @torch.no_grad()
    def encode_texts(self, texts: Sequence[str]) -> Tensor:
        """[texts, dim]: unit fp32 features on the CPU."""
        # Sorted neighbours share the longest prefixes.
        new = sorted(set(texts) - self._text_features.keys())
        for start in range(0, len(new), _TEXTS_PER_BATCH):
            encode = self.text_tower.encode if has_plain_text_tower(self.model) else self._stock("encode_text")
            batch = new[start : start + _TEXTS_PER_BATCH]
            features = functional.normalize(encode(self.tokenizer(batch)), dim=-1).cpu()
            self._text_features.update(zip(batch, features, strict=True))
        return torch.stack([self._text_features[text] for text in texts]) if texts else torch.empty(0, self.dim)

    def _stock(self, method: str) -> Callable[[Tensor], Tensor]:
        encode = getattr(self.model.to(self.device), method)

        def run(inputs: Tensor) -> Tensor:
            with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
                return encode(inputs.to(self.device)).float()

        return run


def load_backbone(
    name: str = DEFAULT_BACKBONE, device: str | torch.device | None = None, precision: str = "auto"
) -> Backbone:
    chosen = choose_device(device)
    dtype = choose_dtype(chosen, precision)
    model, tokenizer = load_weights(name)
    return Backbone(name, model, tokenizer, chosen, dtype)
