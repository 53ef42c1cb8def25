"""Audits a plain linear probe on Waterbirds, and counts the false alarms when its errors are moved at random.

python benchmarks/audit.py WATERBIRDS OUT
"""

from pathlib import Path

import torch
import typer

from despur.backbone.clip import load_backbone
from despur.backbone.encoder import WHOLE, Encoder
from despur.backbone.names import BEST_BACKBONE
from despur.data.load import load_dataset
from despur.data.tables import write_table
from despur.errors import plain_errors
from despur.evaluation.audit import find_error_slices
from despur.own_model.audit import audit
from despur.shortcuts.attributes.vocabulary import attribute_vectors, load_vocabulary, standard_scores
from despur.training.logistic import fit_plain_probe


def main(waterbirds: Path, out: Path, backbone: str = BEST_BACKBONE, trials: int = 1000) -> None:
    torch.manual_seed(0)
    dataset, clip = load_dataset(waterbirds), load_backbone(backbone)
    encoder, splits = Encoder(clip), (dataset.train, dataset.test)
    train, test = (encoder.features([sample.path for sample in split], WHOLE) for split in splits)
    train_labels, labels = (torch.tensor([sample.label for sample in split]) for split in splits)
    predicted = fit_plain_probe(train, train_labels, len(dataset.class_names)).predict(test)
    rows = [(sample.path, dataset.class_names[label]) for sample, label in zip(dataset.test, predicted, strict=True)]
    write_table(out / "predictions.csv", ["path", "label"], rows)

    result = audit(waterbirds, out / "predictions.csv", out, backbone=backbone, object_backbone="none")
    print(f"The probe: mean {result.accuracy.mean.value:.1%}, worst group {result.accuracy.worst.value:.1%}")
    for name, slices in result.slices.items():
        for each in slices:
            print(f"{name}, {each.attribute}: {each.inside.value:.1%} with it, {each.outside.value:.1%} without")

    words = list(load_vocabulary())
    scores = standard_scores(clip, test, attribute_vectors(clip, words))
    correct, alarms = predicted == labels, 0
    for _ in range(trials):
        for label in labels.unique():
            own = correct[labels == label]
            correct[labels == label] = own[torch.randperm(len(own))]
        alarms += bool(find_error_slices(scores, words, labels, correct))
    print(f"Each class's errors moved at random: {alarms} of {trials} audits name an attribute")


if __name__ == "__main__":
    with plain_errors():
        typer.run(main)
