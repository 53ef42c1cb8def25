"""Small pictures that travel inside the page."""

import base64
import io
import math
from collections.abc import Sequence

from PIL import Image, ImageChops

from despur.data.images import open_image
from despur.errors import DespurError

_MAX_BYTES_IN_PAGE = 12_000_000


class Thumbnails:
    """Turns paths into data URIs of squares, squashed as the model sees them, until the page is full."""

    def __init__(self, side: int = 160) -> None:
        self._side = side
        self._made: dict[tuple[object, ...], str] = {}
        self._bytes_left = _MAX_BYTES_IN_PAGE

    def __call__(self, path: str, lit: Sequence[float] = ()) -> str:
        """Empty if there is no room, or if the image has gone since the run: the rest of the report still stands.

        `lit` is a square grid from 0 to 1, and darkens the picture where it is low.
        """
        if self._bytes_left <= 0:
            return ""
        if (key := (path, *lit)) not in self._made:
            self._made[key] = self._encode(path, lit)
        self._bytes_left -= len(self._made[key])
        return self._made[key]

    def _encode(self, path: str, lit: Sequence[float]) -> str:
        try:
            image = open_image(path, self._side)
        except DespurError:
            return ""
        side = min(self._side, *image.size)
        square = image.resize((side, side), Image.Resampling.BILINEAR)
        if lit:
            grid = Image.frombytes("L", (math.isqrt(len(lit)),) * 2, bytes(round(30 + 225 * each) for each in lit))
            square = ImageChops.multiply(square, grid.resize(square.size, Image.Resampling.BILINEAR).convert("RGB"))
        return data_uri(square)


def data_uri(picture: Image.Image) -> str:
    encoded = io.BytesIO()
    picture.info.clear()  # a photo's comments and profile would be copied into a page that people pass on
    picture.save(encoded, "JPEG", quality=75, optimize=True)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
