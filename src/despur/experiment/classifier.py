"""A trained classifier, and predicting with it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from despur.backbone.encoder import CENTRE, WHOLE, Encoder, Item
from despur.backbone.kept_view import KeptView
from despur.backbone.object_views import ObjectBackbone
from despur.backbone.views import View
from despur.data.dataset import Dataset
from despur.data.image_sources import image_sources
from despur.data.in_memory import InMemory
from despur.errors import DespurError
from despur.experiment.classifier_module import ClassifierModule, ObjectLogits, WholeLogits
from despur.learners.base import Learner
from despur.learners.zero_shot import ZeroShot
from despur.limits import MAX_CLASSES, check_count, check_text
from despur.names import Spellings, name_to_words
from despur.options import Options
from despur.training.parallel import gather_rows, my_share

VIEWS: dict[str, View] = {"whole": WHOLE, "centre": CENTRE}
_ROWS_AT_ONCE = 2**14


class Prediction(NamedTuple):
    path: str  # of an image in memory, its place among those given: <image 0>
    label: str
    confidence: float


@dataclass(frozen=True)
class ObjectHead:
    """What the view of the object adds to the logits."""

    encoder: Encoder[ObjectBackbone]
    weight: Tensor  # [classes, dim]
    is_alone: bool  # the whole view adds nothing, and is not computed

    def logits(self, items: Sequence[Item]) -> Tensor:
        is_cached = _is_worth_caching([path for path, _ in items])
        rows = self.encoder.rows(items) if is_cached else torch.cat(list(self.encoder.encode(items)))
        parts = (self.encoder.backbone.split(rows[each]) for each in torch.arange(len(items)).split(_ROWS_AT_ONCE))
        return torch.cat([each.object[:] @ self.weight.T for each in parts])


@dataclass(frozen=True)
class Classifier:
    """It keeps its class vectors, so a learner that has trained further needs a new one."""

    learner: Learner
    view: str = "whole"
    on_object: ObjectHead | None = None
    batch_size: int = 64
    cache_limit_gb: float = 20.0
    is_shared: bool = False  # all processes of a distributed run ask about the same images, and share the work
    temperature: float = 1.0  # logits are divided by it before they become confidences
    _last_named: dict[tuple[str, ...], Classifier] = field(default_factory=dict, init=False, repr=False)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.learner.task.dataset.class_names

    def predict(self, images: Any, top_k: int = 1, classes: Sequence[str] | None = None) -> list[Prediction]:
        """The `top_k` likeliest labels of each image, best first.

        `images` are files, folders, PIL images or H×W×3 uint8 arrays, alone or in a list, or an N×3×H×W tensor from
        0 to 1. `classes` narrows the choice. If one of them is new, all are judged by their names on the whole view,
        with what was learned that does not belong to one class: the erasure, the prompts or the image tower's updates.
        """
        if top_k < 1:
            raise DespurError(f"top_k is {top_k}. Use 1 or more.")
        judge, names = self, self.class_names
        if classes:
            known = Spellings(names)
            names = tuple(dict.fromkeys(known.find(name) or name for name in classes))
            judge = self if set(names) <= set(self.class_names) else self._for_names(names)
        numbers = {name: number for number, name in enumerate(judge.class_names)}
        columns, predictions = [numbers[name] for name in names], list[Prediction]()
        for paths in _runs(image_sources(images, self.learner.task.dataset.scale), self.batch_size):
            best = (_likeliest(logits[:, columns], top_k, judge.temperature) for logits in judge.logits(paths))
            for path, own in zip(paths, chain.from_iterable(best), strict=True):
                predictions += [Prediction(str(path), names[label], chance) for label, chance in own]
        return predictions

    def module(self, probabilities: bool = False) -> ClassifierModule:
        """From N×3×H×W RGB between 0 and 1 to calibrated logits. It is the caller's own, to move or to export."""
        head, views = self.on_object, list[WholeLogits | ObjectLogits]()
        if not (head and head.is_alone):
            views.append(WholeLogits(self.learner, VIEWS[self.view], self._class_vectors))
        if head:
            views.append(ObjectLogits(head.encoder, head.weight, self._bias() if head.is_alone else torch.zeros(1)))
        return ClassifierModule(views, self.class_names, self.temperature, probabilities)

    def labels(self, paths: Sequence[str], view: View | None = None) -> Tensor:
        return torch.cat([logits.argmax(1) for logits in self.logits(paths, view)])

    def logits(self, paths: Sequence[str], view: View | None = None) -> Iterator[Tensor]:
        """In batches, on the CPU, before the temperature."""
        head, classify = self.on_object, self.scorer()
        if head and not head.is_alone and self.view == "whole":
            view = view or KeptView(WHOLE)
        added = head.logits([(path, view or WHOLE) for path in paths]) if head else None
        if head and added is not None and head.is_alone:
            yield from (added + self._bias()).split(self.batch_size)
            return
        for indices, inputs in self.input_batches(paths, view):
            logits = classify(inputs, len(indices)).cpu()
            yield logits if added is None else logits + added[indices]

    def input_batches(self, paths: Sequence[str], view: View | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """In order: the indices of some paths, and this process's share of the learner's inputs."""
        limit = self.cache_limit_gb if _is_worth_caching(paths) else 0
        inputs = self.learner.inputs([[(path, view or VIEWS[self.view])] for path in paths], limit)
        for indices in torch.arange(len(paths)).split(self.batch_size):
            loaded = inputs.load(my_share(indices) if self.is_shared else indices, 0, 0)
            yield indices, inputs.finish(loaded.to(self.learner.task.device))

    def scorer(self) -> Callable[[Tensor, int], Tensor]:
        """From a share of a batch's inputs, and its size, to its logits."""
        learner, vectors = self.learner.eval(), self._class_vectors

        @torch.no_grad()
        def classify(inputs: Tensor, total: int) -> Tensor:
            logits = learner.logits(learner.erased(learner.image_features(inputs)), vectors)
            return gather_rows(logits, total) if self.is_shared else logits

        return classify

    def for_classes(self, dataset: Dataset) -> Classifier:
        """A learner that is tied to its classes gives way to zero-shot CLIP, behind the same erasure."""
        own = self.learner
        task, reason = replace(own.task, dataset=dataset, is_restored=False), own.cannot.get("new classes")
        if reason and not own.frozen_towers:
            raise DespurError(f"This model cannot take new classes, because {reason}. Choose among its own.")
        learner = ZeroShot(task, Options()) if reason else type(own)(task, own.settings)
        kept = {name: each for name, each in own.state_dict().items() if name == "erasure" or not reason}
        learner.to(task.device).load_state_dict(kept)
        return replace(self, learner=learner, on_object=None, temperature=1.0)  # which was fitted to other classes

    @cached_property
    def _class_vectors(self) -> Tensor:
        with torch.no_grad():
            return self.learner.eval().class_vectors()

    def _bias(self) -> Tensor:
        """[1, classes]: the learner's logits for an image of which it sees nothing."""
        task = self.learner.task
        return self.scorer()(torch.zeros(1, task.backbone.dim, device=task.device), 1).cpu()

    def _for_names(self, names: tuple[str, ...]) -> Classifier:
        if (judge := self._last_named.get(names)) is None:
            self._last_named.clear()
            judge = self._last_named[names] = self.for_classes(self._named(names))
        return judge

    def _named(self, names: tuple[str, ...]) -> Dataset:
        check_count(len(names), MAX_CLASSES, "classes", "--classes")
        for name in names:
            check_text(name, "--classes")
        dataset = self.learner.task.dataset
        known = dict(zip(dataset.class_names, dataset.class_words, strict=True))
        words = tuple(known.get(name) or name_to_words(name) for name in names)
        return replace(dataset, class_names=names, class_words=words)


def _likeliest(logits: Tensor, count: int, temperature: float) -> Iterator[Iterator[tuple[int, float]]]:
    """For each image, its labels with their probabilities. Logits rank them, since probabilities can round alike."""
    labels = logits.topk(min(count, logits.shape[1])).indices
    return map(zip, labels.tolist(), (logits / temperature).softmax(1).gather(1, labels).tolist(), strict=True)


def _runs(sources: Iterable[str], most_in_memory: int) -> Iterator[list[str]]:
    """In order: files together, and pictures in memory a few at a time, so that a generator of them may be long."""
    for is_in_memory, run in groupby(sources, lambda source: isinstance(source, InMemory)):
        while part := list(islice(run, most_in_memory if is_in_memory else None)):
            yield part


def _is_worth_caching(paths: Sequence[str]) -> bool:
    """For one image, opening the cache takes longer."""
    return len(paths) > 1 and not any(isinstance(path, InMemory) for path in paths)
