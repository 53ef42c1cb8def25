"""`TrainerX` subclasses that drive the same phases as our own loop.

Dassl runs the epochs, the meters, TensorBoard and the evaluator. The learning rate and the checkpoints are ours,
because Dassl's warm-up scheduler and its checkpoint loader fail on today's torch.
"""

import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import torch
from dassl.config import get_cfg_default
from dassl.data.datasets import DATASET_REGISTRY, build_dataset
from dassl.engine import TRAINER_REGISTRY, TrainerX
from torch import Tensor
from yacs.config import CfgNode

from despur.compat.coop.config import flatten
from despur.compat.coop.data import load_shots
from despur.compat.coop.host import CoOpHost
from despur.compat.coop.keys import all_keys
from despur.compat.coop.log import MAPLE_END_OF_TRAINING
from despur.compat.coop.result_lines import group_lines
from despur.compat.coop.translation import translate
from despur.compat.dassl.datasets import from_dassl
from despur.errors import DespurError
from despur.experiment.checkpoint_files import BEST, checkpoint_name
from despur.experiment.checkpoints import Checkpoints
from despur.experiment.steps import build_phase
from despur.experiment.treatments import Treatments
from despur.learners.phase import Phase
from despur.terminal import printable
from despur.training.batches import Batch

# Dassl's keys under these would go unheeded, since the batches and the optimiser are ours.
_REPLACED = ("INPUT.", "DATALOADER.", "OPTIM.")


class _Loader:
    """What Dassl asks of a data loader. Nothing is encoded until it is used."""

    def __init__(self, length: Callable[[], int], batches: Callable[[], Iterator[Any]]) -> None:
        self._length, self._batches = length, batches

    def __len__(self) -> int:
        return self._length()

    def __iter__(self) -> Iterator[Any]:
        return self._batches()


class DespurTrainer(TrainerX):
    method_name: ClassVar[str]
    epoch: int
    start_epoch: int

    def check_cfg(self, cfg: CfgNode) -> None:
        values, keys = flatten(cfg), all_keys()
        for key, default in flatten(get_cfg_default()).items():
            if key.startswith(_REPLACED) and key not in keys and values[key] != default:
                raise DespurError(f"The {self.method_name} trainer does not use {key}. Leave it at {default!r}.")
        self.config = translate(values | {"TRAINER.NAME": self.method_name})
        self.job = self.config.job
        if not self.config.settings.is_stepped:
            raise DespurError("A head that is solved exactly has no steps for Dassl to take. Use despur's own engine.")

    def build_data_loader(self) -> None:
        job = self.job
        if job.dataset in DATASET_REGISTRY.registered_names():
            self.dataset = from_dassl(build_dataset(self.cfg), job.dataset, job.root)
        else:
            self.dataset = load_shots(job.dataset, job.root, job.shots, job.seed, job.subsample)
        self.train_loader_x = _Loader(lambda: len(self.phase.batches), lambda: self.phase.batches.epoch(self.epoch))
        self.train_loader_u = None
        self.val_loader = self._test_loader("val") if self.dataset.val else None
        self.test_loader = self._test_loader("test")
        self.num_classes = len(self.dataset.class_names)
        self.num_source_domains = len(self.cfg.DATASET.SOURCE_DOMAINS)
        self.lab2cname = dict(enumerate(self.dataset.class_names))

    def build_model(self) -> None:
        self.host = CoOpHost(self.config, self.dataset, _print, self._run_epochs)
        self.model, self.device = self.host.experiment.learner, self.host.experiment.task.device
        self.register_model(self.model.checkpoint_folder, self.model)
        self._checkpoints: Checkpoints | None = None
        self._classify: Callable[[Tensor, int], Tensor] | None = None
        self._predicted: list[Tensor] = []

    @property
    def checkpoints(self) -> Checkpoints:
        """Of the phase under way. For a caller that steps by itself, the main one is prepared."""
        if self._checkpoints is None:
            treatments = Treatments(self.host.experiment)
            if not treatments.allows("training"):
                raise DespurError(f"{self.method_name} has nothing to train. Use --eval-only.")
            self._advance("groups")
            return self._take_up(
                self.host.checkpoints(self.host.folder, build_phase(treatments, treatments.exact_recipe()))
            )
        return self._checkpoints

    @property
    def phase(self) -> Phase:
        return self.checkpoints.phase

    def train(self) -> None:
        self.time_start = time.time()
        self._advance("train")
        print(MAPLE_END_OF_TRAINING)
        self.after_train()

    def before_epoch(self) -> None:
        self.phase.optimiser.start_epoch(self.epoch)

    def forward_backward(self, batch: Batch) -> dict[str, float]:
        losses = self.phase.objective(batch)
        self.phase.optimiser.step(losses["loss"])
        return {name: value.item() for name, value in losses.items()}

    def after_epoch(self) -> None:
        self.checkpoints.end_epoch(self.epoch + 1)

    def save_model(
        self, epoch: int, directory: str, is_best: bool = False, val_result: float | None = None, model_name: str = ""
    ) -> None:
        for name in (model_name or checkpoint_name(epoch + 1), *([BEST] if is_best else [])):
            self.checkpoints.save(Path(directory), name, epoch + 1, val_result)

    def resume_model_if_exist(self, directory: str) -> int:
        return self.checkpoints.resume(Path(directory))

    def load_model(self, directory: str, epoch: int | None = None) -> None:
        if directory:
            self.host.load(Path(directory), epoch)

    def test(self, split: str | None = None) -> float:
        split = split or self.job.test_split
        self.host.samples(split)
        self.host.claim_folder()
        self._classify, self._predicted = self.host.classifier.scorer(), []
        try:
            accuracy = super().test(split)
        finally:
            self._classify = None
        figures = self.host.figures(split, torch.cat(self._predicted).cpu())
        for line in group_lines(figures):
            _print(line)
        if split == self.job.test_split:
            self.host.save_results(figures)
        return float(accuracy)

    def model_inference(self, input: Tensor) -> Tensor:
        """From this trainer's loaders, or from normalised pixels."""
        inputs = torch.no_grad()(self.model.from_pixels)(input) if input.dim() == 4 else input
        if self._classify is None:
            return self.host.classifier.scorer()(inputs, len(inputs))
        logits = self._classify(inputs, len(inputs))
        self._predicted.append(logits.argmax(1))
        return logits

    def _advance(self, last: str) -> None:
        self.host.check_training()
        self.host.claim_folder()
        self.host.advance(last)

    def _take_up(self, checkpoints: Checkpoints) -> Checkpoints:
        self._checkpoints, optimiser = checkpoints, checkpoints.phase.optimiser
        self.max_epoch = optimiser.settings.max_epoch
        self.optim = self._optims[self.model.checkpoint_folder] = optimiser.torch
        return checkpoints

    def _run_epochs(self, checkpoints: Checkpoints) -> None:
        self._take_up(checkpoints)
        self.before_train()
        for epoch in range(self.start_epoch, self.max_epoch):
            self.epoch = epoch
            self.before_epoch()
            self.run_epoch()
            self.after_epoch()

    def _test_loader(self, split: str) -> _Loader:
        samples = self.dataset.splits[split]

        def batches() -> Iterator[dict[str, Tensor]]:
            labels = torch.tensor([sample.label for sample in samples])
            for indices, inputs in self.host.classifier.input_batches([sample.path for sample in samples]):
                yield {"img": inputs, "label": labels[indices], "index": indices}

        return _Loader(lambda: len(range(0, len(samples), self.job.test_batch_size)), batches)


@cache
def trainer_class(name: str) -> type[DespurTrainer]:
    return type(name, (DespurTrainer,), {"method_name": name})


def register(trainer: type[DespurTrainer]) -> None:
    """Dassl's registry refuses a name twice, so a name that is taken is left to its owner."""
    if trainer.__name__ not in TRAINER_REGISTRY.registered_names():
        TRAINER_REGISTRY.register(trainer)


def _print(line: str) -> None:
    print(printable(line))
