"""despur replaces or deletes only what it wrote and nobody has edited, and a refused command changes nothing."""

import io
import os
import shutil
import sys

import pytest
from folder_state import state

import despur
from despur.errors import DespurError
from despur.experiment import demo_data
from despur.experiment.changes import locked
from despur.experiment.folder import RunFolder
from despur.experiment.ownership import Outputs


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def make_model(folder, version, **options):
    """A stage that writes the folder `model`."""
    RunFolder(folder).update("train", version, ["model"], lambda into: write(into / "model/w", version), **options)


def write_table(folder, text, command="ours"):
    with Outputs(folder, command).writing() as into:
        write(into / "table.csv", text)


def test_a_command_replaces_its_own_file_and_no_other(tmp_path):
    write_table(tmp_path, "first")
    write_table(tmp_path, "second")
    assert (tmp_path / "table.csv").read_text() == "second"
    with pytest.raises(DespurError, match=r"table\.csv exists"):
        write_table(tmp_path, "third", "another command")
    write(tmp_path / "table.csv", "edited")
    before = state(tmp_path)
    with pytest.raises(DespurError, match=r"table\.csv exists"):
        write_table(tmp_path, "third")
    assert state(tmp_path) == before


@pytest.mark.parametrize(
    "make",
    [os.mkdir, os.mkfifo, lambda path: path.touch(), lambda path: path.symlink_to("nowhere")],
    ids=["folder", "pipe", "empty file", "broken link"],
)
def test_whatever_else_has_the_name_is_refused(tmp_path, make):
    make(tmp_path / "table.csv")
    with pytest.raises(DespurError, match="exists"):
        Outputs(tmp_path, "ours").check("table.csv")


@pytest.mark.parametrize("mine", ["model/notes.txt", "model/.notes", "model/.git/HEAD", "model/w"])
def test_a_file_put_into_one_of_our_folders_outlives_it(tmp_path, mine):
    make_model(tmp_path, "0", editable=False)
    for number in "12":
        write(tmp_path / mine, "mine")
        make_model(tmp_path, number, editable=False)
        assert (tmp_path / f"edited-{number}-{mine}").read_text() == "mine"
        assert (tmp_path / "model/w").read_text() == number


def test_a_refusal_takes_back_finished_stages_unless_they_were_costly(tmp_path):
    make_model(tmp_path, "old")
    before = state(tmp_path)
    for costly in (False, True):
        with pytest.raises(DespurError, match="late"), locked(tmp_path):
            make_model(tmp_path, "new", costly=costly)
            raise DespurError("late")
        assert (state(tmp_path) == before) != costly
    assert (tmp_path / "model/w").read_text() == "new"


def test_a_refusal_spares_an_edit_made_during_the_run(tmp_path):
    make_model(tmp_path, "old")
    with pytest.raises(DespurError, match="late"), locked(tmp_path):
        make_model(tmp_path, "new")
        write(tmp_path / "model/w", "mine")
        raise DespurError("late")
    assert (tmp_path / "model/w").read_text() == "mine"


def test_a_run_spares_hidden_files_and_repairs_its_model(start, out, photos):
    mine = [write(out / name, "mine") for name in (".staging/notes.txt", ".lock")]
    start()
    expected = despur.load(out).predict(photos / "owl")
    weights = out / "model/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:100])
    start()
    assert despur.load(out).predict(photos / "owl") == expected
    assert [path.read_text() for path in mine] == ["mine", "mine"]


def test_refused_commands_change_nothing(command, start, out, photos, tmp_path):
    start()
    labels = write(photos / "labels.txt", "mine")
    write(tmp_path / "theirs/run.json", '{"format_version": 1}')
    before = state(tmp_path)
    for words, named in (
        (["train", out, "--backbone", "ViT-B/33"], "ViT-B/33"),
        (["train", out, "--seed", 9, "--groups", "column"], "--groups"),
        (["run", photos, "--out", tmp_path / "new/run", "--backbone", "ViT-B/33"], "ViT-B/33"),
        (["run", photos, "--out", tmp_path / "theirs"], "run.json"),
        (["predict", out, photos, "--out", labels], "labels.txt"),
        (["predict", out, photos, "--out", out / "groups.csv"], "groups.csv"),
    ):
        assert named in command(*words)
        assert state(tmp_path) == before
    assert command("report", out) == 0
    for _ in range(2):
        assert command("predict", out, photos / "NA", "--out", tmp_path / "predicted.csv") == 0


def test_the_demo_spares_a_folder_called_data_and_leaves_nothing_when_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(demo_data, "_TRAINING", 5)
    monkeypatch.setattr(demo_data, "_TEST_PER_GROUP", 1)
    write(tmp_path / "mine/data/train/pentagon/000.jpg", "mine")
    before = state(tmp_path)
    for folder, named in (("mine", "data exists"), ("new", "ViT-B/33")):
        with pytest.raises(DespurError, match=named):
            despur.demo(tmp_path / folder, "ViT-B/33")
    assert state(tmp_path) == before


def test_any_script_passes_through_a_windows_pipe(command, photos, tiny_clip, tmp_path, monkeypatch):
    shutil.move(photos / "owl", photos / "梟")
    pipe = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe, "cp1252", write_through=True))
    assert command("run", photos, "--out", tmp_path / "結果", "--backbone", tiny_clip) == 0
    assert rb"\u7d50\u679c" in pipe.getvalue()
    assert command("predict", tmp_path / "結果", photos / "NA/0.png", "--top-k", 3) == 0
    assert ",梟,".encode() in pipe.getvalue()
