"""The interface of a learner, and the registry that knows each by name."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor, nn

from despur.backbone.clip import Backbone
from despur.backbone.encoder import Encoder, Item
from despur.backbone.names import PAPERS_BACKBONE
from despur.data.dataset import Dataset
from despur.options import Options
from despur.registry import Registry
from despur.terminal import say
from despur.training.batches import Batch
from despur.training.inputs import CachedInputs, FreshInputs, Inputs
from despur.training.schedule import OptimSettings

Ability = Literal["training", "new classes", "sas", "erase"]
# From images' features and their classes to [images, categories]. Only a class's own categories are read from it.
CategoryScorer = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Task:
    """What a learner is built for. CLIP loads when it is first asked for."""

    dataset: Dataset
    load_encoder: Callable[[], Encoder]
    device: torch.device
    dtype: torch.dtype
    descriptions: Mapping[str, Sequence[str]] = field(default_factory=dict)  # attributes, by class name
    is_restored: bool = False  # saved weights follow, so the initial ones do not matter

    @classmethod
    def on(cls, encoder: Encoder, dataset: Dataset, **details: Any) -> Task:
        return cls(dataset, lambda: encoder, encoder.backbone.device, encoder.backbone.dtype, **details)

    @property
    def backbone(self) -> Backbone:
        return self.load_encoder().backbone


class Outcome(NamedTuple):
    """What a learner made of a batch's real images, all processes' together."""

    batch: Batch
    features: Tensor  # before any erasure
    class_vectors: Tensor
    logits: Tensor


class Learner(nn.Module):
    """A classifier that compares image features with class vectors. A subclass must give `class_vectors`.

    `state_dict()` holds what was learned, in fp32, and nothing frozen. Random initial values come from torch's global
    generator.
    """

    name: ClassVar[str]
    Settings: ClassVar[type[Options]] = Options
    cannot: Mapping[Ability, str] = {}  # with the reason, which ends the sentence "It cannot ..., because"

    # How `despur run` trains it, unless told otherwise.
    default_backbone: ClassVar[str] = PAPERS_BACKBONE
    default_options: ClassVar[Mapping[str, Any]] = {}
    default_optim: ClassVar[OptimSettings] = OptimSettings(name="adam", lr=1e-3, weight_decay=0.0)
    default_batch_size: ClassVar[int] = 32
    is_convex: ClassVar[bool] = False  # a linear head, which is solved exactly

    # How sas_train.py knows it. Its settings are keys under TRAINER.<key_group>, which defaults to its name.
    trainer: ClassVar[str | None] = None
    key_group: ClassVar[str | None] = None
    checkpoint_folder: ClassVar[str] = "model"
    original_folder: ClassVar[str | None] = None  # the original code's, if it could not read our checkpoints

    frozen_towers: ClassVar[tuple[Literal["image", "text"], ...]] = ("image", "text")  # what its saved weights rest on
    # Its inputs are the image tower's activations before this many last blocks; with 0, finished features.
    tuned_blocks: int = 0
    erasure: Tensor | None  # [dim, dim]: image features are multiplied by it before they meet the classes

    def __init__(self, task: Task, settings: Any) -> None:
        super().__init__()
        self.task, self.settings = task, settings
        self.register_buffer("erasure", None)

    @property
    def logit_scale(self) -> float:
        return self.task.backbone.logit_scale

    def class_vectors(self) -> Tensor:
        """[classes, dim]. It is called once a step, and once for a whole evaluation.

        If they differ from image to image, this is what `logits` and `own_scores` make them from.
        """
        raise NotImplementedError

    def image_features(self, inputs: Tensor) -> Tensor:
        """[images, dim], from what `inputs` yields."""
        return inputs

    def logits(self, features: Tensor, class_vectors: Tensor) -> Tensor:
        return self.logit_scale * features @ class_vectors.T

    def own_scores(self, features: Tensor, class_vectors: Tensor, labels: Tensor) -> Tensor:
        """[images], for L_pse: each image's cosine with its own class."""
        return (features * class_vectors.float()[labels]).sum(1)

    def category_scorer(self, words: Sequence[str], owners: Tensor) -> CategoryScorer | None:
        """For L_pse: cosines with pseudo categories that are read through the learned prompt, if there is one."""
        return None

    def penalties(self) -> dict[str, Tensor]:
        """Named terms of the loss, already weighted, that depend on the weights alone."""
        return {}

    def outcome_penalties(self, outcome: Outcome) -> dict[str, Tensor]:
        """Those that depend on a step's batch or results."""
        return {}

    def observe(self, features: Tensor, labels: Tensor) -> None:
        """Each training batch passes here, for what is counted rather than learned by gradient."""

    def end_epoch(self, done: int, epochs: int) -> None:
        """Called before each checkpoint. Whatever it keeps must be in `state_dict()`."""

    def erased(self, features: Tensor) -> Tensor:
        return features if self.erasure is None else features @ self.erasure

    def forward(self, inputs: Tensor) -> Tensor:
        return self.logits(self.erased(self.image_features(inputs)), self.class_vectors())

    def pixels(self, items: Sequence[Item]) -> Tensor:
        """[images, 3, size, size], normalised, from paths and views."""
        return self.task.load_encoder().pixels(items)

    def from_pixels(self, pixels: Tensor) -> Tensor:
        """Its inputs: what the frozen part of the image tower makes of them."""
        return self.task.backbone.image_encoder(self.tuned_blocks)(pixels)

    def inputs(self, views: Sequence[Sequence[Item]], cache_limit_gb: float) -> Inputs:
        """`views` holds as many for every image. If their cache would pass the limit, they are drawn on every pass."""
        if self.can_cache(views, cache_limit_gb):
            return self.cached(views)
        return FreshInputs(self.pixels, [own[0] for own in views], self.from_pixels)

    def frozen_features(self, views: Sequence[Sequence[Item]], cache_limit_gb: float) -> Inputs | None:
        """Frozen CLIP's, of the same views as `inputs`, if it wants them in its training batches."""
        return None

    def can_cache(self, views: Sequence[Sequence[Item]], limit_gb: float) -> bool:
        if not limit_gb:
            return False
        encoder = self.task.load_encoder()
        row_bytes = encoder.rows(views[0][:1], self.tuned_blocks)[:].nbytes if self.tuned_blocks else None
        gigabytes = (row_bytes or 4 * encoder.backbone.dim) * sum(map(len, views)) / 1e9
        if gigabytes > limit_gb:
            say(f"Encoding on every pass: a cache would take {gigabytes:.1f} GB, past its limit of {limit_gb:g}.")
        return gigabytes <= limit_gb

    def cached(self, views: Sequence[Sequence[Item]]) -> Inputs:
        rows = self.task.load_encoder().rows([item for own in views for item in own], self.tuned_blocks)
        return CachedInputs(rows, len(views[0]))

    def pretrained_fingerprints(self) -> list[str]:
        """Of the weights that it starts from. Ask before training."""
        return [self.task.backbone.fingerprint, self.task.backbone.text_fingerprint]

    def adopt(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Its own part of a checkpoint from the method's original code. A DespurError says why it does not fit."""
        return state

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        saved = state_dict.get(prefix + "erasure")
        self.erasure = None if saved is None else torch.empty_like(saved, device=self.task.device)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _import_own() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")


LEARNERS = Registry[type[Learner]]("learner", _import_own)


def register_learner[Subclass: type[Learner]](learner: Subclass) -> Subclass:
    """A class decorator. Every command then knows the learner by its `name`."""
    LEARNERS.add(learner.name, learner)
    return learner
