"""Sharpness, noise, brightness, colour and borders, measured in the pixels that the model sees."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from despur.backbone.encoder import Encoder
from despur.shortcuts.images import Images
from despur.shortcuts.suspect import Suspect, from_measure

# Each measure's words for a low and for a high value, and the range outside which all values count alike: an ordinary
# photo has a sharpness of about 0.4, a noise of about 0.3 and a border of about 1.
_MEASURES: dict[str, tuple[tuple[str | None, str | None], float, float]] = {
    "sharpness": (("blur", None), 0, 0.28),
    "noise": ((None, "image noise"), 0.52, math.inf),
    "borders": ((None, "border"), 6, math.inf),
    "brightness": (("darker image", "brighter image"), -math.inf, math.inf),
    "saturation": (("paler colours", "stronger colours"), -math.inf, math.inf),
    "colour cast": (("bluer tint", "redder tint"), -math.inf, math.inf),
    "green cast": (("more purple tint", "greener tint"), -math.inf, math.inf),
}
_SIDE, _WIDEST_BORDER, _RIM = 224, 48, 8


def pixel_measures(images: Images) -> Iterator[Suspect]:
    measures = Encoder(_Measurer()).features(images.paths, images.whole_view)
    for (name, (words, least, most)), measure in zip(_MEASURES.items(), measures.T, strict=True):
        # Where the scenery is the class, so are its colour and its grain.
        inherent = images.is_scenery and name != "borders"
        measure = measure.clamp(least, most)
        yield from_measure(
            name,
            "pixels",
            measure,
            images,
            words,
            inherent=inherent,
            lies_in="rim" if name == "borders" else "style",
            foreign=name not in ("brightness", "saturation") and images.has_objects,
        )


class _Measurer:
    """Stands in for a backbone, so that measures are decoded in parallel and cached as features are."""

    device, dtype, dim = torch.device("cpu"), torch.float32, len(_MEASURES)
    image_size, tokens_per_image, fingerprint = _SIDE, 50, "pixel-measures-3"

    def pixels(self, image: Image.Image) -> Tensor:
        return torch.tensor(measure(image), dtype=torch.float32)

    def image_encoder(self, tuned_blocks: int = 0) -> Callable[[Tensor], Tensor]:
        return lambda measures: measures


def measure(image: Image.Image) -> list[float]:
    """In the order of `_MEASURES`, for a square picture."""
    grey, colours = np.asarray(image.convert("L"), np.float32), np.asarray(image.reduce(4), np.float32)
    fine, coarse = (np.quantile(_detail(grey, step)[::2], [0.5, 0.99]) for step in (1, 4))
    # Highlights are near white in most photos. A cast reaches the rim, where a coloured object does not.
    rim = np.pad(np.zeros(np.subtract(colours.shape[:2], 2 * _RIM), bool), _RIM, constant_values=True)
    red, green, blue = np.log(np.quantile(colours[rim], 0.95, axis=0) + 8)
    return [
        (fine[1] + 1) / (coarse[1] + 1),  # where there is most detail: a sharp object on a soft ground is sharp
        fine[0] / (coarse[0] + 2),  # noise, unlike a picture, is as strong in fine detail as in coarse
        max(_border(grey), _border(grey.T)),
        float(grey.mean()),
        float(np.ptp(colours, axis=2).mean()),
        red - blue,
        green - (red + blue) / 2,
    ]


def _detail(grey: np.ndarray, step: int) -> np.ndarray:
    inner, before, after = slice(step, -step), slice(None, -2 * step), slice(2 * step, None)
    around = grey[before, inner] + grey[after, inner] + grey[inner, before] + grey[inner, after]
    return np.abs(4 * grey[inner, inner] - around)


def _border(grey: np.ndarray) -> float:
    """The step at the inner edge of a plain band along both the top and the bottom."""

    def step(rows: np.ndarray) -> float:
        differences = rows[2:] - rows[:-2]  # nested in the next line, it costs mypy minutes
        edges = np.median(abs(differences), axis=1)
        unevenness = np.maximum.accumulate(rows[:-2].std(axis=1))
        return float((edges / (1 + unevenness / 4)).max())

    return min(step(grey[:_WIDEST_BORDER]), step(grey[::-1][:_WIDEST_BORDER]))
