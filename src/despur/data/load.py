"""Reading a dataset in whichever layout it has."""

import os
from pathlib import Path

from despur.data.benchmarks import benchmark_in, benchmarks_under, load_benchmark
from despur.data.dataset import Dataset
from despur.data.dicom_columns import with_dicom_headers
from despur.data.folders import IMAGE_SUFFIXES, absolute
from despur.data.layouts import read_folder, read_table_file
from despur.data.listed import is_waterbirds, read_waterbirds
from despur.data.screening import find_faults, without_faults
from despur.data.set_scale import with_scale
from despur.data.words import find_words_file, with_words
from despur.errors import DespurError

_LAYOUTS = "Give a folder with one subfolder for each class, or a CSV file with the columns path and label."


def data_path(data: object) -> Path | None:
    """Where `data` can be read again from, or None for an object in memory."""
    return absolute(os.fsdecode(data)) if isinstance(data, str | os.PathLike) else None


def load_dataset(
    path: str | Path, words: str | Path | None = None, for_training: bool = True, subject: str | None = None
) -> Dataset:
    """Class folders, a table, Waterbirds or a benchmark's folder. Nothing is printed: see `Dataset.notices`.

    `words` is a file of words for the classes, and `subject` the column that says whose image each is.
    """
    path = absolute(path)
    dataset = read_dataset(path, words, subject)
    dataset = without_faults(dataset, find_faults(dataset, path))
    if for_training:
        trained = {sample.label for sample in dataset.train}
        if absent := [name for label, name in enumerate(dataset.class_names) if label not in trained]:
            raise DespurError(f"{path} has no training image of {absent[0]!r}. Add some, or remove that class.")
    return dataset


def read_dataset(path: Path, words: str | Path | None = None, subject: str | None = None) -> Dataset:
    """All that the layout lists, with no image screened or left out."""
    dataset = _read_layout(path, subject)
    if subject and not any(sample.subject for sample in dataset.samples):
        raise DespurError(f"{path} has no column {subject!r} with values. Give a table that names each subject.")
    words_file = absolute(words) if words else find_words_file(dataset.root)
    return with_scale(with_dicom_headers(with_words(dataset, words_file) if words_file else dataset))


def _read_layout(path: Path, subject: str | None) -> Dataset:
    if not path.exists():
        raise DespurError(f"{path} does not exist. {_LAYOUTS}")
    if path.is_dir():
        if benchmark := benchmark_in(path):
            return load_benchmark(benchmark.name, path)
        if inside := benchmarks_under(path):
            raise DespurError(f"{path} holds whole datasets. Give one of them, such as {path / inside[0].folder}.")
        metadata = path / "metadata.csv"
        return read_waterbirds(metadata) if is_waterbirds(metadata) else read_folder(path, subject)
    if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        raise DespurError(f"{path} is an archive. Unpack it, and give the folder.")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise DespurError(f"{path} is a single image. {_LAYOUTS}")
    if path.name.lower() == "metadata.csv" and is_waterbirds(path):
        return read_waterbirds(path)
    return read_table_file(path, subject)
