"""Another classifier's predictions, matched to a dataset's images and classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from despur.data.columns import PATH_HEADINGS
from despur.data.dataset import Dataset, Sample
from despur.data.folders import natural_order
from despur.data.row_images import match_rows, path_parts
from despur.data.table_files import open_table
from despur.data.tables import OTHER_HEADINGS, Row, Table, heading_key
from despur.errors import DespurError
from despur.names import Spellings, some

_PREDICTION_HEADINGS = (
    *("prediction", "predictions", "predicted", "pred", "preds", "predicted label", "predicted class"),
    *("pred label", "pred class", "y pred", "y hat", "model prediction"),
)
_OUTPUT_HEADINGS = ("output", "model output", "top 1", "guess")  # these may hold a score instead
_LABEL_HEADINGS = ("label", *OTHER_HEADINGS["label"])  # these may hold the true class instead


@dataclass(frozen=True)
class Predictions:
    samples: list[Sample]  # the images that have a prediction, from any split
    answers: list[str]  # a class name, or the file's own text where it names no class
    notices: list[str]


def read_predictions(path: Path, dataset: Dataset) -> Predictions:
    headings = {"path": PATH_HEADINGS, "prediction": (*_PREDICTION_HEADINGS, *_OUTPUT_HEADINGS, *_LABEL_HEADINGS)}
    table = open_table(path, headings)
    samples = list({sample.path: sample for sample in dataset.samples}.values())
    places = {"path": table.places(PATH_HEADINGS)[0]}
    if confidence := table.places(["confidence"]):
        places["confidence"] = confidence[0]
    paths = _whole_paths(table, table.columns[places["path"]], samples, dataset.root)
    true_classes = {sample.path: dataset.class_names[sample.label] for sample in samples}
    truth = {row: true_classes[image] for row, image in enumerate(paths) if image in true_classes}
    notices = list(table.notices)
    places["prediction"] = _answer_column(table, set(places.values()), truth, dataset, notices)
    rows = table.rows(places, ["path", "prediction"])
    for row, image in zip(rows, paths, strict=True):
        row.cells["path"] = image
    rows = _most_confident(path, rows)
    matched = match_rows(path, rows, samples, [dataset.root])
    if not matched:
        raise DespurError(
            f"{path}, line {rows[0].line}: {rows[0].cells['path']!r} is not an image of {dataset.root}, "
            "nor is any other row. Give paths from that folder."
        )
    used = {row.line for row in matched.values()}
    if unused := [row for row in rows if row.line not in used]:
        notices.append(
            f"Left out {len(unused):,} row(s) of {path.name} that name no further image of the dataset, "
            f"such as line {unused[0].line}: {unused[0].cells['path']}"
        )
    samples = [sample for sample in samples if sample.path in matched]
    answers, notice = _class_names(path, [matched[sample.path].cells["prediction"] for sample in samples], dataset)
    return Predictions(samples, answers, notices + notice)


def _answer_column(table: Table, taken: set[int], truth: dict[int, str], dataset: Dataset, notices: list[str]) -> int:
    """Many files give the true class too, and reading that as the answer would find no errors."""
    class_of = _class_finder(dataset)
    numbered: dict[str, str] = {}

    def classes(place: int) -> list[str | None]:
        cells = table.columns[place]
        return [class_of(cells[row]) or numbered.get(cells[row]) for row in truth]

    def names_classes(place: int) -> bool:
        return 2 * classes(place).count(None) < len(truth)

    if exact := table.places(["prediction"]):
        return exact[0]
    true = list(truth.values())
    if places := table.places(_PREDICTION_HEADINGS) or table.places(_OUTPUT_HEADINGS):
        first, *rivals = list(filter(names_classes, places)) or places
        rivals = [place for place in rivals if table.columns[place] != table.columns[first]]
    else:
        first = table.places(_LABEL_HEADINGS)[0]
        if not names_classes(first):
            numbered |= {str(label): name for label, name in enumerate(dataset.class_names)}
        rivals = [
            place for place, name in enumerate(table.headings) if heading_key(name) and place not in {*taken, first}
        ]
        if not truth or classes(first) != true:
            rivals = [
                place for place in rivals if names_classes(place) and classes(place) not in (true, classes(first))
            ]
        elif not rivals:
            notices.append(
                f"Every answer under {table.headings[first]!r} in {table.path.name} is the image's true class. "
                "If that column holds the true labels, give the model's answers instead."
            )
    if rivals:
        headings = some(table.headings[place] for place in (first, *rivals))
        raise DespurError(f"{table.path}: each of {headings} could be the answer. Call the model's own 'prediction'.")
    return first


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


def _whole_paths(table: Table, cells: Sequence[str], samples: Sequence[Sample], root: Path) -> list[str]:
    """A row may give only the end of an image's path, its id, or the whole path as it was on another machine."""
    by_whole: dict[tuple[str, ...], str] = {}
    by_end: dict[tuple[str, ...], list[str]] = {}
    for sample in samples:
        parts = path_parts(sample.path.removeprefix(str(root)))
        by_whole[parts] = sample.path
        for end in {*(parts[start:] for start in range(1, len(parts))), (parts[-1].rpartition(".")[0],)}:
            by_end.setdefault(end, []).append(sample.path)
    paths = []
    for row, cell in enumerate(cells):
        parts = path_parts(cell)
        wholes = [by_whole[parts[start:]] for start in range(len(parts)) if parts[start:] in by_whole]
        found = wholes[:1] or by_end.get(parts, [cell])
        if len(found) > 1:
            raise DespurError(f"{table.at(row)}: {cell!r} could be {found[0]} or {found[1]}. Give paths from {root}.")
        paths.append(found[0])
    return paths


def _class_finder(dataset: Dataset) -> Callable[[str], str | None]:
    """From a class's name or words, however spelled, to its name."""
    names = dataset.class_names
    meanings = dict(zip(dataset.class_words, names, strict=True)) | {name: name for name in names}
    spellings, exact = Spellings(meanings), Spellings(names)

    @cache
    def class_of(text: str) -> str | None:
        # A spreadsheet or pandas writes the class `1` as `1.0`.
        return meanings.get(exact.find(text) or spellings.find(text) or text.removesuffix(".0"))

    return class_of


def _class_names(path: Path, texts: list[str], dataset: Dataset) -> tuple[list[str], list[str]]:
    """The class that each text means, and notices about the reading."""
    names, class_of = dataset.class_names, _class_finder(dataset)
    known = {text: name for text in set(texts) if (name := class_of(text))}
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
