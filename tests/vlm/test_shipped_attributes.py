import json

import pytest

from despur.files import shipped
from despur.shortcuts.attributes.vlm.parsing import MAX_CHARACTERS

SPLIT_FILES = {
    "caltech101": "Caltech101",
    "dtd": "DescribableTextures",
    "eurosat": "EuroSAT",
    "oxford_pets": "OxfordPets",
    "ucf101": "UCF101",
}
DATASETS = [*SPLIT_FILES, "food101", "oxford_flowers"]


def read(dataset):
    return [
        json.loads((shipped("attrs") / dataset / f"{kind}_attrs.json").read_bytes()) for kind in ("core", "noncore")
    ]


@pytest.mark.parametrize("dataset", DATASETS)
def test_each_class_has_four_short_attributes_of_each_kind(dataset):
    core, noncore = read(dataset)
    assert list(core) == list(noncore)
    for name in core:
        assert len(core[name]) == len(noncore[name]) == 4
        assert len({*core[name], *noncore[name]}) == 8
        assert all(0 < len(phrase) <= MAX_CHARACTERS for phrase in core[name] + noncore[name])


@pytest.mark.parametrize("dataset", DATASETS)
def test_the_keys_are_the_official_class_names(dataset, real_data):
    if dataset in SPLIT_FILES:
        split = json.loads((real_data / "splits" / f"split_zhou_{SPLIT_FILES[dataset]}.json").read_bytes())
        names = {name for _, _, name in split["train"]}
    else:
        names = set(json.loads((real_data / "splits" / "classnames.json").read_bytes())[dataset])
    assert set(read(dataset)[0]) == names
