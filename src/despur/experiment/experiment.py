"""What the stages of a run work on, each part loaded when it is first needed."""

import hashlib
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import Encoder
from despur.backbone.object_views import ObjectBackbone, object_encoder_beside
from despur.data.dataset import Dataset
from despur.data.images import picture_digest
from despur.data.load import load_dataset
from despur.experiment.folder import digest_of
from despur.experiment.settings import RunSettings
from despur.experiment.splits import Split, split_dataset
from despur.shortcuts.attributes.files import read_attributes
from despur.shortcuts.attributes.spurious import SpuriousAttributes, read_spurious
from despur.shortcuts.attributes.vocabulary import attribute_vectors, load_vocabulary
from despur.shortcuts.groups.blur_flip import BlurFlips, Blurred
from despur.shortcuts.images import Images
from despur.shortcuts.search import Requests, Shortcuts, find_shortcuts, with_edits
from despur.shortcuts.suspect import from_texts
from despur.training.logistic import fit_plain_probe

CORE, NONCORE, SPURIOUS = "core_attrs.json", "noncore_attrs.json", "spurious_attrs.json"
PSEUDO, GROUPS, MODEL, TRAINING = "pseudo_imgs", "groups.csv", "model", "training"
RESULTS, EVIDENCE, PREDICTIONS, REPORT = "results.json", "evidence.json", "predictions.csv", "report.html"


@dataclass(frozen=True)
class Experiment:
    data: Path
    out: Path
    settings: RunSettings
    is_scan: bool = False

    @cached_property
    def loaded(self) -> Dataset:
        return load_dataset(self.data, self.settings.words, subject=self.settings.subject)

    @cached_property
    def split(self) -> Split:
        split = split_dataset(self.loaded, self.settings.shots, self.settings.seed)
        if not self.is_scan:
            return split
        # A scan has no model to score, so it holds nothing out. Test images only serve to compare the user's groups.
        grouped = () if split.refit_on else tuple(sample for sample in split.dataset.test if sample.group)
        return replace(split, dataset=replace(split.dataset, train=split.trained, test=grouped), refit_on=())

    @property
    def dataset(self) -> Dataset:
        return self.split.dataset

    @cached_property
    def encoder(self) -> Encoder:
        backbone = load_backbone(self.settings.chosen_backbone, self.settings.device, self.settings.precision)
        # A text's rounding depends on its batch. Fixed batches give the same result whichever stage a run starts at.
        backbone.encode_texts(self.dataset.class_prompts)
        attribute_vectors(backbone, list(load_vocabulary()))
        return Encoder(backbone)

    @cached_property
    def object_encoder(self) -> Encoder[ObjectBackbone] | None:
        return object_encoder_beside(self.encoder.backbone, self.settings.object_backbone)

    @cached_property
    def images(self) -> Images:
        """The training images, then any that are refitted on, or whose groups have to be inferred for scoring."""
        split, scored = self.split, self.dataset.test
        others = split.refit_on or (() if all(sample.group for sample in scored) else scored)
        return Images(self.dataset, self.encoder, self.object_encoder, others, split.units, self.settings.seed)

    @cached_property
    def training_digest(self) -> str:
        """Changes with the images, their labels, the split and the weights, and not with where the dataset lies."""
        content, dataset, backbone = hashlib.sha256(), self.dataset, self.encoder.backbone
        for sample, unit in zip(self.split.trained, self.split.units, strict=True):
            facts = self.relative(sample.path), sample.label, sample.columns, unit
            content.update(picture_digest(sample.path) + ascii(facts).encode())
        weights = [backbone.fingerprint, backbone.text_fingerprint, str(backbone.dtype)]
        weights += [self.object_encoder.backbone.fingerprint] if self.object_encoder else []
        classes = dataset.class_names, dataset.class_prompts
        return digest_of([content.hexdigest(), len(dataset.train), classes, dataset.columns, weights])

    def relative(self, path: str) -> str:
        return os.path.relpath(path, self.dataset.root).replace(os.sep, "/")

    @cached_property
    def blur_flips(self) -> BlurFlips:
        """Of `split.trained`."""
        images, count = self.images, len(self.split.trained)
        probe = fit_plain_probe(images.whole[: len(images.labels)], images.labels, images.classes)
        blurred = self.encoder.features(images.paths[:count], Blurred())
        return BlurFlips.from_predictions(
            images.all_labels[:count], probe.predict(images.whole[:count]), probe.predict(blurred)
        )

    @cached_property
    def requests(self) -> Requests:
        core, noncore = (read_attributes(self.out / name, self.dataset.class_names) for name in (CORE, NONCORE))
        settings, others = self.settings, []
        if settings.groups == "blur-flip":
            flags = list(self.blur_flips.contexts)
            others.append(from_texts("blur-flip", "blur-flip", flags + [""] * (len(self.images.paths) - len(flags))))
        return Requests(core, noncore, settings.suspect or (), settings.ignore or (), others=others)

    @cached_property
    def found(self) -> Shortcuts:
        return find_shortcuts(self.images, self.requests)

    @cached_property
    def spurious(self) -> SpuriousAttributes:
        return read_spurious(self.out / SPURIOUS, self.dataset.class_names)

    @cached_property
    def shortcuts(self) -> Shortcuts:
        """What was found, as the user's edits leave it."""
        return with_edits(self.found, self.images, self.requests, self.spurious.spurious)

    @property
    def shielded_classes(self) -> list[str]:
        return self.spurious.shielded_classes(self.settings.sas_fraction) if self.settings.sas_weight else []
