"""An image as its object alone and its surroundings alone, from a self-supervised vision transformer.

Each view is a pass that is given only its own patches. Picking patches out of one pass over the whole image would leak
the object into the surroundings.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms.functional import to_tensor

from despur.backbone.clip import Backbone
from despur.backbone.encoder import Encoder
from despur.backbone.frozen import keep_frozen, own_copy
from despur.backbone.names import local_weights
from despur.backbone.timm_tower import TimmTower, is_plain_timm_tower
from despur.backbone.weights import SkipRandomInit, fingerprint_of
from despur.errors import DespurError
from despur.extras import first_line
from despur.rows import Rows, split_columns
from despur.terminal import activity

# The small model finds the object as well as the large one, at a quarter of the cost.
_NAMED = {"dinov2": ("vit_small_patch14_reg4_dinov2.lvd142m", "vit_base_patch14_reg4_dinov2.lvd142m")}
_SIDE = 224
_OBJECT_SHARE, _SURROUNDINGS_SHARE = 56 / 256, 100 / 256


@dataclass(frozen=True)
class ObjectViews:
    object: Rows  # [images, dim], unit length
    attention: Rows  # [images, patches]
    surroundings: Rows  # [images, dim]; it has no columns if it was not asked for


class _Normalisation(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, device: torch.device) -> None:
        super().__init__()
        mean, std = (torch.tensor(model.pretrained_cfg[name]).view(-1, 1, 1) for name in ("mean", "std"))
        keep_frozen(self, device, mean=mean, std=std)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std


class ObjectTower(nn.Module):
    """From pixels between 0 and 1 to the rows that `ObjectBackbone.split` takes."""

    def __init__(
        self, finder: TimmTower, reader: TimmTower, normalisations: list[_Normalisation], with_surroundings: bool
    ) -> None:
        super().__init__()
        self.finder, self.reader, self.with_surroundings = finder, reader, with_surroundings
        self.normalisations = nn.ModuleList(normalisations)

    def forward(self, pixels: Tensor) -> Tensor:
        finder, reader = self.finder, self.reader
        found, read = (normalise(pixels) for normalise in self.normalisations)
        attention = _smoothed(finder.class_token(finder.embed(found))[1])
        views = [reader.class_token(reader.embed(read, object_patches(attention)))[0]]
        if self.with_surroundings:
            views.append(finder.class_token(finder.embed(found, surrounding_patches(attention)))[0])
        first, *others = (functional.normalize(view, dim=1) for view in views)
        return torch.cat([first, attention, *others], 1)


@dataclass
class ObjectBackbone:
    """`finder` gives the mask and the surroundings, and `reader` the object. They may be one model."""

    name: str
    finder: Any
    reader: Any
    device: torch.device
    dtype: torch.dtype
    with_surroundings: bool = True
    image_size: int = _SIDE
    tokens_per_image: int = 100

    @property
    def widths(self) -> list[int]:
        finder = self.finder
        return [self.reader.embed_dim, finder.patch_embed.num_patches, finder.embed_dim * self.with_surroundings]

    def __post_init__(self) -> None:
        self.dim = sum(self.widths)

    @cached_property
    def weights_fingerprint(self) -> str:
        weights = [tensor for model in (self.finder, self.reader) for tensor in model.state_dict().values()]
        return fingerprint_of([_SIDE, _OBJECT_SHARE, _SURROUNDINGS_SHARE], weights)

    @property
    def fingerprint(self) -> str:
        return self.weights_fingerprint + "-object" * (not self.with_surroundings)

    def pixels(self, image: Image.Image) -> Tensor:
        """From 0 to 1: each model has its own normalisation."""
        return to_tensor(image)

    def split(self, rows: Rows) -> ObjectViews:
        return ObjectViews(*split_columns(rows, self.widths))

    def image_encoder(self, tuned_blocks: int = 0) -> ObjectTower:
        normalisations = [_Normalisation(model, self.device) for model in (self.finder, self.reader)]
        return ObjectTower(*self._towers, normalisations, self.with_surroundings)

    def image_module(self) -> ObjectTower:
        """`image_encoder`, to hold, move or export. For ONNX, load the backbone in fp32."""
        return own_copy(self.image_encoder())

    @cached_property
    def _towers(self) -> tuple[TimmTower, TimmTower]:
        finder = TimmTower(self.finder, self.device, self.dtype)
        return finder, finder if self.reader is self.finder else TimmTower(self.reader, self.device, self.dtype)


def object_patches(attention: Tensor) -> Tensor:
    """[images, count]"""
    return attention.topk(round(_OBJECT_SHARE * attention.shape[1])).indices


def object_mask(attention: Tensor) -> Tensor:
    """[images, patches], bool"""
    return torch.zeros_like(attention, dtype=torch.bool).scatter(1, object_patches(attention), True)


def surrounding_patches(attention: Tensor) -> Tensor:
    """[images, count]: those farthest from the object's."""
    side = torch.arange(round(attention.shape[1] ** 0.5), device=attention.device).float()
    places = torch.cartesian_prod(side, side)
    distances = (places[:, None] - places).norm(dim=2)[object_patches(attention)].amin(1)
    return (distances - attention).topk(round(_SURROUNDINGS_SHARE * attention.shape[1])).indices


def _smoothed(attention: Tensor) -> Tensor:
    grid = attention.unflatten(1, (1, -1, round(attention.shape[1] ** 0.5)))
    padded = functional.pad(grid, (1, 1, 1, 1), mode="replicate")
    return functional.avg_pool2d(functional.avg_pool2d(padded, 2, 1), 2, 1).flatten(1)


def load_object_backbone(name: str, device: torch.device, dtype: torch.dtype) -> ObjectBackbone:
    """`dinov2`, or a timm name or folder of a vision transformer with a class token."""
    with activity(f"Loading {name}"):
        models = [_load(each) for each in _NAMED.get(name.lower(), (name,))]
    return ObjectBackbone(name, models[0], models[-1], device, dtype)


def object_encoder_beside(backbone: Backbone, name: str | None = None) -> Encoder[ObjectBackbone] | None:
    """With no name, DINOv2; but none beside weights from the user's own disk, since such a run must work offline."""
    name = name or ("none" if local_weights(backbone.name) else "dinov2")
    return None if name.lower() == "none" else Encoder(load_object_backbone(name, backbone.device, backbone.dtype))


def _load(name: str) -> Any:
    remedy = "Give --object-backbone dinov2, a timm vision transformer's name or folder, or none."
    try:
        with SkipRandomInit():
            source = f"local-dir:{name}" if Path(name).is_dir() else name
            model = timm.create_model(source, pretrained=True, img_size=_SIDE, num_classes=0)
    except Exception as error:  # timm passes on whatever the hub or a file format raises
        raise DespurError(f"The object backbone '{name}' did not load ({first_line(error)}). {remedy}") from error
    if not is_plain_timm_tower(model) or model.cls_token is None:
        raise DespurError(f"'{name}' is no plain vision transformer with a class token. {remedy}")
    return model.eval().requires_grad_(False)
