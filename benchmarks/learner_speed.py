"""A training step of each paper's learner beside its plain version: on a GPU, or else in CPU time on one thread.

python benchmarks/learner_speed.py DATA [--precision fp32] [--trainer MaPLe ...]

DATA holds UCF101 in CoOp's layout; only the names of its base classes are used. Both sides leave out decoding, and
despur's side starts from what it caches, so its figure holds once each view has been encoded.
"""

import sys
import time
from copy import deepcopy
from functools import cache
from pathlib import Path

import torch
import typer
from open_clip import convert_weights_to_lp
from plain_coop import repeats_on, seconds

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import Encoder
from despur.backbone.frozen import computing_in
from despur.compat.coop.config import find_config, read_config_file
from despur.compat.coop.data import load_shots
from despur.compat.coop.translation import translate
from despur.errors import plain_errors
from despur.learners.base import Task
from despur.learners.objective import Objective
from despur.training.batches import Batch
from despur.training.optimiser import Optimiser

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from plain_learners import PLAIN


@cache
def tokens_of(backbone, texts):
    return backbone.tokenizer(texts).to(backbone.device)


def time_steps(trainer, task, model, repeats):
    """The shortest of despur's steps and of the plain ones. They take turns, after one each that is not counted."""
    settings = translate(read_config_file(find_config("vit_b16", trainer)) | {"TRAINER.NAME": trainer}).settings
    backbone, optim = task.backbone, settings.optim_settings(1)
    # The templates' features are computed once, and their number does not change what a step costs.
    options = {name: 1 if name == "templates" else value for name, value in settings.learner_settings}
    learner = settings.learner_class(task, settings.learner_class.Settings(**options)).to(backbone.device)
    objective, optimiser = Objective(learner), Optimiser(learner, optim)
    plain = PLAIN[learner.name](learner, model)
    plain.tokenize = lambda texts: tokens_of(backbone, tuple(texts))
    plain_optimiser = torch.optim.SGD(plain.weights.values(), optim.lr, optim.momentum, weight_decay=optim.weight_decay)

    pixels = torch.randn(settings.batch_size, 3, backbone.image_size, backbone.image_size, device=backbone.device)
    labels = torch.arange(len(pixels), device=backbone.device) % len(task.dataset.class_names)
    batch = Batch(learner.from_pixels(pixels), labels, labels, frozen_features=backbone.image_encoder()(pixels))

    def step():
        optimiser.step(objective(batch)["loss"])

    def plain_step():
        with computing_in(backbone.device, backbone.dtype):
            loss = plain.loss(pixels, labels)
        plain_optimiser.zero_grad()
        loss.backward()
        plain_optimiser.step()

    clock = time.process_time if backbone.device.type == "cpu" else time.perf_counter
    rounds = [[seconds(each, clock=clock) for each in (step, plain_step)] for _ in range(1 + repeats)]
    return map(min, zip(*rounds[1:], strict=True))


def main(
    data: Path,
    trainer: list[str] = ("CoCoOp", "KgCoOp", "MaPLe", "PromptSRC", "CLIPAdapter"),
    dataset: str = "ucf101",
    backbone: str = "ViT-B/16",
    precision: str = "auto",
    repeats: int = 2,
) -> None:
    torch.set_num_threads(1)
    clip = load_backbone(backbone, precision=precision)
    task = Task.on(Encoder(clip), load_shots(dataset, str(data), 16, 1, "base"))
    model = deepcopy(clip.model).to(clip.device)
    convert_weights_to_lp(model, clip.dtype, force_fp32_norms=True)  # as OpenAI's CLIP holds them
    print(f"{backbone} on {clip.device} in {clip.dtype}, {len(task.dataset.class_names)} classes")
    for name in trainer:
        ours, plain = time_steps(name, task, model, repeats_on(clip.device, repeats))
        print(f"{name}: {ours:.4f} s a step, plain {plain:.3g} s, {plain / ours:.1f}x", flush=True)


if __name__ == "__main__":
    with plain_errors():
        typer.run(main)
