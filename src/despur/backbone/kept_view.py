"""A view that several backbones share. Decoding a large image can take longer than encoding it."""

from collections.abc import Callable

from PIL import Image

from despur.backbone.views import View
from despur.data.digests import file_stamp

_MOST_PIXELS = 2**27  # Pillow holds four bytes for each
_LEAST_REDUCTION = 4  # in area: an image nearer to its picture's size is as cheap to decode again


class KeptView:
    """The same view under the same cache key, which keeps the pictures of the first large images that it renders."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._pictures: dict[tuple[str, bytes, int], Image.Image] = {}
        self._pixel_count = 0

    def __repr__(self) -> str:
        return repr(self._view)

    def render(self, image: Image.Image, size: int) -> Image.Image:
        return self._view.render(image, size)

    def picture(self, path: str, size: int, opened: Callable[[str], Image.Image]) -> Image.Image:
        key = path, (stamp := file_stamp(path)), size
        if key in self._pictures:
            return self._pictures[key]
        picture = self.render(image := opened(path), size)
        area = picture.width * picture.height
        if stamp and image.width * image.height >= _LEAST_REDUCTION * area and self._pixel_count + area <= _MOST_PIXELS:
            self._pixel_count += area
            self._pictures[key] = picture
        return picture
