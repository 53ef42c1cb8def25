"""Zero-shot base and new accuracy, and how often the default precision predicts what fp32 does.

python benchmarks/zero_shot.py DATA_ROOT [DATASET ...]
"""

import argparse
import random

import torch

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import Encoder
from despur.data.benchmarks import load_benchmark
from despur.data.dataset import Dataset
from despur.data.sampling import subsample_classes


def predict(encoder: Encoder, dataset: Dataset, paths: list[str]) -> torch.Tensor:
    return (encoder.features(paths) @ encoder.backbone.encode_texts(dataset.class_prompts).T).argmax(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("datasets", nargs="*", default=["eurosat", "caltech101"])
    parser.add_argument("--backbone", default="ViT-B/16")
    parser.add_argument("--sample", type=int, default=500, help="test images a dataset that are also encoded in fp32")
    arguments = parser.parse_args()
    default, exact = (Encoder(load_backbone(arguments.backbone, precision=name)) for name in ("auto", "fp32"))

    print(f"| Dataset | Base | New | {default.backbone.dtype} agrees with fp32 |\n|---|---:|---:|---:|")
    for name in arguments.datasets:
        dataset = load_benchmark(name, arguments.root)
        drawn = {sample.path for sample in random.Random(0).sample(dataset.test, arguments.sample)}
        accuracies, agreed = [], 0
        for part in (subsample_classes(dataset, classes) for classes in ("base", "new")):
            paths, labels = [sample.path for sample in part.test], torch.tensor([sample.label for sample in part.test])
            accuracies.append(f"{100 * (predict(default, part, paths) == labels).double().mean():.2f}")
            sample = [path for path in paths if path in drawn]
            agreed += int((predict(default, part, sample) == predict(exact, part, sample)).sum())
        print(f"| {name} | {' | '.join(accuracies)} | {agreed / len(drawn):.1%} of {len(drawn)} |")


if __name__ == "__main__":
    main()
