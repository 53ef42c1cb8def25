"""Datasets that a CSV file lists: the user's own, and Waterbirds."""

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from despur.data.dataset import SPLITS, Dataset, Sample, split_name
from despur.data.folders import natural_order
from despur.data.tables import OTHER_HEADINGS, Row, Table, heading_key, read_csv, read_table
from despur.errors import DespurError
from despur.files import read_text
from despur.limits import MAX_CLASSES, check_count, check_text
from despur.names import loose, name_to_words

_SUBJECT_HEADING = re.compile(r"(patient|subject|case|lesion|video) ?(id)?")
_WATERBIRDS_CODES = {"y": ("landbird", "waterbird"), "place": ("land", "water"), "split": SPLITS}


def path_spellings(root: Path, cell: str) -> list[str]:
    """The absolute paths that a cell may mean: as typed, with Windows' separators, and with accents stored apart."""
    # A file name that is not UTF-8 is written with its stray bytes escaped.
    forward = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda found: chr(int(found[1], 16)), cell).replace("\\", "/")
    cells = (cell, forward, unicodedata.normalize("NFC", forward), unicodedata.normalize("NFD", forward))
    return [os.path.normpath(os.path.join(root, each)) for each in dict.fromkeys(cells)]  # noqa: PTH118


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


def is_waterbirds(table: Path) -> bool:
    return table.is_file() and all(name in read_text(table)[:2000].lower() for name in ("img_filename", "place"))


def read_waterbirds(table: Path) -> Dataset:
    rows = []
    for line, cells in read_table(table, ["img_filename", *_WATERBIRDS_CODES]):
        for column, names in _WATERBIRDS_CODES.items():
            codes = {str(code): name for code, name in enumerate(names)}
            if (name := codes.get(cells[column].removesuffix(".0"))) is None:
                raise DespurError(f"{table}, line {line}: {column} is {cells[column]!r}. Use {' or '.join(codes)}.")
            cells[column] = name
        rows.append(Row(line, cells | {"path": cells["img_filename"], "label": cells["y"], "group": cells["place"]}))
    return _dataset(table, rows, [()] * len(rows))


def read_listed(path: Path, subject: str | None = None) -> Dataset:
    headings = {name: [name, *OTHER_HEADINGS.get(name, ())] for name in ("path", "label", "split", "group")}
    table = read_csv(path, {name: headings[name] for name in ("path", "label")})
    headings["subject"] = _subject_headings(table, subject)
    places = {name: place for name in headings if (place := table.place(headings[name])) is not None}
    others = [place for place, heading in enumerate(table.headings) if heading and place not in places.values()]
    cells = [tuple(row[place] for place in others) for _, row in table.rows]
    dataset = _dataset(path, table.named(places, ["path", "label"]), cells)
    return replace(dataset, columns=tuple(table.headings[place] for place in others))


def _subject_headings(table: Table, subject: str | None) -> list[str]:
    if subject and table.place([subject]) is None:
        raise DespurError(f"{table.path} has no column {subject!r}. Name one of: {', '.join(table.headings)}.")
    return [subject] if subject else [each for each in table.headings if _SUBJECT_HEADING.fullmatch(heading_key(each))]


def read_groups_column(table: Path, rows: Sequence[Row]) -> list[str]:
    """Each row's group; `Water` and `water` are one group, called as it was first typed."""
    spelled: dict[str, str] = {}
    groups = []
    for line, cells in rows:
        group = cells.get("group", "")
        check_text(group, f"{table}, line {line}")
        groups.append(spelled.setdefault(loose(group) if len(group) > 2 else group, group))
    return groups


def _dataset(table: Path, rows: Sequence[Row], others: Sequence[tuple[str, ...]]) -> Dataset:
    names = _class_names(table, rows)
    labels = {name: label for label, name in enumerate(names)}
    has_splits = any(row.cells.get("split") for row in rows)
    splits: dict[str, dict[str, Sample]] = {split: {} for split in SPLITS}
    ungrouped_lines: dict[str, int] = {}
    root = table.parent
    for (line, cells), group, columns in zip(rows, read_groups_column(table, rows), others, strict=True):
        split = split_name(cells["split"]) if has_splits else "train"
        if split is None:
            raise DespurError(f"{table}, line {line}: the split is {cells['split']!r}. Use train, val or test.")
        path = next(filter(os.path.isfile, path_spellings(root, cells["path"])), None)
        if path is None:
            raise DespurError(
                f"{table}, line {line}: there is no file {cells['path'][:300]!r}. Give paths from the folder {root}."
            )
        sample = Sample(path, labels[cells["label"]], group or None, columns, cells.get("subject") or None)
        if replace(splits[split].setdefault(path, sample), columns=columns) != sample:
            raise DespurError(f"{table}, line {line} lists {path} again with other values. Keep one of the rows.")
        if not group:
            ungrouped_lines.setdefault(split, line)
    for split, line in ungrouped_lines.items():
        if any(sample.group for sample in splits[split].values()):
            raise DespurError(f"{table}, line {line} has no group. Give one for every {split} row, or for none.")
    train, val, test = (tuple(splits[split].values()) for split in SPLITS)
    return Dataset(root, names, tuple(map(name_to_words, names)), train, val, test)


def _class_names(table: Path, rows: Sequence[Row]) -> tuple[str, ...]:
    first_lines: dict[str, int] = {}
    for line, cells in rows:
        first_lines.setdefault(cells["label"], line)
    check_count(len(first_lines), MAX_CLASSES, "classes", table)
    spelled: dict[str, str] = {}
    for name, line in first_lines.items():
        check_text(name, f"{table}, line {line}")
        # `a` and `A` are likely two classes; `Cat` and `cat` are likely a slip.
        if len(name) > 2 and (other := spelled.setdefault(loose(name), name)) != name:
            raise DespurError(
                f"{table}, line {line}: the label {name!r} is nearly {other!r} of line {first_lines[other]}. "
                "Spell them alike if they are one class, or further apart if they are two."
            )
    if len(first_lines) < 2:
        raise DespurError(f"{table} has only one class, {rows[0].cells['label']!r}. List images of two or more.")
    return tuple(sorted(first_lines, key=natural_order))
