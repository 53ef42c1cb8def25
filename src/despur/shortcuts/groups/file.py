"""`groups.csv`: the group of each training image, which users may edit."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from despur.data.columns import spelled_alike
from despur.data.dataset import Dataset, Sample
from despur.data.row_images import match_rows
from despur.data.tables import read_table, write_table
from despur.errors import DespurError


def write_groups(
    path: Path,
    dataset: Dataset,
    samples: Sequence[Sample],
    groups: Sequence[object],
    extra_columns: Mapping[str, Sequence[object]] | None = None,
) -> None:
    extra_columns = extra_columns or {}
    paths = [dataset.relative(sample.path) for sample in samples]
    labels = [dataset.class_names[sample.label] for sample in samples]
    rows = zip(paths, labels, groups, *extra_columns.values(), strict=True)
    write_table(path, ["path", "label", "group", *extra_columns], rows)


def read_groups(path: Path, dataset: Dataset, samples: Sequence[Sample]) -> list[str]:
    """The group of each of `samples`. The rows may be in any order, and may list other images too."""
    rows = match_rows(path, read_table(path, ["path", "group"]), samples, [dataset.root])
    if absent := [sample.path for sample in samples if sample.path not in rows]:
        raise DespurError(f"{path} has no row for {absent[0]}. Add one, or delete the file to have it made again.")
    return spelled_alike([rows[sample.path].cells["group"] for sample in samples], path)
