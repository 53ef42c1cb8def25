"""A user's model on a dataset's images, with its outputs in the order of the dataset's classes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from despur.backbone.encoder import Item
from despur.data.dataset import Dataset
from despur.data.images import open_image
from despur.errors import DespurError
from despur.extras import first_line
from despur.names import Spellings, some
from despur.own_model.formats.base import OwnModel, Preprocess, is_output_of
from despur.own_model.formats.load import load_model
from despur.own_model.preprocessing import choose_preprocess, prepare
from despur.terminal import progress
from despur.training.logistic import Linear

_VIEW_SIDE = 224
_BATCH_SIZE, _TRIED_IMAGES = 16, 4


@dataclass(frozen=True)
class Answers:
    logits: Tensor  # [images, classes]
    features: Tensor  # [images, dim]: the last layer's input. It has no columns without such a layer.


class Runner:
    """Making one tries the model on a few images, so that a mistake shows before the long work."""

    def __init__(self, model: OwnModel, preprocess: Preprocess, dataset: Dataset, classes: Sequence[str] | None):
        self.model, self._preprocess = model, preprocess
        samples = dataset.samples
        some_images = [open_image(each.path) for each in samples[:: len(samples) // _TRIED_IMAGES + 1]]
        self._tried = [prepare(preprocess, image) for image in some_images]
        outputs, features = self._run(model, self._tried)
        layer = model.find_last_layer(self._batch(self._tried))
        self._layer = layer if layer and features is not None and is_output_of(layer, features, outputs) else None
        self._is_probability = _are_probabilities(outputs)
        self.width = max(outputs.shape[1], 2)  # a single output is the odds of the second class
        self.columns, self.class_order = _match_classes(dataset, classes, model, self.width)
        self.notices = []
        if self.width > len(self.columns):
            self.notices.append(f"Of the model's {self.width:,} classes, it chose among these {len(self.columns):,}.")
        if not torch.equal(self._tried[0], prepare(preprocess, some_images[0])):
            self.notices.append("The preprocessing is random, as for training. Give the one that you serve with.")

    @property
    def last_layer(self) -> Linear | None:
        """With a row for each of the dataset's classes."""
        if not (layer := self._layer):
            return None
        return Linear(_with_first_class(layer.weight.T).T[self.columns], _with_first_class(layer.bias)[self.columns])

    def on_files(self, paths: Sequence[str]) -> Answers:
        return self.on_pictures(map(open_image, paths), len(paths))

    def on_views(self, items: Sequence[Item]) -> Answers:
        return self.on_pictures(map(picture_of, items), len(items))

    def on_pictures(self, pictures: Iterable[Image.Image], count: int) -> Answers:
        inputs, logits, rows = (prepare(self._preprocess, each) for each in pictures), [], []
        with progress("Running your model", count) as advance:
            while batch := list(islice(inputs, _BATCH_SIZE)):
                outputs, features = self._run(self.model, batch)
                if self._layer and features is not None:
                    outputs = self._layer(features)
                elif self._is_probability:
                    outputs = outputs.log().clamp(min=-50) if outputs.shape[1] > 1 else outputs.logit(1e-7)
                logits.append(_with_first_class(outputs)[:, self.columns])
                rows.append(features if self._layer and features is not None else outputs[:, :0])
                advance(len(batch))
        return Answers(torch.cat(logits), torch.cat(rows))

    def with_last_layer(self, layer: Linear) -> tuple[OwnModel, bool]:
        """A copy with `layer`, and whether the copy then answers as that layer does."""
        order = torch.tensor(self.columns).argsort()
        weight, bias = layer.weight[order], layer.bias[order]
        if self._layer and len(self._layer.bias) == 1:
            weight, bias = weight.diff(dim=0), bias.diff()
        changed, features = self.model.copy(Linear(weight, bias)), self._run(self.model, self._tried)[1]
        return changed, features is not None and is_output_of(
            Linear(weight, bias), features, self._run(changed, self._tried)[0]
        )

    def _batch(self, inputs: Sequence[Tensor]) -> Tensor:
        size = self.model.batch_size or len(inputs)
        return torch.stack([*inputs, *[inputs[0]] * size][:size])

    def _run(self, model: OwnModel, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
        size = model.batch_size or (len(inputs) if len({each.shape for each in inputs}) == 1 else 1)
        parts = []
        for start in range(0, len(inputs), size):
            batch = self._batch(inputs[start : start + size])
            try:
                parts.append(model.run(batch))
            except DespurError:
                raise
            except Exception as error:  # the user's code
                raise DespurError(
                    f"{model.name} failed on an input of shape {list(batch.shape)} ({first_line(error)}). "
                    "Check that the preprocessing gives the size and type that it was made for."
                ) from error
            if len(parts[-1][0]) != len(batch) or not parts[-1][0].isfinite().all():
                raise DespurError(
                    f"{model.name} did not return one row of finite logits an image. Check it and its preprocessing."
                )
        features = [each for _, each in parts if each is not None and len(each) == size]
        outputs = torch.cat([each for each, _ in parts])[: len(inputs)]
        return outputs, torch.cat(features)[: len(inputs)] if len(features) == len(parts) else None


def start_runner(
    model: object, preprocess: object, classes: Sequence[str] | None, dataset: Dataset, device: str | None
) -> Runner:
    if classes is not None and (isinstance(classes, str) or not isinstance(classes, Iterable)):
        raise DespurError(f"classes is of type {type(classes).__name__}. Give a list of names, one for each output.")
    loaded = load_model(model, device)
    names = None if classes is None else list(map(str, classes))
    return Runner(loaded, choose_preprocess(preprocess, loaded), dataset, names)


def picture_of(item: Item) -> Image.Image:
    path, view = item
    image = open_image(path, 2 * _VIEW_SIDE)
    return view.render(image, min(_VIEW_SIDE, max(image.size)))


def _with_first_class(logits: Tensor) -> Tensor:
    return functional.pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits


def _are_probabilities(outputs: Tensor) -> bool:
    is_whole = outputs.shape[1] == 1 or torch.allclose(outputs.sum(1), torch.ones(()), atol=0.02)
    return is_whole and bool(((outputs >= 0) & (outputs <= 1)).all())


def _match_classes(dataset: Dataset, given: Sequence[str] | None, model: OwnModel, width: int) -> tuple[list[int], str]:
    """The output that stands for each of the dataset's classes, and where that order comes from."""
    names = dataset.class_names

    def places_in(labels: Sequence[str]) -> list[int | None]:
        spellings = Spellings(labels)
        found = (
            spellings.find(name) or spellings.find(own) for name, own in zip(names, dataset.class_words, strict=True)
        )
        return [labels.index(label) if label is not None else None for label in found]

    def is_whole(places: list[int | None]) -> bool:
        return len(set(places) - {None}) == len(names)

    remedy = "Name the class of each output, in order, with --classes (classes= in Python)."
    if given is not None:
        if len(given) != width:
            raise DespurError(f"{model.name} has {width:,} outputs, but {len(given):,} classes are named. {remedy}")
        labels, source = list(given), "as you gave it"
    elif len(model.labels) == width and any(place is not None for place in places_in(model.labels)):
        labels, source = list(model.labels), "from the model's own labels"
    elif width != len(names):
        raise DespurError(f"{model.name} has {width:,} outputs, but the data has {len(names):,} classes. {remedy}")
    else:
        labels, source = sorted(names), "the sorted class names"
    if not is_whole(places := places_in(labels)):
        absent = [name for name, place in zip(names, places, strict=True) if place is None or places.count(place) > 1]
        raise DespurError(f"No output of its own is named for {some(absent)}: the names are {some(labels)}. {remedy}")
    return [place for place in places if place is not None], source
