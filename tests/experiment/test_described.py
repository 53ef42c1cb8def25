"""Which attributes describe the classes."""

import json

import pytest

from despur.errors import DespurError
from despur.experiment.described import class_descriptions
from despur.experiment.settings import Settings

FILES = {
    "core_attributes": {"duck": ["a bill"], "owl": ["big eyes"]},
    "noncore_attributes": {"duck": ["water", "reeds", "A bill"], "owl": ["water", "night"]},
    "spurious_attributes": {"duck": ["Water"]},  # the owl is a new class, and was not probed
}


def described(folder, described_by, files=FILES):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    paths = {name: folder / f"{name}.json" for name in files}
    settings = Settings(learner="tower", learner_option={"described_by": described_by}, **paths)
    return class_descriptions(settings, ["duck", "owl"])


@pytest.mark.parametrize(
    ("described_by", "duck", "owl"),
    [
        ("core", ["a bill"], ["big eyes"]),
        ("all", ["a bill", "water", "reeds"], ["big eyes", "water", "night"]),
        ("nonspurious", ["a bill", "reeds"], ["big eyes", "water", "night"]),
    ],
)
def test_each_choice_of_attributes(tmp_path, described_by, duck, owl):
    assert described(tmp_path, described_by) == {"duck": duck, "owl": owl}


def test_spurious_attributes_cannot_be_left_out_without_their_file(tmp_path):
    with pytest.raises(DespurError, match=r"Write one with sap\.py"):
        described(tmp_path, "nonspurious", {"core_attributes": FILES["core_attributes"]})
