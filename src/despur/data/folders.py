"""Finding images on disk, and the layout with one folder for each class."""

import os
import re
from pathlib import Path

from despur.data.dataset import Dataset, Sample, split_name
from despur.errors import DespurError
from despur.limits import MAX_CLASSES, check_count
from despur.names import Spellings, name_to_words

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".jp2"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".heic", ".heif"),
)
OUTPUT_MARKER = ".despur-output"  # in each of our output folders, which a user may well put inside the dataset
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def find_images(folder: str | Path) -> list[str]:
    """Absolute paths of the images at any depth, sorted. Links are followed; hidden files are not images."""
    found = []
    pending, visited = [absolute(folder)], set()
    while pending:
        current = pending.pop()
        if (real := current.resolve()) in visited:  # a link can lead back up
            continue
        visited.add(real)
        folders, images = folder_contents(current)
        found += images
        pending += reversed(folders)
    return sorted(found)


def absolute(path: str | Path) -> Path:
    """Links stay as they are, because their names are the ones that the user chose."""
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100


def folder_contents(folder: Path) -> tuple[list[Path], list[str]]:
    """The subfolders and the images directly in a folder."""
    if not folder.is_dir():
        raise DespurError(f"{folder} is not a folder. Check the path.")
    folders, images = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _CLUTTER:
                continue
            if entry.is_dir():
                folders.append(entry.name)
            elif entry.name.lower().endswith(IMAGE_SUFFIXES):
                images.append(entry.path)
            elif entry.is_symlink() and not Path(entry.path).exists():
                raise DespurError(f"{entry.path} is a link to something that is not there. Repair or remove it.")
    subfolders = (folder / name for name in sorted(folders, key=natural_order))
    return [subfolder for subfolder in subfolders if not (subfolder / OUTPUT_MARKER).exists()], images


def natural_order(name: str) -> tuple[str, str]:
    """A sort key that puts `2` before `10`."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name), name


def read_class_folders(root: Path) -> Dataset:
    notices: list[str] = []
    splits = _split_folders(root, notices)
    classes = _class_folders(splits["train"], notices)
    if len(classes) < 2:
        found = f"only one class folder, {classes[0].name!r}" if classes else "no class folders"
        tables = sorted(path for path in root.iterdir() if path.suffix.lower() == ".csv")
        meant = tables or [folder for folder in classes if _holds_classes(folder)]
        other_way = f", or give {meant[0]} if that is the dataset" if meant else ""
        raise DespurError(
            f"{splits['train']} has {found}. Give a folder with a subfolder for each of two or more classes{other_way}."
        )
    check_count(len(classes), MAX_CLASSES, "classes", splits["train"])
    labels = {folder.name: label for label, folder in enumerate(classes)}
    spellings = Spellings(labels)
    samples: dict[str, list[Sample]] = {}
    for split, parent in splits.items():
        for folder in classes if split == "train" else _class_folders(parent, notices):
            images, name = find_images(folder), spellings.find(folder.name)
            if not images and split == "train":
                raise DespurError(f"{folder} holds no images. Add some, or remove the folder.")
            if name is not None:
                samples.setdefault(split, []).extend(Sample(path, labels[name]) for path in images)
            elif images:
                raise DespurError(f"{folder} is not a class in {splits['train']}. Add it there, or remove it here.")
    train, val, test = (tuple(samples.get(split, ())) for split in ("train", "val", "test"))
    return Dataset(root, tuple(labels), tuple(map(name_to_words, labels)), train, val, test, notices=tuple(notices))


def _split_folders(root: Path, notices: list[str]) -> dict[str, Path]:
    folders = folder_contents(root)[0]
    splits: dict[str, Path] = {}
    for folder in folders:
        if (split := split_name(folder.name)) and splits.setdefault(split, folder) != folder:
            raise DespurError(f"{splits[split]} and {folder} are both the {split} split. Keep one of them.")
    others = [folder for folder in folders if folder not in splits.values()]
    if "train" not in splits or _is_a_vehicle(splits, others):
        if nested := [folder for split, folder in splits.items() if split != "train" and _holds_classes(folder)]:
            raise DespurError(f"{root} has {nested[0].name}/ but no train/. Move the training classes into train/.")
        return {"train": root}
    if others:
        notices.append(
            f"Left out, because they are not train, val or test: {', '.join(f.name for f in others[:5])} in {root}"
        )
    return splits


def _is_a_vehicle(splits: dict[str, Path], others: list[Path]) -> bool:
    """Whether `train/` is a class beside `bus/` and `car/`, rather than a split."""
    with_images = sum(bool(find_images(folder)) for folder in others) if len(splits) == 1 else 0
    return with_images >= (2 if _holds_classes(splits["train"]) else 1)


def _holds_classes(folder: Path) -> bool:
    folders, images = folder_contents(folder)
    return len(folders) > 1 or (bool(folders) and not images)


def _class_folders(parent: Path, notices: list[str]) -> list[Path]:
    folders, images = folder_contents(parent)
    if images and (folders or split_name(parent.name) in ("val", "test")):
        notices.append(f"Left out, because they are in no class folder: {len(images):,} images in {parent}")
    return folders
