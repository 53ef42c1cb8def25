"""A trained classifier, and predicting with it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from despur.backbone.encoder import CENTRE, WHOLE, Encoder, Item
from despur.backbone.object_views import ObjectBackbone
from despur.backbone.views import View
from despur.data.dataset import Dataset
from despur.data.folders import absolute, by_extension, find_images
from despur.data.images import scaled
from despur.errors import DespurError
from despur.learners.base import Learner
from despur.learners.zero_shot import ZeroShot
from despur.limits import MAX_CLASSES, check_count, check_text
from despur.names import Spellings, name_to_words
from despur.options import Options
from despur.terminal import say
from despur.training.parallel import gather_rows, my_share

VIEWS: dict[str, View] = {"whole": WHOLE, "centre": CENTRE}


class Prediction(NamedTuple):
    path: str
    label: str
    confidence: float


@dataclass(frozen=True)
class ObjectHead:
    """What the view of the object adds to the logits."""

    encoder: Encoder[ObjectBackbone]
    weight: Tensor  # [classes, dim]
    is_alone: bool  # the whole view adds nothing, and is not computed

    def logits(self, items: Sequence[Item]) -> Tensor:
        rows = next(self.encoder.encode(items)) if len(items) == 1 else self.encoder.rows(items)[:]
        return self.encoder.backbone.split(rows).object @ self.weight.T


@dataclass(frozen=True)
class Classifier:
    learner: Learner
    view: str = "whole"
    on_object: ObjectHead | None = None
    batch_size: int = 64
    cache_limit_gb: float = 20.0
    is_shared: bool = False  # all processes of a distributed run ask about the same images, and share the work

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.learner.task.dataset.class_names

    def predict(
        self, images: str | Path | Iterable[str | Path], top_k: int = 1, classes: Sequence[str] | None = None
    ) -> list[Prediction]:
        """The `top_k` likeliest labels of each image, best first. `images` are files or folders.

        `classes` narrows the choice. If one of them is new, all are judged by their names on the whole view, with what
        was learned that does not belong to one class: the erasure, the prompts or the image tower's updates.
        """
        if top_k < 1:
            raise DespurError(f"top_k is {top_k}. Use 1 or more.")
        paths = _image_paths([images] if isinstance(images, str | Path) else images)
        judge, names = self, self.class_names
        if classes:
            known = Spellings(names)
            names = tuple(dict.fromkeys(known.find(name) or name for name in classes))
            judge = self if set(names) <= set(self.class_names) else self.for_classes(self._named(names))
        numbers = {name: number for number, name in enumerate(judge.class_names)}
        best = [
            logits[:, [numbers[name] for name in names]].softmax(1).topk(min(top_k, len(names)))
            for logits in judge.logits([scaled(path, self.learner.task.dataset.scale) for path in paths])
        ]
        chances, labels = (torch.cat(parts).tolist() for parts in zip(*best, strict=True))
        return [
            Prediction(path, names[label], chance)
            for path, own_labels, own_chances in zip(paths, labels, chances, strict=True)
            for label, chance in zip(own_labels, own_chances, strict=True)
        ]

    def labels(self, paths: Sequence[str], view: View | None = None) -> Tensor:
        return torch.cat([logits.argmax(1) for logits in self.logits(paths, view)])

    def logits(self, paths: Sequence[str], view: View | None = None) -> Iterator[Tensor]:
        """In batches, on the CPU."""
        head, classify = self.on_object, self.scorer()
        added = head.logits([(path, view or WHOLE) for path in paths]) if head else None
        if head and added is not None and head.is_alone:
            blank = torch.zeros(1, self.learner.task.backbone.dim, device=self.learner.task.device)
            yield from (added + classify(blank, 1).cpu()).split(self.batch_size)
            return
        for indices, inputs in self.input_batches(paths, view):
            logits = classify(inputs, len(indices)).cpu()
            yield logits if added is None else logits + added[indices]

    def input_batches(self, paths: Sequence[str], view: View | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """In order: the indices of some paths, and this process's share of the learner's inputs."""
        limit = self.cache_limit_gb if len(paths) > 1 else 0  # for one image, opening the cache takes longer
        inputs = self.learner.inputs([[(path, view or VIEWS[self.view])] for path in paths], limit)
        for indices in torch.arange(len(paths)).split(self.batch_size):
            loaded = inputs.load(my_share(indices) if self.is_shared else indices, 0, 0)
            yield indices, inputs.finish(loaded.to(self.learner.task.device))

    def scorer(self) -> Callable[[Tensor, int], Tensor]:
        """From a share of a batch's inputs, and its size, to its logits. The text tower runs here, once."""
        learner = self.learner.eval()
        with torch.no_grad():
            vectors = learner.class_vectors()

        @torch.no_grad()
        def classify(inputs: Tensor, total: int) -> Tensor:
            logits = learner.logits(learner.erased(learner.image_features(inputs)), vectors)
            return gather_rows(logits, total) if self.is_shared else logits

        return classify

    def for_classes(self, dataset: Dataset) -> "Classifier":
        """A learner that is tied to its classes gives way to zero-shot CLIP, behind the same erasure."""
        own = self.learner
        task, reason = replace(own.task, dataset=dataset, is_restored=False), own.cannot.get("new classes")
        if reason and not own.frozen_towers:
            raise DespurError(f"This model cannot take new classes, because {reason}. Choose among its own.")
        learner = ZeroShot(task, Options()) if reason else type(own)(task, own.settings)
        kept = {name: each for name, each in own.state_dict().items() if name == "erasure" or not reason}
        learner.to(task.device).load_state_dict(kept)
        return replace(self, learner=learner, on_object=None)

    def _named(self, names: tuple[str, ...]) -> Dataset:
        check_count(len(names), MAX_CLASSES, "classes", "--classes")
        for name in names:
            check_text(name, "--classes")
        dataset = self.learner.task.dataset
        known = dict(zip(dataset.class_names, dataset.class_words, strict=True))
        words = tuple(known.get(name) or name_to_words(name) for name in names)
        return replace(dataset, class_names=names, class_words=words)


def _image_paths(images: Iterable[str | Path]) -> list[str]:
    paths, others = [], Counter[str]()
    for given in images:
        path = absolute(given)
        if not path.exists():
            raise DespurError(f"{given} does not exist. Give image files or folders of them.")
        found = find_images(path, others) if path.is_dir() else [str(path)]
        if not found:
            raise DespurError(f"{given} holds no images. Give image files or folders of them.")
        paths += found
    if others:
        say(f"Left out, because they are no images that despur reads: {by_extension(others)}.")
    if not paths:
        raise DespurError("No images were given. Give image files or folders of them.")
    return paths
