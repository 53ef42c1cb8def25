"""A trained classifier: saving it, loading it, and predicting with it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from despur.backbone.clip import Backbone, load_backbone
from despur.backbone.encoder import CENTRE, WHOLE, Encoder, Item
from despur.backbone.object_views import ObjectBackbone, load_object_backbone
from despur.backbone.views import View
from despur.data.dataset import Dataset
from despur.data.folders import absolute, by_extension, find_images
from despur.data.images import scaled
from despur.data.scale import Scale
from despur.errors import DespurError
from despur.files import read_json, write_bytes, write_json
from despur.learners.base import Learner
from despur.learners.build import build_learner
from despur.learners.head import AnchoredHead
from despur.learners.settings import LearnerSettings
from despur.limits import MAX_CLASSES, check_count, check_text
from despur.names import Spellings, name_to_words
from despur.terminal import say
from despur.training.erasure import Erased

FORMAT_VERSION = 2
_OBJECT_WEIGHT = "object.weight"
_BATCH_SIZE = 256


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


@dataclass(frozen=True)
class Classifier:
    encoder: Encoder
    classes: Dataset  # names, words and template; no images
    settings: LearnerSettings
    learner: Erased
    on_object: ObjectHead | None = None
    view: View = WHOLE

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.classes.class_names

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
            judge = self if set(names) <= set(self.class_names) else self._for_classes(names)
        numbers = {name: number for number, name in enumerate(judge.class_names)}
        best = [
            logits[:, [numbers[name] for name in names]].softmax(1).topk(min(top_k, len(names)))
            for logits in judge.logits(paths)
        ]
        chances, labels = (torch.cat(parts).tolist() for parts in zip(*best, strict=True))
        return [
            Prediction(path, names[label], chance)
            for path, own_labels, own_chances in zip(paths, labels, chances, strict=True)
            for label, chance in zip(own_labels, own_chances, strict=True)
        ]

    def logits(self, paths: Sequence[str]) -> Iterable[Tensor]:
        items, head = [(scaled(path, self.classes.scale), self.view) for path in paths], self.on_object
        if head is None:
            return self._whole_logits(items)
        objects = (head.encoder.backbone.split(rows).object @ head.weight.T for rows in _batches(head.encoder, items))
        if head.is_alone:
            bias = self.learner.logits(self.learner.matrix[:1] * 0, self.learner.class_vectors()).detach().cpu()
            return (logits + bias for logits in objects)
        return map(torch.add, self._whole_logits(items), objects)

    @torch.no_grad()
    def _whole_logits(self, items: Sequence[Item]) -> Iterator[Tensor]:
        learner = self.learner.eval()
        vectors = learner.class_vectors()
        for inputs in _batches(self.encoder, items, learner.tuned_blocks):
            yield learner.logits(learner.image_features(inputs.to(vectors.device)), vectors).cpu()

    def save(self, folder: Path) -> None:
        backbone, head = self.encoder.backbone, self.on_object
        state = self.learner.state_dict() | ({_OBJECT_WEIGHT: head.weight} if head else {})
        write_bytes(folder / "model.safetensors", save({name: each.cpu().contiguous() for name, each in state.items()}))
        description = {
            "format_version": FORMAT_VERSION,
            "backbone": backbone.name,
            "backbone_fingerprint": backbone.fingerprint,
            "text_fingerprint": backbone.text_fingerprint,
            "view": "centre" if self.view == CENTRE else "whole",
            "object": head
            and {
                "backbone": head.encoder.backbone.name,
                "fingerprint": head.encoder.backbone.weights_fingerprint,
                "is_alone": head.is_alone,
            },
            "learner": asdict(self.settings),
            "template": self.classes.template,
            "scale": self.classes.scale.as_json(),
            "classes": dict(zip(self.class_names, self.classes.class_words, strict=True)),
        }
        write_json(folder / "model.json", description)

    def _for_classes(self, names: tuple[str, ...]) -> "Classifier":
        check_count(len(names), MAX_CLASSES, "classes", "--classes")
        for name in names:
            check_text(name, "--classes")
        known = dict(zip(self.class_names, self.classes.class_words, strict=True))
        words = tuple(known.get(name) or name_to_words(name) for name in names)
        classes = replace(self.classes, class_names=names, class_words=words)
        learner = build_learner(self.encoder.backbone, classes, self.settings)
        if not isinstance(learner, AnchoredHead):
            learner.load_state_dict(self.learner.learner.state_dict())
        return replace(self, classes=classes, learner=Erased(learner, self.learner.matrix), on_object=None)


def load(
    folder: str | Path,
    backbone: str | None = None,
    device: str | None = None,
    precision: str = "auto",
    object_backbone: str | None = None,
) -> Classifier:
    """The classifier that a run saved. The backbones say where their weights are, if those have moved."""
    folder = absolute(folder)
    folder = folder if (folder / "model.json").exists() else folder / "model"
    whole = load_backbone(backbone or _description(folder)["backbone"], device, precision)

    def object_encoder(name: str) -> Encoder[ObjectBackbone]:
        loaded = load_object_backbone(object_backbone or name, whole.device, whole.dtype)
        return Encoder(replace(loaded, with_surroundings=False))

    return read_classifier(folder, Encoder(whole), object_encoder)


def read_classifier(
    folder: Path, encoder: Encoder, object_encoder: Callable[[str], Encoder[ObjectBackbone] | None]
) -> Classifier:
    description, backbone, on_object = _description(folder), encoder.backbone, None
    try:
        words, settings = description["classes"], LearnerSettings(**description["learner"])
        # A head holds its own class vectors, so only the other learners need the same text tower.
        texts = description.get("text_fingerprint") if settings.learner != "head" else None
        if backbone.fingerprint != description["backbone_fingerprint"] or (
            texts and texts != backbone.text_fingerprint
        ):
            raise DespurError(f"{folder} was trained on other weights than {backbone.name}. Name them with --backbone.")
        classes = Dataset(folder, tuple(words), tuple(words.values()), (), template=description["template"])
        classes = replace(classes, scale=Scale.from_json(description.get("scale")))
        learner = Erased(_empty_learner(backbone, classes, settings), torch.eye(backbone.dim)).to(backbone.device)
        state = load_file(folder / "model.safetensors")
        if saved := description["object"]:
            reader = object_encoder(saved["backbone"])
            if not reader or reader.backbone.weights_fingerprint != saved["fingerprint"]:
                raise DespurError(f"{folder} saw the object through other weights. Name them with --object-backbone.")
            on_object = ObjectHead(reader, state.pop(_OBJECT_WEIGHT), saved["is_alone"])
        learner.load_state_dict(state)
    except (SafetensorError, RuntimeError, KeyError, TypeError, AttributeError, FileNotFoundError):
        raise DespurError(f"{folder} is damaged. Copy it again, or repeat the run.") from None
    return Classifier(
        encoder, classes, settings, learner, on_object, CENTRE if description["view"] == "centre" else WHOLE
    )


def _batches(encoder: Encoder[Any], items: Sequence[Item], tuned_blocks: int = 0) -> Iterable[Tensor]:
    if len(items) == 1:  # quicker than opening the cache
        return encoder.encode(items, tuned_blocks)
    rows = encoder.rows(items, tuned_blocks)
    return (rows[start : start + _BATCH_SIZE] for start in range(0, len(rows), _BATCH_SIZE))


def _empty_learner(backbone: Backbone, classes: Dataset, settings: LearnerSettings) -> Learner:
    if settings.learner == "head":  # spares preparing the text tower
        return AnchoredHead(torch.zeros(len(classes.class_names), backbone.dim), backbone.logit_scale)
    return build_learner(backbone, classes, settings)


def _description(folder: Path) -> dict:
    if not (folder / "model.json").is_file():
        raise DespurError(f"{folder.parent} holds no trained model. Give the folder that `despur run` wrote.")
    description = read_json(folder / "model.json")
    if not isinstance(description, dict) or description.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise DespurError(f"{folder} is not in a format that this version of despur reads. Upgrade despur.")
    return {"view": "centre", "object": None} | description  # version 1 has neither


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
