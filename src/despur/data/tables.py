"""CSV files: read as spreadsheets and people save them, and written so that a spreadsheet runs nothing."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from despur.errors import DespurError
from despur.files import read_text, write_text
from despur.names import loose
from despur.terminal import say

_SEPARATORS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 50
OTHER_HEADINGS = {
    "path": ("file", "filename", "filepath", "image", "image path"),
    "label": ("labels", "class", "class name", "category"),
}
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")

Headings = Mapping[str, Sequence[str]]  # the headings that each wanted column may have


class MissingColumn(DespurError):
    """The table is not of the kind that was wanted."""


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


@dataclass(frozen=True)
class Table:
    """Text as typed. A column is known by its place."""

    path: Path  # for an object in memory, what messages call it
    headings: list[str]
    columns: list[Sequence[str]]
    lines: Sequence[int]  # of each row
    files: Sequence[Path]  # of each row, since a table may be joined from several
    notices: list[str] = field(default_factory=list)
    class_orders: dict[str, Sequence[str]] = field(default_factory=dict)  # by heading, where the file numbers classes
    unit: str = "line"  # what `lines` counts

    def places(self, headings: Iterable[str]) -> list[int]:
        """The columns under these headings, in the order of the headings."""
        keys = list(map(heading_key, self.headings))
        found = [keys.index(key) for key in dict.fromkeys(map(heading_key, headings)) if key in keys]
        if twice := [place for place in found if keys.count(keys[place]) > 1]:
            raise DespurError(f"{self.path} has two columns called {self.headings[twice[0]]!r}. Rename or remove one.")
        return found

    def at(self, row: int) -> str:
        return f"{self.files[row]}, {self.unit} {self.lines[row]}"

    def rows(self, places: Mapping[str, int], required: Sequence[str]) -> list[Row]:
        for name in required:
            if "" in (column := self.columns[places[name]]):
                raise DespurError(f"{self.at(column.index(''))} has no {name}. Fill it in, or remove the row.")
        cells = zip(*(self.columns[place] for place in places.values()), strict=True)
        return [Row(line, dict(zip(places, row, strict=True))) for line, row in zip(self.lines, cells, strict=True)]


def heading_key(heading: str) -> str:
    """The same for `PatientID`, `patient_id` and `Patient id`."""
    return re.sub(r"[ .#:]", "", loose(heading))


def is_label_heading(heading: str) -> bool:
    return heading_key(heading) in ("label", *OTHER_HEADINGS["label"])


def cell_text(value: object) -> str:
    """A value of a JSON or Parquet table, as a CSV file would hold it."""
    if isinstance(value, list):
        texts = list(map(cell_text, value))
        return json.dumps(texts, ensure_ascii=False) if len(texts) > 1 else "".join(texts)
    return "" if value is None or value != value else str(value).strip()  # NaN is pandas' empty cell


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), notices: list[str] | None = None
) -> list[Row]:
    """The named columns, as typed. Required cells are never empty; an optional column that is absent is left out.

    What had to be assumed is added to `notices`, or else printed.
    """
    headings = {name: [name, *OTHER_HEADINGS.get(name, ())] for name in (*required, *optional)}
    table = read_csv(path, {name: headings[name] for name in required})
    for notice in table.notices:
        (say if notices is None else notices.append)(notice)
    return table.rows({name: found[0] for name in headings if (found := table.places(headings[name]))}, required)


def read_csv(path: Path, required: Headings, expected: Headings | None = None) -> Table:
    """Every column. The header is the first line with the `required` and `expected` ones, or else with the former."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise DespurError(f"{path} is a workbook. Save the sheet as CSV.")
    notices: list[str] = []
    text = read_text(path, notices)
    separator, header_line, header = _find_header(path, text, required, expected or {})
    width, lowered = len(header), [heading.lower() for heading in header]
    lines, rows = [], []
    for line, cells in _records(path, text, separator, header_line):
        if not any(cells) or all(cell.lower() == heading for cell, heading in zip(cells, lowered, strict=False)):
            continue  # an empty row, or the header again where two files were joined
        if any(cells[width:]):
            raise DespurError(
                f"{path}, line {line} has more cells than the header. "
                f"Put quotes round text that holds {separator!r}, or give every column a heading."
            )
        lines.append(line)
        rows.append(cells if len(cells) == width else (cells + [""] * width)[:width])
    if not rows:
        raise DespurError(f"{path} has no rows below its header. Add one for each entry.")
    columns: list[Sequence[str]] = [[row[place] for row in rows] for place in range(width)]
    return Table(path, header, columns, lines, [path] * len(rows), notices)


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


def _find_header(path: Path, text: str, required: Headings, expected: Headings) -> tuple[str, int, list[str]]:
    """The separator, line and cells of the header."""
    wanted = {name: set(map(heading_key, headings)) for name, headings in {**required, **expected}.items()}
    missing, second_best = list(required), []
    for number, line in enumerate(islice(io.StringIO(text, newline=""), _MAX_LINES_ABOVE_HEADER), 1):
        for separator in _SEPARATORS:
            heads = line[: csv.field_size_limit()].rstrip().rstrip(separator)
            cells = list(map(_as_typed, next(csv.reader([heads], delimiter=separator, skipinitialspace=True))))
            keys = set(map(heading_key, cells))
            absent = [name for name, headings in wanted.items() if headings.isdisjoint(keys)]
            if not absent:
                return separator, number, cells
            if not (absent := [name for name in absent if name in required]):
                second_best.append((separator, number, cells))
            missing = min(missing, absent, key=len)
    if second_best:
        return max(second_best, key=lambda found: len(found[2]))
    raise MissingColumn(f"{path} has no column {missing[0]!r}. Start it with the header {','.join(wanted)}.")
