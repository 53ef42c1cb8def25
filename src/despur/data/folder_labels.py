"""Telling how a folder gives its labels: by class folders, or by tables as Hugging Face, Roboflow and Kaggle do."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from despur.data.class_folders import NoClassFolders, read_class_folders
from despur.data.columns import ROBOFLOW_TABLE
from despur.data.dataset import SPLITS, Dataset, Sample
from despur.data.folders import IMAGE_SUFFIXES, find_images, folder_contents
from despur.data.listed import read_listed
from despur.data.split_names import split_names
from despur.data.table_files import TABLE_SUFFIXES
from despur.data.tables import MissingColumn
from despur.errors import DespurError
from despur.names import loose, some

_EXPORT_TABLES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", ROBOFLOW_TABLE)
_SHARD = re.compile(r"-\d{5}-of-\d{5}.*")
_MOST_ROBOFLOW_VERSIONS = 50


def read_folder(root: Path, subject: str | None) -> Dataset:
    exported = _export_tables(root)
    try:
        folders = read_class_folders(root)
    except DespurError as error:
        if not (tables := exported or (isinstance(error, NoClassFolders) and _loose_tables(root))):
            raise
        dataset = _with_unlisted(read_listed(root, tables, subject), find_images(root))
        dataset = dataset.noting(f"The labels are read from {some((t.relative_to(root) for t in tables), str)}.")
    else:
        dataset = _with_tables_beside(folders, exported, subject)
    return with_roboflow_sources(dataset)


def read_table_file(path: Path, subject: str | None) -> Dataset:
    dataset = read_listed(path.parent, {path: ""}, subject)
    folders = {sample.path.rpartition(os.sep)[0] + os.sep for sample in dataset.samples}
    beside = (
        folder + name
        for folder in sorted(folders)
        if os.access(folder, os.R_OK)
        for name in sorted(os.listdir(folder))  # noqa: PTH208 - only names are needed
        if name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")
    )
    return with_roboflow_sources(_with_unlisted(dataset, beside))


def _export_tables(root: Path) -> dict[Path, str]:
    """Tables whose names say that they describe the folder, with the split of each."""
    for parent in filter(Path.is_dir, (root, root / "data")):
        folders = split_names(folder.name for folder in folder_contents(parent)[0])
        for places in ({"": ""}, folders):
            tables = {parent / folder / name: split for folder, split in places.items() for name in _EXPORT_TABLES}
            tables = {table: split for table, split in tables.items() if table.is_file()}
            if {"", "train"} & set(tables.values()):
                return _one_a_split(root, tables)
    return {}


def _tables_in(folder: Path, suffixes: tuple[str, ...] = TABLE_SUFFIXES) -> list[Path]:
    names = sorted(name for name in os.listdir(folder) if name.lower().endswith(suffixes))  # noqa: PTH208
    return [folder / name for name in names if not re.search(r"^[.~]|^words\.|submission", name.lower())]


def _loose_tables(root: Path) -> dict[Path, str]:
    """The tables that are named after splits, or else the only one."""
    folders = folder_contents(root)[0]
    folders += [below for folder in folders for below in folder_contents(folder)[0] if split_names([below.name])]
    tables = _tables_in(root) or [table for folder in folders for table in _tables_in(folder, (".parquet",))]
    stems = {table: _SHARD.sub("", table.stem) for table in tables}
    by_name = split_names(stems.values())
    by_folder = split_names({table.parent.name for table in tables if table.parent != root})
    splits = {table: by_name.get(stem) or by_folder.get(table.parent.name, "") for table, stem in stems.items()}
    if "train" in splits.values():
        splits = {table: split for table, split in splits.items() if split}
    elif "" in splits.values():
        splits = {table: split or "train" for table, split in splits.items()} if any(splits.values()) else splits
    return _one_a_split(root, splits)


def _one_a_split(root: Path, tables: dict[Path, str]) -> dict[Path, str]:
    """Only the numbered parts of a Parquet table may share a split."""
    first: dict[str, Path] = {}
    for table, split in tables.items():
        other = first.setdefault(split, table)
        wholes = {(each.parent, re.sub(r"\d", "", _SHARD.sub("", each.stem)), each.suffix) for each in (table, other)}
        if other != table and (len(wholes) > 1 or table.suffix != ".parquet"):
            raise DespurError(f"{other} and {table} could each list the images of {root}. Give the one that does.")
    return dict(sorted(tables.items(), key=lambda item: SPLITS.index(item[1] or "train")))


def _with_tables_beside(folders: Dataset, exported: dict[Path, str], subject: str | None) -> Dataset:
    """A table beside class folders may add to them, hold the real labels, or be something else, such as predictions."""
    root = folders.root
    beside = [table for table in _tables_in(root) if table not in exported]
    if not (exported or beside):
        return folders
    labels = {sample.path: folders.class_names[sample.label] for sample in folders.samples}
    if exported:
        with suppress(MissingColumn):
            listed = read_listed(root, exported, subject, labels)
            if all(ours == theirs for ours, theirs in _label_pairs(labels, listed)):
                return _annotated(folders, listed, next(iter(exported)))
            notice = f"The labels are read from {next(iter(exported)).name}, and not from the folders' names."
            return _with_unlisted(listed, find_images(root)).noting(notice)
    useful, unused = {}, [table.name for table in exported]
    for table in beside:
        try:
            listed = read_listed(root, {table: ""}, subject, labels)
        except DespurError as error:
            unused.append(table.name if isinstance(error, MissingColumn) else f"{table.name} ({error})")
            continue
        pairs = _label_pairs(labels, listed)
        agrees = len(pairs) == len({ours for ours, _ in pairs}) == len({theirs for _, theirs in pairs})
        if not agrees and set(map(loose, listed.class_names)).isdisjoint(map(loose, folders.class_names)):
            raise DespurError(
                f"{root} has the class folders {some(folders.class_names)}, but {table.name} gives the labels "
                f"{some(listed.class_names)}. Give that file as the data, or move it away to use the folders."
            )
        adds_split = (listed.val or listed.test) and not (folders.val or folders.test)
        if pairs and agrees and (adds_split or any(sample.subject for sample in listed.samples)):
            useful[table] = listed
        else:
            unused.append(table.name if agrees else f"{table.name} (its labels or images differ)")
    if len(useful) > 1:
        raise DespurError(f"{some(useful, str)} each give a split or subjects. Give the right one as the data.")
    if unused:
        folders = folders.noting(f"The labels are the folders' names. Not used: {some(unused, str)}.")
    return next((_annotated(folders, listed, table) for table, listed in useful.items()), folders)


def _label_pairs(labels: dict[str, str], listed: Dataset) -> set[tuple[str | None, str]]:
    return {(labels.get(sample.path), listed.class_names[sample.label]) for sample in listed.samples}


def _annotated(folders: Dataset, listed: Dataset, table: Path) -> Dataset:
    """The class folders' images and labels, with whatever else the table says of them."""
    rows = {sample.path: (split, sample) for split, samples in listed.splits.items() for sample in samples}
    unlisted = sum(sample.path not in rows for sample in folders.samples)
    blank = Sample("", 0, columns=("",) * len(listed.columns))
    splits: dict[str, list[Sample]] = {split: [] for split in SPLITS}
    for split, samples in folders.splits.items():
        for sample in samples:
            own_split, row = rows.get(sample.path, (split, blank))
            described = replace(row, path=sample.path, label=sample.label, group=None if unlisted else row.group)
            splits[own_split if split == "train" else split].append(described)
    train, val, test = map(tuple, splits.values())
    lacking = f" It has no row for {unlisted:,} image(s)." if unlisted else ""
    dataset = replace(folders, train=train, val=val, test=test, columns=listed.columns)
    return dataset.noting(f"{table.name} is read with the class folders.{lacking}", *listed.notices)


def _with_unlisted(dataset: Dataset, images: Iterable[str]) -> Dataset:
    listed = {sample.path for sample in dataset.samples}
    counts = Counter(path.rpartition(os.sep)[0] for path in images if path not in listed)
    places = some((f"{count:,} in {folder}" for folder, count in counts.most_common()), str)
    return dataset.noting(f"Left out {counts.total():,} image(s) that no row labels: {places}.") if counts else dataset


def with_roboflow_sources(dataset: Dataset) -> Dataset:
    """Roboflow calls the turned and tinted versions of one training image `SOURCE.rf.HASH.jpg`."""
    sources = {
        sample.path: f"{dataset.class_names[sample.label]}/{name.partition('.rf.')[0]}"
        for sample in dataset.train
        if not sample.subject and ".rf." in (name := sample.path.rpartition(os.sep)[2])
    }
    versions = Counter(sources.values())
    # More than that are different uploads of one name, such as `image.jpg`.
    sources = {path: source for path, source in sources.items() if 1 < versions[source] <= _MOST_ROBOFLOW_VERSIONS}
    if not sources:
        return dataset
    train = tuple(replace(sample, subject=sources.get(sample.path, sample.subject)) for sample in dataset.train)
    notice = f"By their names, {len(sources):,} images are Roboflow's versions of {len(set(sources.values())):,}."
    return replace(dataset, train=train).noting(f"{notice} Each one's versions are taken to be of one subject.")
