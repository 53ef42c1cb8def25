"""Which columns of a dataset's table give the image, the label, the split, the group and the subject."""

import re
from collections.abc import Sequence

from despur.data.class_names import UNLABELLED
from despur.data.split_names import split_names, split_word
from despur.data.tables import OTHER_HEADINGS, Table, heading_key
from despur.errors import DespurError
from despur.limits import check_text
from despur.names import loose, some

ROBOFLOW_TABLE = "_classes.csv"
PATH_HEADINGS = (
    *("path", *OTHER_HEADINGS["path"], "image file name", "image file path", "image file", "image name"),
    *("img filename", "img path", "img name", "img", "images", "fname", "photo", "picture"),
    *("image id", "img id", "isic id", "id code", "id", "name"),
)
# A later rank counts only where no earlier one is there.
_LABEL_RANKS = (
    ("label",),
    OTHER_HEADINGS["label"],
    ("label name", "class label", "true label", "ground truth", "class id", "label id", "category id"),
    ("target", "diagnosis", "dx", "breed", "species"),
)
LABEL_HEADINGS = tuple(heading for rank in _LABEL_RANKS for heading in rank)
# The widest first: one patient has many lesions.
_SUBJECTS = ("patient", "subject", "participant", "person", "case", "lesion", "video")
_ID_WORDS = ("id", "no", "number", "code", "name", "")
_NO_SUBJECT = {"", "na", "n/a", "nan", "none", "null", "unknown", "-", "-1", "?"}
_YES = {"1", "1.0", "true", "yes"}
_YES_OR_NO = {*_YES, "0", "0.0", "false", "no", ""}


class Columns:
    """Each method takes the columns that it reads, and `others` are the ones left."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.notices: list[str] = []
        self.class_order: Sequence[str] = ()
        self.others = {
            place: heading
            for place, heading in enumerate(table.headings)
            if not re.fullmatch(r"|unnamed\d+|indexlevel\d+", heading_key(heading))  # pandas' row numbers
        }

    def paths(self) -> Sequence[str]:
        # In Roboflow's table, `path` may be a class.
        first = ["filename"] if self.table.path.name == ROBOFLOW_TABLE else []
        return self._take(self.table.places([*first, *PATH_HEADINGS])[0])

    def labels(self) -> Sequence[str] | None:
        ranks = [*_LABEL_RANKS, list(self.table.class_orders)]
        if not (places := next(filter(None, map(self._free, ranks)), [])):
            return None
        cells = [self.table.columns[place] for place in places]
        if any(len(set(column)) != len(set(zip(*cells, strict=True))) for column in cells):
            raise self._doubt(places, "label")
        # They all say the same, so words are better than numbers.
        place = min(places, key=lambda place: self.table.columns[place][0].isdigit())
        if not self._free(["label", *OTHER_HEADINGS["label"]]):
            self.notices.append(f"The labels are taken from the column {self.others[place]!r}.")
        self.class_order = self.table.class_orders.get(self.others[place], ())
        labels = self._take(place)
        if lists := [label for label in set(labels) if label.startswith('["')]:
            row = min(map(labels.index, lists[:1]))
            raise DespurError(f"{self.table.at(row)} has several labels. Give each image one.")
        names = set(labels) - {""}
        odd = sorted(name for name in names if not re.fullmatch(r"-?[\d.]+", name))
        if len(odd) == 1 and len(names) > 2:
            self.notices.append(f"The label {odd[0]!r} stands among numbers, and is taken to be a class of its own.")
        return labels

    def ticked_labels(self) -> list[str | None] | None:
        """From a column of 0 and 1 for each class. In Roboflow's table, a row without exactly one 1 gives None."""
        table, is_roboflow = self.table, self.table.path.name == ROBOFLOW_TABLE
        places = [place for place in self.others if self._is_yes_or_no(place)]
        if len(places) < (1 if is_roboflow else 2):
            return None
        ticks: list[list[str]] = [[] for _ in table.lines]
        for place in places:
            if loose(self.others[place]) not in UNLABELLED:
                for row, cell in enumerate(table.columns[place]):
                    if cell.lower() in _YES:
                        ticks[row].append(self.others[place])
        unclear = [row for row, names in enumerate(ticks) if len(names) != 1]
        if not is_roboflow and any(table.columns[places[0]][row] for row in unclear):
            return None
        for place in places:
            self._take(place)
        if not is_roboflow:
            self.notices.append(
                f"The labels are taken from the 0 and 1 under {some(table.headings[p] for p in places)}."
            )
            return [names[0] if names else "" for names in ticks]
        if 2 * len(unclear) > len(ticks):
            raise DespurError(
                f"{table.at(unclear[0])} has {len(ticks[unclear[0]])} classes, and most rows have none or several. "
                "Give each image one."
            )
        if unclear:
            self.notices.append(
                f"Left out {len(unclear):,} image(s) with no class or several: {some(map(table.at, unclear), str)}."
            )
        return [names[0] if len(names) == 1 else None for names in ticks]

    def splits(self) -> Sequence[str] | None:
        """Each row's split, from whichever column gives one."""
        named = [place for place in self._free(["split"]) if any(self.table.columns[place])]
        found = {place: splits for place in named or self.others if (splits := self._splits_in(place))}
        for place in self._free(["split"]):
            self.others.pop(place)
        if not found:
            return None
        first, *rest = found
        if any(found[place] != found[first] for place in rest):
            raise self._doubt(list(found), "split")
        if not named:
            self.notices.append(f"The split is taken from the column {self.others[first]!r}.")
        for place in found:
            self.others.pop(place, None)
        return found[first]

    def groups(self) -> Sequence[str]:
        places = self._free(["group"])
        return spelled_alike(self._take(places[0]), self.table.path) if places else [""] * len(self.table.lines)

    def subjects(self, heading: str | None, labels: Sequence[str | None]) -> Sequence[str]:
        if heading and not self.table.places([heading]):
            raise DespurError(f"{self.table.path} has no column {heading!r}. Name one of {some(self.table.headings)}.")
        usual = self._free([f"{noun} {word}" for noun in _SUBJECTS for word in _ID_WORDS])
        places = self.table.places([heading]) if heading else [each for each in usual if self._holds_ids(each, labels)]
        subjects = [""] * len(labels)
        used: list[str] = []
        for place in places:
            # Where the patient is not known, the lesion still keeps its own images together.
            prefix, cells = f"{self.table.headings[place]} " if used else "", self.table.columns[place]
            rows = [row for row, cell in enumerate(cells) if not subjects[row] and cell.lower() not in _NO_SUBJECT]
            for row in rows:
                subjects[row] = prefix + cells[row].removesuffix(".0")  # pandas writes 7 so in a column with gaps
            if rows:
                used.append(repr(self.table.headings[place]))
                self.others.pop(place, None)
        if used and not heading:
            self.notices.append(f"Images with the same {' or else '.join(used)} are taken to be of one subject.")
        return spelled_alike(subjects, self.table.path)

    def _holds_ids(self, place: int, labels: Sequence[str | None]) -> bool:
        """`lesion` may hold yes and no, and `person name` may be the class."""
        heading, cells = self.others[place], self.table.columns[place]
        values = set(cells) - {""}
        restates_label = len(values) == len(set(labels)) == len(set(zip(cells, labels, strict=True))) < len(cells)
        if values and (restates_label or (heading_key(heading) in _SUBJECTS and len(values) <= 2)):
            self.notices.append(f"The column {heading!r} has too few values to be taken for the subject.")
            return False
        return True

    def _splits_in(self, place: int) -> list[str] | None:
        heading, cells = self.others[place], self.table.columns[place]
        values, key = set(cells), heading_key(heading)
        word = split_word(heading)
        if word and set(word.rest) <= {"is", "in", "for"} and self._is_yes_or_no(place):
            other = "test" if word.split == "train" else "train"
            splits = [word.split if cell.lower() in _YES else other for cell in cells]
            if word.split != "train" and len(splits) > 2 * splits.count("train") > 0:  # `is_valid` may mean `usable`
                raise DespurError(
                    f"{self.table.path}: {heading!r} marks most rows, so it may be no split. "
                    "Add a column 'split' of train, val and test, or rename that one."
                )
            return splits if len(set(splits)) > 1 else None
        if key != "split" and len(values) > 20:
            return None
        names = split_names(values)
        by_heading = key == "split" or (key.endswith(("split", "subset", "partition")) and len(values) in (2, 3))
        if not (by_heading or {"train"} < set(names.values())):
            return None
        if strangers := values - set(names):
            row = next(row for row, cell in enumerate(cells) if cell in strangers)
            raise DespurError(
                f"{self.table.at(row)}: the split is {cells[row]!r}. "
                f"Use train, val or test under {heading!r}, or remove that column if it is no split."
            )
        return [names[cell] for cell in cells]

    def _is_yes_or_no(self, place: int) -> bool:
        values = set(self.table.columns[place])
        return any(values) and all(value.lower() in _YES_OR_NO for value in values)

    def _free(self, headings: Sequence[str]) -> list[int]:
        return [place for place in self.table.places(headings) if place in self.others]

    def _take(self, place: int) -> Sequence[str]:
        self.others.pop(place, None)
        return self.table.columns[place]

    def _doubt(self, places: Sequence[int], role: str) -> DespurError:
        headings = some(self.table.headings[place] for place in places)
        return DespurError(f"{self.table.path}: each of {headings} could be the {role}. Call the right one {role!r}.")


def spelled_alike(cells: Sequence[str], source: object) -> list[str]:
    """`Water` and `water` are one value, called as it was first typed."""
    first: dict[str, str] = {}
    spelled = {cell: first.setdefault(loose(cell) if len(cell) > 2 else cell, cell) for cell in dict.fromkeys(cells)}
    check_text(max(spelled, key=len, default=""), source)
    return [spelled[cell] for cell in cells]
