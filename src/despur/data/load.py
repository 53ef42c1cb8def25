"""Reading a dataset in whichever form it comes."""

import os
from pathlib import Path

from despur.data.dataset import Dataset
from despur.data.dicom_columns import with_dicom_headers
from despur.data.folders import absolute
from despur.data.layouts import read_layout
from despur.data.objects import object_name, read_object
from despur.data.screening import find_faults, without_faults
from despur.data.set_scale import with_scale
from despur.data.validation import validated
from despur.data.words import find_words_file, with_words
from despur.errors import DespurError


def data_path(data: object) -> Path | None:
    """Where `data` can be read again from, or None for an object in memory."""
    return absolute(os.fsdecode(data)) if isinstance(data, str | os.PathLike) else None


def load_dataset(
    data: object, words: str | Path | None = None, for_training: bool = True, subject: str | None = None
) -> Dataset:
    """A path of any layout, a DataFrame, a Hugging Face dataset, an ImageFolder or a `Dataset`.

    `words` is a file of words for the classes, and `subject` the column that says whose image each is.
    Nothing is printed: see `Dataset.notices`.
    """
    path, dataset = data_path(data), read_dataset(data, words, subject)
    dataset = without_faults(dataset, find_faults(dataset, path or dataset.root), is_on_disk=path is not None)
    if for_training:
        trained = {sample.label for sample in dataset.train}
        if absent := [name for label, name in enumerate(dataset.class_names) if label not in trained]:
            source = path or object_name(data)
            raise DespurError(f"{source} has no training image of {absent[0]!r}. Add some, or remove that class.")
    return dataset


def read_dataset(data: object, words: str | Path | None = None, subject: str | None = None) -> Dataset:
    """All that `data` lists, with no image screened or left out."""
    path = data_path(data)
    source = path or object_name(data)
    if isinstance(data, Dataset):
        dataset = validated(data, str(source))
    else:
        dataset = read_layout(path, subject) if path else read_object(data, subject)
    if subject and not any(sample.subject for sample in dataset.samples):
        remedy = "Set each Sample's subject." if isinstance(data, Dataset) else "Give a table that names each subject."
        raise DespurError(f"{source} has no column {subject!r} with values. {remedy}")
    if not isinstance(data, Dataset):  # which may have been read before, and has its words and columns
        dataset, words = with_dicom_headers(dataset), words or find_words_file(dataset.root)
    return with_scale(with_words(dataset, absolute(words)) if words else dataset)
