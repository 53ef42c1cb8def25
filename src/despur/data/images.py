"""Image files as RGB pictures, and what identifies them."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from despur.data.decoding import decode, storage
from despur.data.digests import remembered
from despur.data.in_memory import InMemory
from despur.data.scale import WHITE, Scale
from despur.errors import DespurError
from despur.extras import first_line

_OWN_SCALE = Scale()
_DIGEST_BYTES = 16


class ScaledPath(str):
    """A path that carries its set's scale, so that whoever opens it sees the same picture."""

    __slots__ = ("scale",)
    scale: Scale


def scaled(path: str, scale: Scale) -> str:
    if scale == scale_of(path):
        return path
    carrier = ScaledPath(path)
    carrier.scale = scale
    return carrier


def scale_of(path: str | Path) -> Scale:
    return path.scale if isinstance(path, ScaledPath) else _OWN_SCALE


def content_digests(paths: Sequence[str | Path]) -> list[bytes]:
    """16 bytes that identify each file's content. A file that has not changed since it was last hashed is not read."""
    return list(remembered(paths, "content", _hash_file))


def picture_digests(paths: Sequence[str | Path]) -> list[bytes]:
    """16 bytes that identify what `open_image` returns for each: the key for anything made from its pixels."""
    facts = remembered(paths, "picture", lambda path: _hash_file(path) + storage(path).encode())
    return [
        _at_scale(fact[:_DIGEST_BYTES], fact[_DIGEST_BYTES:], scale_of(path))
        for path, fact in zip(paths, facts, strict=True)
    ]


def content_digest(path: str | Path) -> bytes:
    return content_digests([path])[0]


def picture_digest(path: str | Path) -> bytes:
    return picture_digests([path])[0]


def _hash_file(path: str | Path) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - a Path for each of a million files is slow
            digest = hashlib.sha256()
            while block := file.read(1 << 20):
                digest.update(block)
            return digest.digest()[:_DIGEST_BYTES]
    except OSError as error:
        raise _unreadable(path, error) from None


def _at_scale(digest: bytes, stored: bytes, scale: Scale) -> bytes:
    if stored == b"ordinary" or (stored == b"transparent" and scale.backdrop == WHITE):
        return digest
    return hashlib.sha256(digest + json.dumps(scale.as_json(), sort_keys=True).encode()).digest()[:_DIGEST_BYTES]


def open_image(path: str | Path, min_side: int | None = None) -> Image.Image:
    """The upright RGB picture. A large JPEG is decoded at reduced size, down to `min_side` pixels."""
    if isinstance(path, InMemory):
        return path.picture
    scale = scale_of(path)
    try:
        return scale.show(decode(path, min_side, deep_colour=not scale.as_format_1))
    except DespurError:
        raise
    except Exception as error:  # decoders raise many types on a damaged file
        raise _unreadable(path, error) from None


def _unreadable(path: str | Path, error: Exception) -> DespurError:
    if isinstance(error, UnidentifiedImageError):
        return DespurError(f"{path} is damaged, or in a format that cannot be read. Save it as JPEG, or remove it.")
    cause = getattr(error, "strerror", None) or first_line(error)
    return DespurError(f"{path} cannot be read as an image ({cause}). Replace or remove it.")
