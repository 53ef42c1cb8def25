"""What `predict` is given: files, folders, and images in memory, which are read as their files would be."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from despur.data.decoding import Deep
from despur.data.folders import absolute, by_extension, find_images
from despur.data.images import scaled
from despur.data.in_memory import InMemory
from despur.data.scale import Scale
from despur.errors import DespurError
from despur.extras import first_line
from despur.limits import check_pixels
from despur.terminal import say

_REMEDY = (
    "Give image files or folders, PIL images, H×W×3 uint8 arrays, a list of any of those, "
    "or an N×3×H×W float tensor from 0 to 1."
)
_ROUNDING = 0.5 / 255


def image_sources(images: Any, scale: Scale) -> Iterator[str]:
    """For each image, in order, what `open_image` takes. One in memory is named after its place: `<image 0>`."""
    others, count = Counter[str](), 0
    for given in images if _is_collection(images) else [images]:
        if isinstance(given, str | PathLike):
            for path in _files(given, others):
                yield scaled(path, scale)
                count += 1
            continue
        for image in _pil_images(given):
            yield _shown(image, f"<image {count}>", scale)
            count += 1
    if others:
        say(f"Left out, because they are no images that despur reads: {by_extension(others)}.")
    if not count:
        raise DespurError(f"No images were given. {_REMEDY}")


def _is_collection(given: Any) -> bool:
    if hasattr(given, "shape"):  # of arrays and tables, only a column lists images
        return len(given.shape) == 1 and getattr(getattr(given, "dtype", None), "kind", "") in ("O", "U", "T")
    return isinstance(given, Iterable) and not isinstance(given, str | bytes | bytearray | Mapping)


def _files(given: Any, others: Counter[str]) -> list[str]:
    path = absolute(given)
    if not path.exists():
        raise DespurError(f"{given} does not exist. Give image files or folders of them.")
    found = find_images(path, others) if path.is_dir() else [str(path)]
    if not found:
        raise DespurError(f"{given} holds no images. Give image files or folders of them.")
    return found


def _pil_images(given: Any) -> Iterable[Image.Image]:
    from torch import Tensor

    if isinstance(given, Image.Image):
        return [given]
    kind = type(given).__name__
    if not isinstance(given, np.ndarray | Tensor):
        raise DespurError(f"An object of type {kind} is no image. {_REMEDY}")
    shape = tuple(given.shape)
    if isinstance(given, np.ndarray) and given.dtype == np.uint8 and shape[2:] == (3,) and all(shape):
        return [Image.fromarray(given)]
    if isinstance(given, Tensor) and given.is_floating_point() and len(shape) == 4 and shape[1] == 3 and all(shape):
        low, high = map(float, given.detach().aminmax())
        if not -_ROUNDING <= low <= high <= 1 + _ROUNDING:
            raise DespurError(
                f"The tensor's values run from {low:.3g} to {high:.3g}. Give them from 0 to 1, and not normalised."
            )
        levels = ((255 * each.float().clamp(0, 1)).round().byte() for each in given.detach())
        return (Image.fromarray(each.permute(1, 2, 0).cpu().numpy()) for each in levels)
    raise DespurError(f"despur cannot read the {kind} of shape {shape} and type {given.dtype} as images. {_REMEDY}")


def _shown(image: Image.Image, name: str, scale: Scale) -> InMemory:
    """The caller's image stays as it is."""
    if not image.width * image.height:
        raise DespurError(f"{name} has no pixels. Leave it out.")
    check_pixels(image.width * image.height, name)
    try:
        image.load()
        with suppress(Exception):  # damaged metadata, which is ignored in a file too
            image = ImageOps.exif_transpose(image)
        if image.mode.startswith(("I", "F")):
            return InMemory.of(name, scale.show(Deep(np.asarray(image), "float" if image.mode == "F" else "integer")))
        return InMemory.of(name, scale.show(image.convert("LA") if image.mode == "La" else image))
    except Exception as error:  # an image that is opened but not yet loaded may be damaged, or closed
        raise DespurError(f"{name} cannot be read ({first_line(error)}). Open it again, or leave it out.") from None
