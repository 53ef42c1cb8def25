"""Datasets that are Python objects. Each becomes a table, which is then read as a CSV file's is."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from despur.data.columns import PATH_HEADINGS
from despur.data.dataset import Dataset
from despur.data.folder_labels import with_roboflow_sources
from despur.data.hugging_face import hugging_face_table
from despur.data.listed import table_dataset
from despur.data.split_names import named_parts, split_names
from despur.data.table_files import check_table, join_tables
from despur.data.tables import Table, cell_text, is_label_heading
from despur.data.unpacking import unpack_memory, with_image_files
from despur.errors import DespurError
from despur.names import some, unique_names

_REMEDY = (
    "Give the path of a folder or a table, a pandas DataFrame, a Hugging Face Dataset or DatasetDict, "
    "a torchvision ImageFolder, a dict of those by split, or a despur.Dataset."
)


def object_name(data: object) -> str:
    return f"the {type(data).__name__}"


def read_object(data: object, subject: str | None) -> Dataset:
    """Relative paths start from the working folder. The root is the folder that holds all the images."""
    name, notices = object_name(data), list[str]()
    parts: list[tuple[object, Path, str]] = [(data, Path(name), "")]
    if isinstance(data, Mapping):
        if not (data and all(isinstance(key, str) for key in data)):
            raise DespurError(f"{name} has no named splits. {_REMEDY}")
        for key, part in data.items():
            _reader(part, f"{name}'s {key!r}")
        splits = named_parts(data, name, notices)
        parts = [(data[key], Path(f"{name}'s {key.replace(os.sep, ' ')!r}"), split) for key, split in splits.items()]
    tables = [_reader(part, source)(part, source, split) for part, source, split in parts]
    if any(getattr(_behind_subsets(part)[0], "target_transform", None) is not None for part, _, _ in parts):
        notices.append("The labels are the ImageFolder's classes. Its target_transform is not applied.")
    for table in tables:
        check_table(table, {"path": PATH_HEADINGS})
    dataset = table_dataset(Path.cwd(), join_tables(tables), {source: split for _, source, split in parts}, subject)
    root = os.path.commonpath(list({sample.path.rpartition(os.sep)[0] or os.sep for sample in dataset.samples}))
    return with_roboflow_sources(replace(dataset, root=Path(root)).noting(*notices))


def _reader(data: object, source: object) -> Callable[[Any, Path, str], Table]:
    whole = _behind_subsets(data)[0]
    if _is(data, "pandas", "DataFrame"):
        return _frame_table
    if _is(data, "datasets.arrow_dataset", "Dataset"):
        return hugging_face_table
    if _is(whole, "torchvision.datasets.folder", "DatasetFolder"):
        return _image_folder_table
    kind = type(data).__name__ + ("" if whole is data else f" of {type(whole).__name__}")
    where = "" if str(source) == object_name(data) else f" ({source})"
    raise DespurError(f"despur cannot read the type {kind}{where}. {_REMEDY}")


def _is(data: object, module: str, kind: str) -> bool:
    """Without importing the package: whoever holds one of its objects has done so."""
    return isinstance(data, getattr(sys.modules.get(module), kind, ()))


def _frame_table(frame: Any, source: Path, part: str) -> Table:
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    headings = [str(heading).strip() for heading in frame.columns]
    if twice := [heading for heading in headings if headings.count(heading) > 1]:
        raise DespurError(f"{source} has two columns called {twice[0]!r}. Rename or remove one.")
    cells: dict[str, Sequence[str]] = {}
    embedded = {}
    for heading, (_, column) in zip(headings, frame.items(), strict=True):
        values: list[Any] = [None if empty else value for value, empty in zip(column, column.isna(), strict=True)]
        if column.dtype == object and any(map(_is_image, values)):
            embedded[heading] = values
        elif column.dtype != object or not any(map(_is_nested, values)):
            cells[heading] = list(map(cell_text, values))
        elif is_label_heading(heading):
            cells[heading] = [cell_text(list(value) if _is_nested(value) else value) for value in values]

    def unpack(heading: str) -> list[str]:
        return unpack_memory(source, part, len(frame), embedded[heading])

    return _table(source, with_image_files(source, cells, list(embedded), unpack), len(frame))


def _is_image(value: object) -> bool:
    if isinstance(value, Mapping):
        return "bytes" in value
    return isinstance(value, Image.Image | bytes | bytearray) or getattr(value, "ndim", 0) >= 2


def _is_nested(value: object) -> bool:
    return isinstance(value, list | tuple | set | Mapping) or getattr(value, "ndim", 0) > 0


def _image_folder_table(data: object, source: Path, part: str) -> Table:
    """The files as they are on disk: no transform is applied."""
    folder, subsets = _behind_subsets(data)
    samples = folder.samples
    for subset in reversed(subsets):
        samples = [samples[index] for index in subset.indices]
    # ImageNet gives each class a tuple of names.
    names = unique_names(str(name[0] if isinstance(name, tuple) else name) for name in folder.classes)
    if {"train"} < set(split_names(names).values()):
        raise DespurError(f"{source} takes the splits {some(names)} for classes. Give the path {folder.root} instead.")
    if strangers := [label for _, label in samples if label not in range(len(names))]:
        raise DespurError(f"{source} has the label {strangers[0]!r}, which its .classes do not name. Add it there.")
    cells = {"path": [os.fspath(path) for path, _ in samples], "label": [names[label] for _, label in samples]}
    return replace(_table(source, cells, len(samples)), class_orders={"label": names})


def _behind_subsets(data: Any) -> tuple[Any, list[Any]]:
    """The whole dataset, and the subsets around it from the outside in."""
    subsets = []
    while _is(data, "torch.utils.data", "Subset"):
        subsets.append(data)
        data = data.dataset
    return data, subsets


def _table(source: Path, cells: Mapping[str, Sequence[str]], count: int) -> Table:
    return Table(source, list(cells), list(cells.values()), range(count), [source] * count, unit="position")
