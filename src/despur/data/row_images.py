"""Finding the image that a table's row names."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from despur.data.dataset import Sample
from despur.data.folders import find_images
from despur.data.split_names import split_word
from despur.data.tables import MissingColumn, Row, Table
from despur.errors import DespurError
from despur.names import some


def path_spellings(root: Path, cell: str) -> list[str]:
    """The absolute paths that a cell may mean: as typed, with Windows' separators, and with accents stored apart."""
    # A file name that is not UTF-8 is written with its stray bytes escaped.
    forward = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda found: chr(int(found[1], 16)), cell).replace("\\", "/")
    cells = (cell, forward, unicodedata.normalize("NFC", forward), unicodedata.normalize("NFD", forward))
    return [os.path.normpath(os.path.join(root, each)) for each in dict.fromkeys(cells)]  # noqa: PTH118


def path_parts(path: str) -> tuple[str, ...]:
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", "."))[-32:]


def match_rows(table: Path, rows: Sequence[Row], samples: Sequence[Sample], roots: Sequence[Path]) -> dict[str, Row]:
    """The row of each sample that has one, by the sample's path. A row's path may start from any of `roots`."""
    known = {sample.path for sample in samples}
    matched: dict[str, Row] = {}
    for row in rows:
        spellings = (path for root in roots for path in path_spellings(root, row.cells["path"]))
        if path := next((path for path in spellings if path in known), None):
            first = matched.setdefault(path, row)
            if first.cells | {"path": ""} != row.cells | {"path": ""}:
                raise DespurError(f"{table}, lines {first.line} and {row.line} disagree on {path}. Keep one of them.")
    return matched


def find_row_images(
    table: Table, cells: Mapping[int, str], labels: Sequence[str | None], splits: Sequence[str], notices: list[str]
) -> dict[int, str]:
    """Each row's image. A file gives either paths from its folder, or names and ids that are looked for below it."""
    by_file: dict[Path, dict[int, str]] = {}
    for row, cell in cells.items():
        by_file.setdefault(table.files[row], {})[row] = cell
    paths: dict[int, str] = {}
    for file, own in by_file.items():
        root = file.absolute().parent
        spellings = ((row, filter(os.path.isfile, path_spellings(root, cell))) for row, cell in own.items())
        found = {row: path for row, existing in spellings if (path := next(existing, None))}
        if not found and (found := _search(table, file, own, labels, splits)):
            folders = dict.fromkeys(path_parts(path.removeprefix(str(root)))[:-1][:1] for path in found.values())
            notices.append(
                f"The images of {file.name} were found in {some((root.joinpath(*f) for f in folders), str)}."
            )
        if lost := [row for row in own if row not in found]:
            more = f", nor for {len(lost) - 1:,} later row(s)" if len(lost) > 1 else ""
            raise (DespurError if found or paths else MissingColumn)(
                f"{table.at(lost[0])}: there is no file {own[lost[0]][:300]!r}{more}. "
                + " ".join([f"Give paths from the folder {root}.", *table.notices])
            )
        paths |= found
    return paths


def _search(
    table: Table, file: Path, cells: Mapping[int, str], labels: Sequence[str | None], splits: Sequence[str]
) -> dict[int, str]:
    """The images whose paths end as the cells do, with or without the extension."""
    wanted = {row: path_parts(cell) for row, cell in cells.items()}
    lengths = {len(parts) + more for parts in wanted.values() for more in (0, 1)}
    root = str(file.absolute().parent)
    by_end: dict[tuple[str, ...], list[str]] = {}
    for path in find_images(root):
        *folders, name = path_parts(path.removeprefix(root))
        for whole in ((*folders, name), (*folders, name.rpartition(".")[0])):
            for end in {whole[-length:] for length in lengths}:
                by_end.setdefault(end, []).append(path)

    @cache
    def split_of(folder: str) -> str | None:
        words = filter(None, map(split_word, path_parts(folder.removeprefix(root))))
        return next((word.split for word in words), None)

    # Kaggle's train.csv never means an image in test/, where the ids may start again.
    barred = "test" if (word := split_word(file.stem)) and word.split == "train" else ""
    found = {}
    for row, parts in wanted.items():
        paths = by_end.get((labels[row] or "", *parts)) or by_end.get(parts, [])
        sides = {path: split_of(path.rpartition(os.sep)[0]) for path in paths}
        paths = [path for path in paths if sides[path] == (splits[row] or "train")] or [
            path for path in paths if sides[path] != barred
        ]
        if len(paths) > 1:
            raise DespurError(f"{table.at(row)}: {cells[row]!r} could be {paths[0]} or {paths[1]}. Give whole paths.")
        if paths:
            found[row] = paths[0]
    return found
