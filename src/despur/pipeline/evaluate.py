"""The evaluation stage: zero-shot, plain and shielded, on images that none of them was trained or chosen on."""

import os
from pathlib import Path
from typing import Any

import torch

from despur.data.tables import write_table
from despur.evaluation.accuracy import score
from despur.files import read_json, write_json
from despur.pipeline.classifier import read_classifier
from despur.pipeline.material import PREDICTIONS, RESULTS, TRAINING, Material
from despur.training.logistic import Linear

FORMAT_VERSION = 1


def make_results(run: Material, into: Path) -> None:
    dataset, training = run.dataset, read_json(run.out / TRAINING / "training.json")
    results: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "classes": dataset.class_names,
        "training_images": len(run.split.trained),
        "spurious": run.findings.spurious,
        "recipe": training["recipe"],
        "choices": [{"what": what, "why": why} for what, why in training["choices"]],
        "scored": None,
        "models": {},
    }
    if dataset.test:
        source, contexts = _contexts(run)
        results["scored"] = {"split": run.split.scored_as, "images": len(dataset.test), "groups": source}
        truth = [dataset.class_names[sample.label] for sample in dataset.test]
        predictions = _predictions(run)
        for model, answers in predictions.items():
            correct = [answer == name for answer, name in zip(answers, truth, strict=True)]
            scores = score(correct, list(zip(truth, contexts, strict=True)))
            results["models"][model] = {
                "mean": scores.mean.as_json(),
                "worst_group": scores.worst.as_json(),
                "groups": [
                    {"class": name, "context": context, **scores.groups[name, context].as_json()}
                    for name, context in sorted(scores.groups)
                ],
            }
        paths = [os.path.relpath(sample.path, dataset.root).replace(os.sep, "/") for sample in dataset.test]
        rows = zip(paths, truth, contexts, *predictions.values(), strict=True)
        write_table(into / PREDICTIONS, ["path", "label", "group", *predictions], rows)
    write_json(into / RESULTS, results)


def _contexts(run: Material) -> tuple[str, list[str]]:
    samples = run.dataset.test
    if all(sample.group is not None for sample in samples):
        return "given", [str(sample.group) for sample in samples]
    if model := run.context_model:
        return "inferred", model.names(run.scored_features, torch.tensor([sample.label for sample in samples]))
    return "classes", [""] * len(samples)


def _predictions(run: Material) -> dict[str, list[str]]:
    dataset, paths = run.dataset, [sample.path for sample in run.dataset.test]
    vectors = run.encoder.backbone.encode_texts(dataset.class_prompts)
    labels = {"zero-shot": Linear(vectors, torch.zeros(len(vectors))).predict(run.scored_features)}
    for model in ("plain", "shielded"):
        classifier = read_classifier(run.out / TRAINING / model, run.encoder)
        labels[model] = torch.cat([logits.argmax(1) for logits in classifier.logits(paths)])
    return {model: [dataset.class_names[label] for label in own.tolist()] for model, own in labels.items()}
