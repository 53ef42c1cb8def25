"""What users stored with despur 0.1.0 still opens whole."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from portable_clip import save_portable_clip

import despur
from despur.compat.coop.arguments import train_parser
from despur.compat.coop.train import run_command
from despur.experiment.checkpoint_files import find_checkpoint
from despur.experiment.classifier import Classifier

STORED = Path(__file__).parent / "format1"
DATA = STORED / "data"
EXPECTED = json.loads((STORED / "predictions.json").read_text())


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return str(save_portable_clip(tmp_path_factory.mktemp("portable_clip")).resolve())


def approximately(probabilities):
    return {path: pytest.approx(row, abs=1e-4) for path, row in probabilities.items()}


@pytest.mark.parametrize("learner", ["head", "prompts", "tower"])
@pytest.mark.parametrize(("kind", "classes"), [("trained", None), ("new", ["hexagon", "circle", "star"])])
def test_a_model_predicts_as_it_did(clip, learner, kind, classes):
    classifier = despur.load(STORED / "runs" / learner, backbone=clip, device="cpu", precision="fp32")
    found = {}
    for path, label, confidence in classifier.predict(DATA / "test", 3, classes):
        found.setdefault(Path(path).relative_to(DATA).as_posix(), {})[label] = confidence
    assert found == approximately(EXPECTED[learner][kind])


def test_a_run_folder_is_run_again_without_losing_an_edit(clip, tmp_path):
    out = shutil.copytree(STORED / "runs/head", tmp_path / "run")
    (out / "core_attrs.json").write_text('{"pentagon": ["five corners"], "hexagon": ["six corners"]}')
    (out / "report.html").write_text("with my remarks")
    mine = [out / "core_attrs.json", out / "spurious_attrs.json", *out.glob("pseudo_imgs/*/*/mine.png")]
    before = [path.read_bytes() for path in mine]
    despur.run_stage("report", out, DATA / "shapes.csv", backbone=clip, seed=3)
    assert [path.read_bytes() for path in mine] == before
    # Only the edited file is set aside: the others are still known as despur's own.
    assert [path.read_text() for path in out.glob("edited-*")] == ["with my remarks"]
    assert json.loads((out / "run.json").read_text())["settings"]["intervention"] == "full"
    assert len(despur.load(out).predict(DATA / "test")) == 8


def stored_training(trainer, clip, tmp_path):
    """A copy of the folder, as it would be had the backbone always lain where it lies now."""
    folder = shutil.copytree(STORED / "checkpoints" / trainer, tmp_path / "trained")
    path, place = find_checkpoint(folder, None), {"MODEL.BACKBONE.NAME": clip}
    checkpoint = torch.load(path)
    torch.save(checkpoint | {"record": checkpoint["record"] | place}, path)
    config = json.loads((folder / "config.json").read_text()) | place
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    return folder


def probabilities_tested(monkeypatch, trainer, clip, table, *words):
    """Run sas_train.py, and return what its model says of the images that it tests."""
    found, predict = {}, Classifier.labels

    def watched(model, paths):
        rows = torch.cat(list(model.logits(paths))).softmax(1).tolist()
        found.update(zip((Path(path).relative_to(DATA).as_posix() for path in paths), rows, strict=True))
        return predict(model, paths)

    monkeypatch.setattr(Classifier, "labels", watched)
    flags = ["--root", DATA / table, "--backbone", clip, "--trainer", trainer, "--config-file", "vit_b16_ep25"]
    pairs = "SEED 1 OPTIM.MAX_EPOCH 4 INPUT.SIZE (32,32) TRAINER.COOP.PREC fp32 USE_CUDA False"
    run_command(train_parser().parse_args([*map(str, [*flags, *words]), *pairs.split()]))
    return found


def in_class_order(probabilities):
    return approximately({path: list(row.values()) for path, row in probabilities.items()})


@pytest.mark.parametrize("trainer", ["CoOp", "SAS"])
@pytest.mark.parametrize(("kind", "table"), [("trained", "shapes.csv"), ("new", "renamed.csv")])
def test_a_checkpoint_predicts_as_it_did(clip, tmp_path, monkeypatch, trainer, kind, table):
    words = "--output-dir", tmp_path / "tested", "--eval-only", "--model-dir", stored_training(trainer, clip, tmp_path)
    assert probabilities_tested(monkeypatch, trainer, clip, table, *words) == in_class_order(EXPECTED[trainer][kind])


def test_a_later_key_that_is_typed_is_refused_for_an_early_checkpoint(clip, tmp_path, monkeypatch):
    words = "--output-dir", tmp_path / "tested", "--eval-only", "--model-dir", stored_training("SAS", clip, tmp_path)
    with pytest.raises(despur.DespurError, match=r"CENTRING: 0\.0 there, 0\.4 now"):
        probabilities_tested(monkeypatch, "SAS", clip, "renamed.csv", *words, "TRAINER.SAS.CENTRING", 0.4)


@pytest.mark.parametrize("trainer", ["CoOp", "SAS"])
def test_a_finished_training_is_not_repeated(clip, tmp_path, monkeypatch, capsys, trainer):
    folder, given = stored_training(trainer, clip, tmp_path), STORED / "runs/head"
    words = ["--output-dir", folder, "TRAINER.SAS.SPURIOUS_ATTR_PATH", given / "spurious_attrs.json"]
    words += ["TRAINER.SAS.PSEUDO_IMGS_DIR", given / "pseudo_imgs"]
    found = probabilities_tested(monkeypatch, trainer, clip, "shapes.csv", *words)
    assert found == in_class_order(EXPECTED[trainer]["trained"])
    assert "4 of 4 epochs are done" in capsys.readouterr().out
    assert not list(folder.glob("edited-*"))
    assert probabilities_tested(monkeypatch, trainer, clip, "shapes.csv", *words) == found  # on the rewritten record
    predicted = despur.load(folder, device="cpu", precision="fp32").predict(DATA / path for path in found)
    assert [each.confidence for each in predicted] == pytest.approx([max(row) for row in found.values()], abs=1e-4)
