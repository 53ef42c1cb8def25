"""CSV files: read as spreadsheets and people save them, and written so that a spreadsheet runs nothing."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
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


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    other_headings: Mapping[str, Sequence[str]] = OTHER_HEADINGS,
) -> list[Row]:
    """The named columns, as typed. Required cells are never empty; an optional column that is absent is left out."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise DespurError(f"{path} is a workbook. Save the sheet as CSV.")
    text = read_text(path)
    headings = {name: [loose(name), *other_headings.get(name, ())] for name in (*required, *optional)}
    separator, header_line, header = _find_header(path, text, {name: headings[name] for name in required})
    places = {name: place for name in headings if (place := _place(headings[name], header, path)) is not None}
    rows = []
    for line, cells in _records(path, text, separator, header_line):
        if not any(cells) or all(cells[p : p + 1] and cells[p].lower() == header[p] for p in places.values()):
            continue  # an empty row, or the header again where two files were joined
        if any(cells[len(header) :]):
            raise DespurError(
                f"{path}, line {line} has more cells than the header. "
                f"Put quotes round text that holds {separator!r}, or give every column a heading."
            )
        row = Row(line, {name: cells[place] if place < len(cells) else "" for name, place in places.items()})
        if empty := [name for name in required if not row.cells[name]]:
            raise DespurError(f"{path}, line {line} has no {empty[0]}. Fill it in, or remove the row.")
        rows.append(row)
    if not rows:
        raise DespurError(f"{path} has no rows below its header. Add one for each entry.")
    return rows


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
            header = [loose(cell.lstrip("#")) for cell in cells]
            absent = [name for name, headings in required.items() if set(headings).isdisjoint(header)]
            if not absent:
                return separator, number, header
            missing = min(missing, absent, key=len)
    raise DespurError(f"{path} has no column {missing[0]!r}. Start it with the header {','.join(required)}.")


def _place(headings: Sequence[str], header: list[str], path: Path) -> int | None:
    for heading in headings:
        if header.count(heading) > 1:
            raise DespurError(f"{path} has two columns called {heading!r}. Rename or remove one.")
        if heading in header:
            return header.index(heading)
    return None
