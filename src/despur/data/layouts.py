"""The layouts that a dataset on disk may have: despur's own, and those that users add."""

from collections.abc import Callable
from pathlib import Path

from despur.data.benchmarks import benchmark_in, benchmarks_under, load_benchmark
from despur.data.dataset import Dataset
from despur.data.folder_labels import read_folder, read_table_file
from despur.data.folders import IMAGE_SUFFIXES
from despur.data.hugging_face import saved_shards
from despur.data.listed import is_waterbirds, read_listed, read_waterbirds
from despur.data.validation import validated
from despur.errors import DespurError
from despur.registry import Registry

Layout = Callable[[Path, str | None], Dataset | None]
LAYOUTS = Registry[Layout]("data layout")

_REMEDY = "Give a folder with one subfolder for each class, or a CSV file with the columns path and label."


def register_layout(name: str) -> Callable[[Layout], Layout]:
    """Decorate `read(path, subject)`, which returns a `Dataset`, or None for a path of another layout.

    `path` is absolute and exists, and `subject` is the column that `--subject` names. The newest layout is asked first.
    """
    if not isinstance(name, str):
        raise DespurError('A layout needs a name. Write @despur.register_layout("NAME").')
    return lambda read: LAYOUTS.add(name, read)


def read_layout(path: Path, subject: str | None) -> Dataset:
    if not path.exists():
        raise DespurError(f"{path} does not exist. {_REMEDY}")
    for name, read in reversed(list(LAYOUTS.items())):
        if (dataset := read(path, subject)) is not None:
            return validated(dataset, f"The dataset that the layout {name!r} read from {path}")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise DespurError(f"{path} is a single image. {_REMEDY}")
    raise DespurError(f"{path} is an archive. Unpack it, and give the folder.")


@register_layout("table")
def _table(path: Path, subject: str | None) -> Dataset | None:
    is_other = path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar", *IMAGE_SUFFIXES)
    return None if path.is_dir() or is_other else read_table_file(path, subject)


@register_layout("folder")
def _folder(path: Path, subject: str | None) -> Dataset | None:
    return read_folder(path, subject) if path.is_dir() else None


@register_layout("save_to_disk")
def _saved_to_disk(path: Path, subject: str | None) -> Dataset | None:
    notices: list[str] = []
    shards = saved_shards(path, notices)
    return read_listed(path, shards, subject).noting(*notices) if shards else None


@register_layout("waterbirds")
def _waterbirds(path: Path, subject: str | None) -> Dataset | None:
    table = path / "metadata.csv" if path.is_dir() else path
    return read_waterbirds(table) if table.name.lower() == "metadata.csv" and is_waterbirds(table) else None


@register_layout("benchmark")
def _benchmark(path: Path, subject: str | None) -> Dataset | None:
    if not path.is_dir():
        return None
    if benchmark := benchmark_in(path):
        return load_benchmark(benchmark.name, path)
    if inside := benchmarks_under(path):
        raise DespurError(f"{path} holds whole datasets. Give one of them, such as {path / inside[0].folder}.")
    return None
