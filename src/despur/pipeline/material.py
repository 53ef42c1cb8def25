"""What the stages of a run work on, each part loaded when it is first needed."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from despur.attributes.findings import Findings, read_findings
from despur.attributes.vocabulary import attribute_vectors, load_vocabulary
from despur.backbone.clip import load_backbone
from despur.backbone.encoder import Encoder
from despur.data.dataset import Dataset
from despur.data.load import load_dataset
from despur.groups.inferred import ContextModel, fit_context_model
from despur.pipeline.folder import digest_of
from despur.pipeline.settings import RunSettings
from despur.pipeline.splits import Split, split_dataset

CORE, NONCORE, SPURIOUS = "core_attrs.json", "noncore_attrs.json", "spurious_attrs.json"
PSEUDO, GROUPS, MODEL, TRAINING = "pseudo_imgs", "groups.csv", "model", "training"
RESULTS, PREDICTIONS, REPORT = "results.json", "predictions.csv", "report.html"


@dataclass(frozen=True)
class Material:
    data: Path
    out: Path
    settings: RunSettings

    @cached_property
    def whole(self) -> Dataset:
        return load_dataset(self.data, self.settings.words)

    @cached_property
    def split(self) -> Split:
        return split_dataset(self.whole, self.settings.shots, self.settings.seed)

    @property
    def dataset(self) -> Dataset:
        return self.split.dataset

    @cached_property
    def encoder(self) -> Encoder:
        backbone = load_backbone(self.settings.backbone, self.settings.device, self.settings.precision)
        # A text's rounding depends on its batch. Fixed batches give the same result whichever stage a run starts at.
        backbone.encode_texts(self.dataset.class_prompts)
        attribute_vectors(backbone, list(load_vocabulary()))
        return Encoder(backbone)

    @cached_property
    def trained_features(self) -> Tensor:
        """Of `split.trained`."""
        return self.encoder.features([sample.path for sample in self.split.trained])

    @cached_property
    def trained_labels(self) -> Tensor:
        return torch.tensor([sample.label for sample in self.split.trained])

    @property
    def features(self) -> Tensor:
        """Of `dataset.train`."""
        return self.trained_features[: len(self.dataset.train)]

    @cached_property
    def scored_features(self) -> Tensor:
        return self.encoder.features([sample.path for sample in self.dataset.test])

    @cached_property
    def training_digest(self) -> str:
        """Changes with the images, their labels, the split and the backbone, and not with where they lie."""
        content = hashlib.sha256(self.trained_features.numpy().data)
        content.update(self.trained_labels.numpy().data)
        dataset = self.dataset
        return digest_of([content.hexdigest(), len(dataset.train), dataset.class_names, dataset.class_prompts])

    @cached_property
    def findings(self) -> Findings:
        return read_findings(self.out / SPURIOUS, self.dataset.class_names)

    @cached_property
    def context_model(self) -> ContextModel | None:
        return fit_context_model(self.encoder, self.dataset, self.features, self.findings.spurious, self.settings.seed)

    @property
    def shielded_classes(self) -> list[str]:
        return self.findings.shielded_classes(self.settings.sas_fraction) if self.settings.sas_weight else []
