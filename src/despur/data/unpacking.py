"""Images that a table holds itself go to files in the cache, so that the rest of despur sees only files."""

import hashlib
import io
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image, ImageOps

from despur.cache.contents import UNPACKED_INDEX, UNPACKED_LOCK
from despur.cache.leases import Lease, hold_until_exit, mark_used
from despur.data.images import content_digest
from despur.data.tables import OTHER_HEADINGS, heading_key
from despur.errors import DespurError
from despur.extras import first_line
from despur.files import cache_root, write_bytes, write_text
from despur.names import folder_name, some
from despur.terminal import progress

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_TIFF_MODES = ("CMYK", "LAB", "I", "F", "I;16B", "I;16L")
_FROM_PIXELS = {"png": ".despur.png", "tiff": ".despur.tif"}
_SUFFIXES = {b"\xff\xd8": ".jpg", b"\x89P": ".png"}


def unpacked_root() -> Path:
    return cache_root().absolute() / "unpacked"


def is_from_pixels(path: str) -> bool:
    """Whether despur encoded the file itself, so that its header says nothing of the image's source."""
    return path.endswith(tuple(_FROM_PIXELS.values()))


def with_image_files(
    source: Path, cells: dict[str, Sequence[str]], embedded: Sequence[str], unpack: Callable[[str], list[str]]
) -> dict[str, Sequence[str]]:
    """`cells` with the column `path`, from whichever of the `embedded` columns holds the images to classify."""
    if not (images := [name for name in embedded if heading_key(name) in ("image", "img")]):
        # Beside the paths of real files, bytes or arrays under another heading may be masks, boxes or hashes.
        keys = set(map(heading_key, ("path", *OTHER_HEADINGS["path"])))
        paths = (cell for name, column in cells.items() if heading_key(name) in keys for cell in column[:1])
        if not embedded or any(os.path.isfile(source.parent / path) for path in paths):  # noqa: PTH113 - never raises
            return cells
        images = list(embedded)
    if len(images) > 1:
        raise DespurError(f"{source} holds images under {some(images)}. Call the column to classify 'image'.")
    return {name: column for name, column in cells.items() if heading_key(name) != "path"} | {"path": unpack(images[0])}


def unpack_file(path: Path, count: int, cells: Iterable[Any]) -> list[str]:
    """Into a folder named after the file's content. A row without bytes keeps the path that it gives."""
    folder = unpacked_root() / content_digest(path).hex()
    hold_until_exit([folder])
    mark_used(folder)
    folder.mkdir(parents=True, exist_ok=True)
    index = folder / UNPACKED_INDEX
    with FileLock(folder / UNPACKED_LOCK):
        rows = json.loads(index.read_bytes()) if index.is_file() else []
        if not rows or not {name for name, _ in rows if name} <= {entry.name for entry in folder.iterdir()}:
            index.unlink(missing_ok=True)
            rows = _write_images(cells, count, folder)
            write_text(index, json.dumps(rows))
    return [str(folder / name) if name else given for name, given in rows]


def _write_images(cells: Iterable[Any], count: int, folder: Path) -> list[tuple[str, str]]:
    """For each row, the name of the file written, if any, and the path that the row gives."""
    rows: list[tuple[str, str]] = []
    taken = set()
    with progress("Unpacking images", count) as advance:
        for content, given in map(_content_and_path, cells):
            name = ""
            if content is not None:
                name = folder_name(PureWindowsPath(given).name or str(len(rows)))
                while name.casefold() in taken:
                    name = f"{len(rows)}-{name}"
                taken.add(name.casefold())
                (folder / name).write_bytes(content)
            rows.append((name, given))
            advance(1)
    return rows


def unpack_memory(source: Path, part: str, count: int, cells: Iterable[Any]) -> list[str]:
    """Each file is named after its row, so that users can find that again, and after its content."""
    folder, paths = unpacked_root() / "memory", []
    until_each_is_held = Lease(cache_root().absolute())
    until_each_is_held.hold([folder])
    with progress("Unpacking images", count) as advance:
        for row, (content, given) in enumerate(map(_content_and_path, cells)):
            advance(1)
            if content is None:
                paths.append(given)
                continue
            try:
                identity, suffix, encode = _as_file(content)
            except (OSError, ValueError, TypeError, RuntimeError) as error:
                raise DespurError(
                    f"{source} has no usable image at position {row} ({first_line(error)}). Give a path, a PIL image, "
                    "a file's bytes, or an array of height × width with 1, 3 or 4 channels."
                ) from None
            stem = PureWindowsPath(given).stem
            parts = stem and folder_name(stem), f"{part or 'row'}-{row}", hashlib.sha256(identity).hexdigest()[:24]
            path = folder / ("_".join(filter(None, parts)) + suffix)
            if not path.is_file():
                write_bytes(path, encode())
            paths.append(str(path))
    hold_until_exit(map(Path, paths))
    return paths


def _content_and_path(cell: Any) -> tuple[Any, str]:
    if isinstance(cell, Mapping):  # Hugging Face's Image
        return cell.get("bytes"), cell.get("path") or ""
    return (None, os.fspath(cell)) if isinstance(cell, str | os.PathLike) else (cell, "")


def _as_file(content: Any) -> tuple[bytes, str, Callable[[], bytes]]:
    """What identifies the image, its file's extension, and what makes that file without loss."""
    if isinstance(content, bytes | bytearray):
        content = bytes(content)
        return content, _SUFFIXES.get(content[:2], ""), lambda: content
    if not isinstance(content, Image.Image):
        values = _as_values(content)
        if values.dtype != np.uint8:
            return (
                f"{values.shape} {values.dtype}".encode() + values.tobytes(),
                _FROM_PIXELS["tiff"],
                partial(_tiff, values),
            )
        content = Image.fromarray(values)
    image = ImageOps.exif_transpose(content)
    if image.mode not in (*_PNG_MODES, *_TIFF_MODES):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    palette = image.getpalette("RGBA") if image.mode == "P" else None
    identity = repr((image.mode, image.size, palette, image.info.get("transparency"))).encode() + image.tobytes()
    kind = "png" if image.mode in _PNG_MODES else "tiff"
    return identity, _FROM_PIXELS[kind], partial(_encoded, image, kind)


def _as_values(array: Any) -> NDArray:
    """[height, width] or [height, width, channels], in a type that despur reads from a file."""
    values = np.asarray(array)
    if values.ndim == 3 and values.shape[0] in (1, 3, 4) and values.shape[2] > 4:  # torch's order
        values = np.moveaxis(values, 0, 2)
    if values.shape[2:] not in ((), (1,), (3,), (4,)) or values.ndim < 2 or not values.size:
        raise ValueError(f"a {type(array).__name__} of shape {values.shape}")
    if values.dtype.kind not in "buif":
        raise ValueError(f"an array of {values.dtype}")
    values = values[..., 0] if values.shape[2:] == (1,) else values
    if values.dtype == bool:
        return values.astype(np.uint8) * 255
    fitting = (kind for kind in (np.uint8, np.uint16, np.int32, np.float32) if np.can_cast(values.dtype, kind))
    return values.astype(next(fitting, np.float64))


def _encoded(image: Image.Image, kind: str) -> bytes:
    file = io.BytesIO()
    # Left to itself, Pillow would compress a TIFF as its source was, which may be as JPEG.
    image.save(file, kind, compress_level=1, compression="raw")
    return file.getvalue()


def _tiff(values: NDArray) -> bytes:
    from tifffile import imwrite

    file = io.BytesIO()
    imwrite(file, values, photometric="rgb" if values.ndim == 3 else "minisblack")
    return file.getvalue()
