"""The one dataset type that every layout is read into."""

from dataclasses import dataclass
from pathlib import Path

from despur.names import loose

DEFAULT_TEMPLATE = "a photo of a {}."
SPLITS = ("train", "val", "test")
_SPLIT_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}


@dataclass(frozen=True, slots=True)
class Sample:
    path: str  # absolute; a str because a million Path objects are slow
    label: int
    group: str | None = None  # the context as the user gave it; a group is a class and a context


@dataclass(frozen=True)
class Dataset:
    root: Path
    class_names: tuple[str, ...]  # unique, as typed; the keys of attribute files and the predicted labels
    class_words: tuple[str, ...]  # what CLIP reads for each class
    train: tuple[Sample, ...]
    val: tuple[Sample, ...] = ()
    test: tuple[Sample, ...] = ()
    template: str = DEFAULT_TEMPLATE

    @property
    def class_prompts(self) -> list[str]:
        return [self.template.replace("{}", words) for words in self.class_words]

    @property
    def splits(self) -> dict[str, tuple[Sample, ...]]:
        return {"train": self.train, "val": self.val, "test": self.test}


def split_name(text: str) -> str | None:
    """Which of SPLITS a folder name or a cell means, if any."""
    name = _SPLIT_SPELLINGS.get(loose(text), loose(text))
    return name if name in SPLITS else None
