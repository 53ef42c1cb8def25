"""CLIP-Adapter (Gao et al., 2024): a bottleneck on the image features, mixed with the features themselves."""

from typing import Annotated

from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from despur.learners.base import Learner, Task, register_learner
from despur.options import Options
from despur.training.schedule import OptimSettings


class AdapterSettings(Options):
    ratio: Annotated[float, Field(gt=0, le=1)] = 0.2  # the adapter's share of the features
    reduction: PositiveInt = 4  # how many times narrower the bottleneck is


@register_learner
class CLIPAdapter(Learner):
    """The paper adapts features before they are normalised. Without biases, unit features give the same result."""

    name, trainer, Settings, checkpoint_folder = "clip-adapter", "CLIPAdapter", AdapterSettings, "clip_adapter"
    default_optim = OptimSettings(name="sgd", lr=2e-3)
    text_vectors: Tensor

    def __init__(self, task: Task, settings: AdapterSettings) -> None:
        super().__init__(task, settings)
        self.register_buffer("text_vectors", task.backbone.encode_texts(task.dataset.class_prompts), persistent=False)
        dim, hidden = task.backbone.dim, max(task.backbone.dim // settings.reduction, 1)
        self.fc = nn.Sequential(
            nn.Linear(dim, hidden, bias=False), nn.ReLU(), nn.Linear(hidden, dim, bias=False), nn.ReLU()
        )

    def class_vectors(self) -> Tensor:
        return self.text_vectors

    def image_features(self, inputs: Tensor) -> Tensor:
        return functional.normalize(inputs.lerp(self.fc(inputs), self.settings.ratio), dim=-1)
