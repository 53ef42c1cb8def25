"""Reading users' text files, and writing ours atomically."""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import yaml
from charset_normalizer import from_bytes
from platformdirs import user_cache_path

from despur.errors import DespurError
from despur.limits import MAX_TEXT_FILE_BYTES, check_count
from despur.names import some
from despur.terminal import say

_ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
_JSON_STRING = r'("(?:[^"\\\n]++|\\.)*+"?)'
_JSON_COMMENT = re.compile(_JSON_STRING + r"|(?://|#|```)[^\r\n]*")
_JSON_LAST_COMMA = re.compile(_JSON_STRING + r"|,(?=\s*+[\]}])")


def cache_root() -> Path:
    return Path(os.environ.get("DESPUR_CACHE") or user_cache_path("despur")).expanduser()


def shipped(folder: str) -> Path:
    """`attrs`, `configs` or `datasets`: inside the package in a wheel, at the top of a checkout."""
    package = Path(__file__).parent
    return (package / "shipped" if (package / "shipped").is_dir() else package.parents[1]) / folder


def read_text(path: Path, notices: list[str] | None = None) -> str:
    """That a code page had to be assumed is added to `notices`, or else printed."""
    if not path.is_file():
        raise DespurError(f"{path} is not a file. Check the path.")
    check_count(path.stat().st_size, MAX_TEXT_FILE_BYTES, "bytes", path)
    # The first encoding that fits wins: paths and labels hold too little language to rank them by.
    found = from_bytes(path.read_bytes(), steps=1, chunk_size=1, cp_isolation=_ENCODINGS).best()
    if found is None:
        raise DespurError(f"{path} is not text in a known encoding. Save it as UTF-8 (in Excel, as CSV UTF-8).")
    text = str(found)
    if found.encoding == "cp1252":
        cells = (cell[0].strip(" ") for cell in re.finditer(r'[^,;|"\t\r\n]+', text) if not cell[0].isascii())
        (say if notices is None else notices.append)(
            f"{path} is not Unicode, so code page 1252 (Western Windows) was assumed, which gives "
            f"{some(dict.fromkeys(cells))}. If that is wrong, save it as UTF-8 (in Excel, as CSV UTF-8)."
        )
    return text


def read_json(path: Path, notices: list[str] | None = None) -> Any:
    """Comment lines, and the comma that is left on deleting the last item of a list, are allowed."""
    text = _JSON_LAST_COMMA.sub(r"\1", _JSON_COMMENT.sub(r"\1", read_text(path, notices)))
    try:
        return json.loads(text, object_pairs_hook=lambda pairs: _mapping(pairs, path))
    except json.JSONDecodeError as error:
        raise DespurError(
            f"{path}, line {error.lineno}: {error.msg}. Correct the JSON there: "
            "text goes in straight double quotes, with commas between items."
        ) from None
    except RecursionError:
        raise DespurError(f"{path} is nested too deeply. Check that it is the right file.") from None


def read_yaml(path: Path, as_typed: bool = False, notices: list[str] | None = None) -> Any:
    """With `as_typed`, every value is a string, so that `no`, `null` and `007` stay what they are."""

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            _mapping([(key.value, key) for key, _ in node.value if isinstance(key, yaml.ScalarNode)], path)
            return super().construct_mapping(node, deep)

    if as_typed:
        Loader.yaml_implicit_resolvers = {}
    try:
        return yaml.load(read_text(path, notices), Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise DespurError(f"{path}, line {line}: {error.problem}. Correct the YAML there.") from None
    except yaml.YAMLError, RecursionError:
        raise DespurError(f"{path} is not YAML. Check that it is the right file.") from None


def read_mapping(path: Path, example: str, notices: list[str] | None = None) -> dict[str, Any]:
    """A user's JSON or YAML file whose keys are names."""
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    content = read_yaml(path, as_typed=True, notices=notices) if is_yaml else read_json(path, notices)
    if not isinstance(content, dict):
        raise DespurError(f"{path} does not map names to values. Write it as {example}.")
    return {str(key): value for key, value in content.items()}


def _mapping(pairs: list[tuple[str, Any]], path: Path) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) != value:
            raise DespurError(f"{path} gives {key!r} twice. Keep one of them.")
    return mapping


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
