"""Auditing a model, or its predictions alone."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from despur.data.dataset import Dataset
from despur.data.folders import absolute
from despur.data.load import load_dataset
from despur.data.predictions import read_predictions
from despur.errors import DespurError
from despur.experiment.scan_sample import stratified
from despur.files import write_json
from despur.own_model.content import audit_content, command_line
from despur.own_model.error_slices import attributes_to_try
from despur.own_model.examination import Examination
from despur.own_model.folder import output_folder
from despur.own_model.runner import start_runner
from despur.own_model.study import Study, StudySettings
from despur.report.audit import Audit, write_audit_report

_MOST_IMAGES, _LEAST_PER_CLASS = 6_000, 25


def audit(
    data: object,
    predictions: str | Path | None = None,
    out: str | Path | None = None,
    *,
    model: object = None,
    preprocess: object = None,
    classes: Sequence[str] | None = None,
    attributes: Sequence[str] = (),
    all: bool = False,
    **options: Any,
) -> Audit:
    """Find the shortcuts that `model`, or the model that made `predictions`, relies on.

    `out` gets `report.html` and `audit.json`. `attributes` are words of your own on which errors may gather.
    With `all`, a large set is not sampled. `options` are the fields of `StudySettings`.
    """
    if (model is None) == (predictions is None) or not isinstance(predictions, str | os.PathLike | None):
        raise DespurError("Give one of the two: --model (model= in Python), or --predictions with a file of answers.")
    if model is None and (preprocess is not None or classes is not None):
        raise DespurError("--preprocess and --classes describe a model. Leave them out, or give --model.")
    settings, attributes = StudySettings(**options), [attributes] if isinstance(attributes, str) else attributes
    given = {"predictions": predictions, "model": model, "preprocess": preprocess, "classes": classes, "out": out}
    command = command_line("audit", data, given | {"attribute": attributes, "all": all}, settings)
    with output_folder(out, "despur audit", "audit.json", "report.html") as outputs:
        dataset = load_dataset(data, settings.words, for_training=False, subject=settings.subject)
        tried = attributes_to_try(dataset, attributes)
        if predictions is None:
            runner = start_runner(model, preprocess, classes, dataset, settings.device)
            dataset = dataset if all else _sampled(dataset, settings.seed)
            study = Study.of(dataset.noting(*runner.notices), dataset.val + dataset.test, settings)
            examination, answers = Examination(study, runner.on_files(study.paths).logits, runner), None
        else:
            examination, answers = _examine_predictions(dataset, absolute(predictions), settings, all)
        result = audit_content(examination, data, command, tried, answers)
        if outputs:
            with outputs.writing() as into:
                write_json(into / "audit.json", result.results)
                write_audit_report(into / "report.html", result)
    return result


def _sampled(dataset: Dataset, seed: int, kept: Collection[str] = ()) -> Dataset:
    """The images whose paths are `kept` stay, whatever their number."""
    size, splits = max(_MOST_IMAGES, _LEAST_PER_CLASS * len(dataset.class_names)), {}
    for name, samples in dataset.splits.items():
        drawn = set(stratified(samples, size, seed)[0])
        splits[name] = tuple(each for each in samples if each in drawn or each.path in kept)
    sampled = replace(dataset, train=splits["train"], val=splits["val"], test=splits["test"])
    if len(sampled.samples) == len(dataset.samples):
        return dataset
    return sampled.noting(
        f"A sample of {size:,} images a split, even over the classes, was looked at. --all takes all."
    )


def _examine_predictions(
    dataset: Dataset, path: Path, settings: StudySettings, is_whole: bool
) -> tuple[Examination, list[str]]:
    predicted, training = read_predictions(path, dataset), {each.path for each in dataset.train}
    dataset = dataset if is_whole else _sampled(dataset, settings.seed, {each.path for each in predicted.samples})
    others = [each for each in predicted.samples if each.path not in training]
    study = Study.of(dataset.noting(*predicted.notices), others, settings)
    given = dict(zip((each.path for each in predicted.samples), predicted.answers, strict=True))
    numbers = {name: label for label, name in enumerate(dataset.class_names)}
    logits = torch.full((len(study.samples), len(numbers)), torch.nan)
    for row, sample in enumerate(study.samples):
        if (answer := given.get(sample.path)) is not None:
            logits[row] = 0.0
            # An answer that is no class is wrong, and favours none of the others.
            logits[row, numbers.get(answer, sample.label)] = 1.0 if answer in numbers else -1.0
    return Examination(study, logits), [given.get(path, "") for path in study.paths]
