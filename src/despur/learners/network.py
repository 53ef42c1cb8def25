"""A whole timm network behind the learners' interface. Its inputs are pixels."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any, Self

import timm
import torch
from PIL import Image
from pydantic import PositiveInt
from timm.data import create_transform, resolve_model_data_config
from torch import Tensor, nn

from despur.backbone.encoder import Item
from despur.backbone.frozen import computing_in
from despur.data.images import open_image
from despur.errors import DespurError
from despur.extras import first_line
from despur.learners.base import Learner, Task, register_learner
from despur.options import Options
from despur.training.inputs import Inputs
from despur.training.schedule import OptimSettings

# The head starts from nothing, and should settle before the body has moved far.
_HEAD_LR_SCALE = 30.0


class NetworkSettings(Options):
    name: str = "resnet50.a1_in1k"  # timm's, or local-dir:FOLDER
    size: PositiveInt = 224


@register_learner
class Network(Learner):
    """`body` turns normalised pixels into pooled features. The head starts at zero, so every new one is the same."""

    name, Settings, frozen_towers = "network", NetworkSettings, ()
    cannot = dict.fromkeys(("new classes", "sas", "erase"), "its features lie in no space that it shares with text")
    default_optim = OptimSettings(name="adamw", lr=3e-5, weight_decay=0.05)

    def __init__(self, task: Task, settings: NetworkSettings) -> None:
        super().__init__(task, settings)
        body, classes = _load_body(settings, pretrained=not task.is_restored), len(task.dataset.class_names)
        self.body = body.to(memory_format=torch.channels_last)
        self.weight = nn.Parameter(torch.zeros(classes, getattr(body, "head_hidden_size", body.num_features)))
        self.bias = nn.Parameter(torch.zeros(classes))
        shape = {"input_size": (3, settings.size, settings.size), "crop_pct": 1.0}
        self.transform: Callable[[Image.Image], Tensor] = create_transform(**resolve_model_data_config(body) | shape)

    def pixels(self, items: Sequence[Item]) -> Tensor:
        size = self.settings.size
        return torch.stack([self.transform(view.render(open_image(path, 2 * size), size)) for path, view in items])

    def from_pixels(self, pixels: Tensor) -> Tensor:
        return pixels

    def inputs(self, views: Sequence[Sequence[Item]], cache_limit_gb: float) -> Inputs:
        return super().inputs(views, 0)

    def pretrained_fingerprints(self) -> list[str]:
        return [hashlib.sha256(each.cpu().numpy().tobytes()).hexdigest() for each in self.body.state_dict().values()]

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
        with computing_in(inputs.device, self.task.dtype):
            return self.body(inputs.contiguous(memory_format=torch.channels_last)).float()

    def logits(self, features: Tensor, class_vectors: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, class_vectors.T)

    def parameter_groups(self) -> list[dict[str, Any]]:
        head = {"params": [self.weight, self.bias], "lr_scale": _HEAD_LR_SCALE}
        return [{"params": list(self.body.parameters())}, head]


def is_network(name: str) -> bool:
    """Whether timm knows the name, as `resnet50` or `resnet50.a1_in1k`, or it is a `local-dir:` of timm's."""
    return name.startswith("local-dir:") or timm.is_model(name)


def _load_body(settings: NetworkSettings, pretrained: bool) -> Any:
    name, image_size = settings.name, settings.size
    try:
        body = timm.create_model(name, pretrained=pretrained, num_classes=0)
    except Exception as error:  # timm passes on whatever the hub or a file format raises
        raise DespurError(
            f"The network '{name}' did not load ({first_line(error)}). "
            "Use a timm name such as resnet50.a1_in1k, or local-dir:FOLDER."
        ) from error
    try:
        with torch.no_grad():
            body.eval()(torch.zeros(1, 3, image_size, image_size))
    except AssertionError, RuntimeError:
        size = body.pretrained_cfg["input_size"][-1]
        raise DespurError(f"{name} does not take images of {image_size} px. Set the size to {size}.") from None
    return body
