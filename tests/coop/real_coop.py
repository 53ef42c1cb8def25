"""Run inside a CoOp checkout: its own trainer on a tiny CLIP, with every batch, loss and rate written down."""

import sys
from argparse import Namespace
from pathlib import Path

import torch

sys.path.insert(0, ".")
import train
import trainers.coop
from clip.model import CLIP
from dassl.optim import lr_scheduler
from safetensors.torch import load_file


def tiny_clip(cfg):
    model = CLIP(32, 32, 2, 64, 8, 77, 49408, 64, 1, 2)
    model.load_state_dict(load_file(job["weights"]))
    return model.eval()


def build(words):
    flags = "root output_dir resume seed source_domains target_domains transforms trainer backbone head"
    arguments = Namespace(**dict.fromkeys(flags.split()), opts=words)
    arguments.dataset_config_file = "configs/datasets/eurosat.yaml"
    arguments.config_file = "configs/trainers/CoOp/vit_b16_ep50.yaml"
    return train.build_trainer(train.setup_cfg(arguments))


def trace(words):
    trainer = build(words)
    record = {"initial": trainer.model.prompt_learner.ctx.detach().clone(), "steps": []}
    step = trainer.forward_backward

    def recorded_step(batch):
        rate, summary = trainer.get_current_lr(), step(batch)
        record["steps"].append((batch["img"], batch["label"], rate, summary["loss"]))
        return summary

    trainer.forward_backward = recorded_step
    trainer.train()
    return record | logits(trainer)


def evaluate(words, folder):
    trainer = build(words)
    trainer.load_model(folder, 3)
    return logits(trainer)


def logits(trainer):
    return {"logits": torch.cat([trainer.model(batch["img"]) for batch in trainer.test_loader]).detach()}


# Dassl's warm-up passes an argument that torch has since removed.
initialise = lr_scheduler._LRScheduler.__init__
lr_scheduler._LRScheduler.__init__ = lambda self, optimiser, epoch=-1, verbose=False: initialise(self, optimiser, epoch)
trainers.coop.load_clip_to_cpu = tiny_clip
job = torch.load(sys.argv[1])
torch.manual_seed(0)
done = {name: trace(words) for name, words in job["train"].items()}
torch.save(done | {"ours": evaluate(*job["evaluate"])}, Path(sys.argv[1]).with_name("done.pt"))
