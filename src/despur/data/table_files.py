"""A table from CSV, JSON Lines, Parquet or Arrow, and one table from several files."""

import io
import json
from collections.abc import Sequence
from pathlib import Path

from despur.data.arrow_tables import ARROW_FORMATS, read_arrow_file
from despur.data.tables import Headings, MissingColumn, Table, cell_text, heading_key, read_csv
from despur.errors import DespurError
from despur.files import read_text
from despur.names import some, unique_names

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")


def open_table(path: Path, required: Headings, expected: Headings | None = None) -> Table:
    """`expected` columns help to find a CSV file's header, but may be absent."""
    suffix = path.suffix.lower()
    if suffix not in (".jsonl", ".ndjson", *ARROW_FORMATS):
        return read_csv(path, required, expected)
    table = read_arrow_file(path) if suffix in ARROW_FORMATS else _read_json_lines(path)
    check_table(table, required)
    return table


def check_table(table: Table, required: Headings) -> None:
    path = table.path
    if not table.lines:
        raise DespurError(f"{path} has no rows. Add one for each entry.")
    if absent := [name for name, headings in required.items() if not table.places(headings)]:
        raise MissingColumn(f"{path} has no column {absent[0]!r}, only {some(table.headings)}. Add or rename one.")


def join_tables(tables: Sequence[Table]) -> Table:
    """One below the other. A column that some lack is empty there."""
    if len(tables) == 1:
        return tables[0]
    headings: dict[str, str] = {}
    keyed = [unique_names(map(heading_key, table.headings)) for table in tables]
    for table, keys in zip(tables, keyed, strict=True):
        headings |= {key: heading for key, heading in zip(keys, table.headings, strict=True) if key not in headings}
    columns: dict[str, list[str]] = {key: [] for key in headings}
    for table, keys in zip(tables, keyed, strict=True):
        own = dict(zip(keys, table.columns, strict=True))
        for key, column in columns.items():
            column += own.get(key) or [""] * len(table.lines)
    return Table(
        tables[0].path,
        list(headings.values()),
        list(columns.values()),
        [line for table in tables for line in table.lines],
        [file for table in tables for file in table.files],
        [notice for table in tables for notice in table.notices],
        tables[0].class_orders,
        " or ".join(dict.fromkeys(table.unit for table in tables)),
    )


def _read_json_lines(path: Path) -> Table:
    notices: list[str] = []
    decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode
    records = {}
    for line, text in enumerate(io.StringIO(read_text(path, notices), newline=""), 1):
        if text.strip():
            try:
                records[line] = {key: cell_text(value) for key, value in decode(text).items()}
            except ValueError, AttributeError, RecursionError:
                raise DespurError(
                    f"{path}, line {line} is not one JSON object. "
                    'Write each row on a line of its own, as {"file_name": "1.jpg", "label": "cat"}.'
                ) from None
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    columns: list[Sequence[str]] = [[record.get(key, "") for record in records.values()] for key in keys]
    return Table(path, [key.strip() for key in keys], columns, list(records), [path] * len(records), notices)
