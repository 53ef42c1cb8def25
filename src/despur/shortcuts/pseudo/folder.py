"""The pseudo image folder: `{class}/{attribute}/*.jpg`."""

from pathlib import Path

from despur.data.folders import absolute, find_images
from despur.names import matching_folders, own_folder


def attribute_folder(root: str | Path, class_name: str, attribute: str) -> Path:
    """Where to write an attribute's images. It is not created."""
    return own_folder(own_folder(Path(root), class_name), attribute)


def pseudo_images(root: str | Path, class_name: str, attribute: str) -> list[str]:
    """An attribute's images, sorted, or none. A hand-made folder may differ in case, or have `_` for a space."""
    for class_folder in matching_folders(absolute(root), class_name):
        for folder in matching_folders(class_folder, attribute):
            if images := find_images(folder):
                return images
    return []
