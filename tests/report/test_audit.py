import json
import math

import pytest
import torch
import typer
from hypothesis import given
from hypothesis import strategies as st
from image_trees import save_images
from PIL import Image
from report_browser import browser, visit  # noqa: F401
from typer.testing import CliRunner

from despur.cli.audit import audit as audit_command
from despur.data.load import load_dataset
from despur.data.predictions import read_predictions
from despur.data.tables import write_table
from despur.errors import DespurError
from despur.evaluation.audit import find_error_slices, log_tail
from despur.own_model.audit import audit

WORDS = [f"word {number}" for number in range(40)]


@given(st.integers(1, 300).flatmap(lambda n: st.tuples(st.just(n), st.integers(0, n), st.integers(0, n))))
def test_the_tail_equals_counting(sizes):
    images, errors, size = sizes
    ways = [math.comb(errors, drawn) * math.comb(images - errors, size - drawn) for drawn in range(size + 1)]
    expected = [sum(ways[drawn:]) / math.comb(images, size) for drawn in range(size + 1)]
    assert log_tail(images, errors, size).exp().tolist() == pytest.approx(expected, rel=1e-9, abs=0)


def random_case(seed, images=600):
    generator = torch.Generator().manual_seed(seed)
    scores = torch.randn(images, len(WORDS), generator=generator)
    return scores, torch.arange(images) % 3, torch.rand(images, generator=generator)


def named(scores, labels, correct):
    found = find_error_slices(scores, WORDS, labels, correct)
    return {label: [each.attribute for each in slices] for label, slices in found.items()}


def test_random_errors_name_nothing_even_at_different_rates():
    cases = map(random_case, range(200))
    alarms = [named(scores, labels, luck > 0.02 + 0.3 * labels) for scores, labels, luck in cases]
    assert not any(alarms)


def test_a_common_and_a_rare_cause_are_both_named():
    scores, labels, luck = random_case(0, images=3000)
    causes = (labels == 1) & ((scores[:, 7] > 0.4) | (scores[:, 21] > 2))
    assert named(scores, labels, ~causes & (luck > 0.05)) == {1: ["word 7", "word 21"]}


def test_a_slice_holds_what_it_says():
    scores, labels, _ = random_case(0)
    rows = (labels == 2).nonzero()[:, 0]
    ranked = rows[scores[rows, 3].argsort(descending=True)]
    correct = torch.ones(600, dtype=torch.bool).index_fill(0, ranked[:40], False)
    (found,) = find_error_slices(scores, WORDS, labels, correct)[2]
    assert (found.inside.correct, found.inside.count, found.outside.correct, found.outside.count) == (0, 40, 160, 160)
    assert (list(found.wrong_inside), found.right_outside[0]) == (ranked[:40].tolist(), ranked[-1])
    assert found.log10_p == pytest.approx(math.log10(40 * 7 / math.comb(200, 40)))


def test_equal_scores_and_tiny_classes_name_nothing():
    assert named(torch.zeros(200, 40), torch.zeros(200, dtype=torch.long), torch.arange(200) >= 40) == {}
    assert named(torch.eye(40)[:3], torch.tensor([0, 0, 5]), torch.tensor([True, False, False])) == {}


@pytest.fixture
def read(tmp_path):
    root = save_images(tmp_path / "data", "train/sea_lion/1.png", "train/walrus/1.png", "test/walrus/2.png")

    def read(text):
        (tmp_path / "p.csv").write_text(text)
        return read_predictions(tmp_path / "p.csv", load_dataset(root))

    return read


@pytest.mark.parametrize(
    "text",
    [
        "path,label\ntest/walrus/2.png,sea_lion",
        "File;Predicted\n2.png;Sea Lion",
        "path,label,prediction\nwalrus/2.png,walrus,sea_lion",
        "path,label\nC:\\Users\\me\\data\\test\\walrus\\2.png,sea_lion",
        "path,label\n./data/test/walrus/2.png,0",
        "path,label,confidence\n2.png,walrus,0.09\n2.png,sea_lion,0.9",
    ],
)
def test_predictions_as_other_tools_write_them(read, text):
    predictions = read(text)
    assert [sample.path[-17:] for sample in predictions.samples] == ["test/walrus/2.png"]
    assert predictions.answers == ["sea_lion"]


def test_strange_rows_are_reported(read):
    predictions = read("path,label\n2.png,seal\ntrain/walrus/1.png,walrus\nval/walrus/1.png,walrus")
    assert predictions.answers == ["walrus", "seal"]
    assert "line 4: val/walrus/1.png" in predictions.notices[0]
    assert "'seal' name no class" in predictions.notices[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,score\n2.png,1", "no column 'prediction'"),
        ("path,label\n1.png,walrus", "'1.png' could be"),
        ("path,label\n3.png,walrus", "'3.png' is not an image"),
        ("path,label\n2.png,2", "never a class"),
        ("path,label\n2.png,walrus\n2.png,sea_lion", "lines 2 and 3 disagree"),
    ],
)
def test_ambiguous_predictions_name_the_cause(read, text, message):
    with pytest.raises(DespurError, match=message):
        read(text)


@pytest.fixture
def fails_on_red(tmp_path):
    """Two classes of red and blue pictures, and a model that gets the red ones of class `a` wrong."""
    rows = []
    for name in ("a", "b"):
        (tmp_path / "data" / name).mkdir(parents=True)
        for number in range(60):
            colour = (220, number, int(name == "b")) if number < 21 else (int(name == "b"), number, 220)
            Image.new("RGB", (32, 32), colour).save(tmp_path / f"data/{name}/{number}.png")
            rows.append((f"{name}/{number}.png", "b" if number < 21 else name))
    write_table(tmp_path / "p.csv", ["path", "label"], rows)
    return tmp_path / "data", tmp_path / "p.csv"


def test_the_command_and_its_report(fails_on_red, tiny_clip, tmp_path, visit):  # noqa: F811
    data, predictions = fails_on_red
    app = typer.Typer()
    app.command()(audit_command)
    arguments = [data, "--predictions", predictions, "--out", data / "audit", "--backbone", tiny_clip]
    for _ in range(2):  # the second time, the output folder is inside the dataset
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.stdout.startswith("The errors follow a pattern in 1 of 2 classes.\nThe model gets 82.5%")
    saved = json.loads((data / "audit/audit.json").read_text())["attributes"]
    assert (saved["a"][0]["with"]["correct"], saved["a"][0]["with"]["count"], saved["b"]) == (0, 21, [])
    for width in (1200, 360):
        page = visit(data / "audit/report.html", width)
        assert page.locator(".class h3").all_inner_texts() == ["a"]
        assert page.locator("img:visible").count() == 12


def test_another_commands_report_is_not_overwritten(fails_on_red, tiny_clip, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(DespurError, match="not as despur audit wrote it"):
        audit(*fails_on_red, out=tmp_path, backbone=str(tiny_clip))
    assert (tmp_path / "report.html").read_text() == "mine"


def test_without_a_folder_nothing_is_written(fails_on_red, tiny_clip, tmp_path):
    before = set(tmp_path.rglob("*"))
    result = audit(*fails_on_red, backbone=str(tiny_clip), attributes=["my own suspect"])
    assert (bool(result.attributes["a"]), result.attributes["b"]) == (True, [])
    assert set(tmp_path.rglob("*")) == before


def test_a_class_folder_given_as_the_output_stays_a_class(fails_on_red, tiny_clip):
    data, predictions = fails_on_red
    audit(data, predictions, data / "a", backbone=str(tiny_clip))
    assert load_dataset(data).class_names == ("a", "b")


def test_one_subjects_errors_are_one_error(fails_on_red, tiny_clip):
    data, predictions = fails_on_red
    rows = [(f"{name}/{number}.png", name, f"{name}{max(number, 20)}") for name in "ab" for number in range(60)]
    write_table(data / "all.csv", ["path", "label", "clip"], rows)
    assert audit(data / "all.csv", predictions, backbone=str(tiny_clip)).attributes["a"]
    assert not audit(data / "all.csv", predictions, backbone=str(tiny_clip), subject="clip").attributes["a"]
