import csv
import json
import os
import re
import shutil

import open_clip
import pytest
import torch
from coop_runs import CLASSES, SPURIOUS, assert_same_run, results, weights
from PIL import Image

from despur.compat.coop.commands import sap
from despur.data.dataset import Sample
from despur.errors import DespurError
from despur.evaluation.figures import Figures
from despur.experiment import experiment
from despur.experiment.changes import locked
from despur.experiment.checkpoint_files import read_checkpoint, saved_epochs
from despur.experiment.ownership import digest

BASE, NEW = (f"DATASET.NUM_SHOTS 4 DATASET.SUBSAMPLE_CLASSES {classes}" for classes in ("base", "new"))
GROUPED = "DATASET.NAME grouped.csv"


def log_of(folder):
    return (folder / "log.txt").read_text()


def test_zero_shot_equals_plain_open_clip(run):
    model, _, preprocess = open_clip.create_model_and_transforms(f"local-dir:{run.backbone}")
    prompts = open_clip.tokenize([f"a centered satellite photo of {name.replace('_', ' ')}." for name in CLASSES])
    test = json.loads((run.root / "eurosat/split_zhou_EuroSAT.json").read_text())["test"]
    pixels = torch.stack([preprocess(Image.open(run.root / "eurosat/2750" / path)) for path, _, _ in test])
    predicted = (model.encode_image(pixels) @ model.encode_text(prompts, normalize=True).T).argmax(1)
    correct = sum(guess == label for guess, (_, label, _) in zip(predicted.tolist(), test, strict=True))
    folder = run("zero", "ZeroshotCLIP", flags="--eval-only")
    assert f"=> result\n* total: 24\n* correct: {correct}\n* accuracy: {correct / 24:.2%}\n" in log_of(folder)


def test_figures_equal_a_worked_example():
    samples = [Sample("", label, group) for label, group in ((0, "x"), (0, "x"), (0, "y"), (1, "x"))]
    figures = Figures(samples, torch.tensor([0, 1, 0, 1]), ["a", "b"]).as_json()
    assert figures["accuracy"] == 75
    assert figures["macro_f1"] == pytest.approx(100 * (4 / 5 + 2 / 3) / 2)
    assert figures["worst_group_accuracy"] == 50


def test_sas_without_its_loss_is_coop_and_with_it_is_not(run):
    plain = run("coop")
    assert_same_run(run("off", "SAS", f"{run.given} TRAINER.SAS.LAMBDA 0"), plain)
    shielded = run("on", "SAS", run.given)
    assert "Shielding 1 classes from 2 attributes, with 6 images: F/A-18" in log_of(shielded)
    assert not torch.equal(weights(shielded)["ctx"], weights(plain)["ctx"])
    assert_same_run(run("added", "CoOp", f"{run.given} TRAINER.SAS.LAMBDA 2"), shielded)


def test_a_cache_past_the_limit_gives_way_to_fresh_views(run, capsys):
    limited = run("limited", pairs="INPUT.CACHE_LIMIT_GB 1e-9")
    assert_same_run(limited, run("fresh", pairs="INPUT.CACHED_VIEWS 0"))
    assert "Encoding on every pass" in capsys.readouterr().err


def test_sas_probes_the_base_shots_as_sap_does_and_neither_replaces_an_edit(run):
    pairs = f"{BASE} TRAINER.COOP.PREC auto"
    folder = run("sas", "SAS", pairs)
    output = run.folder / "sap.json"
    words = f"--dataset eurosat --data-root {run.root}/eurosat --clip-backbone {run.backbone} --output {output}"
    sap(f"{words} --shots 4 --seed 1 --subsample base".split())
    assert list(json.loads(output.read_text())) == CLASSES[:3]
    assert (folder / "spurious_attrs.json").read_text() == output.read_text()
    shutil.rmtree(folder / "prompt_learner")
    (folder / "spurious_attrs.json").write_text(edit := json.dumps({name: [] for name in CLASSES}))
    with pytest.raises(DespurError, match="SAS was asked for and cannot be applied: no class has a spurious"):
        run("sas", "SAS", pairs)
    assert (folder / "spurious_attrs.json").read_text() == edit

    output.with_name("sap.weights.json").write_text("my notes")
    sap(words.split())
    assert list(json.loads(output.read_text())) == CLASSES
    assert output.with_name("edited-1-sap.weights.json").read_text() == "my notes"
    output.write_text("{}")
    with pytest.raises(SystemExit, match="is not as sap"):
        sap(words.split())
    assert output.read_text() == "{}"


def test_a_class_that_gets_no_crops_passes_the_shield_on(run, monkeypatch):
    def purify(backbone, features, attribute, prompts):
        return [] if "F/A-18" in prompts[0] else [0, 1]

    monkeypatch.setattr("despur.shortcuts.pseudo.crops.purify", purify)
    folder = run("on", "SAS", f"TRAINER.SAS.SPURIOUS_ATTR_PATH {run.root}/spurious.json")
    assert "no pseudo image shows them: snow (F/A-18), a wooden fence (F/A-18)" in log_of(folder)
    assert "Shielding 1 classes from 2 attributes, with 4 images: River" in log_of(folder)
    assert [path.name for path in (folder / "pseudo_imgs").iterdir()] == ["River"]


def test_a_rerun_trains_nothing_and_logs_to_the_same_file(run):
    folder = run("once")
    checkpoint = digest(saved_epochs(folder)[3])
    run("once")
    assert digest(saved_epochs(folder)[3]) == checkpoint
    assert (log_of(folder).count("epoch [1/3]"), log_of(folder).count("Finish training")) == (1, 2)
    assert "\nFinished training\n" in log_of(folder).partition("* accuracy")[0]  # for MaPLe's parser


def test_seed_zero_is_a_seed(run):
    first, second = (run(name, pairs="SEED 0") for name in ("first", "second"))
    assert_same_run(first, second)
    assert not torch.equal(weights(first)["ctx"], weights(run("one"))["ctx"])


def test_another_configuration_leaves_the_folder_as_it_was(run):
    folder = run("out", "SAS", run.given)
    before = digest(folder)
    with pytest.raises(DespurError, match=r"another configuration \(OPTIM\.LR: 0.02 there, 0.1 now\)"):
        run("out", "SAS", f"{run.given} OPTIM.LR 0.1")
    with pytest.raises(DespurError, match="SUBSAMPLE_CLASSES"):
        run("out", "SAS", NEW, flags=f"--eval-only --model-dir {folder}")
    assert digest(folder) == before

    (run.folder / "edited.json").write_text(json.dumps({name: ["snow"] for name in CLASSES}))
    with pytest.raises(DespurError, match="attributes and pseudo images"):
        run("out", "SAS", f"{run.given} TRAINER.SAS.SPURIOUS_ATTR_PATH {run.folder}/edited.json")


def test_other_programs_folders_and_busy_ones_are_refused(run):
    (run.folder / "theirs").mkdir()
    (run.folder / "theirs/log.txt").write_text("* accuracy: 1.0%")
    with pytest.raises(DespurError, match="another program"):
        run("theirs")
    with locked(run.folder / "busy"), pytest.raises(DespurError, match="Another run"):
        run("busy")


def test_missing_inputs_are_named_before_training(run):
    root = shutil.copytree(run.root, run.folder / "data")
    pairs = run.given.replace(str(run.root), str(root)) + f" DATASET.ROOT {root} TRAINER.SAS.CLASS_FRACTION 1"
    shutil.rmtree(root / "pseudo/River/a wooden fence")
    with pytest.raises(DespurError, match="no pseudo images for 'a wooden fence' of the class 'River'"):
        run("out", "SAS", pairs)
    (root / "spurious.json").write_text(json.dumps({name: SPURIOUS[name] for name in CLASSES[1:]}))
    with pytest.raises(DespurError, match="lacks the class 'Forest'"):
        run("out", "SAS", pairs)
    (root / "eurosat/split_zhou_EuroSAT.json").unlink()
    with pytest.raises(DespurError, match=r"split_zhou_EuroSAT\.json is missing"):
        run("out", "SAS", pairs)
    with pytest.raises(DespurError, match=r"TRAINER\.GROUPDRO\.GROUPS"):
        run("out", "GroupDRO")
    assert not (run.folder / "out").exists()
    assert results(run("out", "SAS", run.given))["total"] == 24


def test_a_model_is_tested_on_new_classes_only_as_it_was_trained(run):
    flags = f"--eval-only --model-dir {run('base', pairs=BASE)}"
    assert results(run("again", pairs=BASE, flags=flags)) == results(run.folder / "base")
    assert results(run("new", pairs=NEW, flags=flags))["total"] == 12
    with pytest.raises(DespurError, match="CLASS_TOKEN_POSITION: 'end' there, 'front' now"):
        run("front", pairs=f"{NEW} TRAINER.COOP.CLASS_TOKEN_POSITION front", flags=flags)
    with pytest.raises(DespurError, match="Load one of: 3"):
        run("ten", pairs=NEW, flags=f"{flags} --load-epoch 10")
    with pytest.raises(DespurError, match="untrained"):
        run("none", flags="--eval-only")


@pytest.mark.parametrize("pairs", ["TRAINER.COOP.CSC True", "TRAINER.SAS.LEARNER head"])
def test_class_specific_weights_do_not_load_onto_other_classes(run, pairs):
    trained = run("base", "SAS", f"{BASE} {run.given} {pairs}")
    with pytest.raises(DespurError, match="trained on other classes"):
        run("new", "SAS", f"{NEW} {pairs}", flags=f"--eval-only --model-dir {trained}")


def test_reading_a_checkpoint_runs_none_of_its_code(tmp_path):
    class MakesFolder:
        def __init__(self, function):
            self.function = function

        def __reduce__(self):
            return self.function, (str(tmp_path), str(tmp_path / "ran"))

    torch.save({"state_dict": {"ctx": torch.ones(2)}, "scheduler": MakesFolder(shutil.copytree)}, tmp_path / "a")
    assert read_checkpoint(tmp_path / "a")["state_dict"]["ctx"].tolist() == [1, 1]
    torch.save({"state_dict": {}, "scheduler": MakesFolder(os.symlink)}, tmp_path / "b")
    (tmp_path / "c").write_bytes((tmp_path / "a").read_bytes()[:200])
    for name in "bc":
        with pytest.raises(DespurError, match="damaged, or not a checkpoint"):
            read_checkpoint(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_copy_of_a_training_image_is_not_scored_in_data_of_ones_own(run):
    root = shutil.copytree(run.root, run.folder / "data")
    shutil.copy(root / "eurosat/2750/0/0.jpg", root / "eurosat/2750/0/11.jpg")
    for name, total in (("grouped.csv", 23), ("eurosat", 24)):
        assert results(run(name, "ZeroshotCLIP", f"DATASET.ROOT {root} DATASET.NAME {name}"))["total"] == total


def test_a_diverging_run_stops_with_one_line(run):
    with pytest.raises(DespurError, match="Lower"):
        run("out", pairs="OPTIM.LR 1e38 OPTIM.WARMUP_EPOCH 0")


def test_the_best_validation_epoch_is_the_one_tested(run):
    folder = run("out", "GroupDRO", f"{GROUPED} TEST.FINAL_MODEL best_val TEST.SPLIT val OPTIM.MAX_EPOCH 6")
    figures = [float(figure) for figure in re.findall(r"validation accuracy ([\d.]+)%", log_of(folder))]
    assert len(figures) == 6
    assert results(folder)["accuracy"] == pytest.approx(max(figures), abs=0.01)


@pytest.mark.parametrize("source", ["column", "attributes", "blur_flip"])
def test_group_dro_takes_groups_from_each_source(run, source):
    folder = run("out", "GroupDRO", f"{GROUPED} {run.given} TRAINER.GROUPDRO.GROUPS {source}")
    state = torch.load(saved_epochs(folder)[3])["group_loss"]
    if source == "column":
        assert state["counts"].tolist() == [4, 2] * 6
    else:
        rows = list(csv.DictReader((folder / "groups.csv").read_text().splitlines()))
        assert len(state["counts"]) == len({(row["label"], row["group"]) for row in rows})
    assert state["log_weights"].std() > 0
    assert "* worst_group_accuracy: " in log_of(folder)


def test_blur_flip_retrains_from_the_initial_weights(run, tiny_network):
    pairs = f"{GROUPED} MODEL.BACKBONE.NAME {tiny_network} TRAINER.BLURFLIP.ERM_EPOCHS 2"
    folder = run("out", "BlurFlip", pairs)
    assert "Of minority images: recall" in log_of(folder)
    # Given the same groups, a run that never did the plain training ends with the same weights.
    (run.folder / "given").mkdir()
    shutil.copy(folder / "groups.csv", run.folder / "given")
    assert_same_run(run("given", "BlurFlip", pairs), folder)
    assert not (run.folder / "given/erm").exists()


def test_groups_from_attributes_follow_the_runs_seed(run, monkeypatch):
    seeds, real = [], experiment.Images
    monkeypatch.setattr(experiment, "Images", lambda *parts: seeds.append(parts[-2]) or real(*parts))
    run("out", "GroupDRO", f"{GROUPED} {run.given} TRAINER.GROUPDRO.GROUPS attributes SEED 7")
    assert seeds == [7]


def test_tensorboard_gets_the_losses_that_the_log_shows(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    folder = run("out", "SAS", f"{run.given} TRAIN.TRACKERS tensorboard")
    events = EventAccumulator(str(folder / "curves/train")).Reload()
    assert {"loss", "ce", "pse", "acc", "lr"} <= set(events.Tags()["scalars"])
    last_epoch = [event.value for event in events.Scalars("loss") if event.step > 14]
    logged = float(re.search(r"epoch \[3/3] batch \[7/7] loss (\S+)", log_of(folder))[1])
    assert (len(last_epoch), sum(last_epoch) / 7) == (7, pytest.approx(logged, abs=1e-3))
    with pytest.raises(DespurError, match="no tracker 'tensorbord'"):
        run("other", pairs="TRAIN.TRACKERS tensorbord")
