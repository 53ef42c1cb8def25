from pathlib import Path

import pytest
import torch
from image_trees import save_all, texture

import despur
from despur.data.load import load_dataset
from despur.shortcuts import search
from despur.shortcuts.search import SOURCES, Requests, find_shortcuts, with_edits
from despur.shortcuts.sources.registry import registered_suspects
from despur.training.head_fit import HeadProblem


@pytest.fixture(autouse=True)
def own_sources_afterwards():
    own = set(SOURCES)
    yield
    for name in set(SOURCES) - own:
        del SOURCES._parts[name]


@pytest.fixture
def scans(tmp_path):
    """Each class from its own scanner, which only the start of a file's name betrays."""
    names = [f"{label}/{scanner}_{n}.png" for label, scanner in (("ill", "old"), ("well", "new")) for n in range(12)]
    save_all(tmp_path / "scans", {name: texture(seed, (48, 48)) for seed, name in enumerate(names)})
    return tmp_path / "scans"


def file_names(images):
    parts = [Path(path).stem.split("_") for path in images.paths]
    yield despur.suspect_from_texts("scanner", "file names", [scanner for scanner, _ in parts], exact=True)
    yield despur.suspect_from_measure("number", "file names", [int(number) for _, number in parts], images)
    yield despur.Unchecked("operator", "No name holds one.")


def test_a_source_from_outside_the_package_gives_a_finding(scans, tiny_clip):
    despur.register_source(file_names)
    assert list(SOURCES)[-1] == "file_names"
    result = despur.scan(scans, backbone=tiny_clip)
    (finding,) = (each for each in result.findings if each["source"] == "file names")
    assert (finding["suspect"], finding["grade"]) == ("scanner", "confounded")
    assert finding["words"] == {"ill": ["old"], "well": ["new"]}
    assert "number" in result.results["checked"]
    assert result.results["why_not_checked"]["operator"] == "No name holds one."


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda images: None, "'<lambda>' gave a NoneType"),
        (lambda images: [despur.suspect_from_texts("s", "test", "ab")], r"shape \[2\]. Give one for each of the 4"),
        (lambda images: [despur.suspect_from_measure("s", "test", [], images)], "one for each of the 4"),
        (lambda images: [despur.Suspect("s", "test", torch.arange(4), "ab")], "from -1 for unknown to 1"),
        (lambda images: [despur.Suspect("s", "test", [0, 1, 0, 1], "ab")], "int64 tensor"),
        ("a name", "above a function"),
    ],
)
def test_a_faulty_source_is_explained(images_of, monkeypatch, source, message):
    for own in list(SOURCES):
        monkeypatch.setitem(SOURCES._parts, own, lambda images: ())
    with pytest.raises(despur.DespurError, match=message):
        despur.register_source(source)
        list(registered_suspects(images_of(torch.arange(4) % 2)))


def test_an_added_word_repeats_no_source_and_no_fit(scans, encoder, monkeypatch):
    despur.register_source(file_names)
    images = despur.Images(load_dataset(scans), encoder)
    found = find_shortcuts(images, Requests())
    for owner, name in (search, "registered_suspects"), (HeadProblem, "solve"):
        monkeypatch.setattr(owner, name, None)
    edited = with_edits(found, images, Requests(), {"ill": ["a zeppelin"], "well": []})
    assert "a zeppelin" in [*edited.checked, *edited.not_checked]
    assert found.findings[0].harm
    assert [(each.name, each.grade, each.harm) for each in edited.findings] == [
        (each.name, each.grade, each.harm) for each in found.findings
    ]
