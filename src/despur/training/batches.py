"""Training batches. An epoch depends on the seed and its number alone, so resuming needs no generator's state."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import call

import torch
from torch import Tensor

from despur.threads import in_threads
from despur.training.inputs import Inputs
from despur.training.parallel import my_share
from despur.training.sampling import balanced_weights, draw_rows

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Batch:
    """With several processes, the two kinds of inputs are this process's share, and the rest is the whole batch's."""

    inputs: Tensor
    labels: Tensor
    indices: Tensor  # into the training images
    groups: Tensor | None = None
    pseudo_inputs: Tensor | None = None
    pseudo_labels: Tensor | None = None  # into the pseudo categories
    frozen_features: Tensor | None = None  # of the real images, for a learner that asks for them


@dataclass(frozen=True)
class PseudoImages:
    inputs: Inputs
    labels: Tensor
    batch_size: int


@dataclass(frozen=True)
class Batches:
    """Shuffled, or drawn by `weights`. As in Dassl, a last batch that is not full is left out of the epoch."""

    inputs: Inputs
    labels: Tensor
    batch_size: int
    seed: int = 0
    weights: Tensor | None = None
    groups: Tensor | None = None
    pseudo: PseudoImages | None = None
    device: torch.device = _CPU
    workers: int = 4  # threads that load ahead of a GPU
    frozen_features: Inputs | None = None

    def __len__(self) -> int:
        return max(len(self.labels) // self.batch_size, 1)

    def epoch(self, epoch: int) -> Iterator[Batch]:
        """Also seeds torch's global generator for the epoch, on behalf of dropout."""
        draws = random.Random(f"{self.seed} {epoch}")
        torch.manual_seed(draws.getrandbits(63))
        generator = torch.Generator().manual_seed(draws.getrandbits(63))
        if self.weights is None:
            order = torch.randperm(len(self.labels), generator=generator)
        else:
            order = draw_rows(self.weights, generator)
        steps = zip(order.split(self.batch_size)[: len(self)], self._pseudo_steps(generator), strict=True)
        jobs = [partial(self._load, *rows, epoch, draws.getrandbits(63)) for rows in steps]
        loads_ahead = self.workers and self.device.type != "cpu"
        yield from map(self._finish, in_threads(call, jobs, self.workers) if loads_ahead else map(call, jobs))

    def _pseudo_steps(self, generator: torch.Generator) -> Iterable[Tensor | None]:
        """Every category is drawn equally often, however many images it has."""
        if self.pseudo is None:
            return [None] * len(self)
        weights = balanced_weights(self.pseudo.labels)
        size = min(self.pseudo.batch_size, len(weights))
        passes = [draw_rows(weights, generator) for _ in range(size * len(self) // len(weights) + 1)]
        return torch.cat(passes).split(size)[: len(self)]

    def _load(self, rows: Tensor, pseudo_rows: Tensor | None, epoch: int, draw: int) -> dict[str, Tensor]:
        loaded = {"inputs": self.inputs.load(my_share(rows), epoch, draw), "labels": self.labels[rows], "indices": rows}
        if self.frozen_features is not None:
            loaded["frozen_features"] = self.frozen_features.load(rows, epoch, draw)
        if self.groups is not None:
            loaded["groups"] = self.groups[rows]
        if self.pseudo is not None and pseudo_rows is not None:
            loaded["pseudo_inputs"] = self.pseudo.inputs.load(my_share(pseudo_rows), epoch, draw)
            loaded["pseudo_labels"] = self.pseudo.labels[pseudo_rows]
        return {name: tensor.pin_memory() for name, tensor in loaded.items()} if self.device.type == "cuda" else loaded

    def _finish(self, loaded: dict[str, Tensor]) -> Batch:
        pinned = self.device.type == "cuda"
        moved = {name: tensor.to(self.device, non_blocking=pinned) for name, tensor in loaded.items()}
        moved["inputs"] = self.inputs.finish(moved["inputs"])
        if self.pseudo is not None:
            moved["pseudo_inputs"] = self.pseudo.inputs.finish(moved["pseudo_inputs"])
        return Batch(**moved)
