"""Class names and attributes as words, as folder names and in LaTeX."""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

_MOST_LISTED = 10
_MAX_FOLDER_BYTES = 100
_RESERVED_ON_WINDOWS = r"(?i:con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³])\s*(?:\.|$)"
_UNSAFE_IN_FOLDER = re.compile(rf'[<>:"/\\|?*%~\x00-\x1f\x7f-\x9f]|^[. ]|[. ]\Z|^(?={_RESERVED_ON_WINDOWS}).')
_REPEAT_NUMBER = re.compile(r" \(\d+\)\Z")
_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}


def loose(text: str) -> str:
    """A key that is the same for the ways people spell one name: case, accents' encoding and separators.

    A leading minus is no separator: `-1` is not `1`.
    """
    return re.sub(r"(?:[\s_/]|(?<!^)-)+", " ", unicodedata.normalize("NFKC", text).casefold()).strip()


class Spellings:
    """Finds which of some names a user meant: the exact one, or else the only one that is spelled nearly so."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = set(names)
        self._near: dict[str, str | None] = {}
        for name in self._exact:
            self._near[loose(name)] = None if loose(name) in self._near else name

    def find(self, text: str) -> str | None:
        return text if text in self._exact else self._near.get(loose(text))


def some(items: Iterable[Any], show: Callable[[Any], str] = repr) -> str:
    """The first few, for a message."""
    listed = list(items)
    more = f" and {len(listed) - _MOST_LISTED:,} more" if len(listed) > _MOST_LISTED else ""
    return ", ".join(show(item)[:300] for item in listed[:_MOST_LISTED]) + more


def unique_names(names: Iterable[str]) -> tuple[str, ...]:
    """The second `crane` becomes `crane (2)`."""
    seen: Counter[str] = Counter()
    unique = []
    for name in names:
        seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return tuple(unique)


def shared_name(unique_name: str) -> str:
    return _REPEAT_NUMBER.sub("", unique_name)


def name_to_words(name: str) -> str:
    """What CLIP reads for a class folder: `001.Black_footed_Albatross` gives `Black footed Albatross`."""
    # A leading number is an index only before a separator and a word: `2012 Audi`, `3-wheeler` and `737-800` keep it.
    words = re.sub(r"^(?:\d+(?:[._)]| -)|(?:0\d+|n\d{8})[- _])\s*(?=[^\W\d_])", "", unicodedata.normalize("NFC", name))
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", words)
    return " ".join(words.replace("_", " ").split()) or name


def is_meaningless(words: str) -> bool:
    """Whether this is a code such as `0`, `n0144` or `class 3`, from which CLIP can tell nothing."""
    return re.fullmatch(r"(?:[a-z]|class|label|cls|id)? ?[\d.+-]+", loose(words)) is not None


def folder_name(text: str) -> str:
    """One path part that is safe on every system. `unquote` gives the text back, unless it had to be cut."""
    name = _UNSAFE_IN_FOLDER.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), text)
    return name if 0 < len(name.encode(errors="surrogatepass")) <= _MAX_FOLDER_BYTES else _tagged(name, text)


def own_folder(parent: Path, text: str) -> Path:
    """Where `text` is kept. Many disks ignore case, so the later of `Cardigan` and `cardigan` gets a tag."""
    return parent / _own_name(text, _entries(parent))


def matching_folders(parent: Path, text: str) -> list[Path]:
    """The existing folders that stand for `text`: its own first, then those spelled as a person might."""
    entries = _entries(parent)
    names = [_own_name(text, entries), *entries.get(loose(text), ()), *entries.get(loose(shared_name(text)), ())]
    return [parent / name for name in dict.fromkeys(names) if (parent / name).is_dir()]


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in " ".join(text.split()))


def _tagged(name: str, text: str) -> str:
    start = name.encode(errors="ignore")[: _MAX_FOLDER_BYTES - 9].decode(errors="ignore")
    return f"{start}~{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:8]}"


def _own_name(text: str, entries: dict[str, list[str]]) -> str:
    name = folder_name(text)
    tagged = _tagged(name, text)
    twins = [entry for entry in entries.get(loose(unquote(name)), ()) if entry.casefold() == name.casefold()]
    return tagged if tagged in entries.get(loose(unquote(tagged)), ()) or (twins and name not in twins) else name


def _entries(folder: Path) -> dict[str, list[str]]:
    """What is in a folder, by loose spelling."""
    return _by_spelling(tuple(os.listdir(folder))) if folder.is_dir() else {}  # noqa: PTH208 - only names are needed


@lru_cache(maxsize=8)  # keyed by the listing, since a folder's time stamp can miss a quick change
def _by_spelling(names: tuple[str, ...]) -> dict[str, list[str]]:
    entries: dict[str, list[str]] = {}
    for name in sorted(names):
        entries.setdefault(loose(unquote(name)), []).append(name)
    return entries
