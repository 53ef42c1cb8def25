"""Auditing any classifier from its predictions alone."""

import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch

from despur.backbone.clip import Backbone, load_backbone
from despur.backbone.encoder import Encoder
from despur.backbone.names import PAPERS_BACKBONE
from despur.copies.search import near_copies
from despur.data.dataset import Dataset
from despur.data.folders import absolute
from despur.data.load import load_dataset
from despur.data.overlap import find_units
from despur.data.predictions import Predictions, read_predictions
from despur.evaluation.accuracy import score
from despur.evaluation.audit import ErrorSlice, find_error_slices
from despur.experiment.changes import locked
from despur.experiment.ownership import Outputs
from despur.files import write_json
from despur.limits import MAX_ATTRIBUTES, check_count, check_text
from despur.names import loose
from despur.report.audit import Audit, write_audit_report
from despur.shortcuts.attributes.vocabulary import attribute_vectors, load_vocabulary, standard_scores
from despur.terminal import say


def audit(
    data: str | Path,
    predictions: str | Path,
    out: str | Path | None = None,
    *,
    backbone: str | None = None,
    words: str | Path | None = None,
    attributes: Sequence[str] = (),
    device: str | None = None,
    subject: str | None = None,
) -> Audit:
    """Name the attributes on which a classifier's errors gather. `out` gets `report.html` and `audit.json`.

    `attributes` are suspects of your own, tried beside the built-in vocabulary.
    """
    attributes = [attributes] if isinstance(attributes, str) else attributes
    folder = absolute(out) if out else None
    outputs = Outputs(folder, "despur audit") if folder else None
    if outputs:
        outputs.check("audit.json", "report.html")
    dataset = load_dataset(data, words, for_training=False, subject=subject)
    predicted = read_predictions(absolute(predictions), dataset)
    tried = _attributes_to_try(dataset, attributes)
    notices = [*dataset.notices, *predicted.notices]
    for notice in notices:
        say(notice)

    backbone = backbone or PAPERS_BACKBONE
    options = [("--predictions", predictions), ("--out", out), ("--backbone", backbone), ("--words", words)]
    options += [("--subject", subject), *(("--attribute", each) for each in attributes)]
    command = ["despur", "audit", str(data), *(str(part) for option in options if option[1] for part in option)]
    groups = [(dataset.class_names[sample.label], sample.group or "") for sample in predicted.samples]
    correct = [answer == name for answer, (name, _) in zip(predicted.answers, groups, strict=True)]
    with locked(folder) if folder else nullcontext():
        result = Audit(
            dataset=absolute(data).name,
            paths=[sample.path for sample in predicted.samples],
            answers=predicted.answers,
            slices=_slices(load_backbone(backbone, device), dataset, predicted, correct, tried),
            scores=score(correct, groups),
            notices=notices,
            command=shlex.join(command),
            settings={"backbone": backbone, "images": len(correct), "attributes tried": len(tried)},
        )
        if outputs:
            with outputs.writing() as into:
                write_json(into / "audit.json", _as_json(result))
                write_audit_report(into / "report.html", result)
    return result


def _attributes_to_try(dataset: Dataset, suspects: Sequence[str]) -> list[str]:
    """Without the classes' own names: that the cats taken for dogs look like dogs explains nothing."""
    check_count(len(suspects), MAX_ATTRIBUTES, "attributes", "The audit")
    for suspect in suspects:
        check_text(suspect, "An attribute")
    classes = {loose(words).removesuffix("s") for words in dataset.class_words}
    built_in = [word for word in load_vocabulary() if loose(word).removesuffix("s") not in classes]
    return list(dict.fromkeys([*filter(None, map(str.strip, suspects)), *built_in]))


def _slices(
    backbone: Backbone, dataset: Dataset, predicted: Predictions, correct: list[bool], attributes: list[str]
) -> dict[str, list[ErrorSlice]]:
    # Copies and a subject's images err together, so one of each unit and class stands for them.
    units = find_units(predicted.samples, near_copies).numbers
    firsts = {(units[each.path], each.label): row for row, each in reversed(list(enumerate(predicted.samples)))}
    # Only a class with both right and wrong answers can show a pattern, so the others' images are not encoded.
    outcomes = {(label, correct[row]) for (_, label), row in firsts.items()}
    rows = sorted(row for (_, label), row in firsts.items() if (label, not correct[row]) in outcomes)
    found = {}
    if rows:
        features = Encoder(backbone).features([predicted.samples[row].path for row in rows])
        scores = standard_scores(backbone, features, attribute_vectors(backbone, attributes))
        labels = torch.tensor([predicted.samples[row].label for row in rows])
        for label, slices in find_error_slices(scores, attributes, labels, torch.tensor(correct)[rows]).items():
            found[label] = [
                replace(
                    each,
                    wrong_inside=tuple(rows[n] for n in each.wrong_inside),
                    right_outside=tuple(rows[n] for n in each.right_outside),
                )
                for each in slices
            ]
    return {name: found.get(label, []) for label, name in enumerate(dataset.class_names)}


def _as_json(result: Audit) -> dict[str, object]:
    def described(each: ErrorSlice) -> dict[str, object]:
        return {
            "attribute": each.attribute,
            "with": each.inside.as_json(),
            "without": each.outside.as_json(),
            "log10_p": each.log10_p,
            "errors": [result.paths[row] for row in each.wrong_inside],
        }

    return {
        "mean": result.scores.mean.as_json(),
        "groups": [
            {"class": name, "group": group or None, **accuracy.as_json()}
            for (name, group), accuracy in result.scores.groups.items()
        ],
        "attributes": {name: list(map(described, slices)) for name, slices in result.slices.items()},
        "notices": result.notices,
        "settings": result.settings,
    }
