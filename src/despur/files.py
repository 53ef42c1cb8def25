"""Reading users' text files, and writing ours atomically."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from charset_normalizer import from_bytes
from platformdirs import user_cache_path

from despur.errors import DespurError


def cache_root() -> Path:
    return Path(os.environ.get("DESPUR_CACHE") or user_cache_path("despur")).expanduser()


def shipped(folder: str) -> Path:
    """`attrs`, `configs` or `datasets`: inside the package in a wheel, at the top of a checkout."""
    package = Path(__file__).parent
    return (package / "shipped" if (package / "shipped").is_dir() else package.parents[1]) / folder


def read_text(path: Path) -> str:
    if not path.is_file():
        raise DespurError(f"{path} is not a file. Check the path.")
    text = from_bytes(path.read_bytes()).best()
    if text is None:
        raise DespurError(f"{path} is not a text file. Save it as UTF-8 text.")
    return str(text)


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise DespurError(f"{path}, line {error.lineno}: {error.msg}. Correct the JSON there.") from None


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """A binary file that appears at `path` whole, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_file(path) as file:
        file.write(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
