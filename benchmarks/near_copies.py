"""How many near-copies are found, and how many different images are joined.

    python benchmarks/near_copies.py FOLDER... [--images 400]

Each edit is made to 20 of a folder's images, which are then saved as JPEG at quality 75. Real sets have copies of their
own, so the joined originals are listed, to be looked at.
"""

import os
import random
import tempfile
import time
from pathlib import Path

import typer
from PIL import Image, ImageEnhance, ImageOps

from despur.copies.search import near_copies
from despur.data.folders import find_images
from despur.data.images import open_image

EACH = 20
DRAW = random.Random(0)


def crop(image: Image.Image, across: float, down: float) -> Image.Image:
    left, top = DRAW.uniform(0, 1 - across) * image.width, DRAW.uniform(0, 1 - down) * image.height
    return image.crop((left, top, left + across * image.width, top + down * image.height))


EDITS = {
    "re-saved": lambda image: image,
    "half size": lambda image: image.reduce(2),
    "mirrored": ImageOps.mirror,
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "turned 8°": lambda image: crop(image.rotate(8, Image.Resampling.BICUBIC), 0.9, 0.9),
    "to 4:3": lambda image: crop(image, 1, 0.75),
    "crop 90%": lambda image: crop(image, 0.9, 0.9),
    "crop 75%": lambda image: crop(image, 0.75, 0.75),
    "crop 60%": lambda image: crop(image, 0.6, 0.6),
}


def main(folders: list[Path], images: int = 400) -> None:
    print("| Images |", " | ".join(EDITS), "| Originals joined | CPU ms an image |")
    for folder in folders:
        DRAW.seed(0)
        found = find_images(folder)
        originals = DRAW.sample(found, min(images, len(found)))
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["DESPUR_CACHE"] = scratch
            copies = [f"{scratch}/{row}.jpg" for row in range(EACH * len(EDITS))]
            for row, path in enumerate(copies):
                list(EDITS.values())[row // EACH](open_image(originals[row])).save(path, quality=75)
            started = time.process_time()
            groups = near_copies(copies + originals).tolist()
            cost = 1000 * (time.process_time() - started) / len(groups)
        hits = [groups[row] == groups[len(copies) + row] for row in range(len(copies))]
        recall = [str(sum(hits[start : start + EACH])) for start in range(0, len(hits), EACH)]
        firsts: dict[int, str] = {}
        pairs = [
            (firsts.setdefault(group, path), path) for group, path in zip(groups[len(copies) :], originals, strict=True)
        ]
        joined = [pair for pair in pairs if pair[0] != pair[1]]
        print(f"| {folder.name} |", " | ".join(recall), f"| {len(joined)} of {len(originals):,} | {cost:.0f} |")
        for pair in joined:
            typer.echo("\t".join(pair), err=True)


if __name__ == "__main__":
    typer.run(main)
