"""What the questions need of a model, wherever it runs."""

from dataclasses import dataclass
from typing import Protocol

from despur.errors import DespurError


@dataclass(frozen=True)
class Request:
    question: str
    jpeg: bytes  # one image, since servers limit the number and format of images
    structured: bool  # ask the server to force the reply into {"items": ["...", ...]}
    max_tokens: int


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool = False
    refused: bool = False

    @property
    def fault(self) -> str:
        """How to describe this reply once it has proved useless."""
        quoted = repr(self.text.strip()[:120]) if self.text.strip() else "empty"
        return f"a refusal: {quoted}" if self.refused else f"cut off: {quoted}" if self.cut_off else quoted


class RequestFailed(DespurError):
    """The server is there and took the key, but failed on this request."""


class Model(Protocol):
    def __call__(self, request: Request) -> Reply: ...
