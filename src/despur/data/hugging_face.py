"""Hugging Face's datasets, in memory and as `save_to_disk` leaves them. Their package is never imported."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from despur.data.arrow_tables import ROWS_AT_ONCE, arrow_table, cells_of
from despur.data.split_names import named_parts
from despur.data.tables import Table
from despur.data.unpacking import unpack_memory
from despur.errors import DespurError
from despur.files import read_json


def hugging_face_table(dataset: Any, source: Path, part: str) -> Table:
    """The rows that `select`, `filter` and `shuffle` have left, as stored: a format or a transform is not applied."""

    def read_column(name: str) -> Iterator[Any]:
        for cell in cells_of(dataset.with_format("arrow", columns=[name]).iter(ROWS_AT_ONCE)):
            # Only the dataset itself can open a path into an archive, such as `zip://1.jpg::images.zip`.
            is_link = isinstance(cell, dict) and not cell.get("bytes") and "://" in (cell.get("path") or "")
            feature = dataset.features[name] if is_link else None
            yield feature.decode_example(cell) if feature and getattr(feature, "decode", False) else cell

    unpack = partial(unpack_memory, source, part, len(dataset))
    table = arrow_table(source, dataset.features.arrow_schema, range(len(dataset)), read_column, unpack)
    return replace(table, unit="position")


def saved_shards(folder: Path, notices: list[str]) -> dict[Path, str]:
    """The Arrow files of a saved `Dataset` or `DatasetDict`, with the split of each. Another folder has none."""
    try:
        if (folder / "dataset_dict.json").is_file():
            names = named_parts(read_json(folder / "dataset_dict.json")["splits"], folder, notices)
            parts = {folder / name: split for name, split in names.items()}
        elif (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file():
            parts = {folder: ""}
        else:
            return {}
        # Shards of an earlier save may lie beside those that the state lists.
        return {
            part / shard["filename"]: split
            for part, split in parts.items()
            for shard in read_json(part / "state.json")["_data_files"]
        }
    except KeyError, TypeError:
        raise DespurError(f"{folder} is not as Hugging Face's save_to_disk leaves it. Save it again.") from None
