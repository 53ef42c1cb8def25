import json
import sys

import numpy as np
import pytest
from PIL import Image

from despur.cli.main import main
from despur.experiment.run import run
from despur.shortcuts.pseudo.folder import attribute_folder

SPURIOUS = {"duck": ["water"], "owl": ["forest"], "NA": []}


@pytest.fixture
def photos(tmp_path):
    """Three classes of unequal size, each a coloured square on a ground of its own."""
    noise = np.random.default_rng(0)
    for channel, (name, count) in enumerate({"duck": 15, "owl": 10, "NA": 5}.items()):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(count):
            pixels = noise.integers(0, 100, (40, 48, 3), dtype=np.uint8)
            pixels[10:28, 16:32, channel] += 150
            pixels[:6] += 60 * channel
            Image.fromarray(pixels).save(tmp_path / "photos" / name / f"{number}.png")
    return tmp_path / "photos"


@pytest.fixture
def out(tmp_path):
    """A random CLIP finds nothing by itself, so the folder starts with a user's attributes and pseudo images."""
    folder = tmp_path / "run"
    for name, attributes in SPURIOUS.items():
        for attribute in attributes:
            attribute_folder(folder / "pseudo_imgs", name, attribute).mkdir(parents=True)
            Image.new("RGB", (32, 32), "grey").save(attribute_folder(folder / "pseudo_imgs", name, attribute) / "a.jpg")
    (folder / "spurious_attrs.json").write_text(json.dumps(SPURIOUS))
    return folder


@pytest.fixture
def start(photos, out, tiny_clip):
    return lambda **options: run(photos, out, **{"backbone": str(tiny_clip), "precision": "fp32"} | options)


@pytest.fixture
def command(monkeypatch):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["despur", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    return call
