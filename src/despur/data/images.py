"""Decoding image files."""

import hashlib
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from despur.errors import DespurError
from despur.limits import MAX_PIXELS

# Pillow warns at its limit and refuses at twice that, from the header alone. Its default refuses a 200-megapixel photo.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

_WHITE_LEVELS = (255, 4095, 65535)


def content_digest(path: str | Path) -> bytes:
    """16 bytes that identify the file's content."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - a Path for each of a million files is slow
            digest = hashlib.sha256()
            while block := file.read(1 << 20):
                digest.update(block)
            return digest.digest()[:16]
    except OSError as error:
        raise _unreadable(path, error) from None


def open_image(path: str | Path, min_side: int | None = None) -> Image.Image:
    """The upright RGB picture. A large JPEG is decoded at reduced size, down to `min_side` pixels."""
    try:
        with Image.open(path) as image:
            if min_side:
                image.draft(None, (min_side, min_side))
            image.load()
            with suppress(Exception):  # damaged metadata, which viewers ignore too
                ImageOps.exif_transpose(image, in_place=True)
            return _as_rgb(image)
    except Image.DecompressionBombError:
        raise DespurError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels. Scale it down.") from None
    except Exception as error:  # Pillow's decoders raise many types on a damaged file
        raise _unreadable(path, error) from None


def _unreadable(path: str | Path, error: Exception) -> DespurError:
    if isinstance(error, UnidentifiedImageError):
        return DespurError(f"{path} is damaged, or in a format that cannot be read. Save it as JPEG, or remove it.")
    cause = getattr(error, "strerror", None) or error
    return DespurError(f"{path} cannot be read as an image ({cause}). Replace or remove it.")


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _as_8_bit(image)
    if image.has_transparency_data:
        # The colours under transparent pixels are arbitrary; show what a viewer shows.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _as_8_bit(image: Image.Image) -> Image.Image:
    """Pillow would clip deep greys to white. Files do not say how many bits they use, so the values have to."""
    values = np.nan_to_num(np.array(image, dtype=np.float32), copy=False, posinf=0, neginf=0)
    values -= min(values.min(), 0)
    brightest = values.max()
    levels = (1, *_WHITE_LEVELS) if image.mode == "F" else _WHITE_LEVELS
    values *= 255 / next((level for level in levels if brightest <= level), brightest)
    return Image.fromarray(values.round().astype(np.uint8))
