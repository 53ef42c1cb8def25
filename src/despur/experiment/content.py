"""Gathering what the report of a run or a scan shows, from the files that its stages wrote."""

import os
import shlex

from despur.data.images import scaled
from despur.data.tables import read_table
from despur.data.words import words_notice
from despur.experiment.demo_data import is_demo
from despur.experiment.experiment import EVIDENCE, PREDICTIONS, RESULTS, TRAINING, Experiment
from despur.files import read_json
from despur.report.content import Change, RunContent


def run_content(run: Experiment) -> RunContent:
    results, evidence, dataset = read_json(run.out / RESULTS), read_json(run.out / EVIDENCE), run.dataset
    training = {} if run.is_scan else read_json(run.out / TRAINING / "training.json")
    for example in (example for each in evidence for example in each["examples"]):
        for side in ("with", "against"):
            example[side] = [scaled(os.path.normpath(dataset.root / path), dataset.scale) for path in example[side]]
    notices = [*results["notices"], words_notice(dataset)]
    if not results["scored"] and not run.is_scan:
        notices.append("There are too few images to hold any out, so nothing was scored.")
    elif run.split.refit_on:
        notices.append("The scores are from before the saved model was refitted on the held-out images too.")
    changes = _changes(run) if results["scored"] else []
    backbones = [each.backbone.name for each in (run.encoder, run.object_encoder) if each]
    size = f"{results['training_images']:,} training images, {len(dataset.class_names):,} classes"
    command = ["despur", "scan" if run.is_scan else "run", str(run.data), "--out", str(run.out)]
    return RunContent(
        dataset=run.data.name,
        summary=f"{size}, {' and '.join(backbones)}",
        results=results,
        evidence=evidence,
        candidates=training.get("candidates", ()),
        fixed=[change for change in changes if change.after == change.label],
        introduced=[change for change in changes if change.before == change.label],
        curves={f"Training loss, {model}": {model: values} for model, values in training.get("losses", {}).items()},
        notices=[notice for notice in notices if notice],
        synthetic=is_demo(run.data),
        command=shlex.join([*command, *run.settings.as_flags()]),
        settings={name: value for name, value in run.settings.as_json().items() if value is not None},
    )


def _changes(run: Experiment) -> list[Change]:
    rows = (row.cells for row in read_table(run.out / PREDICTIONS, ["label", "plain", "shielded"]))
    return [
        Change(sample.path, row["label"], row["plain"], row["shielded"])
        for sample, row in zip(run.dataset.test, rows, strict=True)
        if row["plain"] != row["shielded"]
    ]
