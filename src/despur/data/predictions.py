"""Another classifier's predictions, matched to a dataset's images and classes."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from despur.data.dataset import Dataset, Sample
from despur.data.folders import natural_order
from despur.data.listed import match_rows
from despur.data.tables import OTHER_HEADINGS, Row, read_table
from despur.errors import DespurError
from despur.names import Spellings

# `label` comes late: beside a column of predictions, it holds the true class.
_PREDICTION_HEADINGS = (
    "predictions",
    "predicted",
    "pred",
    "predicted label",
    "predicted class",
    "pred label",
    "y pred",
)
_HEADINGS = {
    "path": (*OTHER_HEADINGS["path"], "img filename"),
    "prediction": (*_PREDICTION_HEADINGS, "label", *OTHER_HEADINGS["label"]),
}


@dataclass(frozen=True)
class Predictions:
    samples: list[Sample]  # the images that have a prediction, from any split
    answers: list[str]  # a class name, or the file's own text where it names no class
    notices: list[str]


def read_predictions(path: Path, dataset: Dataset) -> Predictions:
    rows = _most_confident(path, read_table(path, ["path", "prediction"], ["confidence"], _HEADINGS))
    samples = list({sample.path: sample for split in dataset.splits.values() for sample in split}.values())
    matched = match_rows(path, _with_whole_paths(path, rows, samples, dataset.root), samples, [dataset.root])
    if not matched:
        raise DespurError(
            f"{path}, line {rows[0].line}: {rows[0].cells['path']!r} is not an image of {dataset.root}, "
            "nor is any other row. Give paths from that folder."
        )
    notices = []
    used = {row.line for row in matched.values()}
    if unused := [row for row in rows if row.line not in used]:
        notices.append(
            f"Left out {len(unused):,} row(s) of {path.name} that name no further image of the dataset, "
            f"such as line {unused[0].line}: {unused[0].cells['path']}"
        )
    samples = [sample for sample in samples if sample.path in matched]
    answers, notice = _class_names(path, [matched[sample.path].cells["prediction"] for sample in samples], dataset)
    return Predictions(samples, answers, notices + notice)


def _most_confident(path: Path, rows: Sequence[Row]) -> list[Row]:
    """One row an image, where the file lists each image's top few classes."""
    if "confidence" not in rows[0].cells:
        return list(rows)

    def confidence(row: Row) -> float:
        try:
            return float(row.cells["confidence"].replace(",", ".").rstrip("%"))
        except ValueError:
            raise DespurError(f"{path}, line {row.line}: the confidence is not a number. Correct it.") from None

    best: dict[str, Row] = {}
    for row in rows:
        if (first := best.setdefault(row.cells["path"], row)) is not row:
            best[row.cells["path"]] = max(first, row, key=confidence)
    return list(best.values())


def _with_whole_paths(path: Path, rows: Sequence[Row], samples: Sequence[Sample], root: Path) -> list[Row]:
    """A row may give only the end of an image's path, or the whole path as it was on another machine."""
    by_whole: dict[tuple[str, ...], str] = {}
    by_end: dict[tuple[str, ...], list[str]] = {}
    for sample in samples:
        parts = _parts(sample.path.removeprefix(str(root)))
        by_whole[parts] = sample.path
        for start in range(1, len(parts)):
            by_end.setdefault(parts[start:], []).append(sample.path)
    completed = []
    for line, cells in rows:
        parts = _parts(cells["path"])
        wholes = [by_whole[parts[start:]] for start in range(len(parts)) if parts[start:] in by_whole]
        found = wholes[:1] or by_end.get(parts, [cells["path"]])
        if len(found) > 1:
            raise DespurError(
                f"{path}, line {line}: {cells['path']!r} could be {found[0]} or {found[1]}. Give paths from {root}."
            )
        completed.append(Row(line, cells | {"path": found[0]}))
    return completed


def _parts(path: str) -> tuple[str, ...]:
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", "."))[-32:]


def _class_names(path: Path, texts: list[str], dataset: Dataset) -> tuple[list[str], list[str]]:
    """The class that each text means, and notices about the reading."""
    names = dataset.class_names
    meanings = dict(zip(dataset.class_words, names, strict=True)) | {name: name for name in names}
    spellings, exact = Spellings(meanings), Spellings(names)
    known = {text: meanings[key] for text in set(texts) if (key := exact.find(text) or spellings.find(text))}
    if not known:
        numbered = {str(label): name for label, name in enumerate(names)}
        # Tools differ on whether `c10` comes before `c2`, and then a number does not say which class it means.
        is_order_clear = list(names) == sorted(names) or list(names) != sorted(names, key=natural_order)
        if is_order_clear and set(texts) <= set(numbered):
            notice = f"The predictions are read as class numbers: 0 is {names[0]}, 1 is {names[1]}, and so on."
            return [numbered[text] for text in texts], [notice]
        raise DespurError(f"{path} predicts {texts[0]!r}, and never a class. Use class names, such as {names[0]!r}.")
    others = [text for text in texts if text not in known]
    notices = [
        f"{len(others):,} prediction(s) such as {other!r} name no class, and count as errors." for other in others[:1]
    ]
    return [known.get(text, text) for text in texts], notices
