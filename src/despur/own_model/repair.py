"""Repairing a model: a copy whose last layer no longer relies on the findings."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import WeightedRandomSampler

from despur.data.folders import absolute
from despur.data.load import load_dataset
from despur.errors import DespurError
from despur.experiment.ownership import Outputs
from despur.files import write_json
from despur.own_model.content import accuracy_of, audit_content, command_line, scores_as_json
from despur.own_model.error_slices import attributes_to_try
from despur.own_model.examination import Examination
from despur.own_model.folder import output_folder
from despur.own_model.formats.base import OwnModel
from despur.own_model.refit import Refit, refit
from despur.own_model.runner import Runner, start_runner
from despur.own_model.study import Study, StudySettings
from despur.own_model.weights import ImageWeights
from despur.report.audit import Audit, write_audit_report
from despur.report.notebook import NotebookResult
from despur.report.repair import repair_verdict
from despur.report.verdict import Verdict, quoted
from despur.terminal import say
from despur.training.logistic import Linear

_LEAST_AGREEMENT = 0.99


@dataclass(frozen=True, repr=False)
class Repair(NotebookResult):
    model: Any  # a copy, which is unchanged unless `is_repaired`
    audit: Audit  # of the model that was given. Its `results` are as in repair.json
    image_weights: ImageWeights

    @property
    def is_repaired(self) -> bool:
        return self.audit.results["repair"]["repaired"]

    @property
    def reason(self) -> str:
        return self.audit.results["repair"]["reason"]

    @property
    def findings(self) -> list[dict[str, Any]]:
        return self.audit.findings

    @property
    def scores(self) -> Mapping[str, Mapping[str, Any]]:
        return self.audit.results["repair"]["models"]

    @property
    def verdict(self) -> Verdict:
        return repair_verdict(self.audit.results)

    @property
    def weights(self) -> list[dict[str, object]]:
        """A row for each training image, with its `path`, `label`, `group` and `weight`."""
        return self.image_weights.rows()

    def sampler(
        self, paths: Iterable[str | Path] | None = None, generator: torch.Generator | None = None
    ) -> WeightedRandomSampler:
        """It draws places in `paths`, or else in `weights`. A path that is no training image is never drawn."""
        return self.image_weights.sampler(paths, generator)


def repair(
    model: object,
    data: object,
    out: str | Path | None = None,
    *,
    preprocess: object = None,
    classes: Sequence[str] | None = None,
    unseen: bool = False,
    **options: Any,
) -> Repair:
    """Refit a copy's last layer against the shortcuts that `model` relies on, or say why that cannot help.

    `unseen` says that the model was trained on none of `data`. `out` gets the model, `weights.csv`, `repair.json` and
    `report.html`. `options` are the fields of `StudySettings`.
    """
    if isinstance(data, torch.nn.Module):
        raise DespurError("The model comes first. Call despur.repair(model, data).")
    settings = StudySettings(**options)
    given = {"model": model, "preprocess": preprocess, "classes": classes, "out": out, "unseen": unseen}
    with output_folder(out, "despur repair", "repair.json", "report.html", "weights.csv") as outputs:
        dataset = load_dataset(data, settings.words, subject=settings.subject)
        runner = start_runner(model, preprocess, classes, dataset, settings.device)
        own = _last_layer(runner)
        if outputs:
            _check_place(outputs, runner.model, model)
        study = Study.of(dataset.noting(*runner.notices), dataset.val + dataset.test, settings)
        answers = runner.on_files(study.paths)
        examination = Examination(study, answers.logits, runner)
        treated = examination.relied_on
        if why := examination.order_warning:
            outcome = Refit(None, why[0].lower() + why[1:])
        elif treated:
            outcome = refit(examination, answers.features, own, unseen)
        else:
            outcome = Refit(None, _why_nothing_is_treated(examination))
        repaired, outcome = _apply(runner, outcome, answers.features)

        command = command_line("repair", data, given, settings)
        audit = audit_content(examination, data, command, attributes_to_try(dataset, ()))
        for summary, each in zip(audit.findings, examination.findings, strict=True):
            summary["treated"] = bool(outcome.layer) and each.finding in treated
        audit.results["repair"] = _as_json(examination, outcome, answers.features)
        result = Repair(repaired.native, audit, ImageWeights.against(examination.links_to_balance, study.dataset))
        if outputs:
            _write(outputs, result, repaired)
    return result


def _last_layer(runner: Runner) -> Linear:
    if (layer := runner.last_layer) is None:
        raise DespurError(
            f"{runner.model.name} does not end in a linear layer, which is what a repair refits. Give a model whose "
            "logits come straight from one, or retrain it with the groups.csv that `despur run` writes."
        )
    if runner.width > len(layer.bias):
        raise DespurError(
            f"{runner.model.name} has {runner.width:,} classes, and the data only {len(layer.bias):,}. A repair could "
            "harm the others unnoticed, so give images of every class."
        )
    return layer


def _check_place(outputs: Outputs, loaded: OwnModel, given: object) -> None:
    place = outputs.folder / loaded.file_name
    if isinstance(given, str | os.PathLike) and absolute(os.fspath(given)).resolve() == place.resolve():
        raise DespurError(f"{place} is the model itself, which is never replaced. Choose another folder for --out.")
    outputs.check(loaded.file_name)


def _why_nothing_is_treated(examination: Examination) -> str:
    gravest = examination.findings[0].finding if examination.findings else None
    if gravest and gravest.grade == "harmful":
        return "only your group column shows a shortcut, and that is kept for scoring. Rename it to repair against it."
    why = f"the model was not found to rely on any of the {len(examination.study.shortcuts.checked):,} suspects."
    if gravest and gravest.grade == "confounded":
        why += f" But too few images go against {quoted([gravest.name])} to tell. Collect some that do."
    return why


def _apply(runner: Runner, outcome: Refit, features: Tensor) -> tuple[OwnModel, Refit]:
    """The copy with the new layer, if it can hold that, or else an unchanged one."""
    if (wanted := outcome.layer) is None:
        return runner.model.copy(), outcome
    layer = wanted if runner.model.has_bias else _without_bias(wanted, features)
    changed, is_faithful = runner.with_last_layer(layer)
    if (layer.predict(features) == wanted.predict(features)).float().mean() < _LEAST_AGREEMENT:
        why = "the last layer has no bias, and the repair needs one. Give it a bias of zeros."
    elif not is_faithful:
        why = "the model uses its last layer's weights elsewhere too. Give that layer weights of its own."
    else:
        return changed, replace(outcome, layer=layer)
    return runner.model.copy(), Refit(None, why)


def _without_bias(layer: Linear, features: Tensor) -> Linear:
    """Some mix of the features is nearly constant in most networks, and can stand in for a bias."""
    products = (features.T @ features).double() / len(features)
    products += 1e-6 * products.diag().mean() * torch.eye(len(products))
    constant = torch.linalg.solve(products, features.mean(0).double()).float()
    return Linear(layer.weight + layer.bias.outer(constant), torch.zeros_like(layer.bias))


def _as_json(examination: Examination, outcome: Refit, features: Tensor) -> dict[str, Any]:
    study, models = examination.study, {}
    split, scored = study.scored
    # Scores on the images that a layer was fitted on would flatter it.
    if outcome.layer and split != "training":
        for name, logits in (("given", examination.logits), ("repaired", outcome.layer(features))):
            correct = logits.argmax(1) == study.images.all_labels
            models[name] = scores_as_json(accuracy_of(study, correct, scored, examination.links_to_balance))
    return {
        "repaired": bool(outcome.layer),
        "reason": outcome.reason if outcome.layer else f"A repair cannot help, because {outcome.reason}",
        "candidates": [{"what": what, "accuracy": score, "saved": own} for what, score, own in outcome.candidates],
        "models": models,
        "groups": "given" if any(study.samples[row].group for row in scored.nonzero()[:, 0].tolist()) else "inferred",
        "file": None,
    }


def _write(outputs: Outputs, result: Repair, repaired: OwnModel) -> None:
    results = result.audit.results
    with outputs.writing() as into:
        if result.is_repaired:
            repaired.save(into / repaired.file_name)
            results["repair"]["file"] = repaired.file_name
        result.image_weights.write(into / "weights.csv")
        write_json(into / "repair.json", results)
        write_audit_report(into / "report.html", result.audit, result.verdict)
    if not result.is_repaired and (outputs.folder / repaired.file_name).exists():
        say(f"{outputs.folder / repaired.file_name} is from an earlier repair.")
