"""These run where Dassl can be imported, and change nothing in it."""

import re
import runpy
from types import SimpleNamespace

import open_clip
import pytest
import torch
from coop_runs import CHECKOUT, CLASSES, assert_same_run, results
from torch.nn import functional

from despur.compat.coop.arguments import train_parser
from despur.compat.coop.config import read_pairs, set_values
from despur.dassl import extend_cfg
from despur.data.benchmarks import load_benchmark
from despur.errors import DespurError
from despur.experiment.checkpoints import Checkpoints

pytest.importorskip("dassl.engine", reason="Dassl is not installed")

from dassl.config import get_cfg_default
from dassl.data.datasets import DATASET_REGISTRY, DatasetBase, Datum
from dassl.engine import TRAINER_REGISTRY, TrainerX, build_trainer
from dassl.optim import build_lr_scheduler

DASSL = "--engine dassl"
GROUPED = "DATASET.NAME grouped.csv"


class Miniature(DatasetBase):
    def __init__(self, cfg):
        own = load_benchmark("eurosat", cfg.DATASET.ROOT)
        train, val, test = (
            [Datum(sample.path, sample.label, index % 2, CLASSES[sample.label]) for index, sample in enumerate(split)]
            for split in own.splits.values()
        )
        super().__init__(train_x=train, val=val, test=test)


DATASET_REGISTRY.register(Miniature)


def project_cfg(run, name, pairs=""):
    cfg = extend_cfg(get_cfg_default())
    words = f"DATASET.ROOT {run.root} DATASET.NAME Miniature MODEL.BACKBONE.NAME {run.backbone} SEED 1 {pairs}"
    cfg.merge_from_list([*train_parser().parse_args(run.words("")).opts, *words.split()])
    set_values(cfg, read_pairs(["OUTPUT_DIR", str(run.folder / name)])).freeze()
    return cfg


@pytest.mark.parametrize(
    ("trainer", "pairs"),
    [
        ("SAS", "{given}"),
        ("SAS", "{given} TRAINER.SAS.LEARNER tower TEST.FINAL_MODEL best_val"),
        ("GroupDRO", GROUPED),
        ("BlurFlip", f"{GROUPED} MODEL.BACKBONE.NAME {{network}} TRAINER.BLURFLIP.ERM_EPOCHS 2"),
    ],
)
def test_a_run_stopped_and_resumed_in_dassl_equals_one_in_our_loop(run, tiny_network, monkeypatch, trainer, pairs):
    pairs = pairs.format(given=run.given, network=tiny_network)
    end_epoch = Checkpoints.end_epoch

    def stop_at_two(stage, done):
        end_epoch(stage, done)
        if done == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "end_epoch", stop_at_two)
        run("dassl", trainer, pairs, DASSL)
    folder = run("dassl", trainer, pairs, DASSL)
    assert_same_run(folder, run("ours", trainer, pairs))
    log = (folder / "log.txt").read_text()
    assert "Resuming from" in log
    assert f"* accuracy: {results(folder)['accuracy']:.1f}%" in log.split("Finish training")[1]
    assert f"* macro_f1: {results(folder)['macro_f1']:.1f}%" in log
    assert list(folder.glob("tensorboard/events*"))
    assert results(run("tested", trainer, pairs, f"{DASSL} --eval-only --model-dir {folder}")) == results(folder)


def test_a_project_imports_the_trainers_and_uses_its_own_dataset(run):
    for name in ("sas", "blur_flip", "group_dro", "sas"):
        runpy.run_path(str(CHECKOUT / f"trainers/{name}.py"))
    assert all(issubclass(TRAINER_REGISTRY.get(name), TrainerX) for name in ("SAS", "BlurFlip", "GroupDRO"))
    trainer = build_trainer(project_cfg(run, "sas", f"TRAINER.NAME SAS {run.given}"))
    trainer.train()
    assert trainer.model_inference(torch.randn(2, 3, 32, 32)).shape == (2, len(CLASSES))
    trainer.save_model(2, str(run.folder / "copy"))
    other = build_trainer(project_cfg(run, "other", f"TRAINER.NAME SAS {run.given}"))
    assert other.resume_model_if_exist(str(run.folder / "copy")) == 3
    assert torch.equal(other.model.ctx, trainer.model.ctx)

    by_domain = build_trainer(project_cfg(run, "dro", "TRAINER.NAME GroupDRO"))
    by_domain.train()
    assert by_domain.phase.objective.group_loss.counts.tolist() == [3] * 12
    with pytest.raises(DespurError, match=r"does not use OPTIM\.STAGED_LR"):
        build_trainer(project_cfg(run, "staged", "TRAINER.NAME SAS OPTIM.STAGED_LR True"))


class OwnTrainer(TrainerX):
    """Someone's own method, with learned weights after each tower, on Dassl's loaders."""

    def build_model(self):
        clip = open_clip.create_model(f"local-dir:{self.cfg.MODEL.BACKBONE.NAME}").requires_grad_(False)
        names = clip.encode_text(open_clip.tokenize(self.dm.dataset.classnames))
        learned = torch.nn.ParameterList([torch.eye(32), torch.zeros_like(names)])
        self.model = SimpleNamespace(
            encode_images=lambda pixels: clip.encode_image(pixels) @ learned[0],
            encode_classes=lambda: names + learned[1],
        )
        self.optim = torch.optim.Adam(learned.parameters(), 0.01)
        self.sched = build_lr_scheduler(self.optim, self.cfg.OPTIM)
        self.register_model("learned", learned, self.optim, self.sched)


def test_the_documented_lines_add_the_sas_loss_to_a_trainer(run):
    page = (CHECKOUT / "docs/benchmarks.md").read_text()
    (lines,) = [block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "Shielding" in block]
    names = {"MyTrainer": OwnTrainer, "F": functional}
    exec(lines, names)
    pairs = f"{run.given} TRAINER.SAS.CLASS_FRACTION 1.0 DATALOADER.NUM_WORKERS 0 INPUT.TRANSFORMS ['normalize']"
    pairs += " OPTIM.WARMUP_CONS_LR 0.01"
    final = {}
    for weight in (2.0, 1e-6):
        trainer = names["MyShieldedTrainer"](project_cfg(run, str(weight), f"{pairs} TRAINER.SAS.LAMBDA {weight}"))
        trainer.batch_idx, trainer.num_batches = 0, 2
        torch.manual_seed(0)
        batches = list(trainer.train_loader_x) * 5
        final[weight] = sum([trainer.forward_backward(batch)["sas"] for batch in batches][-7:]) / weight
    assert 0 < final[2.0] < 0.7 * final[1e-6]
