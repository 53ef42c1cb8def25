"""A picture that stands in for a file."""

from typing import Self

from PIL import Image


class InMemory(str):
    """A name that `open_image` takes for a path. It has no file, so nothing that is made from it can be cached."""

    __slots__ = ("picture",)
    picture: Image.Image  # upright, RGB

    @classmethod
    def of(cls, name: str, picture: Image.Image) -> Self:
        source = cls(name)
        source.picture = picture
        return source
