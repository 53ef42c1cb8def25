"""Ways of looking at an image before the backbone's own preprocessing. A view's repr is its cache key."""

import math
import random
from dataclasses import dataclass
from typing import Protocol

from PIL import Image, ImageOps

_THINNEST = 32


class View(Protocol):
    def render(self, image: Image.Image, size: int) -> Image.Image: ...


@dataclass(frozen=True)
class Centre:
    """The image as the backbone sees it at test time."""

    def render(self, image: Image.Image, size: int) -> Image.Image:
        longest = _THINNEST * min(image.size)
        if max(image.size) <= longest + 1:
            return image
        # Preprocessing enlarges the short side before it crops, which would take gigabytes for a very thin image.
        left, top = (max(side - longest, 0) // 2 for side in image.size)
        return image.crop((left, top, image.width - left, image.height - top))


@dataclass(frozen=True)
class Crop:
    """A box, in fractions of the width and height, stretched to a square."""

    left: float
    top: float
    right: float
    bottom: float

    def render(self, image: Image.Image, size: int) -> Image.Image:
        box = self.left * image.width, self.top * image.height, self.right * image.width, self.bottom * image.height
        return image.resize((size, size), Image.Resampling.BICUBIC, box)


CORNERS = tuple(Crop(left, top, left + 0.4, top + 0.4) for left in (0.0, 0.6) for top in (0.0, 0.6))
MIDDLE = Crop(0.3, 0.3, 0.7, 0.7)


@dataclass(frozen=True)
class Augmented:
    """A random resized crop and flip, drawn from `seed` and the picture itself: each image gets its own."""

    seed: int
    scale: tuple[float, float] = (0.08, 1.0)
    flip: bool = True

    def render(self, image: Image.Image, size: int) -> Image.Image:
        draw = random.Random(b"%d " % self.seed + image.resize((8, 8), Image.Resampling.NEAREST).tobytes())
        view = self._draw_box(draw, image.width / image.height).render(image, size)
        return ImageOps.mirror(view) if self.flip and draw.random() < 0.5 else view

    def _draw_box(self, draw: random.Random, image_ratio: float) -> Crop:
        for _ in range(10):
            area, ratio = draw.uniform(*self.scale), math.exp(draw.uniform(math.log(3 / 4), math.log(4 / 3)))
            width, height = math.sqrt(area * ratio / image_ratio), math.sqrt(area / ratio * image_ratio)
            if width <= 1 and height <= 1:
                left, top = draw.uniform(0, 1 - width), draw.uniform(0, 1 - height)
                return Crop(left, top, min(left + width, 1), min(top + height, 1))
        width, height = min(4 / 3 / image_ratio, 1), min(4 / 3 * image_ratio, 1)
        return Crop((1 - width) / 2, (1 - height) / 2, (1 + width) / 2, (1 + height) / 2)
