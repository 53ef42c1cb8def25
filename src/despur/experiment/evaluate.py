"""The evaluation stage: the findings, and each model's scores on images that none was trained or chosen on."""

from pathlib import Path
from typing import Any

import torch

from despur.backbone.encoder import WHOLE
from despur.data.tables import write_table
from despur.evaluation.accuracy import score
from despur.evaluation.gaps import widest_gap
from despur.experiment.classifier import read_classifier
from despur.experiment.experiment import EVIDENCE, PREDICTIONS, RESULTS, TRAINING, Experiment
from despur.files import read_json, write_json
from despur.shortcuts.evidence import evidence_for, summary_of
from despur.shortcuts.links import joint_contexts
from despur.training.head_fit import HeadProblem, Recipe
from despur.training.logistic import Linear
from despur.training.trials import Trials

FORMAT_VERSION = 1
_PROBE = Recipe(penalty=0.1, even_classes=False)
_MOST_ILLUSTRATED = 12


def make_results(run: Experiment, into: Path) -> None:
    dataset, shortcuts = run.dataset, run.shortcuts
    results: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "classes": dataset.class_names,
        "training_images": len(run.split.trained),
        "findings": [
            summary_of(each, dataset.class_names, not run.is_scan and each in shortcuts.treated)
            for each in shortcuts.findings
        ],
        "checked": shortcuts.checked,
        "not_checked": list(shortcuts.not_checked),
        "why_not_checked": shortcuts.not_checked,
        "part_of_class": shortcuts.part_of_class,
        "group_gaps": _probe_gaps(run),
        "spurious": run.spurious.spurious,
        "notices": [*dataset.notices, *run.split.notices],
        "scored": None,
        "models": {},
    }
    if not run.is_scan:
        training = read_json(run.out / TRAINING / "training.json")
        results["recipe"] = training["recipe"]
        results["choices"] = [{"what": what, "why": why} for what, why in training["choices"]]
        for finding in results["findings"]:
            finding["effect"] = training["effects"].get(finding["suspect"])
        if dataset.test:
            _score_models(run, results, into)
    write_json(into / RESULTS, results)
    write_json(
        into / EVIDENCE,
        [evidence_for(each, run.images, run.relative) for each in shortcuts.findings[:_MOST_ILLUSTRATED]],
    )


def _score_models(run: Experiment, results: dict[str, Any], into: Path) -> None:
    dataset, (source, contexts), predictions = run.dataset, _contexts(run), _predictions(run)
    confounded = [each.name for each in run.shortcuts.findings if each.grade == "confounded"]
    results["scored"] = {"split": run.split.scored_as, "images": len(dataset.test), "groups": source}
    results["scored"] |= {"confounded_by": confounded} if confounded else {}
    truth = [dataset.class_names[sample.label] for sample in dataset.test]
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
        if source == "given" and model != "zero-shot" and (gap := widest_gap(scores)):
            results["group_gaps"].append({"model": model, "images": run.split.scored_as, **gap})
    if unscored := sorted(set(dataset.class_names) - set(truth)):
        results["notices"].append(
            f"The scores say nothing of {len(unscored):,} class(es) with no scored image, such as {unscored[0]!r}."
        )
    rows = zip(
        map(run.relative, (sample.path for sample in dataset.test)), truth, contexts, *predictions.values(), strict=True
    )
    write_table(into / PREDICTIONS, ["path", "label", "group", *predictions], rows)


def _probe_gaps(run: Experiment) -> list[dict[str, Any]]:
    """A plain probe's gap between the user's groups: out of fold, and in a scan on the test images too."""
    images, dataset, backbone, gaps = run.images, run.dataset, run.encoder.backbone, []
    rows = torch.arange(len(images.labels))
    problem = HeadProblem(
        {"whole": images.whole[: len(rows)]}, images.labels, images.class_vectors, backbone.logit_scale, rows * 0
    )
    answers = {}
    if dataset.train[0].group:
        trials = Trials(problem, images.folds, images.labels)
        answers["held-out training"] = [dataset.train[row] for row in trials.rows.tolist()], trials.logits(_PROBE)
    if run.is_scan and dataset.test:
        features = run.encoder.features([sample.path for sample in dataset.test], WHOLE)
        answers[run.split.scored_as] = list(dataset.test), problem.solve(rows, _PROBE)({"whole": features})
    for where, (samples, logits) in answers.items():
        correct = [answer == sample.label for answer, sample in zip(logits.argmax(1).tolist(), samples, strict=True)]
        if gap := widest_gap(score(correct, [(dataset.class_names[each.label], str(each.group)) for each in samples])):
            gaps.append({"model": "plain", "images": where, **gap})
    return gaps


def _contexts(run: Experiment) -> tuple[str, list[str]]:
    samples = run.dataset.test
    if all(sample.group is not None for sample in samples):
        return "given", [str(sample.group) for sample in samples]
    if links := [finding.link for finding in run.shortcuts.treated if finding.grade != "linked"]:
        contexts, names = joint_contexts(links, run.images.all_labels)
        return "inferred", [names[context] for context in contexts[len(run.dataset.train) :].tolist()]
    return "classes", [""] * len(samples)


def _predictions(run: Experiment) -> dict[str, list[str]]:
    dataset, paths = run.dataset, [sample.path for sample in run.dataset.test]
    zero_shot = Linear(run.images.class_vectors, torch.zeros(len(dataset.class_names)))
    labels = {"zero-shot": zero_shot.predict(run.encoder.features(paths, WHOLE))}
    for model in ("plain", "shielded"):
        classifier = read_classifier(run.out / TRAINING / model, run.encoder, lambda name: run.object_encoder)
        labels[model] = torch.cat([logits.argmax(1) for logits in classifier.logits(paths)])
    return {model: [dataset.class_names[label] for label in own.tolist()] for model, own in labels.items()}
