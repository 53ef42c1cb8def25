"""Miniature datasets on disk."""

import zlib

import numpy as np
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


def texture(seed, size=(160, 120)):
    """A picture with detail at every scale, as a photo has, and like no other."""
    draw = np.random.default_rng(seed)
    layers = [Image.fromarray(draw.integers(0, 256, (side, side, 3), np.uint8)) for side in (4, 8, 16, 32)]
    mean = np.mean([layer.resize(size, Image.Resampling.BICUBIC) for layer in layers], 0)
    return Image.fromarray((2 * mean - 128).clip(0, 255).astype(np.uint8))


def save_all(root, images, **options):
    """`images` maps paths under `root` to pictures. Returns the files."""
    for path, image in images.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / path, **options)
    return [str(root / path) for path in images]
