"""Parquet tables. Images that one holds are unpacked into the cache, so that the rest of despur sees files."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from filelock import FileLock

from despur.data.images import content_digest
from despur.data.tables import OTHER_HEADINGS, Table, cell_text, heading_key
from despur.errors import DespurError
from despur.extras import first_line, import_extra
from despur.files import cache_root, write_text
from despur.names import folder_name, some, unique_names
from despur.terminal import progress

_IMAGES_AT_ONCE = 64
_READ_BUFFER_BYTES = 1 << 20  # without one, a whole row group of images is held at once


def read_parquet(path: Path) -> Table:
    arrow = import_extra("pyarrow")
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False) as file:
            return _table(path, file)
    except (arrow.ArrowException, OSError) as error:
        if getattr(error, "filename", None):
            raise  # the cache's fault, and not the table's
        raise DespurError(f"{path} cannot be read as Parquet ({first_line(error)}). Download it again.") from None


def _table(path: Path, file: Any) -> Table:
    from pyarrow import types

    def holds_bytes(kind: Any) -> bool:
        if types.is_struct(kind):  # Hugging Face's Image: {"bytes": ..., "path": ...}
            return kind.get_field_index("bytes") >= 0
        return bool(types.is_binary(kind) or types.is_large_binary(kind))

    schema = file.schema_arrow
    embedded = [field.name for field in schema if holds_bytes(field.type)]
    # Boxes and embeddings are no use here, and would take much memory.
    plain = [
        field.name
        for field in schema
        if field.name not in embedded
        and (not types.is_nested(field.type) or heading_key(field.name) in ("label", *OTHER_HEADINGS["label"]))
    ]
    orders = _class_orders(schema)
    cells: dict[str, Sequence[str]] = {}
    for name in plain:
        texts = list(map(cell_text, file.read([name]).column(0).to_pylist()))
        # Hugging Face gives -1 where a label is withheld.
        names = {"-1": ""} | {str(number): each for number, each in enumerate(orders[name])} if name in orders else {}
        cells[name] = [names.get(text, text) for text in texts]
    if embedded:
        images = [name for name in embedded if heading_key(name) in ("image", "img")] or embedded
        if len(images) > 1:
            raise DespurError(f"{path} holds images under {some(images)}. Call the column to classify 'image'.")
        cells = {name: column for name, column in cells.items() if heading_key(name) != "path"}
        cells["path"] = _unpack(path, file, images[0])
    count = file.metadata.num_rows
    return Table(path, list(cells), list(cells.values()), range(1, count + 1), [path] * count, [], orders)


def _class_orders(schema: Any) -> dict[str, Sequence[str]]:
    """The names behind the numbers of each of Hugging Face's ClassLabel columns."""
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: unique_names(map(str, feature["names"]))
            for name, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}


def _unpack(path: Path, file: Any, column: str) -> list[str]:
    """Each row's image file. A row without bytes keeps the path that it gives."""
    folder = cache_root().absolute() / "unpacked" / content_digest(path).hex()
    folder.mkdir(parents=True, exist_ok=True)
    index = folder / ".index.json"
    with FileLock(folder / ".lock"):
        rows = json.loads(index.read_bytes()) if index.is_file() else []
        if not rows or not {name for name, _ in rows if name} <= {entry.name for entry in folder.iterdir()}:
            index.unlink(missing_ok=True)
            rows = _write_images(file, column, folder)
            write_text(index, json.dumps(rows))
    return [str(folder / name) if name else given for name, given in rows]


def _write_images(file: Any, column: str, folder: Path) -> list[tuple[str, str]]:
    """For each row, the name of the file written, if any, and the path that the row gives."""
    rows: list[tuple[str, str]] = []
    taken = set()
    with progress("Unpacking images", file.metadata.num_rows) as advance:
        for batch in file.iter_batches(_IMAGES_AT_ONCE, columns=[column]):
            for cell in batch.column(0).to_pylist():
                content, given = (cell["bytes"], cell.get("path") or "") if isinstance(cell, dict) else (cell, "")
                name = ""
                if content is not None:
                    name = folder_name(PureWindowsPath(given).name or str(len(rows)))
                    while name.casefold() in taken:
                        name = f"{len(rows)}-{name}"
                    taken.add(name.casefold())
                    (folder / name).write_bytes(content)
                rows.append((name, given))
            advance(len(batch))
    return rows
