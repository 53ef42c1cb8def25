"""What the stages of an experiment work on, each part loaded when it is first needed."""

import hashlib
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import Encoder
from despur.backbone.hardware import choose_device, choose_dtype
from despur.backbone.object_views import ObjectBackbone, object_encoder_beside
from despur.backbone.views import View
from despur.data.dataset import Dataset, Sample
from despur.data.images import picture_digests
from despur.data.load import load_dataset
from despur.data.sampling import draw_shots
from despur.errors import DespurError
from despur.experiment.classifier import VIEWS, Classifier
from despur.experiment.described import class_descriptions
from despur.experiment.host import Host
from despur.experiment.ownership import digest_of
from despur.experiment.scan_sample import sample_size, scan_split
from despur.experiment.settings import Settings
from despur.experiment.splits import Split, split_dataset
from despur.learners.base import Learner, Task
from despur.rows import Rows, first_rows
from despur.shortcuts.attributes.files import read_attributes
from despur.shortcuts.attributes.spurious import Attributes, SpuriousAttributes, read_spurious
from despur.shortcuts.attributes.vocabulary import attribute_vectors, load_vocabulary
from despur.shortcuts.groups.blur_flip import BlurFlips, Blurred
from despur.shortcuts.images import Images
from despur.shortcuts.search import Requests, Shortcuts, find_shortcuts, with_edits
from despur.shortcuts.suspect import from_texts
from despur.training.logistic import fit_plain_probe
from despur.training.trackers import tracker_classes

CORE, NONCORE, SPURIOUS = "core_attrs.json", "noncore_attrs.json", "spurious_attrs.json"
PSEUDO, GROUPS, MODEL, TRAINING = "pseudo_imgs", "groups.csv", "model", "training"
RESULTS, EVIDENCE, PREDICTIONS, REPORT = "results.json", "evidence.json", "predictions.csv", "report.html"


@dataclass
class Experiment:
    data: Any  # what `load_dataset` takes, or a `Split` to be used as it is
    out: Path
    settings: Settings
    is_scan: bool = False
    is_reported: bool = True  # without a report, there are no baselines, and only the stages that training needs
    host: Host = field(default_factory=Host)
    trained: Classifier | None = field(default=None, init=False)  # once this process has run the training stage

    def __post_init__(self) -> None:
        settings = self.settings
        _ = settings.learner_settings, settings.optim_settings(1), settings.group_dro_settings
        tracker_classes(settings.tracker or ())

    @cached_property
    def loaded(self) -> Dataset:
        if isinstance(self.data, Split):
            return self.data.dataset
        return load_dataset(self.data, self.settings.words, subject=self.settings.subject)

    @cached_property
    def split(self) -> Split:
        if isinstance(self.data, Split):
            return self.data
        if self.is_scan:
            drawn = draw_shots(self.loaded, self.settings.shots, self.settings.seed)
            size = sample_size(drawn, self.settings, self._images_of, self._digest)
            return scan_split(drawn, size, self.settings.seed)
        split = split_dataset(self.loaded, self.settings.shots, self.settings.seed)
        if not self.settings.uses_validation:
            return split
        if split.scored_as == "validation":
            raise DespurError("The validation split cannot both steer training and score it. Add a test split.")
        return replace(split, dataset=replace(split.dataset, val=self.loaded.val))

    @property
    def dataset(self) -> Dataset:
        return self.split.dataset

    @property
    def view(self) -> View:
        return VIEWS[self.settings.view]

    @property
    def searches(self) -> bool:
        """Whether the suspects are tested."""
        return self.is_reported or self.settings.uses_findings

    @property
    def probes(self) -> bool:
        """Whether attributes are proposed and weighed."""
        return self.searches or bool(self.settings.sas_weight and not self.settings.spurious_attributes)

    @cached_property
    def load_encoder(self) -> Callable[[], Encoder]:
        """For the task to hold. A method would make a cycle, which keeps the backbones in memory after the run."""
        return cache(partial(_load_encoder, self.settings, self.loaded.class_prompts if self.searches else ()))

    @property
    def encoder(self) -> Encoder:
        return self.load_encoder()

    @cached_property
    def object_encoder(self) -> Encoder[ObjectBackbone] | None:
        return object_encoder_beside(self.encoder.backbone, self.settings.object_backbone) if self.searches else None

    @cached_property
    def task(self) -> Task:
        device = choose_device(self.settings.device)
        dtype = choose_dtype(device, self.settings.precision)
        described = class_descriptions(self.settings, self.dataset.class_names)
        return Task(self.dataset, self.load_encoder, device, dtype, described)

    @cached_property
    def learner(self) -> Learner:
        """One object throughout, which each phase of training takes back to its initial weights."""
        if self.settings.learner_class.frozen_towers:
            _ = self.encoder  # loading draws random numbers too
        with torch.random.fork_rng([]):
            torch.manual_seed(self.settings.seed)
            return self.settings.learner_class(self.task, self.settings.learner_settings).to(self.task.device)

    @cached_property
    def initial_weights(self) -> dict[str, Tensor]:
        return deepcopy(self.learner.state_dict())

    @cached_property
    def images(self) -> Images:
        """The training images, then any that are refitted on, or whose groups have to be inferred for scoring."""
        split, scored = self.split, self.dataset.test if self.is_reported else ()
        others = split.refit_on or (() if all(sample.group for sample in scored) else scored)
        return self._images_of(split, others)

    @cached_property
    def features(self) -> Rows:
        """Of the training images, as SAP sees them."""
        if self.searches and self.settings.view == "whole":
            return self.images.whole_in_training
        return self.encoder.many_features([sample.path for sample in self.dataset.train], self.view)

    @cached_property
    def training_digest(self) -> str:
        """Changes with the images, their labels, the split and the weights, and not with where the dataset lies."""
        split = self.split
        return digest_of([self._digest(split.trained + split.unseen), len(self.dataset.train), split.units])

    def _digest(self, samples: Sequence[Sample]) -> str:
        content, dataset = hashlib.sha256(), self.loaded
        for sample, picture in zip(samples, picture_digests([sample.path for sample in samples]), strict=True):
            facts = dataset.relative(sample.path), sample.label, sample.columns, sample.subject
            content.update(picture + ascii(facts).encode())
        weights = [str(choose_dtype(choose_device(self.settings.device), self.settings.precision)), self.settings.view]
        if self.probes or self.settings.learner_class.frozen_towers:
            weights += [self.encoder.backbone.fingerprint, self.encoder.backbone.text_fingerprint]
        weights += [self.object_encoder.backbone.fingerprint] if self.object_encoder else []
        classes = dataset.class_names, dataset.class_prompts
        return digest_of([content.hexdigest(), classes, dataset.columns, weights])

    def _images_of(self, split: Split, others: Sequence[Sample] = ()) -> Images:
        encoders = self.encoder, self.object_encoder
        return Images(split.dataset, *encoders, others, split.units, self.settings.seed, split.unseen)

    def given_attributes(self, path: Path | None) -> Attributes | None:
        return read_attributes(path, self.dataset.class_names) if path else None

    @cached_property
    def probe_flips(self) -> BlurFlips:
        """Of a plain probe, on `split.trained`."""
        images, count = self.images, len(self.split.trained)
        probe = fit_plain_probe(images.whole_in_training, images.labels, images.classes)
        blurred = self.encoder.many_features(images.paths[:count], Blurred())
        return BlurFlips.from_predictions(
            images.all_labels[:count], probe.predict(first_rows(images.whole, count)), probe.predict(blurred)
        )

    @cached_property
    def requests(self) -> Requests:
        core, noncore = (read_attributes(self.out / name, self.dataset.class_names) for name in (CORE, NONCORE))
        settings, others = self.settings, []
        if settings.groups == "blur-flip" and self.searches:
            flags = list(self.probe_flips.contexts)
            others.append(from_texts("blur-flip", "blur-flip", flags + [""] * (len(self.images.paths) - len(flags))))
        return Requests(core, noncore, settings.suspect or (), settings.ignore or (), others=others)

    @cached_property
    def found(self) -> Shortcuts:
        return find_shortcuts(self.images, self.requests)

    @property
    def spurious_path(self) -> Path:
        return self.settings.spurious_attributes or self.out / SPURIOUS

    @property
    def pseudo_folder(self) -> Path:
        return self.settings.pseudo_images or self.out / PSEUDO

    @cached_property
    def spurious(self) -> SpuriousAttributes:
        return read_spurious(self.spurious_path, self.dataset.class_names)

    @cached_property
    def shortcuts(self) -> Shortcuts:
        """What was found, as the user's edits leave it."""
        return with_edits(self.found, self.images, self.requests, self.spurious.spurious)

    @property
    def shielded_classes(self) -> list[str]:
        return self.spurious.shielded_classes(self.settings.sas_fraction) if self.settings.sas_weight else []


def _load_encoder(settings: Settings, searched_prompts: Sequence[str]) -> Encoder:
    backbone = load_backbone(settings.chosen_backbone, settings.device, settings.precision)
    if searched_prompts:
        # A text's rounding depends on its batch. Fixed batches give one result, whichever stage a run starts at.
        backbone.encode_texts(searched_prompts)
        attribute_vectors(backbone, list(load_vocabulary()))
    return Encoder(backbone)
