"""CSV files: read as spreadsheets and people save them, and written so that a spreadsheet runs nothing."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from despur.errors import DespurError
from despur.files import read_text, write_text
from despur.names import loose

_SEPARATORS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 50
OTHER_HEADINGS = {
    "path": ("file", "filename", "file name", "filepath", "file path", "image", "image path"),
    "label": ("labels", "class", "class name", "category"),
}
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


@dataclass(frozen=True)
class Table:
    path: Path
    headings: list[str]  # as typed
    rows: list[tuple[int, list[str]]]  # each row's line, and a cell for every heading

    def place(self, headings: Iterable[str]) -> int | None:
        """The column under the first of these headings that the table has."""
        keys = list(map(heading_key, self.headings))
        for key in map(heading_key, headings):
            if keys.count(key) > 1:
                raise DespurError(f"{self.path} has two columns called {key!r}. Rename or remove one.")
            if key in keys:
                return keys.index(key)
        return None

    def named(self, places: Mapping[str, int], required: Sequence[str]) -> list[Row]:
        rows = [Row(line, {name: cells[place] for name, place in places.items()}) for line, cells in self.rows]
        for line, cells in rows:
            if empty := [name for name in required if not cells[name]]:
                raise DespurError(f"{self.path}, line {line} has no {empty[0]}. Fill it in, or remove the row.")
        return rows


def heading_key(heading: str) -> str:
    return loose(heading.lstrip("#"))


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    other_headings: Mapping[str, Sequence[str]] = OTHER_HEADINGS,
) -> list[Row]:
    """The named columns, as typed. Required cells are never empty; an optional column that is absent is left out."""
    headings = {name: [loose(name), *other_headings.get(name, ())] for name in (*required, *optional)}
    table = read_csv(path, {name: headings[name] for name in required})
    places = {name: place for name in headings if (place := table.place(headings[name])) is not None}
    return table.named(places, required)


def read_csv(path: Path, required: Mapping[str, Sequence[str]]) -> Table:
    """Every column. The header is the first line that has one of the headings of each `required` column."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise DespurError(f"{path} is a workbook. Save the sheet as CSV.")
    text = read_text(path)
    separator, header_line, header = _find_header(path, text, required)
    width, lowered = len(header), [heading.lower() for heading in header]
    rows = []
    for line, cells in _records(path, text, separator, header_line):
        if not any(cells) or all(cell.lower() == heading for cell, heading in zip(cells, lowered, strict=False)):
            continue  # an empty row, or the header again where two files were joined
        if any(cells[width:]):
            raise DespurError(
                f"{path}, line {line} has more cells than the header. "
                f"Put quotes round text that holds {separator!r}, or give every column a heading."
            )
        rows.append((line, cells if len(cells) == width else (cells + [""] * width)[:width]))
    if not rows:
        raise DespurError(f"{path} has no rows below its header. Add one for each entry.")
    return Table(path, header, rows)


def table_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = []
    for row in (header, *rows):
        line = io.StringIO()
        # Only characters of the line ending get quoted, so write with both and then drop the carriage return.
        csv.writer(line).writerow(f"'{cell}" if isinstance(cell, str) and _needs_guard(cell) else cell for cell in row)
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_text(path, table_text(header, rows))


def _needs_guard(text: str) -> bool:
    """A leading apostrophe keeps a spreadsheet from running a cell, and `read_table` from trimming it."""
    bare = text.lstrip("'")
    return bare != bare.strip() or (bare.startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(bare))


def _as_typed(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_guard(cell) else cell.strip()


def _records(path: Path, text: str, separator: str, after_line: int) -> list[tuple[int, list[str]]]:
    # An empty line is added, which only a quote that is still open swallows.
    lines = chain(islice(io.StringIO(text, newline=""), after_line, None), ["\n"])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = after_line + 1
    records = []
    with suppress(csv.Error):  # a cell too long for the reader, which leaves the added line unread as well
        for cells in reader:
            records.append((line, [_as_typed(cell) for cell in cells]))
            line = after_line + reader.line_num + 1
        if not records[-1][1]:
            return records
        line = records[-1][0]
    raise DespurError(f"{path}, line {line} has a cell without an end. Look for a quote that is never closed.")


def _find_header(path: Path, text: str, required: Mapping[str, Sequence[str]]) -> tuple[str, int, list[str]]:
    """The separator, line and cells of the first line that names every required column."""
    missing = list(required)
    for number, line in enumerate(islice(io.StringIO(text, newline=""), _MAX_LINES_ABOVE_HEADER), 1):
        for separator in _SEPARATORS:
            heads = line[: csv.field_size_limit()].rstrip().rstrip(separator)
            cells = next(csv.reader([heads], delimiter=separator, skipinitialspace=True))
            header = list(map(heading_key, cells))
            absent = [name for name, headings in required.items() if set(headings).isdisjoint(header)]
            if not absent:
                return separator, number, [cell.strip() for cell in cells]
            missing = min(missing, absent, key=len)
    raise DespurError(f"{path} has no column {missing[0]!r}. Start it with the header {','.join(required)}.")
