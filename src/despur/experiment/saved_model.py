"""The one format of a saved model: `model.json` and `model.safetensors`."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import Encoder
from despur.backbone.hardware import choose_device, choose_dtype
from despur.backbone.object_views import ObjectBackbone, load_object_backbone
from despur.data.dataset import Dataset
from despur.data.folders import absolute
from despur.data.scale import Scale
from despur.errors import DespurError
from despur.experiment.checkpoint_files import saved_epochs
from despur.experiment.classifier import VIEWS, Classifier, ObjectHead
from despur.experiment.ownership import digest
from despur.files import read_json, write_bytes, write_json
from despur.learners.base import LEARNERS, Task

FORMAT_VERSION = 3
MODEL_FILES = _DESCRIPTION, _WEIGHTS = "model.json", "model.safetensors"
_OBJECT_WEIGHT = "object.weight"
_FINGERPRINTS = {"image": ("backbone_fingerprint", "fingerprint"), "text": ("text_fingerprint", "text_fingerprint")}


def save_classifier(classifier: Classifier, folder: Path) -> None:
    learner, head = classifier.learner, classifier.on_object
    task, state = learner.task, learner.state_dict() | ({_OBJECT_WEIGHT: head.weight} if head else {})
    write_bytes(folder / _WEIGHTS, save({name: each.cpu().contiguous() for name, each in state.items()}))
    description = {
        "format_version": FORMAT_VERSION,
        "weights_digest": digest(folder / _WEIGHTS),
        "backbone": task.backbone.name if learner.frozen_towers else None,
        **{key: getattr(task.backbone, name) for key, name in map(_FINGERPRINTS.__getitem__, learner.frozen_towers)},
        "view": classifier.view,
        "object": head
        and {
            "backbone": head.encoder.backbone.name,
            "fingerprint": head.encoder.backbone.weights_fingerprint,
            "is_alone": head.is_alone,
        },
        "temperature": classifier.temperature,
        "learner": learner.name,
        "learner_options": learner.settings.model_dump(mode="json"),
        "template": task.dataset.template,
        "scale": task.dataset.scale.as_json(),
        "classes": dict(zip(task.dataset.class_names, task.dataset.class_words, strict=True)),
        "descriptions": task.descriptions,
    }
    write_json(folder / _DESCRIPTION, description)


def load(
    folder: str | Path,
    backbone: str | None = None,
    device: str | None = None,
    precision: str = "auto",
    object_backbone: str | None = None,
) -> Classifier:
    """The classifier that any command trained. The backbones say where their weights are, if those have moved."""
    folder = absolute(folder)
    folder = folder if (folder / _DESCRIPTION).exists() else folder / "model"
    name, chosen = backbone or _description(folder).get("backbone"), choose_device(device)
    dtype = choose_dtype(chosen, precision)

    def object_encoder(saved_name: str) -> Encoder[ObjectBackbone]:
        loaded = load_object_backbone(object_backbone or saved_name, chosen, dtype)
        return Encoder(replace(loaded, with_surroundings=False))

    encoder = cache(lambda: Encoder(load_backbone(str(name), chosen, precision)))
    return read_classifier(folder, Task(Dataset(folder, (), (), ()), encoder, chosen, dtype), object_encoder)


def read_classifier(
    folder: Path, task: Task, object_encoder: Callable[[str], Encoder[ObjectBackbone] | None]
) -> Classifier:
    """`task` gives the backbone and the device. The classes are the saved ones."""
    description, on_object = _description(folder), None
    damaged = DespurError(f"{folder} is damaged. Copy it again, or repeat the run.")
    try:
        if description.get("weights_digest") not in (None, digest(folder / _WEIGHTS)):
            raise damaged
        state = load_file(folder / _WEIGHTS)
        if description["format_version"] < 3:
            description, state = _migrated(description, state)
        kind, words = LEARNERS.find(description["learner"]), description["classes"]
        for key, name in map(_FINGERPRINTS.__getitem__, kind.frozen_towers):
            if description.get(key) not in (None, getattr(task.backbone, name)):
                raise DespurError(
                    f"{folder} was trained on other weights than {task.backbone.name}. Name them with --backbone."
                )
        classes = Dataset(folder, tuple(words), tuple(words.values()), (), template=description["template"])
        classes = replace(classes, scale=Scale.from_json(description.get("scale")))
        task = replace(task, dataset=classes, descriptions=description["descriptions"], is_restored=True)
        learner = kind(task, kind.Settings(**description["learner_options"])).to(task.device)
        if saved := description["object"]:
            reader = object_encoder(saved["backbone"])
            if not reader or reader.backbone.weights_fingerprint != saved["fingerprint"]:
                raise DespurError(f"{folder} saw the object through other weights. Name them with --object-backbone.")
            on_object = ObjectHead(reader, state.pop(_OBJECT_WEIGHT), saved["is_alone"])
        learner.load_state_dict(state)
        temperature = description.get("temperature", 1.0)
        if description["view"] not in VIEWS or not 0 < temperature < math.inf:
            raise damaged
        return Classifier(learner, description["view"], on_object, temperature=temperature)
    except SafetensorError, RuntimeError, KeyError, TypeError, AttributeError, FileNotFoundError:
        raise damaged from None


def _migrated(description: dict[str, Any], state: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Earlier versions list every learner's settings together, and keep the erasure outside the learner."""
    settings = description["learner"]
    own = {
        name: settings[name] for name in LEARNERS.find(settings["learner"]).Settings.model_fields if name in settings
    }
    current = {"learner": settings["learner"], "learner_options": own, "descriptions": {}}
    state = {"erasure" if name == "matrix" else name.removeprefix("learner."): each for name, each in state.items()}
    return {"view": "centre", "object": None} | description | current, state


def _description(folder: Path) -> dict[str, Any]:
    if not (folder / _DESCRIPTION).is_file():
        unsaved = "Run the command that trained it again, which finishes and saves it."
        remedy = unsaved if saved_epochs(folder.parent) else "Give the folder that `despur run` or sas_train.py wrote."
        raise DespurError(f"{folder.parent} holds no trained model. {remedy}")
    description = read_json(folder / _DESCRIPTION)
    if not isinstance(description, dict) or description.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise DespurError(f"{folder} is not in a format that this version of despur reads. Upgrade despur.")
    return description
