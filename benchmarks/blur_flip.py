"""The blur-flip paper's two tables on Waterbirds: the flagged share per group, and ERM against blur-flip.

    python benchmarks/blur_flip.py WATERBIRDS OUT [--sweep] [--true-groups]

Every phase is kept in OUT under the name of its settings, so a stopped or varied run repeats none.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
import typer
from safetensors.torch import load_file, save
from torch import Tensor

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import Encoder
from despur.backbone.hardware import choose_device, choose_dtype
from despur.backbone.views import Augmented, Centre, View
from despur.data.dataset import Dataset
from despur.data.load import load_dataset
from despur.errors import plain_errors
from despur.files import write_bytes
from despur.learners.base import Task
from despur.learners.network import Network, NetworkSettings
from despur.learners.objective import Objective
from despur.shortcuts.groups.blur_flip import BlurFlips, Blurred, blur
from despur.training.batches import Batches
from despur.training.loop import fit
from despur.training.optimiser import Optimiser
from despur.training.sampling import balanced_weights
from despur.training.schedule import OptimSettings

BATCH_SIZE = 32
AUGMENTED = Augmented(0, scale=(0.7, 1.0))
BLURS = ((21, 2.0), (21, 3.5), (21, 5.0), (21, 7.0), (21, 10.0), (43, 7.0), (61, 10.0))  # kernel, sigma
SWEPT_PER_GROUP = 200


@dataclass(frozen=True)
class Experiment:
    dataset: Dataset
    out: Path
    network: str
    size: int
    seed: int

    def kept(self, name: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        path = self.out / f"{self.network}-{self.size}px-seed{self.seed}" / f"{name}.safetensors"
        if not path.exists():
            write_bytes(path, save({key: tensor.cpu().contiguous() for key, tensor in compute().items()}))
        return load_file(path)

    def initial(self) -> Network:
        device = choose_device()
        task = Task(self.dataset, lambda: Encoder(load_backbone()), device, choose_dtype(device))
        return Network(task, NetworkSettings(name=self.network, size=self.size)).to(device)

    def train(self, name: str, epochs: int, lr: float, groups: Tensor | None = None) -> str:
        """From the initial weights; with `groups`, drawing each equally often. Returns the model's name."""

        def compute() -> dict[str, Tensor]:
            network = self.initial()
            inputs = network.inputs([[(sample.path, AUGMENTED)] for sample in self.dataset.train], 0)
            weights = None if groups is None else balanced_weights(groups)
            batches = Batches(inputs, self.labels("train"), BATCH_SIZE, self.seed, weights, device=network.bias.device)
            settings = OptimSettings(name="adamw", lr=lr, weight_decay=0.05, max_epoch=epochs, lr_scheduler="cosine")
            fit(
                Objective(network),
                batches,
                Optimiser(network, settings, network.task.dtype == torch.float16),
                steps_per_line=50,
            )
            return network.state_dict()

        model = f"{name}-{epochs}x{lr:g}"
        self.kept(model, compute)
        return model

    def trained(self, model: str) -> Network:
        network = self.initial().eval()
        network.load_state_dict(self.kept(model, dict))
        return network

    def predict(self, model: str, split: str, view: View) -> Tensor:
        @torch.no_grad()
        def compute() -> dict[str, Tensor]:
            network = self.trained(model)
            items = [(sample.path, view) for sample in getattr(self.dataset, split)]
            batches = (network.pixels(items[start : start + 16]) for start in range(0, len(items), 16))
            return {"logits": torch.cat([network(pixels.to(network.bias.device)) for pixels in batches])}

        return self.kept(f"{model}-{split}-{view}", compute)["logits"].argmax(1)

    def sweep(self, model: str) -> None:
        """Each blur on a sample of every training group, which holds the whole of a small one."""
        groups, draw = self.true_groups("train"), random.Random(self.seed)
        sizes = groups.bincount()
        members = [(groups == group).nonzero().flatten().tolist() for group in range(len(sizes))]
        rows = [row for each in members for row in draw.sample(each, min(SWEPT_PER_GROUP, len(each)))]
        minority = sizes < sizes.view(-1, 2).amax(1).repeat_interleave(2)
        network, sharp = self.trained(model), self.predict(model, "train", Centre())[rows]
        pixels = network.pixels([(self.dataset.train[row].path, Centre()) for row in rows]).to(network.bias.device)

        @torch.no_grad()
        def compute(kernel: int, sigma: float) -> dict[str, Tensor]:
            return {"logits": torch.cat([network(blur(batch, sigma, kernel)) for batch in pixels.split(16)])}

        for kernel, sigma in BLURS:
            logits = self.kept(f"{model}-sweep-{kernel}-{sigma}", partial(compute, kernel, sigma))["logits"]
            shares = groups[rows].bincount(logits.argmax(1) != sharp) / groups[rows].bincount()
            flagged = shares * sizes
            hits = flagged[minority].sum()
            print(
                f"Kernel {kernel}, sigma {sigma:g}: recall {hits / sizes[minority].sum():.1%}, "
                f"precision {hits / flagged.sum():.1%} ({', '.join(f'{100 * share:.1f}' for share in shares)})",
                flush=True,
            )

    def labels(self, split: str) -> Tensor:
        return torch.tensor([sample.label for sample in getattr(self.dataset, split)])

    def true_groups(self, split: str) -> Tensor:
        cells = [(sample.label, sample.group) for sample in getattr(self.dataset, split)]
        numbers = {cell: number for number, cell in enumerate(sorted(set(cells)))}
        return torch.tensor([numbers[cell] for cell in cells])

    def show(self, title: str, model: str, split: str) -> None:
        correct = 100.0 * (self.predict(model, split, Centre()) == self.labels(split))
        groups = self.true_groups(split)
        accuracies = [float(correct[groups == group].mean()) for group in groups.unique()]
        each = ", ".join(f"{accuracy:.1f}" for accuracy in accuracies)
        print(f"{title}, {split}: worst group {min(accuracies):.1f}, mean {correct.mean():.1f} ({each})", flush=True)


def main(
    waterbirds: Path,
    out: Path,
    network: str = "resnet50.tv_in1k",
    size: int = 224,
    erm_epochs: int = 4,
    erm_lr: float = 3e-5,
    epochs: int = 4,
    lr: float = 3e-6,
    sigma: float = Blurred.sigma,
    split: str = "test",
    seed: int = 0,
    sweep: bool = False,
    true_groups: bool = False,
) -> None:
    dataset = load_dataset(waterbirds)
    experiment = Experiment(dataset, out, network, size, seed)
    erm = experiment.train("erm", erm_epochs, erm_lr)
    experiment.show("ERM", erm, split)
    sharp, blurred = (experiment.predict(erm, "train", view) for view in (Centre(), Blurred(sigma)))
    experiment.show("ERM", erm, "train")
    if sweep:
        experiment.sweep(erm)
    flips = BlurFlips.from_predictions(experiment.labels("train"), sharp, blurred)
    print(*flips.summary([sample.group for sample in dataset.train], dataset.class_names), sep="\n", flush=True)
    experiment.show("Blur-flip", experiment.train(f"{erm}-flips{sigma:g}", epochs, lr, flips.groups), split)
    if true_groups:
        experiment.show("True groups", experiment.train("true", epochs, lr, experiment.true_groups("train")), split)


if __name__ == "__main__":
    with plain_errors():
        typer.run(main)
