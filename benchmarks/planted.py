"""Datasets with a known shortcut, planted in real photos."""

import csv
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

SIDE = 224
BIRD_FAMILIES = ["sparrow", "warbler", "wren", "vireo", "flycatcher", "woodpecker"]
ANIMALS = ["scorpion", "crab", "crayfish", "llama", "kangaroo", "ibis", "flamingo", "starfish"]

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


def animal_photos(caltech: Path) -> dict[str, dict[str, list[Path]]]:
    """Eight Caltech101 animals: classes that zero-shot CLIP knows well."""
    return _split({name: sorted((caltech / "101_ObjectCategories" / name).iterdir()) for name in ANIMALS}, 28, 14)


def _split(photos: dict[str, list[Path]], train: int, validation: int) -> dict[str, dict[str, list[Path]]]:
    splits = {}
    for name, paths in photos.items():
        random.Random(0).shuffle(paths)
        rest = paths[train + validation :]
        splits[name] = {"train": paths[:train], "validation": paths[train : train + validation], "test": rest[:train]}
    return splits


def plant(photo: Path, context: str, caltech: Path) -> Image.Image:
    image = ImageOps.fit(Image.open(photo).convert("RGB"), (SIDE, SIDE))
    draw = random.Random(photo.parent.name + photo.name)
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


def write_planted(
    folder: Path, photos: dict, kind: str, correlation: float | None, seed: int, scored: str, caltech: Path
) -> tuple[Path, dict[str, str]]:
    """A dataset's CSV, and each class's usual context. A `correlation` of None gives unbiased training data.

    Each scored photo stands once in every context. Training rows carry no group.
    """
    contexts, draw = list(KINDS[kind]), random.Random(seed)
    usual = {name: contexts[place % len(contexts)] for place, name in enumerate(draw.sample(list(photos), len(photos)))}
    rows = []
    for name, splits in photos.items():
        count = len(splits["train"])
        others = [context for context in contexts if context != usual[name]] or contexts
        odd_count = round(count * (1 - (correlation or 1 / len(contexts))))
        odd = {place: others[turn % len(others)] for turn, place in enumerate(draw.sample(range(count), odd_count))}
        chosen = [(photo, odd.get(place, usual[name]), "train") for place, photo in enumerate(splits["train"])]
        chosen += [(photo, context, "test") for photo in splits[scored] for context in contexts]
        for photo, context, split in chosen:
            path = Path(context) / name / photo.name
            if not (folder / path).exists():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                plant(photo, context, caltech).save(folder / path, quality=92)
            rows.append([path, name, split, context if split == "test" else ""])
    table = folder / f"{kind}-{correlation}-{seed}-{scored}.csv"
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([["path", "label", "split", "group"], *rows])
    return table, usual
