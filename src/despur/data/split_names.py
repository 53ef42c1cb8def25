"""Which split the name of a folder, a file or a cell means."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from despur.errors import DespurError
from despur.names import some

_KEYWORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation", "holdout", "heldout"], "test"),
}
_FILLER = r"(?:set|data|dataset|split|image|img|photo|pic|picture|file|folder|label|metadata|public|private|v)s?"
_JOINED = re.compile(rf"\b({'|'.join(_KEYWORDS)})(?={_FILLER}\b)")


class SplitWord(NamedTuple):
    split: str
    keyword: str
    rest: tuple[str, ...]  # words that may make it something else, as in `test tube`


def split_word(name: str) -> SplitWord | None:
    """The one word for a split that a name holds."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", unicodedata.normalize("NFKC", name)).casefold()
    words = _JOINED.sub(r"\1 ", re.sub(r"\b(h[oe]ld) out\b", r"\1out", text)).split()
    keywords = [word for word in words if word in _KEYWORDS]
    if len(keywords) != 1:
        return None
    rest = tuple(word for word in words if word not in _KEYWORDS and not re.fullmatch(_FILLER, word))
    return SplitWord(_KEYWORDS[keywords[0]], keywords[0], rest)


def split_names(names: Iterable[str], sure: Iterable[str] = ()) -> dict[str, str]:
    """The split of each of these sibling names that means one. Those in `sure` need only hold a split's word.

    `cars_train` is a split beside `cars_test`, and `freight_train` beside `test_tube` is none.
    """
    words, sure = {name: word for name in names if (word := split_word(name))}, set(sure)
    alike: dict[tuple[str, ...], set[str]] = {}
    for word in words.values():
        alike.setdefault(word.rest, set()).add(word.split)
    words = {name: word for name, word in words.items() if not word.rest or len(alike[word.rest]) > 1 or name in sure}
    evals = {name for name, word in words.items() if word.keyword.startswith("eval")}
    has_test = any(word.split == "test" for name, word in words.items() if name not in evals)
    return {name: "val" if has_test and name in evals else word.split for name, word in words.items()}


def named_parts(names: Iterable[str], source: object, notices: list[str]) -> dict[str, str]:
    """The split of each part of a dataset that is used. An only part is the whole dataset, whatever it is called."""
    names = list(names)
    if len(names) == 1:
        return {names[0]: ""}
    if not (splits := split_names(names)):
        raise DespurError(f"{source} has the parts {some(names)}. Call them train, val and test, or give one of them.")
    if others := [name for name in names if name not in splits]:
        notices.append(f"Left out the part(s) that are not train, val or test: {some(others)}.")
    return splits
