"""The images under study, with their views. Each view is encoded when it is first needed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle

import torch
from torch import Tensor

from despur.backbone.clip import Backbone
from despur.backbone.encoder import WHOLE, Encoder
from despur.backbone.kept_view import KeptView
from despur.backbone.object_views import ObjectBackbone, ObjectViews, surrounding_patches
from despur.backbone.views import CORNERS, MIDDLE
from despur.data.dataset import Dataset, Sample
from despur.rows import Rows, first_rows
from despur.shortcuts.attributes.vocabulary import class_means
from despur.training.folds import UNUSED, assign_folds
from despur.training.head_fit import HeadProblem

# The attention on a patch of the surroundings, beside the average patch: about 0.3 for objects, and 0.65 for textures.
_MOST_ATTENTION_AROUND = 0.5
# Of the difference between an image's middle and its corner, the share that all images have in common.
_LEAST_SHARED, _CROPPED_IMAGES = 0.2, 32
_MASKS_AT_ONCE = 256


@dataclass(frozen=True)
class Images:
    """`dataset.train`, then `others`. Those are given values too, but their labels shape nothing."""

    dataset: Dataset
    encoder: Encoder[Backbone]
    object_encoder: Encoder[ObjectBackbone] | None = None
    others: Sequence[Sample] = ()
    units: Sequence[int] | None = None  # of the training images: copies and one subject's images share a number
    seed: int = 0
    unseen: Sequence[Sample] = ()  # further training images, which are not encoded. There are then no `others`.

    @property
    def backbone(self) -> Backbone:
        return self.encoder.backbone

    @property
    def classes(self) -> int:
        return len(self.dataset.class_names)

    @property
    def with_unseen(self) -> Images:
        """For a source that needs no view, and so can afford every image. Its first rows are these."""
        return self._widened if self.unseen else self

    @cached_property
    def _widened(self) -> Images:
        units, first = self._units.tolist(), int(self._units.max()) + 1
        subjects = {sample.subject: unit for sample, unit in zip(self.dataset.train, units, strict=True)}
        for unit, sample in enumerate(self.unseen, first):
            units.append(subjects.setdefault(sample.subject, unit) if sample.subject else unit)
        dataset = replace(self.dataset, train=(*self.dataset.train, *self.unseen))
        return replace(self, dataset=dataset, units=units, unseen=())

    @cached_property
    def samples(self) -> list[Sample]:
        return [*self.dataset.train, *self.others]

    @cached_property
    def paths(self) -> list[str]:
        return [sample.path for sample in self.samples]

    @cached_property
    def all_labels(self) -> Tensor:
        return torch.tensor([sample.label for sample in self.samples])

    @property
    def labels(self) -> Tensor:
        """Of the training images."""
        return self.all_labels[: len(self.dataset.train)]

    @cached_property
    def folds(self) -> Tensor:
        return assign_folds(self.labels, self._units, self.seed)

    @cached_property
    def is_independent(self) -> Tensor:
        """[training images], bool: one for each unit and class: further copies are no further evidence."""
        return first_of_each_unit(self._units, self.labels)

    @cached_property
    def whole_view(self) -> KeptView:
        return KeptView(WHOLE)

    @cached_property
    def whole(self) -> Rows:
        return self.encoder.many_features(self.paths, self.whole_view)

    @property
    def whole_in_training(self) -> Rows:
        return first_rows(self.whole, len(self.labels))

    @cached_property
    def parts(self) -> ObjectViews | None:
        encoder = self.object_encoder
        return encoder.backbone.split(encoder.many_features(self.paths, self.whole_view)) if encoder else None

    @cached_property
    def class_vectors(self) -> Tensor:
        return self.backbone.encode_texts(self.dataset.class_prompts)

    def whole_problem(self, contexts: Tensor | None = None, values: Sequence[Tensor] = ()) -> HeadProblem:
        """A head on the training images' whole view. It may balance `contexts`, and erase each of `values`."""
        labels = self.labels
        contexts = torch.zeros_like(labels) if contexts is None else contexts
        views = {"whole": self.whole_in_training}
        scale, device = self.backbone.logit_scale, self.backbone.device
        return HeadProblem(views, labels, self.class_vectors, scale, contexts, values, device=device)

    @property
    def is_scenery(self) -> bool:
        """Whether no object stands out in these images, as with textures or land covers."""
        return self.parts is not None and not self.has_objects

    @cached_property
    def has_objects(self) -> bool:
        """Either sign will do: attention gathers in one place, or the images' middles differ from their corners."""
        rows = (self.folds != UNUSED).nonzero()[:, 0]
        if self.parts:
            attention = self.parts.attention[rows]
            around = torch.cat([surrounding_patches(each) for each in attention.split(_MASKS_AT_ONCE)])
            far = attention.take_along_dim(around, 1).mean(1) / attention.mean(1)
            if class_means(far[:, None], self.labels[rows], self.classes).median() < _MOST_ATTENTION_AROUND:
                return True
        paths = [self.paths[row] for row in rows[:: len(rows) // _CROPPED_IMAGES + 1].tolist()]
        corners = self.encoder.rows(list(zip(paths, cycle(CORNERS), strict=False)))[:]
        differences = self.encoder.features(paths, MIDDLE) - corners
        products = differences @ differences.T
        return bool(products.sum() - products.trace() > _LEAST_SHARED * (len(paths) - 1) * products.trace())

    @property
    def _units(self) -> Tensor:
        return torch.arange(len(self.labels)) if self.units is None else torch.tensor(self.units[: len(self.labels)])


def first_of_each_unit(units: Tensor, labels: Tensor) -> Tensor:
    """[images], bool: the first image of each unit and class."""
    keys = (units * (labels.max() + 1) + labels).unique(return_inverse=True)[1]
    first, rows = torch.full((int(keys.max()) + 1,), len(keys)), torch.arange(len(keys))
    return first.scatter_reduce(0, keys, rows, "amin")[keys] == rows
