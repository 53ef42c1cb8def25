"""Gathering what an audit shows and what its JSON file holds."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from despur.data.load import data_path
from despur.evaluation.accuracy import Scores, score
from despur.evaluation.audit import ErrorSlice
from despur.own_model.ablation import ablations, looks
from despur.own_model.error_slices import error_slices
from despur.own_model.examination import Examination
from despur.own_model.reliance import margins_of
from despur.own_model.study import Study, StudySettings
from despur.report.audit import Audit
from despur.shortcuts.evidence import evidence_for, summary_of
from despur.shortcuts.links import Link, joint_contexts

FORMAT_VERSION = 1
_MOST_ILLUSTRATED = 8


def audit_content(
    examination: Examination, data: object, command: str, attributes: list[str], answers: Sequence[str] | None = None
) -> Audit:
    """`answers` are the texts of a file of predictions. All of those are scored."""
    study, runner, names = examination.study, examination.runner, examination.study.dataset.class_names
    images, shortcuts, findings = study.images, study.shortcuts, examination.findings
    split, scored = study.scored if runner else ("listed", examination.is_answered)
    correct = margins_of(examination.logits.nan_to_num(), images.all_labels) > 0
    accuracy, slices = accuracy_of(study, correct, scored), error_slices(study, scored, correct, attributes)
    parts, seen = (ablations(examination, runner), looks(examination, runner)) if runner else ([], [])
    not_checked = dict(shortcuts.not_checked)
    if runner and not parts:
        not_checked["the object alone"] = "It needs an object backbone, and images in which an object stands out."
    settings: dict[str, object] = {"backbone": images.backbone.name}
    settings |= {"object backbone": images.object_encoder.backbone.name} if images.object_encoder else {}
    settings |= {"images": int(scored.sum()), "attributes tried": len(attributes)}
    results: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "model": runner and runner.model.name,
        "class_order": runner
        and {"source": runner.class_order, "outputs": dict(zip(names, runner.columns, strict=True))},
        "findings": [
            summary_of(each.finding, names, False)
            | {"reliance": each.reliance and each.reliance.as_json(), "from_errors": each.is_from_errors}
            for each in findings
        ],
        "checked": shortcuts.checked,
        "not_checked": list(not_checked),
        "why_not_checked": not_checked,
        "part_of_class": shortcuts.part_of_class,
        "scored": {"split": split, "images": int(scored.sum())},
        **scores_as_json(accuracy, "group"),
        "ablations": {each.name: each.accuracy.as_json() for each in parts},
        "looks": [{"path": each.path, "label": each.label, "answer": each.answer, "grid": each.grid} for each in seen],
        "attributes": {name: [_described(each, study.paths) for each in own] for name, own in slices.items()},
        "notices": [*study.dataset.notices, *filter(None, [examination.order_warning])],
        "settings": settings,
    }
    source = data_path(data)
    return Audit(
        dataset=source.name if source else type(data).__name__,
        results=results,
        evidence=[evidence_for(each.finding, images, lambda path: path) for each in findings[:_MOST_ILLUSTRATED]],
        paths=study.paths,
        answers=answers or [names[label] for label in examination.logits.argmax(1).tolist()],
        slices=slices,
        accuracy=accuracy,
        ablations=parts,
        looks=seen,
        command=command,
    )


def accuracy_of(study: Study, correct: Tensor, scored: Tensor, links: Sequence[Link] = ()) -> Scores[tuple[str, str]]:
    """By class and the user's group; without those, by class and the contexts of `links`."""
    rows, contexts = scored.nonzero()[:, 0].tolist(), [each.group or "" for each in study.samples]
    if links and not any(contexts[row] for row in rows):
        numbers, names = joint_contexts(links, study.images.all_labels)
        contexts = [names[number] for number in numbers.tolist()]
    groups = [(study.dataset.class_names[study.samples[row].label], contexts[row]) for row in rows]
    return score(correct[rows].tolist(), groups)


def scores_as_json(scores: Scores[tuple[str, str]], context_key: str = "context") -> dict[str, Any]:
    groups = sorted(scores.groups.items())
    return {
        "mean": scores.mean.as_json(),
        "worst_group": scores.worst.as_json(),
        "groups": [{"class": name, context_key: own or None, **each.as_json()} for (name, own), each in groups],
    }


def command_line(name: str, data: object, given: Mapping[str, object], settings: StudySettings) -> str:
    """The command that does the same, or nothing where an argument is an object in memory."""
    words = ["despur", name]
    for option, value in {"": data, **given, **settings.model_dump(exclude_defaults=True)}.items():
        for each in value if option and isinstance(value, list | tuple) else [value]:
            if each is None or each is False:
                continue
            if not isinstance(each, str | os.PathLike | int):
                return ""
            words += [f"--{option.replace('_', '-')}"] * bool(option) + [str(each)] * (each is not True)
    return shlex.join(words)


def _described(each: ErrorSlice, paths: Sequence[str]) -> dict[str, object]:
    return {
        "attribute": each.attribute,
        "with": each.inside.as_json(),
        "without": each.outside.as_json(),
        "log10_p": each.log10_p,
        "errors": [paths[row] for row in each.wrong_inside],
    }
