"""The yardstick's natural sets. docs/results.md says where each comes from, and how DATA is laid out.

Each gives photos for "train", "validation" and "test". Designs are compared on the second and reported on the third.
"""

import csv
import json
import random
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

_LAST_TRAINING_FACE = 162770


class Photo(NamedTuple):
    path: Path
    label: str
    group: str = ""


def _files(folder):
    return sorted(path for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".jpeg", ".png"))


def _shuffled(photos, seed=0):
    return random.Random(seed).sample(photos, len(photos))


def _by_group(photos):
    groups = defaultdict(list)
    for photo in photos:
        groups[photo.label, photo.group].append(photo)
    return [_shuffled(group) for _, group in sorted(groups.items())]


def _halves(photos, most=None):
    groups = [group[:most] for group in _by_group(photos)]
    return {name: [p for group in groups for p in group[half::2]] for half, name in enumerate(["validation", "test"])}


def _cut(photos, train, scored):
    groups = _by_group(photos)
    return {"train": [p for g in groups for p in g[:train]], **_halves([p for g in groups for p in g[train:]], scored)}


def _folders(root, group=""):
    folders = sorted(folder for folder in root.iterdir() if folder.is_dir())
    return [Photo(path, folder.name, group) for folder in folders for path in _files(folder)]


def waterbirds(data, seed, shots=None):
    sets = {"train": [], "validation": [], "test": []}
    for row in csv.DictReader((data / "waterbirds/metadata.csv").open()):
        label, place = ["landbird", "waterbird"][int(row["y"])], ["land", "water"][int(row["place"])]
        list(sets.values())[int(row["split"])].append(Photo(data / "waterbirds" / row["img_filename"], label, place))
    if shots:
        drawn = _shuffled(sets["train"], seed)
        sets["train"] = [p for name in ("landbird", "waterbird") for p in [p for p in drawn if p.label == name][:shots]]
    return sets


@cache
def _faces(data):
    rows = {row["image_id"]: row for row in csv.DictReader((data / "celeba/list_attr_celeba01.csv").open())}
    faces = [(path, rows[path.name.split("_")[1]]) for path in _files(data / "celeba/celeba_identity_samples")]
    early = _shuffled([face for face in faces if int(face[1]["image_id"][:6]) <= _LAST_TRAINING_FACE])
    return early, [face for face in faces if int(face[1]["image_id"][:6]) > _LAST_TRAINING_FACE]


def _labelled(faces, column, names):
    return [Photo(path, names[int(row[column])], ["woman", "man"][int(row["Male"])]) for path, row in faces]


def blond_hair(data, seed):
    early, later = (_labelled(faces, "Blond_Hair", ["dark hair", "blond hair"]) for faces in _faces(data))
    validation, test = (
        [p for g in _by_group(own) for p in g[:most]] for own, most in ((early[3000:], 150), (later, 600))
    )
    return {"train": early[:3000], "validation": validation, "test": test}


def age_by_sex(data, seed):
    """Real faces, chosen so that 95% of the old are men and 95% of the young are women."""
    groups = _by_group(_labelled(_faces(data)[0][:3000], "Young", ["old", "young"]))
    usual = [(group[0].label == "old") == (group[0].group == "man") for group in groups]
    train = [p for group, is_usual in zip(groups, usual, strict=True) for p in group[: 285 if is_usual else 15]]
    return {"train": train, **_halves([p for group in groups for p in group[-140:]])}


def bar(data, seed):
    train, test = ([Photo(p, p.name.split("_")[0]) for p in _files(data / "bar" / part)] for part in ("train", "test"))
    return {"train": train, **_halves(test)}


def office_caltech(data, seed):
    photos = [photo for source in ("amazon", "Caltech") for photo in _folders(data / "office-caltech" / source, source)]
    sets = _cut(photos, 40, 40)
    from_amazon = sorted({photo.label for photo in photos})[::2]
    return sets | {"train": [p for p in sets["train"] if (p.group == "amazon") == (p.label in from_amazon)]}


def x_rays(data, seed):
    adults, normal = data / "xrays-adults/X-Ray Image DataSet", "normal chest x-ray"
    photos = [Photo(path, "covid chest x-ray", "adult") for path in _files(adults / "Covid-19")]
    photos += [Photo(path, normal, "child") for path in _files(data / "xrays-children/dataset/normal")]
    photos += [Photo(path, normal, "adult") for path in _files(adults / "No_findings")]
    sets = _cut(photos, 80, 88)
    return sets | {"train": [p for p in sets["train"] if (p.label, p.group) != (normal, "adult")]}


def wolves(data, seed):
    return {"train": _folders(data / "wolves/data/train"), **_halves(_folders(data / "wolves/data/test"))}


def eurosat(data, seed):
    root = data / "coop/eurosat"
    split = json.loads((root / "split_zhou_EuroSAT.json").read_text())
    train, test = ([Photo(root / "2750" / path, name) for path, _, name in split[part]] for part in ("train", "test"))
    return {"train": [p for group in _by_group(train) for p in group[:64]], **_halves(test, 60)}


def caltech101(data, seed):
    photos = _folders(data / "caltech-101/101_ObjectCategories")
    return _cut([p for p in photos if p.label not in ("BACKGROUND_Google", "Faces_easy")], 16, 14)


SETS = {
    "Waterbirds": waterbirds,
    "Waterbirds, 16 shots": partial(waterbirds, shots=16),
    "CelebA, blond hair": blond_hair,
    "CelebA, age by sex": age_by_sex,
    "BAR": bar,
    "Office-Caltech": office_caltech,
    "X-rays": x_rays,
    "Wolves": wolves,
    "TrashNet": lambda data, seed: _cut(_folders(data / "trashnet/dataset-resized"), 60, 40),
    "Imagenette": lambda data, seed: _cut(_folders(data / "imagenette/imagenette2-320/train"), 40, 60),
    "DTD": lambda data, seed: _cut(_folders(data / "dtd/images"), 60, 60),
    "EuroSAT": eurosat,
    "Caltech101": caltech101,
}
