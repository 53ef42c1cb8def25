"""Find the shortcuts an image classifier learns, name them in words, and train them out."""

from importlib import import_module
from typing import Any

# Resolved on first use, so that importing despur does not import torch.
_HOMES = {
    "DespurError": "despur.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'despur' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
