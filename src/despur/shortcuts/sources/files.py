"""File facts. A model does not see them, but they betray where an image came from, and it does see that."""

import os
from collections.abc import Iterator
from pathlib import Path

import torch

from despur.data.headers import read_header
from despur.data.split_names import split_names
from despur.data.unpacking import is_from_pixels
from despur.names import loose
from despur.shortcuts.images import Images
from despur.shortcuts.sources.columns import from_column
from despur.shortcuts.suspect import Suspect, Unchecked, from_measure, from_texts

SOURCE = "file facts"
_MODES = {"L": "greyscale", "LA": "greyscale", "1": "black and white", "P": "palette"}


def file_facts(images: Images) -> Iterator[Suspect | Unchecked]:
    images = images.with_unseen
    lost = ("JPEG quality", "file format", "camera") if any(map(is_from_pixels, images.paths)) else ()
    why = "Images were given as pixels, which do not say. Give paths or the files' bytes."
    return (Unchecked(each.name, why) if each.name in lost else each for each in _facts(images))


def _facts(images: Images) -> Iterator[Suspect | Unchecked]:
    headers = list(map(read_header, images.paths))
    width, height, compression = (
        torch.tensor([(each.width, each.height, each.compression) for each in headers]).double().T
    )
    for name, measure, unit in (
        ("image size", width.maximum(height), " px"),
        ("image shape", width / height, " times as wide as high"),
        ("JPEG quality", compression.masked_fill(compression == 0, torch.nan), " as the mean quantisation step"),
    ):
        yield from_measure(name, SOURCE, measure, images, unit=unit)
    for name, texts in (
        ("file format", [each.format for each in headers]),
        ("colour mode", [_MODES.get(each.mode, each.mode) for each in headers]),
        ("camera", [each.camera or "no camera named" for each in headers]),
    ):
        yield from_texts(name, SOURCE, texts)
    yield from_column("subfolder", SOURCE, _subfolders(images), images)


def _subfolders(images: Images) -> list[str]:
    """Each image's folders below the one that all share, but for those named after a class or a split."""
    folders = [os.path.dirname(path) for path in images.paths]  # noqa: PTH120 - a Path for each file is slow
    parts = {folder: Path(folder).parts for folder in set(folders)}
    shared, classes = len(Path(os.path.commonpath(list(parts))).parts), set(map(loose, images.dataset.class_names))
    splits = split_names({part for own in parts.values() for part in own[shared:]})
    names = {
        folder: "/".join(part for part in own[shared:] if loose(part) not in classes and part not in splits)
        for folder, own in parts.items()
    }
    return [names[folder] or "no subfolder" for folder in folders]
