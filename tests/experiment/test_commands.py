import csv
import shutil
import subprocess
import sys

import pytest

import despur


def test_help_does_not_import_torch():
    script = "import sys, despur.cli.main as m; m.app(['--help'], standalone_mode=False); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split()[-1] == "False"


def test_run_then_predict(command, photos, out, tiny_clip, tmp_path, capsys):
    assert command("run", photos, "--out", out, "--backbone", tiny_clip, "--no-erase") == 0
    assert "shielded   100.0%" in capsys.readouterr().out
    assert command("report", out) == 0
    assert "--no-erase" in (out / "report.html").read_text()
    assert command("predict", out, photos / "NA", "--classes", "NA", "owl", "--out", tmp_path / "p.csv") == 0
    rows = list(csv.DictReader((tmp_path / "p.csv").open(encoding="utf-8-sig")))
    assert list(rows[0]) == ["path", "label", "confidence"]
    assert [row["label"] for row in rows] == ["NA"] * 5


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (shutil.rmtree, "photos"),
        (lambda photos: [shutil.rmtree(photos / name) for name in ("owl", "NA")], "photos"),
        (lambda photos: (photos / "heron").mkdir(), "heron"),
        (lambda photos: [path.write_text("no picture") for path in (photos / "owl").iterdir()], "0.png"),
    ],
    ids=["missing", "one class", "empty class", "broken images"],
)
def test_bad_data_gives_one_line(command, photos, tiny_clip, tmp_path, spoil, named):
    spoil(photos)
    message = command("run", photos, "--out", tmp_path / "new", "--backbone", tiny_clip)
    assert message.startswith("error: ")
    assert named in message
    assert "\n" not in message


@pytest.mark.parametrize("options", [["--shots", "0"], ["--vlm-url", "openai"], ["--dry-run"], ["--groups", "column"]])
def test_bad_options_are_named(command, photos, out, tiny_clip, options):
    assert options[0] in command("run", photos, "--out", out, "--backbone", tiny_clip, *options)


def test_the_demo_names_its_shortcut_and_gains(tmp_path, monkeypatch):
    # All 440 images take eight minutes on a core without bf16.
    monkeypatch.setattr("despur.experiment.demo_data._TRAINING", 40)
    monkeypatch.setattr("despur.experiment.demo_data._TEST_PER_GROUP", 10)
    result = despur.demo(tmp_path)
    assert any(word in str(result.spurious["pentagon"]) for word in ("grass", "green", "lawn"))
    assert any(word in str(result.spurious["hexagon"]) for word in ("water", "blue", "waves", "sea", "ocean"))
    worst = {name: scores["worst_group"]["accuracy"] for name, scores in result.results["models"].items()}
    assert worst["shielded"] > worst["plain"] + 0.1
    assert "synthetic" in (result.folder / "report.html").read_text().lower()
    assert list((result.folder / "pseudo_imgs").glob("*/*/*.jpg"))


def test_sixteen_waterbirds_a_class_with_the_default_backbones(real_data, tmp_path):
    table = real_data / "waterbirds/metadata.csv"
    rows = [row for row in csv.DictReader(table.open()) if row["split"] == "0" and row["y"] == row["place"]]
    for label, name in enumerate(["landbird", "waterbird"]):
        (tmp_path / name).mkdir()
        for number, row in enumerate([row for row in rows if row["y"] == str(label)][::60][:16]):
            (tmp_path / name / f"{number}.jpg").symlink_to(table.parent / row["img_filename"])
    first, *others = despur.scan(tmp_path, suspect=["a giraffe|no giraffe", "a giraffe|a piano"]).findings
    assert first["suspect"] == "surroundings"
    assert {"forest", "woodland", "jungle", "bamboo forest"} & set(first["words"]["landbird"])
    assert {"sea", "ocean", "lake", "coast"} & set(first["words"]["waterbird"])
    assert "giraffe" not in str(others)


def test_scenery_that_is_the_class_is_no_finding(real_data):
    result = despur.scan(real_data / "coop/eurosat", backbone="ViT-B/32", shots=12)
    assert result.findings == []
    assert "surroundings" in result.results["part_of_class"]
