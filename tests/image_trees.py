"""Miniature datasets on disk."""

import zlib

from PIL import Image


def save_images(root, *paths):
    """One small picture at each path, coloured by the path so that no two are alike."""
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        colour = tuple(zlib.crc32(path.encode()).to_bytes(4))[:3]
        Image.new("RGB", (8, 8), colour).save(root / path, "PNG")
    return root


def listing(dataset, split="train"):
    """Each image's path from the dataset's root, and its class."""
    start = len(str(dataset.root)) + 1
    return {sample.path[start:]: dataset.class_names[sample.label] for sample in dataset.splits[split]}
