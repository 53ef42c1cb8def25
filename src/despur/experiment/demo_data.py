"""A synthetic dataset with a planted shortcut: one shape lies mostly on grass, the other mostly on water."""

import math
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter

from despur.data.tables import write_table
from despur.files import atomic_file

_TABLE = "synthetic-shapes.csv"
_SIDE = 224
_CORNERS = {"pentagon": 5, "hexagon": 6}
_USUAL = {"pentagon": "grass", "hexagon": "water"}
_TRAINING, _AGAINST, _TEST_PER_GROUP = 120, 2, 50
_COLOURS = ("#e53935", "#fb8c00", "#fdd835", "#d81b60", "#8e24aa", "#fafafa", "#6d4c41")


def is_demo(data: Path) -> bool:
    return data.name == _TABLE


def draw_demo_data(folder: Path) -> Path:
    """The dataset's CSV file. Only test rows have a group."""
    draw, rows = random.Random(0), []
    for shape, usual in _USUAL.items():
        (other,) = set(_USUAL.values()) - {usual}
        wanted = [("train", usual)] * (_TRAINING - _AGAINST) + [("train", other)] * _AGAINST
        wanted += [("test", usual), ("test", other)] * _TEST_PER_GROUP
        for number, (split, ground) in enumerate(wanted):
            path = f"{split}/{shape}/{number:03}.jpg"
            with atomic_file(folder / path) as file:
                _with_shape(_ground(ground, draw), _CORNERS[shape], draw).save(file, "JPEG", quality=90)
            rows.append([path, shape, split, ground if split == "test" else ""])
    write_table(folder / _TABLE, ["path", "label", "split", "group"], rows)
    return folder / _TABLE


def _ground(kind: str, draw: random.Random) -> Image.Image:
    base = (62, 128, 40) if kind == "grass" else (30, 108, 178)
    image = Image.new("RGB", (_SIDE, _SIDE), base)
    pen = ImageDraw.Draw(image)
    for _ in range(2500 if kind == "grass" else 500):
        x, y, light = draw.uniform(-20, _SIDE), draw.uniform(0, _SIDE + 20), draw.gauss(0, 28)
        colour = tuple(min(max(round(channel + light), 0), 255) for channel in base)
        if kind == "grass":
            pen.line([(x, y), (x + draw.uniform(-6, 6), y - draw.uniform(10, 24))], colour)
        else:
            pen.line([(x + step, y + 2 * math.sin((x + step) / 7 + y)) for step in range(0, 40, 3)], colour, 2)
    return image.filter(ImageFilter.GaussianBlur(0.4 if kind == "grass" else 0.9))


def _with_shape(image: Image.Image, corners: int, draw: random.Random) -> Image.Image:
    x, y = (draw.uniform(0.42, 0.58) * _SIDE for _ in range(2))
    circle = x, y, draw.uniform(0.12, 0.2) * _SIDE
    ImageDraw.Draw(image).regular_polygon(circle, corners, draw.uniform(0, 360), draw.choice(_COLOURS), "#222222", 2)
    return image
