"""Gathering what the report of a run shows."""

import shlex
from typing import Any

import torch

from despur.attributes.vocabulary import attribute_vectors
from despur.data.tables import read_table
from despur.data.words import words_notice
from despur.evaluation.accuracy import Accuracy
from despur.files import read_json
from despur.pipeline.demo_data import is_demo
from despur.pipeline.material import PREDICTIONS, PSEUDO, RESULTS, TRAINING, Material
from despur.pseudo.folder import pseudo_images
from despur.report.content import Change, ClassFindings, Evaluation, ModelScores, RunContent, Shortcut

_PICTURES = 6


def run_content(run: Material) -> RunContent:
    results, dataset = read_json(run.out / RESULTS), run.dataset
    changes = _changes(run) if results["scored"] else []
    notices = [*run.split.notices, words_notice(dataset)]
    if not results["scored"]:
        notices.append("There are too few images to hold any out, so nothing was scored.")
    elif run.split.refit_on:
        notices.append("The scores are from before the saved model was refitted on the held-out images too.")
    if run.context_model and len(results["models"].get("plain", {}).get("groups", ())) == len(dataset.class_names):
        notices.append("No scored image goes against the shortcut, so these scores cannot show what shielding gains.")
    losses = read_json(run.out / TRAINING / "training.json")["losses"]
    size = f"{results['training_images']:,} training images, {len(dataset.class_names):,} classes"
    return RunContent(
        dataset=run.data.name,
        summary=f"{size}, {run.settings.backbone}",
        classes=_classes(run, results["recipe"]["sas"]),
        evaluation=evaluation_of(results),
        choices=[(choice["what"], choice["why"]) for choice in results["choices"]],
        fixed=[change for change in changes if change.after == change.label],
        introduced=[change for change in changes if change.before == change.label],
        curves={f"Training loss, {model}": {model: values} for model, values in losses.items()},
        curve_unit="step",
        notices=[notice for notice in notices if notice],
        synthetic=is_demo(run.data),
        command=shlex.join(["despur", "run", str(run.data), "--out", str(run.out), *run.settings.as_flags()]),
        settings={name: value for name, value in run.settings.as_json().items() if value is not None},
    )


def evaluation_of(results: dict[str, Any]) -> Evaluation | None:
    if not (scored := results["scored"]):
        return None

    def accuracy(entry: dict[str, Any]) -> Accuracy:
        return Accuracy(entry["correct"], entry["count"])

    models = [
        ModelScores(
            name,
            accuracy(scores["mean"]),
            accuracy(scores["worst_group"]),
            {(group["class"], group["context"]): accuracy(group) for group in scores["groups"]},
        )
        for name, scores in results["models"].items()
    ]
    return Evaluation(models, f"{scored['images']:,} {scored['split']} images", scored["groups"] == "inferred")


def _changes(run: Material) -> list[Change]:
    rows = (row.cells for row in read_table(run.out / PREDICTIONS, ["label", "plain", "shielded"]))
    return [
        Change(sample.path, row["label"], row["plain"], row["shielded"])
        for sample, row in zip(run.dataset.test, rows, strict=True)
        if row["plain"] != row["shielded"]
    ]


def _classes(run: Material, has_sas: bool) -> list[ClassFindings]:
    backbone, spurious, model = run.encoder.backbone, run.findings.spurious, run.context_model
    features, labels, samples = run.trained_features, run.trained_labels, run.split.trained
    shielded = set(run.shielded_classes if has_sas else ())
    members = labels.argsort(stable=True).split(labels.bincount().tolist())

    def first(rows: torch.Tensor, scores: torch.Tensor) -> list[str]:
        return [samples[row].path for row in rows[scores.topk(min(_PICTURES, len(rows))).indices].tolist()]

    found = []
    for label, (name, attributes) in enumerate(spurious.items()):
        rows, shortcuts, against = members[label], [], []
        if attributes:
            vectors = attribute_vectors(backbone, attributes)
            for word, scores in zip(attributes, vectors @ features[rows].T, strict=True):
                strength = max(run.findings.strengths.get(name, {}).get(word, 0.0), 0.0)
                pseudo = pseudo_images(run.out / PSEUDO, name, word)[:_PICTURES]
                shortcuts.append(Shortcut(word, strength, first(rows, scores), first(rows, -scores), pseudo))
        if attributes and model:
            leaning = model.leanings(features[rows], labels[rows]).amax(1)
            against = first(rows[leaning > 0], leaning[leaning > 0])
        found.append(ClassFindings(name, shortcuts, against, name in shielded))
    return found
