"""Datasets that one table lists, or one table for each split."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from despur.data.class_names import check_class_names
from despur.data.columns import LABEL_HEADINGS, PATH_HEADINGS, ROBOFLOW_TABLE, Columns
from despur.data.dataset import SPLITS, Dataset, Sample
from despur.data.folders import natural_order
from despur.data.row_images import find_row_images, path_parts
from despur.data.split_names import split_names
from despur.data.table_files import join_tables, open_table
from despur.data.tables import MissingColumn, Table, heading_key, read_csv
from despur.errors import DespurError
from despur.files import read_text
from despur.limits import MAX_CLASSES, check_count
from despur.names import name_to_words, some

_WATERBIRDS_CODES = {"y": ("landbird", "waterbird"), "place": ("land", "water"), "split": SPLITS}


def is_waterbirds(table: Path) -> bool:
    return table.is_file() and bool(
        re.search("imgfilename.*place|place.*imgfilename", heading_key(read_text(table, [])[:2000]))
    )


def read_waterbirds(path: Path) -> Dataset:
    table = read_csv(path, {heading: [heading] for heading in ("img_filename", *_WATERBIRDS_CODES)})
    columns = [table.columns[table.places(["img_filename"])[0]]]
    for heading, names in _WATERBIRDS_CODES.items():
        codes = {str(code): name for code, name in enumerate(names)}
        cells = table.columns[table.places([heading])[0]]
        columns.append([codes.get(cell.removesuffix(".0"), "") for cell in cells])
        if "" in columns[-1]:
            row = columns[-1].index("")
            raise DespurError(f"{table.at(row)}: {heading} is {cells[row]!r}. Use {' or '.join(codes)}.")
    return table_dataset(path.parent, replace(table, headings=["path", "label", "group", "split"], columns=columns), {})


def read_listed(
    root: Path, files: Mapping[Path, str], subject: str | None = None, folder_labels: Mapping[str, str] | None = None
) -> Dataset:
    """`files` gives each table's split, or "". `folder_labels` gives images' classes where no column does."""
    tables = [open_table(file, {"path": PATH_HEADINGS}, {"label": LABEL_HEADINGS}) for file in files]
    return table_dataset(root, join_tables(tables), files, subject, folder_labels)


def table_dataset(
    root: Path,
    table: Table,
    file_splits: Mapping[Path, str],
    subject: str | None = None,
    folder_labels: Mapping[str, str] | None = None,
) -> Dataset:
    columns = Columns(table)
    notices = columns.notices
    cells = columns.paths()
    # In Roboflow's table every other heading is a class, even `train` or `group`.
    labels: Sequence[str | None] | None = columns.ticked_labels() if table.path.name == ROBOFLOW_TABLE else None
    labels = labels or columns.labels()
    splits = _row_splits(columns.splits(), [file_splits.get(file, "") for file in table.files])
    if not (labels or folder_labels or (labels := columns.ticked_labels())):
        raise MissingColumn(
            f"{table.path} has no column 'label', only {some(filter(None, table.headings))}. "
            "Call the one that holds each image's class 'label'."
        )
    rows = _labelled_rows(table, labels, splits, notices) if labels else range(len(cells))
    if empty := [row for row in rows if not cells[row]]:
        raise DespurError(f"{table.at(empty[0])} has no path. Fill it in, or remove the row.")
    paths = find_row_images(table, {row: cells[row] for row in rows}, labels or [""] * len(cells), splits, notices)
    labels = labels or [(folder_labels or {}).get(paths[row]) for row in rows]
    row_labels = {row: label for row in rows if (label := labels[row])}
    if not any(splits):
        splits = _splits_by_folder(paths, row_labels, len(cells), notices)
    names = _class_names(table, row_labels, columns.class_order)
    numbers = {name: number for number, name in enumerate(names)}
    groups, subjects = columns.groups(), columns.subjects(subject, labels)
    others = [table.columns[place] for place in columns.others]
    # One file under two labels is kept twice, and found with the copies that have two labels.
    samples: dict[str, dict[tuple[str, str], Sample]] = {split: {} for split in SPLITS}
    for row, label in row_labels.items():
        own = tuple(column[row] for column in others)
        sample = Sample(paths[row], numbers[label], groups[row] or None, own, subjects[row] or None)
        first = samples[splits[row]].setdefault((sample.path, label), sample)
        if (first.group, first.subject) != (sample.group, sample.subject):
            raise DespurError(f"{table.at(row)} lists {sample.path} again with other values. Keep one of the rows.")
    grouped = {splits[row] for row in row_labels if groups[row]}
    for row in (row for row in row_labels if not groups[row] and splits[row] in grouped):
        raise DespurError(f"{table.at(row)} has no group. Give one for every {splits[row]} row, or for none.")
    if table.notices:
        notices[:0] = [*table.notices, f"The labels read as {some(sorted(names, key=str.isascii))}."]
    train, val, test = (tuple(samples[split].values()) for split in SPLITS)
    words, headings = tuple(map(name_to_words, names)), tuple(columns.others.values())
    return Dataset(root, names, words, train, val, test, columns=headings, notices=tuple(notices))


def _row_splits(by_column: Sequence[str] | None, by_file: list[str]) -> Sequence[str]:
    """A column may divide the training file further, but never brings another file's rows into training."""
    if not by_column:
        return [split or "train" for split in by_file] if any(by_file) else by_file
    return [own if file in ("", "train") else file for own, file in zip(by_column, by_file, strict=True)]


def _labelled_rows(table: Table, labels: Sequence[str | None], splits: Sequence[str], notices: list[str]) -> list[int]:
    """Competitions withhold the labels of a whole split. Any other gap is a slip."""
    labelled = {"", "train"} | {split for split, label in zip(splits, labels, strict=True) if label}
    for row in (row for row, label in enumerate(labels) if label == "" and splits[row] in labelled):
        raise DespurError(f"{table.at(row)} has no label. Fill it in, or remove the row.")
    withheld = Counter(split for split, label in zip(splits, labels, strict=True) if label == "")
    notices += [f"Left out the {count:,} {split} row(s), which have no labels." for split, count in withheld.items()]
    return [row for row, label in enumerate(labels) if label]


def _splits_by_folder(paths: Mapping[int, str], labels: Mapping[int, str], count: int, notices: list[str]) -> list[str]:
    """Paths into `train/` and `test/` are a split too."""
    folders = {row: paths[row].rpartition(os.sep)[0] for row in labels}
    parts_of = {folder: path_parts(folder) for folder in set(folders.values())}
    start = len(os.path.commonprefix(list(parts_of.values())))  # noqa: RUF071 - of parts, not characters
    below = {folder: parts[start:] for folder, parts in parts_of.items()}
    names = split_names({part for parts in below.values() for part in parts} - set(labels.values()))
    sides = {folder: next((names[part] for part in parts if part in names), "") for folder, parts in below.items()}
    splits = ["train"] * count
    if {"train"} < set(sides.values()) - {""}:
        notices.append(f"The split is taken from the images' folders: {some(sorted(names))}.")
        for row, folder in folders.items():
            splits[row] = sides[folder] or "train"
    return splits


def _class_names(table: Table, labels: Mapping[int, str], order: Sequence[str]) -> tuple[str, ...]:
    first_rows: dict[str, int] = {}
    for row, label in labels.items():
        first_rows.setdefault(label, row)
    if len(first_rows) < 2:
        found = f"only one class, {some(first_rows)}" if first_rows else "no image of any class"
        raise DespurError(f"{table.path} has {found}. List images of two or more.")
    # Names that the file itself declares, such as `Cardigan` and `cardigan`, are no slip.
    declared = [name for name in order if name in first_rows]
    typed = first_rows.keys() - set(declared)
    check_class_names({name: table.at(row) for name, row in first_rows.items() if name in typed}, table.path)
    check_count(len(first_rows), MAX_CLASSES, "classes", table.path)
    return (*declared, *sorted(typed, key=natural_order))
