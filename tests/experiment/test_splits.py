from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from image_trees import save_all, texture
from PIL import ImageOps
from typer.testing import CliRunner

from despur.cli.main import app
from despur.compat.coop.data import load_shots
from despur.data.load import load_dataset
from despur.experiment.splits import split_dataset


def sources(samples):
    """File names begin with the photo or the patient."""
    return {Path(sample.path).name.split("-")[0] for sample in samples}


@pytest.fixture(scope="module")
def saved_five_times(tmp_path_factory):
    root = tmp_path_factory.mktemp("copies")
    for copy in range(5):
        box = 2 * copy, copy, 150 + 2 * copy, 114 + copy
        images = {f"{'ab'[photo % 2]}/{photo}-{copy}.jpg": texture(photo).crop(box) for photo in range(20)}
        save_all(root, images, quality=70 + 5 * copy)
    return load_dataset(root)


def patients(root, rows):
    """A table of different pictures, from (patient, label, split)."""
    save_all(root, {f"{row[0]}-{n}.png": texture(n, (64, 64)) for n, row in enumerate(rows)})
    lines = [f"{row[0]}-{n}.png,{','.join(row)}" for n, row in enumerate(rows)]
    (root / "data.csv").write_text("\n".join(["path,patient_id,label,split", *lines]))
    return load_dataset(root / "data.csv", subject="patient_id")


@pytest.mark.parametrize("seed", range(3))
def test_near_copies_are_held_out_together(saved_five_times, seed):
    split = split_dataset(saved_five_times, None, seed)
    assert not sources(split.dataset.train) & sources(split.dataset.test)
    assert Counter(sample.label for sample in split.dataset.test) == {0: 10, 1: 10}
    assert len({(unit, *sources([sample])) for unit, sample in zip(split.units, split.trained, strict=True)}) == 20
    assert len(set(split.units)) == 20
    assert "100 count as 20" in split.notices[0]


@pytest.mark.parametrize("shots", [4, 45])
def test_few_shots_are_not_scored_on_their_near_copies(saved_five_times, shots):
    split = split_dataset(saved_five_times, shots, 0)
    assert not sources(split.dataset.train) & sources(split.dataset.test)
    assert {sample.label for sample in split.dataset.test} == {0, 1}
    assert len(split.trained) == len(split.units) == 2 * shots


@pytest.mark.parametrize("shots", [None, 3])
def test_a_subject_stays_on_one_side_with_all_its_classes(tmp_path, shots):
    dataset = patients(tmp_path, [(f"p{patient}", label, "train") for patient in range(10) for label in "aab"])
    split = split_dataset(dataset, shots, 0)
    assert not sources(split.dataset.train) & sources(split.dataset.test)
    assert {sample.label for sample in split.dataset.test} == {0, 1}


def test_a_class_of_one_subject_is_trained_on_and_not_scored(tmp_path):
    dataset = patients(tmp_path, [("only", "a", "train")] * 6 + [(f"p{n}", "b", "train") for n in range(5)])
    assert [sample.label for sample in split_dataset(dataset, None, 0).dataset.test] == [1]


def test_a_subject_across_the_users_split_is_reported_and_not_scored(tmp_path):
    rows = [("p1", "a", "train"), ("p2", "b", "train"), ("p1", "b", "test"), ("p3", "a", "test")]
    split = split_dataset(patients(tmp_path, rows), None, 0)
    assert sources(split.dataset.test) == {"p3"}
    assert "p1-2.png has the same subject as" in split.notices[0]


def test_a_test_split_that_has_all_been_seen_gives_way_to_held_out_images(saved_five_times):
    train, test = ([each for each in saved_five_times.train if ("-4." in each.path) == last] for last in (False, True))
    split = split_dataset(replace(saved_five_times, train=tuple(train), test=tuple(test)), None, 0)
    assert (split.scored_as, len(split.dataset.test)) == ("held-out", 16)
    assert split.notices[0].startswith("20 test image(s)")


def test_every_command_leaves_out_a_near_copy_in_the_users_test_split(tmp_path):
    images = {"train/a/1.png": texture(1), "train/b/2.png": texture(2), "test/b/new.png": texture(3)}
    save_all(tmp_path, {**images, "test/a/flipped.jpg": ImageOps.mirror(texture(1)).reduce(2)})
    split = split_dataset(load_dataset(tmp_path), None, 0)
    assert sources(split.dataset.test) == sources(load_shots("", str(tmp_path), None, 0, "all").test) == {"new.png"}
    assert "flipped.jpg is the same as" in split.notices[0]
    assert "flipped.jpg is the same as" in CliRunner().invoke(app, ["data", "check", str(tmp_path)]).output


def test_classes_that_differ_within_one_fixed_scene_are_still_split(tmp_path):
    images = {f"{'ab'[n % 2]}/{n}.png": texture(0) for n in range(20)}
    for n, image in enumerate(images.values()):
        image.paste(("red", "blue")[n % 2], (5 * n, 50, 5 * n + 8, 58))
    save_all(tmp_path, images)
    split = split_dataset(load_dataset(tmp_path), None, 0)
    assert (len(split.dataset.test), len(set(split.units))) == (4, 20)
    assert "show one scene" in split.notices[0]
