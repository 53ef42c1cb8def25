"""A user's words for classes whose names mean nothing to CLIP."""

from dataclasses import replace
from pathlib import Path

from despur.data.dataset import Dataset
from despur.data.tables import read_table
from despur.data.unpacking import unpacked_root
from despur.errors import DespurError
from despur.files import read_mapping
from despur.limits import check_text
from despur.names import Spellings, is_meaningless

WORDS_FILES = ("words.csv", "words.json", "words.yaml", "words.yml")


def find_words_file(root: Path) -> Path | None:
    found = sorted(path for path in root.iterdir() if path.name.lower() in WORDS_FILES) if _is_users(root) else []
    if len(found) > 1:
        raise DespurError(f"{found[0]} and {found[1]} both give the classes' words. Keep one of them.")
    return found[0] if found else None


def with_words(dataset: Dataset, path: Path) -> Dataset:
    """Classes that the file leaves out keep the words that their names gave."""
    notices: list[str] = []
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        pairs = list(read_mapping(path, '{"class name": "words"}', notices).items())
    else:
        rows = read_table(path, ["label", "words"], notices=notices)
        pairs = [(row.cells["label"], row.cells["words"]) for row in rows]
    classes = Spellings(dataset.class_names)
    given: dict[str, str] = {}
    strangers = []
    for key, words in pairs:
        if not isinstance(words, str) or not words.strip():
            raise DespurError(f"{path} has no text for {key!r}. Give its words in quotes, or remove it.")
        check_text(words, path)
        words = " ".join(words.split())
        if (name := classes.find(key)) is None:
            strangers.append(key)
        elif given.setdefault(name, words) != words:
            raise DespurError(f"{path} gives {name!r} twice. Keep one of them.")
    # A list for a larger set is fine if it covers every class. Otherwise a stranger is probably a misspelt class.
    if strangers and (left := [name for name in dataset.class_names if name not in given]):
        raise DespurError(f"{path} names {strangers[0]!r}, which is no class, but not {left[0]!r}. Correct the name.")
    class_words = tuple(map(given.get, dataset.class_names, dataset.class_words, strict=True))
    return replace(dataset, class_words=class_words).noting(*notices)


def words_notice(dataset: Dataset) -> str | None:
    """Advice for a dataset most of whose classes have only codes for names."""
    codes = [words for words in dataset.class_words if is_meaningless(words)]
    if 2 * len(codes) <= len(dataset.class_words):
        return None
    where = dataset.root / WORDS_FILES[0] if _is_users(dataset.root) else "a CSV file that you give as `words`"
    return (
        f"Class names such as {codes[0]!r} mean nothing to CLIP. Training still works, but does better with words: "
        f"list them in {where}, under the header label,words."
    )


def _is_users(root: Path) -> bool:
    return root.is_dir() and not root.is_relative_to(unpacked_root())
