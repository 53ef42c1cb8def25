"""Gathering what the report of a run or a scan shows, from the files that its stages wrote."""

import os
import shlex

from despur.data.images import scaled
from despur.data.load import data_path
from despur.data.tables import read_table
from despur.data.words import words_notice
from despur.experiment.demo_data import is_demo
from despur.experiment.experiment import EVIDENCE, PREDICTIONS, RESULTS, TRAINING, Experiment
from despur.files import read_json
from despur.report.content import Change, RunContent


def run_content(experiment: Experiment) -> RunContent:
    results, evidence, dataset = (
        read_json(experiment.out / RESULTS),
        read_json(experiment.out / EVIDENCE),
        experiment.dataset,
    )
    training = {} if experiment.is_scan else read_json(experiment.out / TRAINING / "training.json")
    for example in (example for each in evidence for example in each["examples"]):
        for side in ("with", "against"):
            example[side] = [scaled(os.path.normpath(dataset.root / path), dataset.scale) for path in example[side]]
    notices = [*results["notices"], words_notice(dataset)]
    if not results["scored"] and not experiment.is_scan:
        notices.append("There are too few images to hold any out, so nothing was scored.")
    elif experiment.split.refit_on:
        notices.append("The scores are from before the saved model was refitted on the held-out images too.")
    changes = _changes(experiment) if results["scored"] else []
    backbones = [each.backbone.name for each in (experiment.encoder, experiment.object_encoder) if each]
    size = f"{results['training_images']:,} training images, {len(dataset.class_names):,} classes"
    source = data_path(experiment.data)
    command = ["despur", "scan" if experiment.is_scan else "run", str(source or "DATA"), "--out", str(experiment.out)]
    return RunContent(
        dataset=source.name if source else type(experiment.data).__name__,
        summary=f"{size}, {' and '.join(backbones)}",
        results=results,
        evidence=evidence,
        candidates=training.get("candidates", ()),
        fixed=[change for change in changes if change.after == change.label],
        introduced=[change for change in changes if change.before == change.label],
        curves={f"Training loss, {model}": {model: values} for model, values in training.get("losses", {}).items()},
        notices=[notice for notice in notices if notice],
        synthetic=bool(source and is_demo(source)),
        command=shlex.join([*command, *experiment.settings.as_flags()]),
        settings={name: value for name, value in experiment.settings.as_json().items() if value not in (None, {})},
    )


def _changes(experiment: Experiment) -> list[Change]:
    rows = (row.cells for row in read_table(experiment.out / PREDICTIONS, ["label", "plain", "shielded"]))
    return [
        Change(sample.path, row["label"], row["plain"], row["shielded"])
        for sample, row in zip(experiment.dataset.test, rows, strict=True)
        if row["plain"] != row["shielded"]
    ]
