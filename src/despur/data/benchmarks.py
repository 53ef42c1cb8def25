"""The benchmarks that `datasets/*.yaml` describe, in CoOp's folder layout."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from despur.data.dataset import SPLITS, Dataset, Sample
from despur.data.folders import absolute, find_images, folder_contents
from despur.errors import DespurError
from despur.files import read_json, read_text, read_yaml, shipped
from despur.names import loose, unique_names

_Contents = tuple[list[str], dict[str, list[Sample]]]  # class names in label order, and the samples of each split


@dataclass(frozen=True)
class Benchmark:
    stem: str  # names its files in datasets/, configs/datasets/ and attrs/
    name: str  # DATASET.NAME
    folder: str
    reader: str
    images: str
    index: str  # the file that the reader starts from
    template: str
    needs: dict[str, str]  # each file or folder, and where to get it

    def locate(self, root: str | Path) -> Path:
        """The dataset's folder, given that folder or its parent."""
        root = absolute(root)
        if self.missing(root) and (root / self.folder).is_dir():
            return root / self.folder
        is_own = root.name == self.folder or len(self.missing(root)) < len(self.needs)
        return root if is_own else root / self.folder

    def missing(self, folder: Path) -> list[str]:
        """One sentence for each absent part."""
        return [
            f"{folder / part} is missing. {source}"
            for part, source in self.needs.items()
            if not (folder / part).exists()
        ]


@cache
def benchmarks() -> tuple[Benchmark, ...]:
    return tuple(Benchmark(stem=path.stem, **read_yaml(path)) for path in sorted(shipped("datasets").glob("*.yaml")))


def find_benchmark(name: str) -> Benchmark:
    """By DATASET.NAME, config stem or folder name, in any case."""
    for benchmark in benchmarks():
        if _key(name) in map(_key, (benchmark.stem, benchmark.name, benchmark.folder)):
            return benchmark
    raise DespurError(f"{name!r} is not a known dataset. Use one of: {', '.join(each.stem for each in benchmarks())}.")


def benchmark_in(folder: Path) -> Benchmark | None:
    """The benchmark whose folder this is, even if parts of it are missing."""
    for benchmark in sorted(benchmarks(), key=lambda benchmark: benchmark.folder != folder.name):
        has_own_index = benchmark.reader == "split_file" and (folder / benchmark.index).is_file()
        if has_own_index or not benchmark.missing(folder):
            return benchmark
        if folder.name == benchmark.folder:
            # A user's class folders may be in a folder of the same name.
            has_own_images = any((folder / part).is_dir() for part in benchmark.needs)
            if has_own_images or not any(folder_contents(folder)):
                return benchmark
    return None


def benchmarks_under(root: Path) -> list[Benchmark]:
    """The benchmarks of a CoOp data folder."""
    return [each for each in benchmarks() if (root / each.folder).is_dir() and benchmark_in(root / each.folder) is each]


def load_benchmark(name: str, root: str | Path) -> Dataset:
    """`root` is the dataset's folder or its parent. ImageNet has no val split, and its variants only a test split."""
    benchmark = find_benchmark(name)
    folder = benchmark.locate(root)
    if missing := benchmark.missing(folder):
        raise DespurError(missing[0])
    names, splits = _READERS[benchmark.reader](folder / benchmark.index, folder / benchmark.images)
    train, val, test = (tuple(splits.get(split, ())) for split in SPLITS)
    words = tuple(name.replace("_", " ") for name in names)
    return Dataset(folder, unique_names(names), words, train, val, test, benchmark.template)


def _key(name: str) -> str:
    return loose(name).replace(" ", "")


def _read_split_file(index: Path, images: Path) -> _Contents:
    content = read_json(index)
    try:
        splits = {
            split: [Sample(f"{images}/{path}", int(label)) for path, label, _ in content[split]] for split in SPLITS
        }
        names = {int(label): str(name) for split in SPLITS for _, label, name in content[split]}
        return [names[label] for label in range(len(names))], splits
    except KeyError, TypeError, ValueError:
        raise DespurError(
            f"{index} must hold train, val and test lists of [path, label, name], numbered from 0. Download it again."
        ) from None


def _read_aircraft(index: Path, images: Path) -> _Contents:
    names = [line.strip() for line in read_text(index).splitlines() if line.strip()]
    labels = {name: label for label, name in enumerate(names)}
    splits = {}
    for split in SPLITS:
        listing = index.with_name(f"images_variant_{split}.txt")
        variants = _read_pairs(listing)
        if unknown := sorted(set(variants.values()) - set(labels)):
            raise DespurError(f"{listing} has the variant {unknown[0]!r}, which {index} lacks. Download both again.")
        splits[split] = [Sample(f"{images}/{image}.jpg", labels[name]) for image, name in variants.items()]
    return names, splits


def _read_imagenet(index: Path, images: Path) -> _Contents:
    names, train = _read_wordnet_folders(index, images / "train")
    folders = _wordnet_folders(images / "train")
    return names, {"train": train["test"], "test": _samples([images / "val" / folder.name for folder in folders])}


def _read_wordnet_folders(index: Path, images: Path) -> _Contents:
    names, folders = _read_pairs(index), _wordnet_folders(images)
    if unknown := [folder for folder in folders if folder.name not in names]:
        raise DespurError(f"{unknown[0]} is not a class in {index}. Remove the folder, or download that file again.")
    return [names[folder.name] for folder in folders], {"test": _samples(folders)}


def _read_numbered_folders(index: Path, images: Path) -> _Contents:
    names = list(_read_pairs(index).values())
    return names, {"test": _samples([images / str(label) for label in range(len(names))])}


def _wordnet_folders(parent: Path) -> list[Path]:
    if not (folders := folder_contents(parent)[0]):
        raise DespurError(f"{parent} has no class folders. Sort its images into folders such as n01440764.")
    return folders


def _samples(class_folders: list[Path]) -> list[Sample]:
    samples = []
    for label, folder in enumerate(class_folders):
        if not (folder.is_dir() and (paths := find_images(folder))):
            raise DespurError(f"{folder} holds no images. Unpack the dataset again, with one folder for each class.")
        samples += [Sample(path, label) for path in paths]
    return samples


def _read_pairs(path: Path) -> dict[str, str]:
    """Lines of a key, a space and a name."""
    lines = [line.strip().split(maxsplit=1) for line in read_text(path).splitlines() if line.strip()]
    if not lines or any(len(line) != 2 for line in lines):
        raise DespurError(f"{path} must have an id and a name on every line. Download it again.")
    return {key: name for key, name in lines}  # noqa: C416 - dict() cannot tell that each line is a pair


_READERS: dict[str, Callable[[Path, Path], _Contents]] = {
    "split_file": _read_split_file,
    "aircraft": _read_aircraft,
    "imagenet": _read_imagenet,
    "wordnet_folders": _read_wordnet_folders,
    "numbered_folders": _read_numbered_folders,
}
