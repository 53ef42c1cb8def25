"""Every registered learner, through the commands: it trains, resumes exactly, is saved, and loads."""

import json

import learner_tasks  # noqa: F401  (it registers a learner from outside the package)
import pytest
import torch
from coop_runs import CLASSES, assert_same_run, results

import despur
from despur.errors import DespurError
from despur.experiment.checkpoints import Checkpoints
from despur.learners.base import LEARNERS

TRAINED = [name for name, kind in LEARNERS.items() if "training" not in kind.cannot]


@pytest.fixture
def pairs(run, tiny_network, name):
    own = f"TRAINER.NETWORK.NAME {tiny_network} TRAINER.NETWORK.SIZE 32 OPTIM.LR 0.002"
    sas = "" if "sas" in LEARNERS[name].cannot else f"{run.given} TRAINER.SAS.LAMBDA 2"
    return f"DATASET.NAME grouped.csv OPTIM.MAX_EPOCH 2 TRAINER.SAS.LEARNER {name} {own} {sas}"


def stop_after_every_epoch(monkeypatch):
    end_epoch = Checkpoints.end_epoch

    def end_and_stop(checkpoints, done):
        end_epoch(checkpoints, done)
        raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "end_epoch", end_and_stop)


@pytest.mark.parametrize("name", TRAINED)
def test_with_sas_and_groups_it_resumes_exactly_and_load_gives_what_was_tested(run, pairs, monkeypatch, name):
    whole = run("whole", "GroupDRO", pairs)
    assert (" pse " in (whole / "log.txt").read_text()) == ("sas" not in LEARNERS[name].cannot)
    stop_after_every_epoch(monkeypatch)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run("stopped", "GroupDRO", pairs)
    with pytest.raises(DespurError, match="Run the command that trained it again"):
        despur.load(run.folder / "stopped")
    assert_same_run(run("stopped", "GroupDRO", pairs), whole)

    tested = {run.root / f"eurosat/2750/{label}/{n}.jpg": CLASSES[label] for label in range(6) for n in range(8, 12)}
    classifier = despur.load(whole, device="cpu", precision="fp32")
    correct = sum(
        each.label == truth for each, truth in zip(classifier.predict([*tested]), tested.values(), strict=True)
    )
    assert correct == results(whole)["correct"]
    checkpoint = torch.load(next(whole.glob("*/model.pth.tar-2")))["state_dict"]
    torch.testing.assert_close(classifier.learner.state_dict(), checkpoint, atol=0, rtol=0)


def options_for(name, run, tiny_network):
    own = {"name": tiny_network, "size": 32} if name == "network" else {}
    return {"backbone": run.backbone, "learner": name, "learner_option": own, "optim": ["max_epoch=2"], "device": "cpu"}


@pytest.mark.parametrize("name", LEARNERS)
def test_despur_run_reaches_it_and_it_takes_new_names_or_says_why_not(run, tiny_network, name):
    despur.run(run.root / "grouped.csv", run.folder / "out", **options_for(name, run, tiny_network))
    assert json.loads((run.folder / "out/model/model.json").read_text())["learner"] == name
    classifier, image = despur.load(run.folder / "out"), run.root / "eurosat/2750/0/0.jpg"
    if LEARNERS[name].frozen_towers:
        assert {each.label for each in classifier.predict(image, 2, ["moon", "sun"])} == {"moon", "sun"}
    else:
        with pytest.raises(DespurError, match="cannot take new classes, because"):
            classifier.predict(image, 2, ["moon", "sun"])


def test_despur_run_carries_on_after_a_kill_and_leaves_no_checkpoint(run, monkeypatch):
    options = options_for("tower", run, None)
    despur.run(run.root / "grouped.csv", run.folder / "whole", **options)
    stop_after_every_epoch(monkeypatch)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            despur.run(run.root / "grouped.csv", run.folder / "stopped", **options)
    despur.run(run.root / "grouped.csv", run.folder / "stopped", **options)
    assert len({(run.folder / each / "model/model.safetensors").read_bytes() for each in ("whole", "stopped")}) == 1
    assert not list((run.folder / "stopped").rglob("model.pth*"))


def test_what_a_learner_cannot_do_is_refused_where_it_is_demanded(run):
    with pytest.raises(DespurError, match="network learner cannot take the SAS loss, because"):
        despur.run(
            run.root / "grouped.csv", run.folder / "out", backbone=run.backbone, learner="network", intervention="full"
        )
    with pytest.raises(DespurError, match=r"no learner 'lora'\. Use one of"):
        despur.run(run.root / "grouped.csv", run.folder / "out", learner="lora")
    with pytest.raises(DespurError, match=r"rnak is no setting here\. Use one of: describe_classes"):
        despur.run(run.root / "grouped.csv", run.folder / "out", learner="tower", learner_option="rnak=2")
    assert not (run.folder / "out").exists()


def test_sas_train_erases_and_keeps_that_from_where_coop_looks(run):
    folder = run("out", "SAS", f"{run.given} TRAINER.SAS.ERASE True")
    assert not (folder / "prompt_learner").exists()
    erasure = despur.load(folder).learner.erasure
    assert torch.linalg.eigvalsh(erasure).min() < 0.1
    tested = run("tested", "SAS", "TRAINER.SAS.ERASE True", f"--eval-only --model-dir {folder}")
    assert results(tested) == results(folder)


def test_sas_train_reaches_the_head_that_despur_run_would_choose(run):
    pairs = "TRAINER.SAS.LEARNER head TRAINER.SAS.INTERVENTION auto"
    folder = run("out", "SAS", pairs)
    assert results(folder)["accuracy"] > 60
    assert results(run("tested", "SAS", pairs, f"--eval-only --model-dir {folder}")) == results(folder)
    with pytest.raises(DespurError, match=r"holds a run of sas_train\.py"):
        despur.run(run.root / "grouped.csv", folder, backbone=run.backbone)
