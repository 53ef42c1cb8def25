"""Tables with Arrow's types: Parquet files, and Hugging Face's datasets on disk and in memory."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from despur.data.tables import Table, cell_text, is_label_heading
from despur.data.unpacking import unpack_file, with_image_files
from despur.errors import DespurError
from despur.extras import first_line, import_extra
from despur.names import unique_names

ARROW_FORMATS = {".parquet": "Parquet", ".arrow": "Arrow"}
ROWS_AT_ONCE = 64
_READ_BUFFER_BYTES = 1 << 20  # without one, a whole row group of images is held at once


def read_arrow_file(path: Path) -> Table:
    arrow, kind = import_extra("pyarrow"), ARROW_FORMATS[path.suffix.lower()]
    from pyarrow.parquet import ParquetFile

    def table(schema: Any, count: int, batches: Callable[[str], Iterable[Any]]) -> Table:
        unpack = partial(unpack_file, path, count)
        return arrow_table(path, schema, range(1, count + 1), lambda name: cells_of(batches(name)), unpack)

    try:
        if kind == "Arrow":
            with arrow.memory_map(str(path)) as file:
                whole = arrow.ipc.open_stream(file).read_all()
                return table(whole.schema, len(whole), lambda name: whole.select([name]).to_batches(ROWS_AT_ONCE))
        with ParquetFile(path, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False) as file:
            count = file.metadata.num_rows
            return table(file.schema_arrow, count, lambda name: file.iter_batches(ROWS_AT_ONCE, columns=[name]))
    except (arrow.ArrowException, OSError) as error:
        if getattr(error, "filename", None):
            raise  # the cache's fault, and not the table's
        raise DespurError(f"{path} cannot be read as {kind} ({first_line(error)}). Download it again.") from None


def cells_of(batches: Iterable[Any]) -> Iterator[Any]:
    return (cell for batch in batches for cell in batch.column(0).to_pylist())


def arrow_table(
    source: Path,
    schema: Any,
    rows: range,
    read_column: Callable[[str], Iterable[Any]],
    unpack: Callable[[Iterable[Any]], list[str]],
) -> Table:
    from pyarrow import types

    def holds_bytes(kind: Any) -> bool:
        if types.is_struct(kind):  # Hugging Face's Image: {"bytes": ..., "path": ...}
            return kind.get_field_index("bytes") >= 0
        return bool(types.is_binary(kind) or types.is_large_binary(kind))

    embedded = [field.name for field in schema if holds_bytes(field.type)]
    # Boxes and embeddings are no use here, and would take much memory.
    plain = [
        field.name
        for field in schema
        if field.name not in embedded
        and (not types.is_nested(getattr(field.type, "storage_type", field.type)) or is_label_heading(field.name))
    ]
    orders = _class_orders(schema)
    cells: dict[str, Sequence[str]] = {}
    for name in plain:
        # Hugging Face gives -1 where a label is withheld.
        names = {"-1": ""} | {str(number): each for number, each in enumerate(orders[name])} if name in orders else {}
        cells[name] = [names.get(text, text) for text in map(cell_text, read_column(name))]
    cells = with_image_files(source, cells, embedded, lambda name: unpack(read_column(name)))
    return Table(source, list(cells), list(cells.values()), rows, [source] * len(rows), [], orders, "row")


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
