"""The one dataset type that every layout is read into."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from despur.data.scale import Scale

DEFAULT_TEMPLATE = "a photo of a {}."
SPLITS = ("train", "val", "test")


@dataclass(frozen=True, slots=True)
class Sample:
    path: str  # absolute; a str because a million Path objects are slow
    label: int
    group: str | None = None  # the context as the user gave it; a group is a class and a context
    columns: tuple[str, ...] = ()  # its cells under `Dataset.columns`
    subject: str | None = None  # the patient, video or the like, whose images must stay on one side of a split


@dataclass(frozen=True)
class Dataset:
    root: Path
    class_names: tuple[str, ...]  # unique, as typed; the keys of attribute files and the predicted labels
    class_words: tuple[str, ...]  # what CLIP reads for each class
    train: tuple[Sample, ...]
    val: tuple[Sample, ...] = ()
    test: tuple[Sample, ...] = ()
    template: str = DEFAULT_TEMPLATE
    columns: tuple[str, ...] = ()  # a table's headings as typed, but for the path, label, split, group and subject
    notices: tuple[str, ...] = ()  # what was left out or assumed, for commands to print and reports to show
    scale: Scale = field(default_factory=Scale)  # of deep and transparent images; each sample's path carries it too

    @property
    def class_prompts(self) -> list[str]:
        return [self.template.replace("{}", words) for words in self.class_words]

    @property
    def splits(self) -> dict[str, tuple[Sample, ...]]:
        return {"train": self.train, "val": self.val, "test": self.test}

    @property
    def samples(self) -> tuple[Sample, ...]:
        return self.train + self.val + self.test

    def relative(self, path: str) -> str:
        """How despur's tables name an image."""
        return os.path.relpath(path, self.root).replace(os.sep, "/")

    def noting(self, *notices: str) -> Dataset:
        return replace(self, notices=(*self.notices, *notices))
