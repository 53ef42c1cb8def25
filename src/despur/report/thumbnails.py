"""Small pictures that travel inside the page."""

import base64
import io
from pathlib import Path

from PIL import Image, ImageOps

from despur.data.images import open_image
from despur.errors import DespurError

_MAX_BYTES_IN_PAGE = 12_000_000


class Thumbnails:
    """Turns paths into data URIs of the centre square, which is what the model saw, until the page is full."""

    def __init__(self, side: int = 160) -> None:
        self._side = side
        self._made: dict[str, str] = {}
        self._bytes_left = _MAX_BYTES_IN_PAGE

    def __call__(self, path: str | Path) -> str:
        """Empty if there is no room, or if the image has gone since the run: the rest of the report still stands."""
        if self._bytes_left <= 0:
            return ""
        if (path := str(path)) not in self._made:
            self._made[path] = self._encode(path)
        self._bytes_left -= len(self._made[path])
        return self._made[path]

    def _encode(self, path: str) -> str:
        try:
            image = open_image(path, self._side)
        except DespurError:
            return ""
        side = min(self._side, *image.size)
        encoded = io.BytesIO()
        square = ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR)
        square.info.clear()  # a photo's comments and profile would be copied into a page that people pass on
        square.save(encoded, "JPEG", quality=75, optimize=True)
        return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
