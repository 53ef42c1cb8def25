"""Finding images on disk."""

import os
import re
from collections import Counter
from pathlib import Path

from despur.data.dicom import DICOM_SUFFIXES, is_named_dicom
from despur.errors import DespurError
from despur.names import some

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".jp2"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".heic", ".heif", ".hif", *DICOM_SUFFIXES),
)
OUTPUT_MARKER = ".despur-output"  # in each of our output folders, which a user may well put inside the dataset
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def find_images(folder: str | Path, others: Counter[str] | None = None) -> list[str]:
    """Absolute paths of the images at any depth, sorted. Links are followed; hidden files are not images."""
    found = []
    pending, visited = [absolute(folder)], set()
    while pending:
        current = pending.pop()
        if (real := current.resolve()) in visited:  # a link can lead back up
            continue
        visited.add(real)
        folders, images = folder_contents(current, others)
        found += images
        pending += reversed(folders)
    return sorted(found)


def absolute(path: str | Path) -> Path:
    """Links stay as they are, because their names are the ones that the user chose."""
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100


def folder_contents(folder: Path, others: Counter[str] | None = None) -> tuple[list[Path], list[str]]:
    """The subfolders and the images directly in a folder. Other files are counted in `others`, by extension."""
    if not folder.is_dir():
        raise DespurError(f"{folder} is not a folder. Check the path.")
    folders, images = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _CLUTTER:
                continue
            if entry.is_dir():
                folders.append(entry.name)
            elif entry.name.lower().endswith(IMAGE_SUFFIXES) or is_named_dicom(entry.path):
                images.append(entry.path)
            elif entry.is_symlink() and not Path(entry.path).exists():
                raise DespurError(f"{entry.path} is a link to something that is not there. Repair or remove it.")
            elif others is not None and entry.name.lower() not in ("thumbs.db", "desktop.ini"):
                others[Path(entry.name).suffix.lower()] += 1
    subfolders = (folder / name for name in sorted(folders, key=natural_order))
    return [subfolder for subfolder in subfolders if not (subfolder / OUTPUT_MARKER).exists()], images


def natural_order(name: str) -> tuple[str, str]:
    """A sort key that puts `2` before `10`."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name), name


def by_extension(counts: Counter[str]) -> str:
    return some((f"{count:,} {extension or 'with no extension'}" for extension, count in counts.most_common()), str)
