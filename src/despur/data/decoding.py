"""From a file of any format to the values that it stores."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from despur.data.dicom import dicom_values, is_dicom
from despur.errors import DespurError
from despur.limits import MAX_PIXELS, check_pixels

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_guard_lock = threading.Lock()


class Deep(NamedTuple):
    """Values that need a range before they can be shown."""

    values: NDArray  # [height, width] or [height, width, 3]
    kind: str  # integer, float or dicom: each has its own units, and so its own range
    inverted: bool = False
    alpha: Image.Image | None = None


def decode(path: str | Path, min_side: int | None = None, deep_colour: bool = True) -> Image.Image | Deep:
    """The first frame, upright. A large JPEG is decoded at reduced size, down to `min_side` pixels."""
    if is_dicom(path):
        values, inverted = dicom_values(path)
        if values.dtype != np.uint8:
            return Deep(values, "dicom", inverted)
        return Image.fromarray(255 - values if inverted else values)

    def pixels(image: Image.Image) -> Image.Image | Deep:
        if deep_colour and _has_deep_colour(image):
            if getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == 2:
                with suppress(ValueError):  # a compression that only Pillow reads, and to 8 bits
                    return _tiff_values(path)
                return _upright(image)
            low_bytes = np.asarray(with_pillow(path, _low_bytes))
            return _deep(np.asarray(_upright(image), np.uint16) << 8 | low_bytes, image.mode == "RGBA")
        if min_side:
            image.draft(None, (min_side, min_side))
        image = _upright(image)
        return _deep(np.asarray(image), False) if image.mode.startswith(("I", "F")) else image

    try:
        return with_pillow(path, pixels)
    except UnidentifiedImageError:
        if not is_tiff(path):
            raise
    return _tiff_values(path)


def storage(path: str | Path) -> str:
    """`deep`, `transparent` or `ordinary`, from the header alone."""

    def judge(image: Image.Image) -> str:
        if image.mode.startswith(("I", "F")) or _has_deep_colour(image):
            return "deep"
        return "transparent" if image.has_transparency_data else "ordinary"

    try:
        if is_dicom(path):
            return "deep"
        return "ordinary" if _start(path).startswith(b"\xff\xd8") else with_pillow(path, judge)
    except Exception:  # a TIFF that only tifffile reads, or a damaged file, which decoding reports
        return "deep"


def with_pillow[Result](path: str | Path, use: Callable[[Image.Image], Result]) -> Result:
    """Open the file and `use` it, under despur's limit on pixels."""

    def attempt() -> Result:
        with _open(path) as image:
            check_pixels(image.width * image.height, path)
            return use(image)

    try:
        return attempt()
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        # Pillow's guard refuses a 200-megapixel photo. It belongs to the whole process, so it is put back at once.
        with _guard_lock:
            guard, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            try:
                return attempt()
            except Image.DecompressionBombError, Image.DecompressionBombWarning:
                check_pixels(MAX_PIXELS + 1, path)
                raise
            finally:
                Image.MAX_IMAGE_PIXELS = guard


def is_tiff(path: str | Path) -> bool:
    return _start(path).startswith(_TIFF_STARTS)


def _start(path: str | Path) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path for each of a million files is slow
        return file.read(8)


def _open(path: str | Path) -> Image.Image:
    try:
        return Image.open(path)
    except UnidentifiedImageError:
        if _start(path)[4:] != b"ftyp":
            raise
    from pillow_heif import register_heif_opener

    register_heif_opener()
    return Image.open(path)


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    with suppress(Exception):  # damaged metadata, which viewers ignore too
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _raw_mode(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else arguments[0]


def _has_deep_colour(image: Any) -> bool:
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA") or not image.tile:
        return False
    return _raw_mode(image.tile[0].args).startswith(("RGB;16", "RGBA;16", "RGBX;16", "R;16"))


def _low_bytes(image: Any) -> Image.Image:
    """Pillow keeps a colour's high byte, so 12 bits are all but black. Told the other byte order, it keeps the low."""

    def swapped(arguments: Any) -> Any:
        mode = _raw_mode(arguments)
        order = sys.byteorder[0].upper() if mode.endswith("N") else mode[-1]
        mode = mode[:-1] + ("B" if order == "L" else "L")
        return mode if isinstance(arguments, str) else (mode, *arguments[1:])

    image.tile = [tile._replace(args=swapped(tile.args)) for tile in image.tile]
    return _upright(image)


def _tiff_values(path: str | Path) -> Deep:
    """Pillow reads no doubles, no floats in colour, and only 8 bits of separate planes."""
    from tifffile import EXTRASAMPLE, TiffFile

    with TiffFile(path) as file:
        page = file.pages.first
        check_pixels(page.imagewidth * page.imagelength, path)
        has_alpha = page.extrasamples == (EXTRASAMPLE.UNASSALPHA,)
        if page.samplesperpixel - has_alpha not in (1, 3):
            raise DespurError(f"{path} has {page.samplesperpixel} bands. Save the one, or the three, to look at.")
        values = page.asarray()
        return _deep(np.moveaxis(values, 0, 2) if page.axes == "SYX" else values, has_alpha)


def _deep(values: NDArray, has_alpha: bool) -> Deep:
    kind = "float" if values.dtype.kind == "f" else "integer"
    if not has_alpha:
        return Deep(values, kind)
    opacity = values[..., -1] / (1 if kind == "float" else np.iinfo(values.dtype).max)
    alpha = Image.fromarray((255 * np.nan_to_num(opacity).clip(0, 1)).round().astype(np.uint8))
    return Deep(values[..., :3] if values.shape[2] == 4 else values[..., 0], kind, alpha=alpha)
