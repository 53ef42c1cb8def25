"""`TrainerX` subclasses that drive the same stages as our own loop.

Dassl runs the epochs, the meters, TensorBoard and the evaluator. The learning rate and the checkpoints are ours,
because Dassl's warm-up scheduler and its checkpoint loader fail on today's torch.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import torch
from dassl.config import get_cfg_default
from dassl.data.datasets import DATASET_REGISTRY, build_dataset
from dassl.engine import TRAINER_REGISTRY, TrainerX
from torch import Tensor
from yacs.config import CfgNode

from despur.compat.coop.checkpoints import BEST, checkpoint_name
from despur.compat.coop.config import KEYS, flatten, to_settings
from despur.compat.coop.data import load_shots
from despur.compat.coop.experiment import Experiment
from despur.compat.coop.log import MAPLE_END_OF_TRAINING
from despur.compat.coop.stage import Stage
from despur.compat.dassl.datasets import from_dassl
from despur.errors import DespurError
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
        values = flatten(cfg)
        for key, default in flatten(get_cfg_default()).items():
            if key.startswith(_REPLACED) and key not in KEYS and values[key] != default:
                raise DespurError(f"The {self.method_name} trainer does not use {key}. Leave it at {default!r}.")
        self.settings = to_settings(values | {"TRAINER.NAME": self.method_name})

    def build_data_loader(self) -> None:
        settings = self.settings
        if settings.dataset in DATASET_REGISTRY.registered_names():
            self.dataset = from_dassl(build_dataset(self.cfg), settings.dataset, settings.root)
        else:
            self.dataset = load_shots(
                settings.dataset, settings.root, settings.shots, settings.seed, settings.subsample
            )
        self.train_loader_x = _Loader(lambda: len(self.stage.batches), lambda: self.stage.batches.epoch(self.epoch))
        self.train_loader_u = None
        self.val_loader = self._test_loader("val") if self.dataset.val else None
        self.test_loader = self._test_loader("test")
        self.num_classes = len(self.dataset.class_names)
        self.num_source_domains = len(self.cfg.DATASET.SOURCE_DOMAINS)
        self.lab2cname = dict(enumerate(self.dataset.class_names))

    def build_model(self) -> None:
        self.experiment = Experiment(self.settings, self.dataset, _print)
        self.model, self.device = self.experiment.model.learner, self.experiment.model.device
        self.register_model(self.experiment.model.folder_name, self.model)
        self._stages = self.experiment.stages()
        self._stage: Stage | None = None
        self._classify: Callable[[Tensor, int], Tensor] | None = None
        self._predicted: list[Tensor] = []

    @property
    def stage(self) -> Stage:
        if self._stage is None and not self._next_stage():
            raise DespurError(f"{self.method_name} has nothing to train. Use --eval-only.")
        assert self._stage is not None
        return self._stage

    def train(self) -> None:
        self.time_start = time.time()
        more = self._stage is not None or self._next_stage()
        while more:
            self.before_train()
            for epoch in range(self.start_epoch, self.max_epoch):
                self.epoch = epoch
                self.before_epoch()
                self.run_epoch()
                self.after_epoch()
            more = self._next_stage()
        print(MAPLE_END_OF_TRAINING)
        self.after_train()

    def before_epoch(self) -> None:
        self.stage.optimiser.start_epoch(self.epoch)

    def forward_backward(self, batch: Batch) -> dict[str, float]:
        losses = self.stage.method(batch)
        self.stage.optimiser.step(losses["loss"])
        return {name: value.item() for name, value in losses.items()}

    def after_epoch(self) -> None:
        self.stage.end_epoch(self.epoch + 1)

    def save_model(
        self, epoch: int, directory: str, is_best: bool = False, val_result: float | None = None, model_name: str = ""
    ) -> None:
        for name in (model_name or checkpoint_name(epoch + 1), *([BEST] if is_best else [])):
            self.stage.save(Path(directory), name, epoch + 1, val_result)

    def resume_model_if_exist(self, directory: str) -> int:
        return self.stage.resume(Path(directory))

    def load_model(self, directory: str, epoch: int | None = None) -> None:
        if directory:
            self.experiment.load(Path(directory), epoch)

    def test(self, split: str | None = None) -> float:
        split = split or self.settings.test_split
        self.experiment.samples(split)
        self.experiment.claim_folder()
        self._classify, self._predicted = self.experiment.model.classifier(), []
        try:
            accuracy = super().test(split)
        finally:
            self._classify = None
        results = self.experiment.results(split, torch.cat(self._predicted).cpu())
        for line in results.group_lines():
            _print(line)
        if split == self.settings.test_split:
            self.experiment.save_results(results)
        return float(accuracy)

    def model_inference(self, input: Tensor) -> Tensor:
        """From this trainer's loaders, or from normalised pixels."""
        model = self.experiment.model
        inputs = model.from_pixels(input) if input.dim() == 4 else input
        if self._classify is None:
            return model.classifier()(inputs, len(inputs))
        logits = self._classify(inputs, len(inputs))
        self._predicted.append(logits.argmax(1))
        return logits

    def _next_stage(self) -> bool:
        if self._stage is None:
            self.experiment.check_training()
            self.experiment.claim_folder()
        if (stage := next(self._stages, None)) is None:
            return False
        self._stage, self.max_epoch = stage, stage.optimiser.settings.max_epoch
        self.optim = self._optims[self.experiment.model.folder_name] = stage.optimiser.torch
        return True

    def _test_loader(self, split: str) -> _Loader:
        samples = self.dataset.splits[split]

        def batches() -> Iterator[dict[str, Tensor]]:
            labels = torch.tensor([sample.label for sample in samples])
            for indices, inputs in self.experiment.model.input_batches([sample.path for sample in samples]):
                yield {"img": inputs, "label": labels[indices], "index": indices}

        return _Loader(lambda: len(range(0, len(samples), self.settings.test_batch_size)), batches)


class SAS(DespurTrainer):
    method_name = "SAS"


class BlurFlip(DespurTrainer):
    method_name = "BlurFlip"


class GroupDRO(DespurTrainer):
    method_name = "GroupDRO"


class CoOp(DespurTrainer):
    method_name = "CoOp"


class ZeroshotCLIP(DespurTrainer):
    method_name = "ZeroshotCLIP"


TRAINERS = {trainer.method_name: trainer for trainer in (SAS, BlurFlip, GroupDRO, CoOp, ZeroshotCLIP)}


def register(trainer: type[DespurTrainer]) -> None:
    """Dassl's registry refuses a name twice, so a name that is taken is left to its owner."""
    if trainer.__name__ not in TRAINER_REGISTRY.registered_names():
        TRAINER_REGISTRY.register(trainer)


def _print(line: str) -> None:
    print(printable(line))
