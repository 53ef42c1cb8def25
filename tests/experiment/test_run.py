import csv
import errno
import json
import os
import shutil

import pytest
import torch

import despur
from despur.errors import DespurError
from despur.experiment import steps, train
from despur.experiment.changes import locked
from despur.experiment.run import stage_experiment
from despur.experiment.settings import Settings
from despur.training import head_fit


def stamps(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file() and path.name != "run.json")
    return {path.relative_to(folder).as_posix(): path.stat().st_mtime_ns for path in files}


def accuracy(classifier, photos):
    predictions = classifier.predict(photos)
    return sum(f"/{label}/" in path for path, label, _ in predictions) / len(predictions)


def test_a_run_writes_every_file_and_a_rerun_does_nothing(start, out, photos):
    result = start()
    written = stamps(out)
    assert {"report.html", "results.json", "core_attrs.json", "groups.csv", "model/model.safetensors"} <= set(written)
    assert result.results["scored"].items() >= {"split": "held-out", "images": 6}.items()
    assert list(result.results["models"]) == ["zero-shot", "plain", "shielded"]
    assert accuracy(despur.load(out), photos) == 1
    assert start().encoded_images == 0
    assert stamps(out) == written


@pytest.mark.parametrize("own_attributes", [True, False])
def test_an_erasure_that_removes_the_classes_is_dropped(start, out, monkeypatch, own_attributes):
    if not own_attributes:
        (out / "spurious_attrs.json").unlink()
    monkeypatch.setattr(head_fit, "eraser", lambda directions: 1e-6 * torch.eye(directions.shape[1]))
    assert not start().results["recipe"]["erase"]
    assert start(intervention="full").results["recipe"]["erase"]


def test_a_finding_whose_words_are_removed_is_reported_but_left_alone(start, out):
    (out / "spurious_attrs.json").unlink()
    treated = {each["suspect"] for each in start().findings if each["treated"]}
    assert treated
    (out / "spurious_attrs.json").write_text('{"duck": [], "owl": [], "NA": []}')
    assert treated <= {each["suspect"] for each in start().findings if not each["treated"]}


def test_scored_images_do_not_reach_the_scored_model(start, out):
    start()
    before = (out / "training/shielded/model.safetensors").read_bytes(), (out / "model/model.safetensors").read_bytes()
    rows = list(csv.DictReader((out / "predictions.csv").open(encoding="utf-8-sig")))
    shutil.copyfile(out / "pseudo_imgs/duck/water/a.jpg", out.parent / "photos" / rows[0]["path"])
    start()
    assert (out / "training/shielded/model.safetensors").read_bytes() == before[0]
    assert (out / "model/model.safetensors").read_bytes() != before[1]


def test_a_group_column_is_trained_on_only_on_request(photos, out, tiny_clip):
    def model(group_of, **options):
        rows = [f"{p.relative_to(photos)},{p.parent.name},{group_of(int(p.stem))}" for p in sorted(photos.glob("*/*"))]
        (photos / "all.csv").write_text("\n".join(["path,label,group", *rows]))
        result = despur.run(photos / "all.csv", out, backbone=str(tiny_clip), intervention="full", **options)
        assert result.results["scored"]["groups"] == "given"
        return (out / "model/model.safetensors").read_bytes()

    assert model(lambda n: n % 2) == model(lambda n: n % 3)
    assert model(lambda n: n % 2, groups="column") != model(lambda n: n % 3, groups="column")


def test_an_edit_is_kept_and_only_later_stages_are_redone(start, out):
    start()
    before = stamps(out)
    (out / "spurious_attrs.json").write_text(edit := '{"duck": [], "owl": [], "NA": []}')
    assert start().spurious == json.loads(edit)
    changed = {name for name, stamp in stamps(out).items() if stamp != before.get(name)}
    assert {"groups.csv", "model/model.json", "report.html"} <= changed
    assert not {"core_attrs.json", "noncore_attrs.json", "pseudo_imgs/duck/water/a.jpg"} & changed
    start(seed=5)
    assert (out / "spurious_attrs.json").read_text() == edit


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")], ids=repr)
def test_stopping_at_any_write_loses_nothing(start, out, monkeypatch, failure, tmp_path):
    shutil.copytree(out, tmp_path / "fresh")
    expected = start().results["models"]
    shutil.rmtree(out)
    shutil.copytree(tmp_path / "fresh", out)
    real, allowed = os.fsync, 0

    def fsync(descriptor):
        nonlocal writes
        writes += 1
        if writes > allowed:
            raise failure
        real(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    while True:
        writes = 0
        try:
            assert start().results["models"] == expected
            break
        except type(failure):
            allowed += 3
    assert allowed > 4


def test_a_finished_stage_survives_a_later_failure(start, out, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(train, "make_plan", lambda run: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            start()
    finished = stamps(out)
    start()
    assert "groups.csv" in finished
    assert finished.items() <= stamps(out).items()


def test_two_runs_cannot_write_one_folder(start, out):
    with locked(out), pytest.raises(DespurError, match="Another run"):
        start()


def test_stages_one_by_one_equal_a_run(start, photos, out, tiny_clip, tmp_path):
    other = shutil.copytree(out, tmp_path / "other")
    despur.run_stage("attributes", other, photos, backbone=str(tiny_clip), precision="fp32")
    assert not (other / "groups.csv").exists()
    for stage in ("probe", "pseudo", "groups", "train", "evaluate", "report"):
        despur.run_stage(stage, other)
    assert json.loads((other / "results.json").read_text())["models"] == start().results["models"]


@pytest.mark.parametrize(
    "options",
    [
        {"learner": "prompts"},
        {"learner": "tower"},
        {"group_dro": True},
        {"groups": "blur-flip"},
        {"screen": False},
        {"shots": 3},
    ],
    ids=str,
)
def test_each_choice_saves_a_model_that_predicts(start, out, photos, monkeypatch, options):
    monkeypatch.setattr(steps, "_DEFAULT_IMAGES_SEEN", 12 * 32)
    result = start(intervention="full", **options)
    losses = result.content.curves["Training loss, shielded"]["shielded"]
    assert min(losses[1:]) < losses[0]
    assert len(despur.load(out).predict(photos)) == 30
    assert {p.label for p in despur.load(out).predict(photos / "owl/0.png", 5, ["cat", "Owl"])} == {"cat", "owl"}


def test_every_part_switches_off(start):
    recipe = start(swaps=False, balance=False, erase=False, sas_weight=0).results["recipe"]
    assert not any(recipe[part] for part in ("swaps", "balance", "erase", "sas"))


def test_a_moved_run_predicts_without_its_data(start, out, photos, tiny_clip, tmp_path):
    weights = shutil.copytree(tiny_clip, tmp_path / "weights")
    start(backbone=str(weights))
    expected = despur.load(out).predict(photos, top_k=3)
    assert sum(each.confidence for each in expected[:3]) == pytest.approx(1)
    moved = [path.rename(path.with_name(f"moved {path.name}")) for path in (out, photos, weights)]
    actual = despur.load(moved[0], backbone=str(moved[2])).predict(moved[1], top_k=3)
    assert [each[1:] for each in actual] == [each[1:] for each in expected]


def test_a_damaged_or_later_model_is_refused(start, out):
    start()
    (out / "model/model.safetensors").write_bytes(b"cut")
    with pytest.raises(DespurError, match="damaged"):
        despur.load(out)
    (out / "model/model.json").write_text('{"format_version": 99}')
    with pytest.raises(DespurError, match="Upgrade"):
        despur.load(out)


def test_one_image_a_class_trains_and_scores_nothing(photos, tiny_clip, tmp_path):
    for path in photos.glob("*/[!0].png"):
        path.unlink()
    for path in photos.glob("*/1?.png"):
        path.unlink()
    assert despur.run(photos, photos / "run", backbone=str(tiny_clip)).results["scored"] is None
    assert len(despur.run(photos, photos / "run", backbone=str(tiny_clip)).results["classes"]) == 3


def test_a_newly_named_source_replaces_the_stored_one(photos, tmp_path):
    stored = {"vlm": "one", "vlm_url": "openai", "diffusion_model": "some/model", "seed": 3}
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 1, "data": str(photos), "settings": stored}))
    assert stage_experiment(tmp_path, None, {"vlm": "two", "pool": photos}).settings == Settings(
        vlm="two", pool=photos, seed=3
    )


def test_the_report_states_no_head_setting_for_another_learner(start, out, monkeypatch):
    monkeypatch.setattr(steps, "_DEFAULT_IMAGES_SEEN", 2 * 32)
    start(learner="prompts")
    page = (out / "report.html").read_text()
    assert "The prompts learner" in page
    assert "penalty" not in page
    assert "starting from" not in page


def test_a_class_with_no_scored_image_gets_a_notice(start, photos):
    for number in range(1, 5):
        (photos / f"NA/{number}.png").unlink()
    assert any("no scored image, such as 'NA'" in notice for notice in start().content.notices)


def test_what_is_left_out_is_counted_in_the_terminal_and_the_report(start, out, photos, capsys):
    (photos / "owl/raw.cr2").write_bytes(b"raw")
    start()
    assert "1 .cr2" in capsys.readouterr().err
    assert "1 .cr2" in (out / "report.html").read_text()
