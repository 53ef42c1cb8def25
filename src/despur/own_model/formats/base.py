"""What despur needs of a user's model, whatever its form."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from despur.training.logistic import Linear

Preprocess = Callable[[Image.Image], Any]
_ROUNDING = 0.03  # of the largest output; half precision needs this much


class OwnModel(ABC):
    name: str
    native: Any  # the model as its own library knows it
    file_name: str  # under which it is saved
    has_bias = True  # in its last layer
    labels: Sequence[str] = ()  # of its outputs, if it carries them
    preprocess: Preprocess | None = None  # if it carries that
    batch_size: int | None = None  # if it takes no other

    @abstractmethod
    def find_last_layer(self, pixels: Tensor) -> Linear | None:
        """The last matrix product with stored weights. From then on, `run` gives that product's input too."""

    @abstractmethod
    def run(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        """Outputs [images, classes] and features [images, dim], in fp32 on the CPU."""

    @abstractmethod
    def copy(self, last_layer: Linear | None = None) -> OwnModel:
        """A last layer without a bias stays without one."""

    @abstractmethod
    def save(self, path: Path) -> None:
        """In the form that it came in."""


def is_output_of(layer: Linear, features: Tensor, outputs: Tensor) -> bool:
    """Whether nothing but a softmax or a sigmoid follows the layer."""
    if features.shape[1:] != layer.weight.shape[1:] or (logits := layer(features)).shape != outputs.shape:
        return False
    forms = logits, logits.log_softmax(1), logits.softmax(1), logits.sigmoid()
    return any(torch.allclose(form, outputs, rtol=0, atol=_ROUNDING * float(outputs.abs().max())) for form in forms)
