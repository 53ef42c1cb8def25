"""A whole timm network behind the learners' interface. Its inputs are pixels."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import timm
import torch
from PIL import Image
from timm.data import create_transform, resolve_model_data_config
from torch import Tensor, nn

from despur.backbone.hardware import choose_device, choose_dtype
from despur.backbone.views import View
from despur.data.images import open_image
from despur.errors import DespurError
from despur.learners.base import Learner

# The head starts from nothing, and should settle before the body has moved far.
_HEAD_LR_SCALE = 30.0


class Network(Learner):
    """`body` turns normalised pixels into pooled features. The head starts at zero, so every new one is the same."""

    logit_scale = 1.0

    def __init__(self, body: Any, classes: int, image_size: int, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.body = body.to(memory_format=torch.channels_last)
        self.weight = nn.Parameter(torch.zeros(classes, getattr(body, "head_hidden_size", body.num_features)))
        self.bias = nn.Parameter(torch.zeros(classes))
        self.image_size, self.dtype = image_size, dtype
        preprocessing = resolve_model_data_config(body) | {"input_size": (3, image_size, image_size), "crop_pct": 1.0}
        self.transform: Callable[[Image.Image], Tensor] = create_transform(**preprocessing)

    def pixels(self, items: Sequence[tuple[str, View]]) -> Tensor:
        """[images, 3, size, size], from paths and views."""
        size = self.image_size
        return torch.stack([self.transform(view.render(open_image(path, 2 * size), size)) for path, view in items])

    def train(self, mode: bool = True) -> Self:
        """Batch norms keep their pretrained statistics: those of small batches from one domain spoil the features."""
        super().train(mode)
        for module in self.body.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def class_vectors(self) -> Tensor:
        return self.weight

    def image_features(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.body(inputs.contiguous(memory_format=torch.channels_last)).float()

    def logits(self, features: Tensor, class_vectors: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, class_vectors.T)

    def parameter_groups(self) -> list[dict[str, Any]]:
        head = {"params": [self.weight, self.bias], "lr_scale": _HEAD_LR_SCALE}
        return [{"params": list(self.body.parameters())}, head]


def is_network(name: str) -> bool:
    """Whether timm knows the name, as `resnet50` or `resnet50.a1_in1k`, or it is a `local-dir:` of timm's."""
    return name.startswith("local-dir:") or timm.is_model(name)


def load_network(
    name: str,
    classes: int,
    image_size: int = 224,
    device: str | torch.device | None = None,
    precision: str = "auto",
) -> Network:
    chosen = choose_device(device)
    dtype = choose_dtype(chosen, precision)
    try:
        body = timm.create_model(name, pretrained=True, num_classes=0)
    except Exception as error:  # timm passes on whatever the hub or a file format raises
        raise DespurError(
            f"The network '{name}' did not load ({str(error).splitlines()[0]}). "
            "Use a timm name such as resnet50.a1_in1k, or local-dir:FOLDER."
        ) from error
    try:
        with torch.no_grad():
            body.eval()(torch.zeros(1, 3, image_size, image_size))
    except (AssertionError, RuntimeError):
        size = body.pretrained_cfg["input_size"][-1]
        raise DespurError(f"{name} does not take images of {image_size} px. Set the size to {size}.") from None
    return Network(body, classes, image_size, dtype).to(chosen).train()
