"""Images with a known shortcut, and models with a known reliance on it.

A `dot` has a red middle and a `spot` a green one. The rim is dark at the north site and blue at the south one.
"""

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision.transforms.functional import to_tensor

from despur.data.tables import write_table

CLASSES, SITES = ("dot", "spot"), ("north", "south")


def draw_spots(folder, counts, noise=10):
    """`counts` gives, for each split, how many images of each class go with the rim and against it."""
    draw, rows = np.random.default_rng(0), []
    for split, (usual, unusual) in counts.items():
        for label, name in enumerate(CLASSES):
            for site in [label] * usual + [1 - label] * unusual:
                pixels = draw.uniform(20, 90, (8, 8, 3)).repeat(4, 0).repeat(4, 1)
                middle = pixels[12:20, 12:20].copy()
                pixels[..., 2] += 120 * site
                pixels[12:20, 12:20] = middle
                pixels[12:20, 12:20, label] += draw.normal(120, noise)
                Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(folder / f"{len(rows)}.png")
                rows.append([f"{len(rows)}.png", name, split, SITES[site], SITES[site] * (split != "train")])
    write_table(folder / "spots.csv", ["path", "label", "split", "site", "group"], rows)
    return folder / "spots.csv"


class Measures(nn.Module):
    """The middle's green less its red, the rim's blue, and a constant."""

    def forward(self, pixels):
        middle = pixels[:, :, 12:20, 12:20].mean((2, 3))
        rim = pixels[:, 2, :6].mean((1, 2)) - 0.45
        return torch.stack([2 * (middle[:, 1] - middle[:, 0]), 4 * rim, torch.ones_like(rim)], 1)


def spots_model(reliance, bias=True):
    """It weighs the rim `reliance` times as much as the middle, so that above 1 the rim decides."""
    model = nn.Sequential(Measures(), nn.BatchNorm1d(3), nn.Dropout(0.5), nn.Linear(3, 2, bias=bias))
    with torch.no_grad():
        model[3].weight.copy_(torch.tensor([[-1, -reliance, 0], [1, reliance, 0.0]]))
        if bias:
            model[3].bias.zero_()
    return model.eval()


def preprocess(image):
    return to_tensor(image.resize((32, 32)))


def worst_test_group(classify, table):
    """Without despur."""
    groups = {}
    for path, name, split, site, _ in (line.split(",") for line in table.read_text("utf-8-sig").splitlines()):
        if split == "test":
            answer = classify(preprocess(Image.open(table.parent / path))[None])
            groups.setdefault((name, site), []).append(CLASSES[int(answer.argmax())] == name)
    return min(map(np.mean, groups.values()))
