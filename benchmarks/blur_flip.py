"""The blur-flip paper's two tables on Waterbirds: the flagged share per group, and ERM, blur-flip and true groups.

    python benchmarks/blur_flip.py WATERBIRDS OUT

Every phase is kept in OUT under the name of its settings, so a stopped or varied run repeats none.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import typer
from safetensors.torch import load_file, save
from torch import Tensor

from despur.backbone.views import Augmented, Centre, View
from despur.data.dataset import Dataset
from despur.data.load import load_dataset
from despur.errors import plain_errors
from despur.files import write_bytes
from despur.learners.network import Network, load_network
from despur.learners.objective import Objective
from despur.shortcuts.groups.blur_flip import BlurFlips, Blurred
from despur.training.batches import Batches
from despur.training.inputs import FreshViews
from despur.training.loop import fit
from despur.training.optimiser import Optimiser
from despur.training.sampling import balanced_weights
from despur.training.schedule import OptimSettings

BATCH_SIZE = 32
AUGMENTED = Augmented(0, scale=(0.7, 1.0))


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
        return load_network(self.network, len(self.dataset.class_names), self.size)

    def train(self, name: str, epochs: int, lr: float, groups: Tensor | None = None) -> str:
        """From the initial weights; with `groups`, drawing each equally often. Returns the model's name."""

        def compute() -> dict[str, Tensor]:
            network = self.initial()
            inputs = FreshViews(network.pixels, [sample.path for sample in self.dataset.train], AUGMENTED)
            weights = None if groups is None else balanced_weights(groups)
            batches = Batches(inputs, self.labels("train"), BATCH_SIZE, self.seed, weights, device=network.bias.device)
            settings = OptimSettings(name="adamw", lr, weight_decay=0.05, max_epoch=epochs, lr_scheduler="cosine")
            fit(
                Objective(network),
                batches,
                Optimiser(network, settings, network.dtype == torch.float16),
                steps_per_line=50,
            )
            return network.state_dict()

        model = f"{name}-{epochs}x{lr:g}"
        self.kept(model, compute)
        return model

    def predict(self, model: str, split: str, view: View) -> Tensor:
        @torch.no_grad()
        def compute() -> dict[str, Tensor]:
            network = self.initial().eval()
            network.load_state_dict(self.kept(model, dict))
            items = [(sample.path, view) for sample in getattr(self.dataset, split)]
            batches = (network.pixels(items[start : start + 16]) for start in range(0, len(items), 16))
            return {"logits": torch.cat([network(pixels.to(network.bias.device)) for pixels in batches])}

        return self.kept(f"{model}-{split}-{type(view).__name__}", compute)["logits"].argmax(1)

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
    network: str = "resnet50.a1_in1k",
    size: int = 128,
    erm_epochs: int = 3,
    erm_lr: float = 1e-4,
    epochs: int = 1,
    lr: float = 3e-5,
    split: str = "test",
    seed: int = 0,
) -> None:
    dataset = load_dataset(waterbirds)
    experiment = Experiment(dataset, out, network, size, seed)
    erm = experiment.train("erm", erm_epochs, erm_lr)
    experiment.show("ERM", erm, split)
    sharp, blurred = (experiment.predict(erm, "train", view) for view in (Centre(), Blurred()))
    experiment.show("ERM", erm, "train")
    flips = BlurFlips.from_predictions(experiment.labels("train"), sharp, blurred)
    print(*flips.summary([sample.group for sample in dataset.train], dataset.class_names), sep="\n", flush=True)
    experiment.show("Blur-flip", experiment.train(f"{erm}-flips", epochs, lr, flips.groups), split)
    experiment.show("True groups", experiment.train("true", epochs, lr, experiment.true_groups("train")), split)


if __name__ == "__main__":
    with plain_errors():
        typer.run(main)
