"""Backbones' names. Free of torch, so that settings can use it."""

from pathlib import Path

PAPERS_BACKBONE, BEST_BACKBONE = "ViT-B/16", "ViT-B-16-SigLIP2"


def local_weights(name: str) -> str | None:
    """The name with an absolute path, if it is a folder, a file or `MODEL:FILE`."""
    model, _, file = name.partition(":")
    if (path := Path(name).expanduser()).exists():
        return str(path.absolute())
    return f"{model}:{path.absolute()}" if file and (path := Path(file).expanduser()).is_file() else None
