"""From a picture to a model's input: the file that `--preprocess` names, or the user's own function."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torchvision.transforms import InterpolationMode, functional

from despur.backbone.views import Centre
from despur.data.folders import absolute
from despur.errors import DespurError
from despur.extras import first_line, import_extra
from despur.files import read_mapping
from despur.options import Options
from despur.own_model.formats.base import OwnModel, Preprocess

_EXAMPLE = '{"size": 224, "resize": 256, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}'


class Preprocessing(Options):
    size: PositiveInt | tuple[PositiveInt, PositiveInt]  # of the input: its side, or its height and width
    resize: PositiveInt | None = None  # the shorter side, before the centre is cut out; without it, squashed
    interpolation: Literal["bilinear", "bicubic", "nearest", "lanczos"] = "bilinear"
    channels: Literal["rgb", "bgr", "grey"] = "rgb"
    white: PositiveFloat = 1.0  # the value of a white pixel before `mean` and `std`
    mean: float | list[float] = 0.0
    std: PositiveFloat | list[PositiveFloat] = 1.0

    @model_validator(mode="after")
    def _has_a_value_a_channel(self) -> Preprocessing:
        if {np.size(self.mean), np.size(self.std)} - {1, 1 if self.channels == "grey" else 3}:
            raise DespurError("mean and std each need one number, or one for each channel.")
        return self

    def __call__(self, image: Image.Image) -> Tensor:
        size, mode = [self.size] * 2 if isinstance(self.size, int) else list(self.size), self.interpolation
        if self.resize:
            image = functional.resize(Centre().render(image, 0), self.resize, InterpolationMode(mode))
            image = functional.center_crop(image, size)
        else:
            image = functional.resize(image, size, InterpolationMode(mode))
        pixels = self.white * functional.to_tensor(image.convert("L") if self.channels == "grey" else image)
        mean, std = (torch.tensor(each).view(-1, 1, 1) for each in (self.mean, self.std))
        return ((pixels.flip(0) if self.channels == "bgr" else pixels) - mean) / std


def choose_preprocess(given: object, model: OwnModel) -> Preprocess:
    if isinstance(given, str | os.PathLike):
        return _read(absolute(os.fspath(given)))
    if isinstance(given, Mapping):
        return Preprocessing(**given)
    if given is not None and not callable(given):
        raise DespurError(
            f"preprocess is of type {type(given).__name__}. Give a function from a PIL image to the model's input."
        )
    if (chosen := model.preprocess if given is None else given) is None:
        raise DespurError(
            f"{model.name} does not say how images are prepared for it. Give --preprocess a JSON file such as "
            f"{_EXAMPLE}; in Python, give preprocess= a function from a PIL image to its input."
        )
    return chosen


def prepare(preprocess: Preprocess, image: Image.Image) -> Tensor:
    """One image's input, without a batch's dimension."""
    try:
        made = preprocess(image)
        made = made["pixel_values"][0] if isinstance(made, Mapping) else made
        pixels = made.detach() if isinstance(made, Tensor) else torch.tensor(np.ascontiguousarray(_as_array(made)))
    except Exception as error:  # the user's code
        raise DespurError(
            f"preprocess failed ({first_line(error)}). Give a function from one PIL image to a tensor."
        ) from error
    return pixels[0] if pixels.dim() == 4 and len(pixels) == 1 else pixels


def _as_array(made: Any) -> np.ndarray:
    if not isinstance(made, np.ndarray):
        raise TypeError(f"it returned {type(made).__name__}")
    return made


def _read(path: Path) -> Preprocess:
    content = read_mapping(path, _EXAMPLE)
    if content.keys() & {"image_processor_type", "feature_extractor_type"}:
        return import_extra("transformers").AutoImageProcessor.from_pretrained(path, trust_remote_code=False)
    try:
        return Preprocessing(**content)
    except DespurError as error:
        problem = "it has no size." if "size" not in content else error
        raise DespurError(f"{path}: {problem} Write it as {_EXAMPLE}.") from None
