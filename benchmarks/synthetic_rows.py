"""A dataset of any size without the cost of encoding it: tiny files, with random features for them and for texts.

Each class has a context of its own, which 95% of its images show, and which is easier to see than the class.
"""

import io
import os
import random
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import normalize

from despur.backbone.clip import Backbone
from despur.backbone.encoder import Encoder
from despur.backbone.object_views import ObjectBackbone
from despur.copies import search

SIDE, USUAL_SHARE, ROWS_AT_ONCE = 8, 0.95, 4096


def write_files(folder, names, count):
    """Class folders of distinct images. A file's name holds its class and its context."""
    blank, draw = io.BytesIO(), random.Random(0)
    Image.new("RGB", (SIDE, SIDE)).save(blank, "BMP")
    header = blank.getvalue()[: -3 * SIDE**2]
    for label, name in enumerate(names):
        (folder / name).mkdir(parents=True)
        for number in range(count // len(names)):
            other = (label + draw.randrange(1, len(names))) % len(names)
            path = folder / name / f"{label}_{label if draw.random() < USUAL_SHARE else other}_{number}.bmp"
            path.write_bytes(header + draw.randbytes(3 * SIDE**2))


def draw_features_instead_of_encoding(classes):
    torch.manual_seed(0)
    # The more classes, the further each must stand out of the noise to be told from the rest.
    lead = 1 + np.log10(classes)

    @cache
    def directions(width):
        return normalize(torch.randn(2, classes, width, generator=torch.Generator().manual_seed(width)), dim=2)

    def view(width, labels, contexts, of_class, of_context):
        signal = of_class * directions(width)[0, labels] + of_context * directions(width)[1, contexts]
        return normalize(lead * signal + torch.randn(len(labels), width))

    def rows(backbone, paths):
        stems = [Path(path).stem.split("_") for path in paths]
        facts = torch.tensor([[int(each) for each in own[:2]] if len(own) == 3 else [0, 0] for own in stems]).T
        if isinstance(backbone, Backbone):
            return view(backbone.dim, *facts, 1.8, 2.2)
        if not isinstance(backbone, ObjectBackbone):
            return torch.rand(len(paths), backbone.dim)
        of_object, patches, around = backbone.widths
        attention = torch.rand(len(paths), patches) * torch.linspace(0, 1, patches) ** 4
        return torch.cat([view(of_object, *facts, 1.8, 0), attention, view(around, *facts, 0, 3)], 1)

    def encode(encoder, items, tuned_blocks=0):
        for start in range(0, len(items), ROWS_AT_ONCE):
            yield rows(encoder.backbone, [os.fspath(path) for path, _ in items[start : start + ROWS_AT_ONCE]])

    def encode_texts(backbone, texts):
        seeds = (torch.Generator().manual_seed(zlib.crc32(text.encode())) for text in texts)
        return torch.stack([torch.randn(backbone.dim, generator=seed) for seed in seeds])

    Encoder.encode, Backbone._encode_padded = encode, encode_texts
    search._signatures, search._group = len, np.arange  # no image is a copy
