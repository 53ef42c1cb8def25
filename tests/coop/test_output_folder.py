"""What sas_train.py reuses in its output folder, and what it leaves alone there."""

import io
import shutil
import sys

import pytest
from coop_runs import results
from folder_state import state
from safetensors.torch import load_file, save_file

from despur.compat.coop.commands import sap
from despur.errors import DespurError
from despur.experiment.checkpoint_files import saved_epochs

QUICK = "DATASET.NAME grouped.csv OPTIM.MAX_EPOCH 1"


@pytest.fixture
def own(run):
    """Runs on copies of the data and the backbone, which a test may change."""
    run.root = shutil.copytree(run.root, run.folder / "data")
    run.backbone = shutil.copytree(run.backbone, run.folder / "clip")
    return run


def exchange_pictures(run):
    one, other = (run.root / f"eurosat/2750/{label}/0.jpg" for label in (0, 1))
    first = one.read_bytes()
    one.write_bytes(other.read_bytes())
    other.write_bytes(first)


def rename_a_class(run):
    table = run.root / "grouped.csv"
    table.write_text(table.read_text().replace(",River,", ",Road,"))


def change_weights(name):
    def change(run):
        weights = load_file(run.backbone / "open_clip_model.safetensors")
        (key,) = [key for key in weights if key.endswith(name)]
        save_file({k: v + (k == key) for k, v in weights.items()}, run.backbone / "open_clip_model.safetensors")

    return change


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (exchange_pictures, "training images"),
        (rename_a_class, "training images"),
        (change_weights("ln_post.bias"), "backbone's weights"),
        (change_weights("ln_final.bias"), "backbone's weights"),
    ],
    ids=["pictures", "class name", "image tower", "text tower"],
)
def test_training_is_not_reused_for_other_inputs_under_the_same_names(own, change, named):
    folder = own("out", pairs=QUICK)
    before = state(folder)
    change(own)
    with pytest.raises(DespurError, match=named):
        own("out", pairs=QUICK)
    with pytest.raises(DespurError, match=named):
        own("resumed", pairs=QUICK, flags=f"--resume {folder}")
    assert state(folder) == before
    assert not (own.folder / "resumed").exists()


def test_a_checkpoint_knows_its_backbone_by_the_weights(own):
    trained = own("out", pairs=QUICK)
    own.backbone = own.backbone.rename(own.folder / "moved")
    assert results(own("same", pairs=QUICK, flags=f"--eval-only --model-dir {trained}")) == results(trained)
    change_weights("ln_post.bias")(own)
    with pytest.raises(DespurError, match="backbone's weights"):
        own("other", pairs=QUICK, flags=f"--eval-only --model-dir {trained}")


def test_the_users_files_in_the_folder_are_kept(run):
    folder, pairs = run.folder / "out", "TRAIN.CHECKPOINT_FREQ 2"
    folder.mkdir()
    (folder / "config.json").write_text("mine")
    run("out", pairs=pairs)
    (folder / "results.json").write_text("my remarks")
    saved_epochs(folder)[3].unlink()
    (folder / "prompt_learner/model.pth.tar-1").write_text("my copy")
    assert results(run("out", pairs=pairs))["total"] == 24
    kept = "config.json", "edited-1-results.json", "prompt_learner/model.pth.tar-1"
    assert [(folder / name).read_text() for name in kept] == ["mine", "my remarks", "my copy"]
    with pytest.raises(DespurError, match=r"OPTIM\.LR"):
        run("out", pairs="OPTIM.LR 0.5")


def test_a_refusal_after_training_keeps_the_checkpoint(run, monkeypatch):
    def refuse(*arguments):
        raise DespurError("A test image is damaged.")

    monkeypatch.setattr("despur.experiment.classifier.Classifier.labels", refuse)
    with pytest.raises(DespurError, match="damaged"):
        run("out", pairs=QUICK)
    monkeypatch.undo()
    assert "1 of 1 epochs are done" in (run("out", pairs=QUICK) / "log.txt").read_text()


def test_help_passes_through_a_windows_pipe(monkeypatch):
    pipe = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe, "cp1252", write_through=True))
    with pytest.raises(SystemExit):
        sap(["--help"])
    assert b"--data-root" in pipe.getvalue()
