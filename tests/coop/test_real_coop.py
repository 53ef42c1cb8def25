"""Against CoOp's own code. DESPUR_TEST_COOP names its checkout, and Dassl must be importable."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from conftest import TINY_CLIP, save_random_clip
from coop_runs import RECIPE, Runs, python, results

from despur.compat.coop.config import read_config_file, read_pairs
from despur.compat.coop.data import load_shots
from despur.compat.coop.host import CoOpHost
from despur.compat.coop.translation import translate
from despur.errors import DespurError
from despur.experiment.steps import PLAIN_ERM, build_phase
from despur.experiment.treatments import Treatments
from despur.training.batches import Batch
from despur.training.loop import fit

COOP = Path(os.environ.get("DESPUR_TEST_COOP", "")).resolve()
pytestmark = pytest.mark.skipif(not (COOP / "trainers/coop.py").exists(), reason="DESPUR_TEST_COOP is not set to CoOp")

# CoOp's model has heads of 64.
CONFIG = TINY_CLIP | {
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "patch_size": 8},
    "text_cfg": TINY_CLIP["text_cfg"] | {"width": 64, "heads": 1},
}
CASES = {
    "end": "",
    "middle": "TRAINER.COOP.CLASS_TOKEN_POSITION middle OPTIM.WARMUP_TYPE linear OPTIM.WARMUP_EPOCH 2",
    "front": "TRAINER.COOP.CLASS_TOKEN_POSITION front TRAINER.COOP.CTX_INIT a_photo_of OPTIM.WARMUP_RECOUNT False",
    "csc": "TRAINER.COOP.CSC True DATASET.SUBSAMPLE_CLASSES base",
}
SHARED = RECIPE.replace("INPUT.CACHED_VIEWS 2", "DATALOADER.NUM_WORKERS 0 OPTIM.LR 0.002") + " TRAINER.NAME CoOp SEED 1"


@pytest.fixture(scope="module")
def real(coop_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real_coop")
    root = shutil.copytree(coop_data, folder / "data")  # CoOp writes into the dataset's folder
    run = Runs(root, save_random_clip(folder / "clip", CONFIG), folder)

    def words(name, pairs):
        return f"{SHARED} DATASET.ROOT {root} OUTPUT_DIR {folder / name} {pairs}".split()

    job = {
        "weights": str(run.backbone / "open_clip_model.safetensors"),
        "train": {name: words(name, pairs) for name, pairs in CASES.items()},
        "evaluate": (words("unused", "DATASET.SUBSAMPLE_CLASSES new"), str(run("ours/seed1", "SAS", run.given))),
    }
    torch.save(job, folder / "job.pt")
    python("-B", Path(__file__).with_name("real_coop.py"), folder / "job.pt", cwd=COOP)

    def host(pairs, backbone=run.backbone):
        values = read_config_file(COOP / "configs/trainers/CoOp/vit_b16_ep50.yaml")
        config = translate(values | read_pairs(words("unused", f"{pairs} MODEL.BACKBONE.NAME {backbone}")))
        return CoOpHost(config, load_shots("eurosat", str(root), None, 1, config.job.subsample), print)

    return SimpleNamespace(folder=folder, host=host, done=torch.load(folder / "done.pt"))


def logits_of(host):
    return torch.cat(list(host.classifier.logits([s.path for s in host.dataset.test])))


def test_all_of_coops_config_files_load():
    paths = list(COOP.glob("configs/**/*.yaml"))
    assert len({repr(translate(read_config_file(path)).values) for path in paths}) > 30


@pytest.mark.parametrize("case", CASES)
def test_loss_and_rate_follow_coops_step_for_step(real, case):
    host, theirs = real.host(CASES[case]), real.done[case]
    host.experiment.learner.load_state_dict({"ctx": theirs["initial"]})
    phase, ours = build_phase(Treatments(host.experiment), PLAIN_ERM), []
    count = len(phase.batches)

    class TheirBatches(list):
        device = torch.device("cpu")

        def epoch(self, epoch):
            for pixels, labels, _, _ in theirs["steps"][epoch * count : (epoch + 1) * count]:
                yield Batch(phase.learner.from_pixels(pixels), labels, labels)

    rates = phase.optimiser.torch.param_groups[0]
    phase.objective.register_forward_hook(lambda _, __, losses: ours.append((rates["lr"], losses["loss"].item())))
    fit(phase.objective, TheirBatches(range(count)), phase.optimiser)
    assert [rate for rate, _ in ours] == pytest.approx([step[2] for step in theirs["steps"]], rel=1e-9)
    assert [loss for _, loss in ours] == pytest.approx([step[3] for step in theirs["steps"]], abs=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_coops_checkpoint_gives_coops_logits(real, case):
    host = real.host(CASES[case])
    host.load(real.folder / case, 3)
    torch.testing.assert_close(logits_of(host), real.done[case]["logits"], atol=1e-3, rtol=0)


def test_coops_checkpoint_is_refused_for_other_classes_or_another_backbone(real):
    with pytest.raises(DespurError, match="other classes"):
        real.host("TRAINER.COOP.CSC True DATASET.SUBSAMPLE_CLASSES new").load(real.folder / "csc", 3)
    with pytest.raises(DespurError, match="another backbone"):
        real.host("", save_random_clip(real.folder / "other", CONFIG, seed=1)).load(real.folder / "end", 3)
    with pytest.raises(DespurError, match="size mismatch for ctx"):
        real.host("TRAINER.COOP.N_CTX 2").load(real.folder / "end", 3)


def test_coop_evaluates_our_checkpoint_and_parses_our_log(real):
    host = real.host("DATASET.SUBSAMPLE_CLASSES new")
    host.load(real.folder / "ours/seed1", None)
    torch.testing.assert_close(logits_of(host), real.done["ours"]["logits"], atol=1e-3, rtol=0)
    # Python 3.14 refuses the lone percent sign in its help.
    script = (COOP / "parse_test_res.py").read_text().replace(r"95\%", "95%%")
    summary = python("-B", "-c", script, real.folder / "ours", cwd=COOP)
    assert f"* accuracy: {results(real.folder / 'ours/seed1')['accuracy']:.2f}% +- 0.00%" in summary
