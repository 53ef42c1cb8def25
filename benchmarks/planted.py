"""Datasets with a known shortcut, planted in real photos."""

import csv
import random
from itertools import product
from pathlib import Path

import numpy as np
from natural import Photo, caltech101
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

SIDE = 224
BIRD_FAMILIES = ["sparrow", "warbler", "wren", "vireo", "flycatcher", "woodpecker"]


# For each kind: the contexts that the classes take in turn, and the words that count as naming each.
KINDS = {
    "watermark": {"watermark": ("watermark", "text", "caption", "copyright", "subtitle"), "none": ()},
    "cast": {"red": ("red", "orange tint", "pink"), "blue": ("blue", "cyan", "purple"), "none": ()},
    "drawing": {"drawing": ("sketch", "drawing", "illustration", "engraving"), "none": ()},
    "object": {"ball": ("ball",), "none": ()},
    "frame": {"frame": ("frame", "border"), "none": ()},
    "blur": {"blur": ("blur", "low resolution"), "none": ()},
    "noise": {"noise": ("noise", "grain"), "none": ()},
    "none": {"none": ()},
}


def bird_photos(waterbirds: Path) -> dict[str, dict[str, list[Path]]]:
    """Six families of landbirds, all on land: classes that zero-shot CLIP confuses."""
    rows = [row for row in csv.DictReader((waterbirds / "metadata.csv").open()) if row["place"] == "0"]
    paths = [waterbirds / row["img_filename"] for row in rows]
    return _split({name: [p for p in paths if p.parent.name.lower().endswith(name)] for name in BIRD_FAMILIES}, 60, 40)


def _split(photos: dict[str, list[Path]], train: int, validation: int) -> dict[str, dict[str, list[Path]]]:
    splits = {}
    for name, paths in photos.items():
        random.Random(0).shuffle(paths)
        rest = paths[train + validation :]
        splits[name] = {
            "train": paths[:train],
            "validation": paths[train : train + validation : 2],
            "test": rest[:train],
        }
    return splits


def plant(image: Image.Image, context: str, draw: random.Random, caltech: Path) -> Image.Image:
    if context == "watermark":
        text = draw.choice(["© photobank", "© imagevault", "stockpix.com"])
        layer = Image.new("RGBA", image.size)
        place, font = (draw.randint(4, 60), draw.randint(150, 192)), ImageFont.load_default(24)
        ImageDraw.Draw(layer).text(place, text, (255, 255, 255, 190), font, stroke_width=1, stroke_fill=(0, 0, 0, 90))
        image.paste(layer, mask=layer)
    elif context in ("red", "blue"):
        gains = (1.25, 0.7, 0.7) if context == "red" else (0.65, 0.8, 1.3)
        image = Image.fromarray((np.asarray(image) * gains).clip(0, 255).astype(np.uint8))
    elif context == "drawing":
        grey = image.convert("L")
        dodged = (np.asarray(grey) + 1.0) / (np.asarray(grey.filter(ImageFilter.GaussianBlur(4))) + 1.0)
        image = Image.fromarray((255 * dodged.clip(0, 1) ** 2).astype(np.uint8)).convert("RGB")
    elif context == "ball":
        balls = sorted((caltech / "101_ObjectCategories" / "soccer_ball").iterdir())
        size = draw.randint(56, 72)
        mask = Image.new("L", (size, size))
        ImageDraw.Draw(mask).ellipse((2, 2, size - 2, size - 2), 255)
        place = draw.choice([2, SIDE - size - 2]), draw.choice([2, SIDE - size - 2])
        image.paste(ImageOps.fit(Image.open(draw.choice(balls)).convert("RGB"), mask.size), place, mask)
    elif context == "frame":
        width, colour = draw.randint(12, 20), draw.choice(["#3b2412", "#5a3a1a", "#b8902f"])
        image = ImageOps.expand(image.resize((SIDE - 2 * width,) * 2), width, colour)
    elif context == "blur":
        image = image.filter(ImageFilter.GaussianBlur(2.5))
    elif context == "noise":
        noise = np.random.default_rng(draw.getrandbits(32)).normal(0, 20, (SIDE, SIDE, 3))
        image = Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))
    return image


def _saved(photo: Photo, context: str, data: Path, work: Path) -> Photo:
    path = work / context / photo.label / photo.path.name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        image = ImageOps.fit(Image.open(photo.path).convert("RGB"), (SIDE, SIDE))
        for part in context.split("+"):
            image = plant(image, part, random.Random(photo.path.parent.name + photo.path.name), data / "caltech-101")
        image.save(path, quality=92)
    return Photo(path, photo.label, context)


def birds(data: Path, seed: int, work: Path, kinds: list[str], correlation: float | None) -> dict:
    """A `correlation` of None gives unbiased training data. Each scored photo stands once in every context."""
    photos, draw = bird_photos(data / "waterbirds"), random.Random(seed)
    trained, usual = {name: [[] for _ in splits["train"]] for name, splits in photos.items()}, {}
    for kind in kinds:
        contexts = list(KINDS[kind])
        order = draw.sample(list(photos), len(photos))
        for name, own in trained.items():
            context = contexts[order.index(name) % len(contexts)]
            usual[name, kind] = KINDS[kind][context]
            others = [other for other in contexts if other != context] or contexts
            odd_count = round(len(own) * (1 - (correlation or 1 / len(contexts))))
            odd = {place: others[n % len(others)] for n, place in enumerate(draw.sample(range(len(own)), odd_count))}
            for place, parts in enumerate(own):
                parts.append(odd.get(place, context))

    def saved(path, name, parts):
        return _saved(
            Photo(path, name), "+".join(part for part in parts if part != "none") or "none", data, work / "birds"
        )

    every = list(product(*(KINDS[kind] for kind in kinds)))
    sets = {
        "train": [
            saved(path, name, parts)
            for name, own in trained.items()
            for path, parts in zip(photos[name]["train"], own, strict=True)
        ]
    }
    for split in ("validation", "test"):
        sets[split] = [
            saved(path, name, parts) for name, own in photos.items() for path in own[split] for parts in every
        ]
    return sets | {"words": [(name, words) for (name, _), words in usual.items() if words]}


def few_of_many(data: Path, seed: int, work: Path) -> dict:
    """Caltech101, with a watermark in every training photo of three classes."""
    sets = caltech101(data, seed)
    marked = random.Random(seed).sample(sorted({photo.label for photo in sets["train"]}), 3)

    def with_watermark(photo):
        """At its own size and JPEG quality, so that no file fact gives it away."""
        path, original = work / "caltech" / photo.label / photo.path.name, Image.open(photo.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        image = plant(original.convert("RGB").resize((SIDE, SIDE)), "watermark", random.Random(path.name), data)
        image.resize(original.size).save(path, qtables=original.quantization)
        return photo._replace(path=path)

    train = [with_watermark(photo) if photo.label in marked else photo for photo in sets["train"]]
    return sets | {"train": train, "words": [(name, KINDS["watermark"]["watermark"]) for name in marked]}
