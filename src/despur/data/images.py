"""Decoding image files."""

from pathlib import Path

from PIL import Image, ImageOps

from despur.errors import DespurError


def open_image(path: str | Path, min_side: int | None = None) -> Image.Image:
    """The upright RGB picture. A large JPEG is decoded at reduced size, down to `min_side` pixels."""
    try:
        with Image.open(path) as image:
            if min_side:
                image.draft(None, (min_side, min_side))
            return ImageOps.exif_transpose(image).convert("RGB")
    except OSError as error:
        raise DespurError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from None
